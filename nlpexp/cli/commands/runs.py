"""`nlpexp runs`"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from rich.table import Column, Table
from rich.text import Text

from nlpexp.cli.arguments import parse_keys
from nlpexp.cli.console import out
from nlpexp.studies.listing import list_runs


@dataclass(kw_only=True)
class Keys:
    """List the runs under a folder, in sweeps too, with their state and main score.

    folder=DIR    by default the present one; the name alone works too
    format=table  or jsonl, with a line for each run

    A run that trains on another host shows as stopped.
    """

    folder: str = "."
    format: Literal["table", "jsonl"] = "table"


def main(arguments: Sequence[str]) -> None:
    named = [f"folder={word}" if Path(word).is_dir() or not set("=-@") & set(word) else word for word in arguments]
    keys = parse_keys(Keys, "runs", named)
    runs = list_runs(Path(keys.folder))
    if keys.format == "jsonl":
        for run in runs:
            print(json.dumps(asdict(run)))
        return
    columns = (Column(name, no_wrap=True) for name in ("State", "Updates", "Score", "Dev", "Test"))
    table = Table(Column("Run", overflow="fold"), *columns, box=None, pad_edge=False)
    for run in runs:
        scores = ("" if score is None else f"{score:.4f}" for score in (run.dev, run.test))
        updates = "" if run.updates is None else f"{run.updates:,}"
        table.add_row(*map(Text, (run.run, run.state, updates, run.metric or "", *scores)))
    out.print(table if runs else f"There is no run under {keys.folder}")
