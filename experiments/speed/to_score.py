"""What users wait for: whole commands, from the raw files to a dev score, against a tuned Trainer.

Each side first sweeps the same six rates, with runs twice as long each time, until one reaches the score. That sweep is
timed. Then each runs alone at its best rate, in turns, with a new seed for each round.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from nlpexp.config.compose import compose
from nlpexp.config.spec import RunSpec
from nlpexp.training.precision import PRECISIONS
from nlpexp.training.world import pick_device

RATES = (3e-4, 6e-4, 1e-3, 2e-3, 3e-3, 5e-3)
MOST_DOUBLINGS = 4

Side = Callable[[int, int, Sequence[float]], list[float]]
"""From updates, seed and rates to a dev score for each rate."""


def _run(*command: object) -> str:
    result = subprocess.run([sys.executable, "-m", *map(str, command)], capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(result.stderr)
    return result.stdout


def _timed(side: Side, updates: int, seed: int, rates: Sequence[float]) -> tuple[float, list[float]]:
    started = time.perf_counter()
    scores = side(updates, seed, rates)
    seconds = time.perf_counter() - started
    print(
        f"{side.__name__}, {updates} updates, {seconds:.0f} s: {dict(zip(rates, scores, strict=True))}", file=sys.stderr
    )
    return seconds, scores


@dataclass
class Race:
    task: str
    dataset: str
    metric: str
    score: float
    updates: int
    """Of the first sweep."""
    own: str
    """What nlpexp does differently."""

    def sides(self, more: Sequence[str]) -> tuple[Side, Side]:
        keys = f"task={self.task} dataset={self.dataset} dataset.test=null task.head=linear model=distilroberta_base"
        overrides = [*keys.split(), "trainer.batch_size=16", "baselines=false", *self.own.split(), *more]
        spec = RunSpec(compose(overrides))
        model = spec.build("model")
        precision = PRECISIONS[spec.build("trainer").dtype(pick_device("auto"), model.config)]

        def nlpexp(updates: int, seed: int, rates: Sequence[float]) -> list[float]:
            with tempfile.TemporaryDirectory() as folder:  # with an empty cache
                own = [f"trainer.max_steps={updates}", f"trainer.eval_every={updates}", f"seed={seed}"]
                own += [f"optimizer.lr={','.join(map(str, rates))}", f"cache_dir={folder}/cache"]
                sweep = ["-m", f"hydra.sweep.dir={folder}", "hydra.sweep.subdir=${hydra.job.num}"]
                _run("nlpexp", "train", *(sweep if rates[1:] else [f"run_dir={folder}/0"]), *overrides, *own)
                files = (Path(folder, str(number), "metrics.json") for number in range(len(rates)))
                return [json.loads(file.read_text())["dev"][self.metric] for file in files]

        def trainer(updates: int, seed: int, rates: Sequence[float]) -> list[float]:
            shown = _run("experiments.speed.trainer_script", self.dataset, model.name, precision, updates, seed, *rates)
            return json.loads(shown.splitlines()[-1])

        return nlpexp, trainer

    def tune(self, side: Side) -> tuple[float, int, float, float]:
        """The seconds of the sweep that reached the score, its updates, its best rate, and that rate's score."""
        for updates in (self.updates * 2**doublings for doublings in range(MOST_DOUBLINGS + 1)):
            seconds, scores = _timed(side, updates, 0, RATES)
            if max(scores) >= self.score:
                return seconds, updates, RATES[scores.index(max(scores))], max(scores)
        raise SystemExit(f"{side.__name__} does not reach {self.metric} {self.score} in {updates} updates.")

    def rows(self, name: str, repeats: int, more: Sequence[str]) -> Iterator[str]:
        sides = self.sides(more)
        tuned = [self.tune(side) for side in sides]
        own, peer = ("{:.0f} s, {} updates, rate {:g}, {:.3f}".format(*found) for found in tuned)
        yield f"| {name}, six rates | {own} | {peer} | {tuned[1][0] / tuned[0][0]:.2f} | |"
        rounds = [
            [_timed(side, updates, seed, [rate]) for side, (_, updates, rate, _) in zip(sides, tuned, strict=True)]
            for seed in range(1, repeats + 1)
        ]
        own, peer = (
            f"{median(seconds for seconds, _ in runs):.0f} s, {self.metric} "
            + ", ".join(f"{score:.3f}" for _, [score] in runs)
            for runs in zip(*rounds, strict=True)
        )
        ratios = [theirs / ours for (ours, _), (theirs, _) in rounds]
        yield f"| {name} | {own} | {peer} | {median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f} |"


RACES = {
    "tagging_to_score": Race("tagging", "conll2003", "f1", 0.88, 100, "adapter.layers=3"),
    "classification_to_score": Race("classification", "sst2", "accuracy", 0.85, 100, "adapter.layers=3"),
}
