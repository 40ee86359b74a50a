"""A saved run on a file, on one process or several. Its imports are late, so that a mistake is answered at once."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from annotated_types import Interval
from pydantic import PositiveInt

from nlpexp.data.formats.detection import Format
from nlpexp.data.sources import find_files, open_files
from nlpexp.data.spans import Offsets, Overlaps, SpanRules
from nlpexp.errors import ConfigError
from nlpexp.io.outputs import COLUMNS, JSON, JSON_LINES, TABLES, TIMED, Output
from nlpexp.launch.base import Device
from nlpexp.launch.jobs import Frontend, T, Work, launch
from nlpexp.training.choices import Precision

if TYPE_CHECKING:
    from nlpexp.data.rows import Table
    from nlpexp.inference.predictor import Predictor
    from nlpexp.training.engines.base import EngineFactory
    from nlpexp.training.inference import Predicted
    from nlpexp.training.world import World

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class OnFile(Work[T]):
    endings: ClassVar[tuple[str, ...]] = (*JSON, *JSON_LINES)

    run: str
    input: str
    output: str | None = None
    format: Format = "auto"
    encoding: str | None = None
    header: bool | Literal["auto"] = "auto"
    offsets: Offsets = "auto"
    overlaps: Overlaps | None = None
    device: Device = "auto"
    precision: Precision = "auto"
    nproc: PositiveInt = 1
    max_tokens: PositiveInt | None = None
    base: str | None = None
    pairs: str | None = None
    engine: Literal["torch", "fsdp", "deepspeed"] = "torch"
    kernels: bool = False
    task: dict[str, Any] = field(default_factory=dict)

    def start(self, frontend: Frontend | None = None) -> T | None:
        self.target()
        if self.kernels and self.engine != "deepspeed":
            raise ConfigError("kernels=true is for engine=deepspeed. Add that, or drop it.")
        if self.engine == "deepspeed" and self.precision not in ("auto", "fp16" if self.kernels else "fp32"):
            raise ConfigError("engine=deepspeed runs in fp32, and with kernels=true in fp16. Drop precision.")
        alone = self.nproc == 1 and self.engine == "torch"
        target = "nlpexp.launch.local.Local" if alone else "nlpexp.launch.distributed.DDP"
        return launch(self, {"_target_": target, "device": self.device, "nproc": self.nproc}, frontend or Frontend())

    def target(self) -> Output | None:
        return None if self.output is None else Output(self.output, self.endings)

    def open(self, world: "World") -> tuple["Predictor", list["Table"]]:
        from nlpexp.inference.predictor import Predictor
        from nlpexp.inference.ready_made import open_model
        from nlpexp.inference.tensor_parallel import split_model
        from nlpexp.training.inference_placement import InferencePlacement

        find_files(self.input, "input")  # before the weights load
        saved = open_model(Path(self.run), self.base, self.task)
        dtype = saved.dtype("fp32" if self.engine == "deepspeed" else self.precision, world.device)
        placement = InferencePlacement(dtype, sharded=self.engine == "fsdp")
        predictor = Predictor(saved, world, self.max_tokens, placement=placement)
        if self.base and predictor.saved.export_format:
            log.warning("base has no effect: an export holds its own weights")
        predictor.pairs = open_files(self.pairs, (), key="pairs", format="auto", encoding=self.encoding, names=())
        predictor.spans = SpanRules(self.overlaps or predictor.spans.overlaps, self.offsets)
        if self.engine == "deepspeed":
            split_model(predictor, kernels=self.kernels)
        return predictor, predictor.open(self.input, format=self.format, encoding=self.encoding, header=self.header)


@dataclass(kw_only=True)
class Predict(OnFile[int]):
    """Gives the number of predictions."""

    endings = (*JSON_LINES, *JSON, *TABLES, *COLUMNS, *TIMED)

    layout: str = "rows"
    from_name: str | None = None
    to_name: str | None = None
    explain: bool = False
    probabilities: bool = True

    def __post_init__(self) -> None:
        if not self.output:
            raise ConfigError("nlpexp predict needs output=FILE.")
        if self.explain and self.layout != "rows":
            raise ConfigError(f"layout={self.layout} has no place for explain=true. Drop one.")
        if not self.probabilities and (self.layout != "rows" or type(self) is not Predict):
            raise ConfigError("probabilities=false is for the plain rows of nlpexp predict. Drop it.")
        if self.layout != "conll" and Path(self.output).suffix.lower() in COLUMNS:
            raise ConfigError(f"output={self.output} is named as a column file. Add layout=conll, or use .jsonl.")
        if (ending := Path(self.output).suffix.lower()) in TIMED:
            if self.layout not in ("rows", ending[1:]):
                raise ConfigError(f"output={self.output} is no name for layout={self.layout}. Drop the layout.")
            self.layout = ending[1:]
        if self.layout != "label_studio" and (self.from_name or self.to_name):
            raise ConfigError("from_name and to_name are for layout=label_studio. Add that, or drop them.")

    def do(self, world: "World", engine: "EngineFactory", frontend: Frontend) -> int:
        from nlpexp.inference.corrections import project_of
        from nlpexp.inference.predictions import PredictionFile

        output = Output(str(self.output), self.endings)
        with output.apart_from_inputs():
            predictor, tables = self.open(world)
            project = project_of(predictor.saved, self.from_name, self.to_name)
            file = PredictionFile(output, predictor.task, self.layout, project)
            parts = self.parts(predictor, tables)
            if world.is_main:
                return file.write(parts)
            deque(parts, maxlen=0)  # this process's share of the work
        return 0

    def parts(self, predictor: "Predictor", tables: list["Table"]) -> Iterator["Predicted"]:
        return predictor.stream(tables, with_lines=True, explain=self.explain, probabilities=self.probabilities)


@dataclass(kw_only=True)
class Align(Predict):
    """Gives the number of rows."""

    segments: bool = False

    def __post_init__(self) -> None:
        if not self.output:
            raise ConfigError("nlpexp align needs output=FILE.")
        if self.explain:
            raise ConfigError("explain has no part in aligning. Drop it.")
        super().__post_init__()
        if self.segments and self.layout != "rows":
            raise ConfigError("segments=true writes a manifest. Give the output the ending .jsonl, .csv or .tsv.")
        for key in self.task.keys() - {"chunk_seconds", "context_seconds"}:
            raise ConfigError(f"task.{key} has no part in aligning, where the text is known. Drop it.")

    def parts(self, predictor: "Predictor", tables: list["Table"]) -> Iterator["Predicted"]:
        return predictor.aligned(tables, segments=self.segments)


@dataclass(kw_only=True)
class Suggest(Predict):
    """Gives the number of rows."""

    k: PositiveInt = 100
    random_share: Annotated[float, Interval(ge=0, le=1)] = 0.1
    candidates: PositiveInt = 20_000

    def __post_init__(self) -> None:
        if not self.output:
            raise ConfigError("nlpexp suggest needs output=FILE.")
        if self.layout not in ("rows", "label_studio", "doccano"):
            raise ConfigError(f"layout={self.layout} would lose which rows are random. Use label_studio or doccano.")
        if Path(self.output).suffix.lower() in (*COLUMNS, *TIMED):
            raise ConfigError(f"output={self.output} should end in .jsonl, .json, .csv or .tsv.")
        if self.pairs:
            raise ConfigError("nlpexp suggest has no use for pairs=. Drop it.")
        super().__post_init__()

    def parts(self, predictor: "Predictor", tables: list["Table"]) -> Iterator["Predicted"]:
        from nlpexp.inference.suggesting import Wish

        yield predictor.suggested(tables, Wish(self.k, self.random_share, self.candidates))


@dataclass(kw_only=True)
class Evaluate(OnFile[dict[str, float]]):
    metrics: list[str] = field(default_factory=list)

    def do(self, world: "World", engine: "EngineFactory", frontend: Frontend) -> dict[str, float]:
        from nlpexp.inference.extra_metrics import ExtraMetrics

        output = self.target()
        with output.apart_from_inputs() if output else nullcontext():
            extra = ExtraMetrics(self.metrics)
            predictor, tables = self.open(world)
            scores = predictor.score(tables, self.input, extra)
        if world.is_main and output:
            output.write_json(scores)
        return scores
