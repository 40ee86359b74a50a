"""From a report's content and its runs to the page."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nlpexp.config.plan import Plan
from nlpexp.io.files import read_json
from nlpexp.pages.rendering import render
from nlpexp.runs.report import tables
from nlpexp.runs.report.analysis import Analysis
from nlpexp.runs.report.page import abstaining, errors
from nlpexp.runs.report.page.charts import charts
from nlpexp.runs.report.page.slices import weak_slices
from nlpexp.runs.report.results import Result

SCRIPTS = ("differences.js", "confusion.js", "explorer.js", "changes.js", "page.js")
ROOM_FOR_ERRORS, ROOM_FOR_CHANGES = 2e6, 1.5e6  # bytes, so that the page can be mailed
SLICES_SHOWN, CHARACTERS_OF_A_CHANGE = 12, 500
OF_A_RUN = (
    "metrics.json",
    "plan.json",
    "data_report.json",
    "config.yaml",
    "predictions/test_errors.csv",
    "predictions/dev_errors.csv",
)


@dataclass
class Section:
    """A table, and a closer look at the best of its runs: one, or its folds."""

    table: tables.Table | None
    runs: Sequence[Result]
    share: float
    """Of the page's room."""

    def __post_init__(self) -> None:
        self.run = run = self.runs[0]
        self.task = re.sub(r"^nlpexp\.tasks\.(\w+).*", r"\1", run.settings["task._target_"])
        self.model = Path(run.model).name if Path(run.model).is_absolute() else run.model
        self.plan = Plan.read(run.folder).decisions
        self.data = read_json(file) if (file := run.folder / "data_report.json").exists() else {}
        self.rows = [row for one in self.runs for row in one.review] if self.table else []
        weak, self.measure, self.slices_tested = weak_slices(self.rows, run) if self.rows else ([], "", 0)
        self.weak, self.weak_count = weak[:SLICES_SHOWN], len(weak)
        self.errors = errors.explorer(self.rows, self.weak, self.share * ROOM_FOR_ERRORS) if self.rows else None
        self.can_abstain = bool(self.rows) and "confidence" in self.rows[0]
        self.held_out = [row for one in self.runs for row in one.review_of("dev")] if self.can_abstain else []
        self.limits = abstaining.limits(self.held_out)
        self.advised = next((limit for limit in self.limits if limit.is_advised), None)

    def source(self, split: str) -> str:
        """Without its folders, which mean nothing where the page is mailed to."""
        given = self.run.settings.get(f"dataset.{split}") or (
            split == "train" and self.run.settings.get("dataset.name")
        )
        return ", ".join(Path(str(name)).name for name in (given if isinstance(given, list) else [given]) if name)

    def verdicts(self) -> list[dict[str, Any]]:
        """Of the best system: against the second, and against the strongest baseline."""
        if self.table is None:
            return []
        best = self.table["best"]
        return [one for one in (best["comparison"], tables.against_baselines(self.table, best["name"])) if one]

    def next_steps(self) -> Iterator[str]:
        summary = self.run.summary
        if cautions := summary.get("cautions"):
            yield " ".join(cautions)
        yield from dict.fromkeys(verdict["advice"] for verdict in self.verdicts() if verdict["advice"])
        yield from summary.get("conclusions", [])[bool(self.table) :]  # the first says which score to believe

    def for_script(self) -> dict[str, Any]:
        base, *others = self.table["systems"] if self.table else [{}]
        compared = [system for system in others if "fixed" in system["comparison"]]
        room = self.share * ROOM_FOR_CHANGES / max(1, 2 * len(compared))
        changes = [
            {"system": system["label"], "runs": system["n"], "base": base["label"], "base_runs": base["n"]}
            | {"count": system["comparison"][f"{kind}_count"]}
            | {"rows": list(errors.fitting(map(_shortened, system["comparison"][kind]), room))}
            for system in compared
            for kind in ("fixed", "broken")
        ]
        return {"errors": self.errors, "changes": changes}


def _shortened(change: dict[str, Any]) -> dict[str, Any]:
    return change | {key: errors.cut(change[key], CHARACTERS_OF_A_CHANGE) for key in ("expected", "found", "baseline")}


def page(analysis: Analysis, folder: Path, beside: Sequence[str] = ()) -> str:
    """`beside` names the files that are written with it."""
    report, share = analysis.content, 1 / len(analysis.featured)
    sections = [
        Section(table, runs, share) for table, runs in zip(report["tables"] or [None], analysis.featured, strict=True)
    ]
    is_run = sections[0].run.folder == folder
    # The run's metrics.json is written after its page.
    files = [*beside, *(name for name in OF_A_RUN if is_run and (name == "metrics.json" or (folder / name).exists()))]
    values = {"report": report, "sections": sections, "files": files, "is_run": is_run}
    return render(Path(__file__).parent, SCRIPTS, tables=tables, charts=charts, **values)
