"""The report's files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nlpexp.io import names
from nlpexp.io.files import read_json
from nlpexp.io.owned import OwnFolder
from nlpexp.studies.report import tables
from nlpexp.studies.report.latex import Paper

CHOICES = "report_settings.json"


def keep_choices(folder: Path, baseline: str | None, tune: Sequence[str], labels: Sequence[str] = ()) -> None:
    OwnFolder(folder).write_json(folder / CHOICES, {"baseline": baseline, "tune": tune, "names": labels})


def write_report(
    folder: Path,
    baseline: str | None = None,
    tune: Sequence[str] = (),
    *,
    labels: Sequence[str] = (),
    runs: Sequence[Path] = (),
    paper: Paper | None = None,
) -> dict[str, Any]:
    """The sweep's own choices are the defaults. Returns what `report.json` holds."""
    # SciPy and matplotlib take seconds to import, for which a sweep's first job should not wait.
    from nlpexp.studies.report.analysis import analyse
    from nlpexp.studies.report.page import page

    kept = read_json(folder / CHOICES) if (folder / CHOICES).exists() else {}
    report = analyse(
        folder, baseline or kept.get("baseline"), tune or kept.get("tune", []), labels or kept.get("names", []), runs
    )
    renderers = {"md": tables.markdown, "csv": tables.spreadsheet, "tex": (paper or Paper()).render, "html": page}
    texts = {suffix: render(report) for suffix, render in renderers.items()}  # a refusal leaves the old report whole
    (target := OwnFolder(folder)).require_names(names.REPORT)
    target.write_json(folder / "report.json", report)
    for suffix, text in texts.items():
        target.write_text(folder / f"report.{suffix}", text)
    return report
