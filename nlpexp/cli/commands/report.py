"""`nlpexp report`"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rich.table import Column, Table
from rich.text import Text

from nlpexp.cli.arguments import parse_keys
from nlpexp.cli.console import out
from nlpexp.errors import ConfigError
from nlpexp.io.names import is_run
from nlpexp.runs.report import tables
from nlpexp.runs.report.latex import Paper
from nlpexp.runs.report.writing import CHOICES, write_report


@dataclass(kw_only=True)
class Keys(Paper):
    """Compare systems, and write report.json, .md, .csv, .tex and .html.

    sweep=DIR        a sweep's folder; the report goes into it
    run=DIR          or a single run's
    runs=[DIR,...]   or any runs and sweeps, with output=DIR for the report
    baseline=TEXT    what all are compared with: a system, such as adapter=lora, or a baseline, such as tfidf.
                     By default the first system
    tune=[KEY,...]   the keys that are chosen on dev; by default those under optimizer, scheduler and trainer
    names=[A=B,...]  a short name for each system, as in [Ours=label_words,Plain=task.head=linear]

    A sweep's own sweep.baseline, sweep.tune and sweep.names are the defaults. For the LaTeX table:

    scores=[NAME,...]  its columns: any scores, and difference, p, n, trainable and seconds
    digits=N           after the point; by default 1 in percent, and else 3
    percent=true       for shares, error rates and correlations
    caption=TEXT       by default one that says how to read the table
    """

    sweep: str | None = None
    run: str | None = None
    runs: list[str] = field(default_factory=list)
    output: str | None = None
    baseline: str | None = None
    tune: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)

    def folder(self) -> Path:
        named = [folder for folder in (self.sweep, self.run) if folder]
        if len(named) == 1 and not (self.runs or self.output):
            return Path(named[0])
        if named or not (self.runs and self.output):
            raise ConfigError("nlpexp report needs sweep=DIR or run=DIR, or else runs=[DIR,DIR] and output=DIR.")
        if is_run(folder := Path(self.output)) or (folder / CHOICES).exists():
            raise ConfigError(f"output={folder} is a run or a sweep, which has its own report. Name another folder.")
        return folder


def main(arguments: Sequence[str]) -> None:
    keys = parse_keys(Keys, "report", arguments)
    folder, runs = keys.folder(), list(map(Path, keys.runs))
    show_report(folder, write_report(folder, keys.baseline, keys.tune, labels=keys.names, runs=runs, paper=keys))


def _show_cells(cells: list[list[str]], title: str) -> None:
    header, *rows = cells
    # In a narrow terminal only names and ranges wrap, and single figures stay whole.
    wraps = [name in ("System", "Settings") or " " in name for name in header]
    columns = (Column(Text(name), overflow="fold", no_wrap=not wrap) for name, wrap in zip(header, wraps, strict=True))
    shown = Table(*columns, title=Text(title), box=None, pad_edge=False)
    for row in rows:
        shown.add_row(*map(Text, row))
    out.print(shown)


def show_report(folder: Path, report: dict[str, Any]) -> None:
    for table in report["tables"]:
        if tried := tables.tried_cells(table):
            _show_cells(tried, table["title"])
            out.print()
        _show_cells(tables.cells(table), table["title"])
        for label, name in tables.legend(table)[1:]:
            out.print(f"{label}: {name}", style="dim")
        for sentence in tables.sentences(table):
            out.print(sentence)
    out.print(*tables.left_out(report), f"Report: {folder / 'report.html'}", sep="\n")
