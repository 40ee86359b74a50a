"""`nlpexp report`"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rich.table import Column, Table
from rich.text import Text

from nlpexp.cli.arguments import parse_keys
from nlpexp.cli.console import out
from nlpexp.studies.report import tables
from nlpexp.studies.report.writing import write_report


@dataclass(kw_only=True)
class Keys:
    """Compare a sweep's systems, and write report.json, .md, .csv, .tex and .html into its folder.

    sweep=DIR       a sweep's folder, or a single run's
    baseline=TEXT   the system that the others are compared with, such as adapter=lora; by default the first
    tune=[KEY,...]  the keys that are chosen on dev; by default those under optimizer, scheduler and trainer

    A sweep's own sweep.baseline and sweep.tune are the defaults.
    """

    sweep: str
    baseline: str | None = None
    tune: list[str] = field(default_factory=list)


def main(arguments: Sequence[str]) -> None:
    keys = parse_keys(Keys, "report", arguments)
    show_report(Path(keys.sweep), write_report(Path(keys.sweep), keys.baseline, keys.tune))


def show_report(folder: Path, report: dict[str, Any]) -> None:
    for table in report["tables"]:
        header, *rows = tables.cells(table)
        # In a narrow terminal only names and ranges wrap, and single figures stay whole.
        columns = (Column(Text(name), overflow="fold", no_wrap=name != "System" and " " not in name) for name in header)
        shown = Table(*columns, title=Text(table["title"]), box=None, pad_edge=False)
        for row in rows:
            shown.add_row(*map(Text, row))
        out.print(shown)
        for sentence in tables.sentences(table):
            out.print(sentence)
    out.print(*tables.left_out(report), f"Report: {folder / 'report.html'}", sep="\n")
