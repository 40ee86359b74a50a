"""How a command's job shows itself."""

from collections.abc import Iterator
from contextlib import contextmanager

from nlpexp.cli.commands.export import show_comparison
from nlpexp.cli.console import out, show_baselines, show_log, show_scores
from nlpexp.cli.process import collect_old_objects_seldom, tune_for_batches
from nlpexp.cli.progress import ProgressBar
from nlpexp.io.names import PAGE
from nlpexp.launch.jobs import Frontend
from nlpexp.runs.outcome import Outcome
from nlpexp.training.observers.base import Observer

SPLITS = ("dev", "test")


class Terminal(Frontend):
    def __init__(self) -> None:
        tune_for_batches()

    @contextmanager
    def take_over(self) -> Iterator[None]:
        collect_old_objects_seldom()
        tune_for_batches()
        with show_log():
            yield

    def observers(self) -> list[Observer]:
        return [ProgressBar()]

    def conclude(self, outcome: Outcome) -> None:
        if outcome.was_finished:
            out.print("This run is already finished, so there is nothing to do.")
        if outcome.metrics:
            show_scores(outcome.metrics)
        if outcome.baselines:
            show_baselines(
                {name: outcome.metrics[name] for name in SPLITS if name in outcome.metrics}, outcome.baselines
            )
        for sentence in outcome.conclusions:
            out.print(sentence)
        for sentence in outcome.cautions:
            out.print(sentence, style="yellow")
        if outcome.export:
            show_comparison(outcome.export)
        if (page := outcome.folder / PAGE).exists():
            out.print(f"Report: {page}")
        out.print(f"Run folder: {outcome.folder}")
