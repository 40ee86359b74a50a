"""The terminal. Messages and progress go to stderr, results to stdout. Nothing a user wrote is read as markup."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.table import Table
from rich.text import Text

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True, force_jupyter=False)

DETAILS_SHOWN = 20


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "shown_later"):  # with the closing lines; it is logged for run.log
            return
        warning = record.levelno >= logging.WARNING
        err.print(("warning: " if warning else "") + record.getMessage(), style="yellow" if warning else None)


@contextmanager
def show_log() -> Iterator[None]:
    """Of several processes, only the first speaks."""
    logger = logging.getLogger("nlpexp")
    handler = logging.NullHandler() if int(os.environ.get("RANK", 0)) else _Handler()
    if any(isinstance(one, _Handler) for one in logger.handlers):  # a launcher runs a job in the sweep's own process
        yield
        return
    level, propagate = logger.level, logger.propagate
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


def show_scores(columns: dict[str, dict[str, float]]) -> None:
    """The main scores, and F1 by label where there are few enough labels to read."""
    names = list(dict.fromkeys(name for scores in columns.values() for name in scores))
    details = sorted(name for name in names if name.startswith("f1/"))
    table = Table("", *columns)
    for section in ([name for name in names if "/" not in name], details if len(details) <= DETAILS_SHOWN else []):
        for name in section:
            table.add_row(Text(name), *(f"{scores[name]:.4f}" if name in scores else "" for scores in columns.values()))
        table.add_section()
    out.print(table)


def show_baselines(metrics: dict[str, dict[str, float]], baselines: dict[str, dict[str, dict[str, float]]]) -> None:
    """Each on its first score, beside the run's."""
    table = Table("Baseline", "", *(f"{split}{side}" for split in metrics for side in ("", ", this run")))
    for method, splits in baselines.items():
        name = next(iter(next(iter(splits.values()))))
        sides = (side.get(split, {}) for split in metrics for side in (splits, metrics))
        table.add_row(Text(method), Text(name), *(f"{scores[name]:.4f}" if name in scores else "" for scores in sides))
    out.print(table)
