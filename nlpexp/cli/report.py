"""`nlpexp report`"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rich.table import Column, Table
from rich.text import Text

from nlpexp.cli.arguments import parse_keys
from nlpexp.cli.console import out
from nlpexp.data.files import read_json, write_json, write_text

CHOICES = "report_settings.json"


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
    folder = Path(keys.sweep)
    kept = read_json(folder / CHOICES) if (folder / CHOICES).exists() else {}
    write_report(folder, keys.baseline or kept.get("baseline"), keys.tune or kept.get("tune", []))


def write_report(folder: Path, baseline: str | None, tune: Sequence[str]) -> None:
    from nlpexp.studies.report import tables
    from nlpexp.studies.report.analysis import analyse
    from nlpexp.studies.report.page import page

    report = analyse(folder, baseline, tune)
    write_json(folder / "report.json", report)
    for suffix, render in {"md": tables.markdown, "csv": tables.spreadsheet, "tex": tables.latex, "html": page}.items():
        write_text(folder / f"report.{suffix}", render(report))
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
