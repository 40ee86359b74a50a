"""The report's files."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nlpexp.io import names
from nlpexp.io.files import read_json
from nlpexp.io.owned import OwnFolder
from nlpexp.runs.report import tables
from nlpexp.runs.report.latex import Paper
from nlpexp.runs.report.results import Result, find_results, gather_results

log = logging.getLogger(__name__)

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
    # SciPy takes a second to import, for which a sweep's first job should not wait.
    from nlpexp.runs.report.analysis import analyse
    from nlpexp.runs.report.page.sections import page

    kept = read_json(folder / CHOICES) if (folder / CHOICES).exists() else {}
    results, left_out = gather_results(runs, folder) if runs else find_results(folder)
    tune, labels = tune or kept.get("tune", []), labels or kept.get("names", [])
    analysis = analyse(folder, results, left_out, baseline or kept.get("baseline"), tune, labels)
    report, renderers = (
        analysis.content,
        {"md": tables.markdown, "csv": tables.spreadsheet, "tex": (paper or Paper()).render},
    )
    texts = {suffix: render(report) for suffix, render in renderers.items()}  # a refusal leaves the old report whole
    texts["html"] = page(analysis, folder, [f"report.{suffix}" for suffix in ("json", *texts)])
    (target := OwnFolder(folder)).require_names(names.REPORT)
    target.write_json(folder / "report.json", report)
    for suffix, text in texts.items():
        target.write_text(folder / f"report.{suffix}", text)
    return report


def write_run_page(folder: OwnFolder, metrics: dict[str, Any]) -> None:
    """Before `metrics.json`, so that every finished run has one. A page is no reason to lose a run."""
    from nlpexp.runs.report.analysis import Analysis, analyse
    from nlpexp.runs.report.page.sections import page

    try:
        run = Result.read(folder.path, metrics=metrics)
        analysis = Analysis({"name": folder.path.resolve().name, "tables": [], "left_out": {}}, [[run]])
        if run.metric in metrics.get(run.split, ()):
            analysis = analyse(folder.path, [run], {})
        text = page(analysis, folder.path)
    except Exception as error:
        log.warning("This run gets no %s: %r", names.PAGE, error)
    else:
        folder.write_text(folder.path / names.PAGE, text)
