"""What a report reads from finished runs."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from nlpexp.config.compose import essentials
from nlpexp.config.stages import unstaged
from nlpexp.config.stored import runs_under
from nlpexp.config.trees import flatten
from nlpexp.errors import RunError
from nlpexp.io.files import read_json

PRUNED = "pruned.txt"
STOPPED = "stopped at"
"""How that file starts where it tells when, for the report."""


def read_rows(file: Path) -> list[dict[str, Any]]:
    """A last line that is still being written is left out."""
    try:
        lines = file.read_text(encoding="utf-8", errors="replace").split("\n")[:-1]
        return json.loads(f"[{','.join(lines)}]")  # in half the time of a call for each line
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        raise RunError(f"{file} is damaged: {error}. Restore it, or move its run out of the sweep.") from error


def read_history(folder: Path) -> list[dict[str, Any]]:
    return read_rows(folder / "history.jsonl")


def _following_the_seed(folder: Path, config: dict[str, Any]) -> dict[str, str]:
    """Settings such as `train: draw-${seed}.txt`, with the seed left open: they vary within a system, as it does."""
    file, values = folder / ".hydra/config.yaml", dict(flatten(config)) | {"seed": "${seed}"}
    stored = file.read_text(encoding="utf-8") if file.exists() else ""
    typed = flatten(yaml.safe_load(stored)) if "${seed}" in stored else ()
    return {
        key: re.sub(r"\$\{([\w.]+)\}", lambda match: str(values.get(match[1], match[0])), text)
        for key, text in typed
        if isinstance(text, str) and "${seed}" in text
    }


@dataclass(eq=False)
class Result:
    folder: Path
    settings: dict[str, Any]
    """By dotted key, without the seed and the fold."""
    seed: int
    metrics: dict[str, dict[str, float]]
    summary: dict[str, Any]
    data: dict[str, str]
    """A digest of each split."""
    fold: int | None
    name: str
    """Its folder, from the sweep's."""
    model: str
    apart: str = ""
    """Only runs that are equal in it share a table."""
    caveat: str = ""

    @classmethod
    def read(cls, folder: Path, name: str = "", metrics: dict[str, Any] | None = None) -> "Result":
        """`metrics` is for a run that is about to write them."""
        try:
            config = yaml.safe_load((folder / "config.yaml").read_text(encoding="utf-8"))
            draws = ("seed", "dataset.fold")
            settings = {key: value for key, value in essentials(config).items() if unstaged(key) not in draws}
            settings |= {key: value for key, value in _following_the_seed(folder, config).items() if key in settings}
            metrics = read_json(folder / "metrics.json") if metrics is None else metrics
            summary, about = (read_json(folder / f"{x}.json") for x in ("summary", "environment"))
            model = about.get("model", {}).get("name") or settings["model.name"]
            seed, fold = config["seed"], config["dataset"].get("fold")
            return cls(folder, settings, seed, metrics, summary, about["data"], fold, name or folder.name, model)
        except (OSError, yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
            raise RunError(f"{folder} is damaged: {error!r}. Restore it, or move it out of the sweep.") from error

    @property
    def adapter(self) -> str:
        return self.settings["adapter._target_"].rpartition(".")[2].lower().rstrip("_")

    @property
    def metric(self) -> str:
        return self.summary["metric"]

    @property
    def directions(self) -> dict[str, bool]:
        """For each score that it can be judged by, whether higher is better."""
        if "scores" in self.summary:
            return {name: about["higher_is_better"] for name, about in self.summary["scores"].items()}
        parts = (name for name in self.metrics[self.split] if name.endswith(f"_{self.metric}"))
        return dict.fromkeys(parts, self.summary["higher_is_better"])

    def judge_by(self, metric: str) -> None:
        """Its tallies are those of the score that selected, and so of no use for another."""
        self.summary |= {"metric": metric, "higher_is_better": self.directions[metric], "formula": None}

    @property
    def split(self) -> str:
        """The one to report."""
        return "test" if self.metric in self.metrics.get("test", {}) and self.fold is None else "dev"

    @property
    def draw(self) -> tuple[int, int]:
        return self.seed, self.fold or 0

    @property
    def scored_on(self) -> str:
        """Equal for runs that one table can compare. The folds of one data set have only their settings in common."""
        if self.fold is None:
            return self.data[self.split]
        return repr([(key, value) for key, value in self.settings.items() if key.startswith("dataset.")])

    @cached_property
    def baselines(self) -> dict[str, dict[str, dict[str, float]]]:
        file = self.folder / "baselines.json"
        return read_json(file) if file.exists() else {}

    def baseline_tallies(self, name: str) -> list[dict[str, Any]]:
        """For each record the baseline's `tallies`, and those of the `run` on the same score."""
        return read_rows(self.folder / "baselines" / f"{self.split}_{name}.jsonl")

    def score(self, split: str) -> float:
        return self.metrics[split][self.metric]

    def review_of(self, split: str) -> list[dict[str, Any]]:
        return read_rows(self.folder / "predictions" / f"{split}_review.jsonl")

    @cached_property
    def review(self) -> list[dict[str, Any]]:
        return self.review_of(self.split)

    @cached_property
    def tallies(self) -> np.ndarray:
        return np.array([row["tallies"] for row in self.review], float)

    @property
    def units(self) -> float:
        """How many rows, words or spans its score counts. 0 if it is no count."""
        if not (str(self.summary.get("formula")).endswith("ratios") and self.review) or (self.tallies % 1).any():
            return 0
        return max(len(self.review), self.tallies[:, 1].sum())


def _by_name(folder: Path) -> list[str]:
    """With whole numbers by their size, so that rank-4 comes before rank-16."""
    return re.sub(r"(?<![\d.])\d+", lambda number: number[0].zfill(20), folder.as_posix()).split("/")


def _fate(run: Path) -> str:
    if not (run / PRUNED).exists():
        return "unfinished"
    reason = (run / PRUNED).read_text(encoding="utf-8", errors="replace").strip()
    return reason if reason.startswith(STOPPED) else "pruned"


def find_results(folder: Path) -> tuple[list[Result], dict[str, str]]:
    """The finished runs of a sweep, or a single run, and the names of the others with what became of them."""
    folders = [folder] if (folder / "config.yaml").exists() else sorted(runs_under(folder), key=_by_name)
    names = {path: path.name if path == folder else path.relative_to(folder).as_posix() for path in folders}
    finished = [path for path in folders if (path / "metrics.json").exists()]
    if not finished:
        raise RunError(f"{folder} holds no finished run. Name a sweep's folder, or a run's.")
    others = {names[path]: _fate(path) for path in folders if path not in finished}
    results = [Result.read(path, names[path]) for path in finished]
    others |= {run.name: "no score" for run in results if run.split not in run.metrics}
    if not (results := [run for run in results if run.split in run.metrics]):
        raise RunError(f"No run in {folder} has a score. Train with dataset.dev, dataset.test or dataset.dev_share.")
    return results, others


def gather_results(folders: Sequence[Path], home: Path) -> tuple[list[Result], dict[str, str]]:
    """The same for any runs and sweeps. Their names lead to them from `home`."""
    results, others = dict[str, Result](), dict[str, str]()
    for folder in folders:
        found, rest = find_results(folder)
        for run in found:
            run.name = os.path.relpath(run.folder.resolve(), home.resolve())
            results[run.name] = run
        others |= {os.path.relpath(folder.resolve() / name, home.resolve()): fate for name, fate in rest.items()}
    return list(results.values()), others
