"""A finished run and a finished sweep, read from their folders."""

from collections.abc import Mapping
from functools import cached_property
from html import escape
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import nlpexp
from nlpexp.errors import RunError
from nlpexp.io.files import read_json
from nlpexp.runs.report.results import Result, find_results, read_history

if TYPE_CHECKING:
    from pandas import DataFrame

    from nlpexp.inference.index.index import Index
    from nlpexp.inference.predictor import Inputs, Predictor

Metrics = dict[str, dict[str, float]]


class Run:
    """A finished run. `nlpexp.train` returns one, and `nlpexp.Run(folder)` opens one. `.folder` is its path."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder: Path = Path(folder).absolute()
        if not (self.folder / "metrics.json").is_file():
            raise RunError(f"{folder} holds no finished run. Name a run's folder.")

    @cached_property
    def metrics(self) -> Metrics:
        """The scores of the saved model: by split, and then by name."""
        return read_json(self.folder / "metrics.json")

    @cached_property
    def baselines(self) -> dict[str, Metrics]:
        """The scores of the cheap methods: by method, then by split, and then by name."""
        return read_json(file) if (file := self.folder / "baselines.json").exists() else {}

    @cached_property
    def history(self) -> list[dict[str, Any]]:
        """A row for each update, with `step`, `loss` and `lr`, and one for each evaluation, with `dev`."""
        return read_history(self.folder)

    @cached_property
    def model(self) -> "Predictor":
        """The saved model, loaded at its first use."""
        return nlpexp.load(self.folder)

    def predict(self, inputs: "Inputs", *, explain: bool = False, probabilities: bool = True) -> list[dict[str, Any]]:
        """One row for each input, in order, as `nlpexp predict` writes them. The options are for a classifier."""
        return self.model.predict(inputs, explain=explain, probabilities=probabilities)

    def evaluate(self, inputs: "Inputs") -> dict[str, float]:
        """Scores on inputs that hold the answers too."""
        return self.model.evaluate(inputs)

    def suggest(self, inputs: "Inputs", k: int = 100, **options: Any) -> list[dict[str, Any]]:
        """The `k` inputs most worth labelling, as `nlpexp suggest` writes them, with the `options` of its model."""
        return self.model.suggest(inputs, k, **options)

    def align(self, inputs: "Inputs", *, segments: bool = False) -> list[dict[str, Any]]:
        """For speech: the times of the words of each input's own `text`, or its `segments` to train on."""
        return self.model.align(inputs, segments=segments)

    def index(self, inputs: "Inputs", output: str | PathLike[str] | None = None) -> "Index":
        """Embed notes into an index, or add them to it. By default it is `index` in the run's folder."""
        from nlpexp.inference.index.index import Index

        (index := Index(self.folder / "index" if output is None else Path(output).absolute(), self.model)).add(inputs)
        return index

    def __repr__(self) -> str:
        name = Result.read(self.folder).metric
        scores = "".join(f", {split} {name} {row[name]:.4f}" for split, row in self.metrics.items() if name in row)
        return f"<Run {self.folder}{scores}>"

    def _repr_html_(self) -> str:
        from pandas import DataFrame

        rows = {
            f"{method}, {split}": {name: value for name, value in scores.items() if "/" not in name}
            for method, splits in ({"this run": self.metrics} | self.baselines).items()
            for split, scores in splits.items()
        }
        table = DataFrame.from_dict(rows, orient="index").to_html(na_rep="", float_format="{:.4f}".format)
        return f"<p>Run <code>{escape(str(self.folder))}</code></p>{table}"


class Study:
    """A finished sweep. `nlpexp.sweep` returns one, and `nlpexp.Study(folder)` opens a stored one.

    It has its `.folder`, the finished `.runs`, the content of report.json as `.report`, and each failed job's error in
    `.failures`.
    """

    def __init__(self, folder: str | PathLike[str], failures: Mapping[str, Exception] | None = None) -> None:
        self.folder: Path = Path(folder).absolute()
        self.failures: dict[str, Exception] = dict(failures or {})
        """By the job's name."""
        self.runs: list[Run] = [Run(result.folder) for result in find_results(self.folder)[0]]
        self.report: dict[str, Any] = read_json(self.folder / "report.json")

    @cached_property
    def table(self) -> "DataFrame":
        """As report.csv: a row for each system, and for each baseline."""
        from pandas import DataFrame

        from nlpexp.runs.report.tables import flat_rows

        return DataFrame(flat_rows(self.report))

    @property
    def best(self) -> Run:
        """Of the system with the best mean on dev, the run that is best on dev."""
        [table, *others] = self.report["tables"]
        if others or any(system["dev"] is None for system in table["systems"]):
            cause = "covers several data sets" if others else "has no dev scores, and test decides nothing"
            raise RunError(f"This sweep {cause}, so no run is the best. Choose from .runs, or add dataset.dev_share.")
        pick = max if table["higher_is_better"] else min
        runs = [Run(self.folder / name) for name in pick(table["systems"], key=lambda system: system["dev"])["runs"]]
        return pick(runs, key=lambda run: run.metrics["dev"][table["metric"]])

    def __repr__(self) -> str:
        return f"<Study {self.folder}, {len(self.runs)} runs>"

    def _repr_html_(self) -> str:
        verdicts = (system["comparison"] for table in self.report["tables"] for system in table["systems"])
        lines = [verdict["sentence"] for verdict in verdicts if verdict]
        lines += [f"{name} failed: {error}" for name, error in self.failures.items()]
        table = self.table.to_html(index=False, na_rep="", float_format="{:.4g}".format)
        return "".join(f"<p>{escape(line)}</p>" for line in (f"Sweep {self.folder}", *lines)) + table
