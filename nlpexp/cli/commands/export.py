"""`nlpexp export`"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rich.table import Table

from nlpexp.cli.arguments import parse_keys
from nlpexp.cli.console import out
from nlpexp.inference.export.comparison import Comparison


@dataclass(kw_only=True)
class Keys:
    """Export a saved run, and compare the export with it on real rows. predict and evaluate take the result as run=.

    run=DIR         a run folder
    format=NAME     hf, for plain transformers; onnx; or peft, for the adapter alone
    quantize=int8   with onnx: smaller and faster on a CPU, and a little less exact
    output=DIR      by default export/<format> in the run folder
    input=FILE      rows to compare on, in place of the run's dev rows
    base=DIR        where the base model is now, if it has moved
    """

    run: str
    format: Literal["hf", "onnx", "peft"]
    quantize: Literal["int8"] | None = None
    output: str | None = None
    input: str | None = None
    base: str | None = None


def main(arguments: Sequence[str]) -> None:
    keys = parse_keys(Keys, "export", arguments)

    from nlpexp.inference.export.checked import export
    from nlpexp.inference.export.request import Export

    request = Export(format=keys.format, quantize=keys.quantize, output=keys.output)
    show_comparison(export(Path(keys.run), request, rows=keys.input, base=keys.base))


def show_comparison(comparison: Comparison) -> None:
    table, sides = Table("", "source", "export"), (comparison.source, comparison.export)
    metric = f"{comparison.metric}, on rows that it trained on" if comparison.rows_trained else comparison.metric
    table.add_row(metric, *("no labels" if side.score is None else f"{side.score:.4f}" for side in sides))
    table.add_row("size, MB", *(f"{side.megabytes:,.1f}" for side in sides))
    table.add_row("rows a second", *(f"{side.rows_per_second:,.1f}" for side in sides))
    out.print(table)
    out.print(f"Largest logit difference over {comparison.rows:,} rows: {comparison.largest_difference:.2g}")
    if comparison.example_rows:
        out.print(f"example.py agrees on {comparison.example_rows_equal} of {comparison.example_rows} inputs")
    out.print(f"Exported to {comparison.folder}")
