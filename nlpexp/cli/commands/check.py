"""Check config and data, and show the plan, with no weights loaded. It takes train's overrides, and output=FILE."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.table import Column, Table
from rich.text import Text

from nlpexp.cli.arguments import config_files, override_parser, split_output
from nlpexp.cli.console import DETAILS_SHOWN, out
from nlpexp.config.plan import Plan
from nlpexp.config.stored import resolve
from nlpexp.io.outputs import JSON, JSON_LINES, Output
from nlpexp.io.reads import note_read
from nlpexp.launch.training import check, warn_of_idle_keys

if TYPE_CHECKING:
    from nlpexp.runs.preparation.prepared import Prepared

RECORDS_SHOWN, LOOKED_AT = 3, 200
COLUMNS_SHOWN = 30
PROBLEMS = {
    "single_label": "one of {:,} classes for each row",
    "multi_label": "several labels for each row, out of {:,}",
    "regression": "a score for each row (regression)",
}


def main(arguments: Sequence[str]) -> None:
    options = override_parser("check", __doc__).parse_intermixed_args(arguments)
    overrides, name = split_output(options.overrides)
    output = None if name is None else Output(name, (*JSON, *JSON_LINES))
    with output.apart_from_inputs() if output else nullcontext():
        note_read(Path(item[1:]) for item in arguments if item.startswith("@"))
        prepared = check(resolve(overrides, config_files(options)))
    warn_of_idle_keys(prepared.spec)
    prepared.log_findings()
    if output:
        output.write_json(prepared.report())
        if output.is_stream:  # its reader wants the report alone
            return
    _show_records(prepared)
    _show_reading(prepared)
    _show_splits(prepared.report())
    _show_plan(prepared.plan)
    out.print("The config and the data are fit for training.")


def _show_records(prepared: "Prepared") -> None:
    """Among the first, those that show the most labels."""

    rest = [record for record in prepared.splits["train"].records[:LOOKED_AT] if not record.context]
    labels_in, seen = prepared.task.labels_in, set[Any]()
    for _ in range(min(RECORDS_SHOWN, len(rest))):
        record = rest.pop(max(range(len(rest)), key=lambda index: min(2, len(set(labels_in(rest[index])) - seen))))
        seen.update(labels_in(record))
        out.print(Text(f"{record.place}\n  {prepared.task.portray(record)}"))


def _show_reading(prepared: "Prepared") -> None:
    report = prepared.report()
    count = len(report["splits"]["train"]["label_counts"])
    if scheme := report.get("scheme"):
        kind = (
            f"a tag for each word, out of {count:,}"
            if scheme == "plain"
            else f"spans, of {count:,} type(s), in {scheme}"
        )
    else:
        kind = PROBLEMS.get(report.get("problem", ""), "").format(count)
    if kind:
        out.print(Text(f"The problem: {kind}"))
    if unread := prepared.reader.unread:
        more = ", ..." if len(unread) > COLUMNS_SHOWN else ""
        out.print(Text(f"Columns that are not read: {', '.join(unread[:COLUMNS_SHOWN])}{more}"))


def _show_plan(plan: Plan) -> None:
    table = Table(Column("The plan", no_wrap=True), Column("", overflow="fold"), "because", box=box.SIMPLE_HEAD)
    for decision in plan.decisions:
        table.add_row(*map(Text, (decision.key, _as_typed(decision.value), decision.reason)))
    out.print(table)


def _as_typed(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3g}"
    return value if value and isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _show_splits(report: dict[str, Any]) -> None:
    splits = report["splits"]
    table = Table("", *splits)
    table.add_row("examples", *(f"{own['examples']:,}" for own in splits.values()))
    for name in ("median", "p95", "max"):
        table.add_row(f"length, {name}", *(f"{own['lengths'][name]:,}" for own in splits.values()))
    table.add_row("unknown tokens", *(f"{own['unknown_token_rate']:.2%}" for own in splits.values()), end_section=True)
    for label in list(splits["train"]["label_counts"])[:DETAILS_SHOWN]:
        table.add_row(Text(label), *(f"{own['label_counts'].get(label, 0):,}" for own in splits.values()))
    out.print(table)
