"""What `predict` and `evaluate` share: their keys, and opening a saved run on one process or several."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import PositiveInt

from nlpexp.cli.jobs import submit
from nlpexp.data.formats import Format
from nlpexp.errors import ConfigError
from nlpexp.launch.base import Device

if TYPE_CHECKING:
    from nlpexp.data.rows import Table
    from nlpexp.runs.predictor import Predictor
    from nlpexp.training.world import World

SHARED_HELP = """
    format=NAME     the input's format, if it is not recognised: columns, conllu, json, delimited, text, ...
    encoding=NAME   the input's encoding, if it is not UTF-8
    device=auto     auto, cpu or cuda
    nproc=1         processes to share the work
    max_tokens=N    tokens in one batch
    base=DIR        where the base model is now, if it has moved
    pairs=FILE      for notes: related pairs among the inputs, to rank
    engine=torch    for notes: deepspeed splits the model, not the inputs, over the processes
    kernels=false   with engine=deepspeed: inject its fp16 kernels, on a GPU
    task.KEY=VALUE  change a setting that training does not depend on, such as task.beam_size
    """


@dataclass(kw_only=True)
class RunKeys:
    run: str
    input: str
    output: str | None = None
    format: Format = "auto"
    encoding: str | None = None
    device: Device = "auto"
    nproc: PositiveInt = 1
    max_tokens: PositiveInt | None = None
    base: str | None = None
    pairs: str | None = None
    engine: Literal["torch", "deepspeed"] = "torch"
    kernels: bool = False
    task: dict[str, Any] = field(default_factory=dict)

    def launch(self, command: str) -> None:
        if self.output and (Path(self.output).is_dir() or Path(self.output).resolve() == Path(self.input).resolve()):
            raise ConfigError(f"output={self.output} is a folder or the input itself. Name a new file.")
        if self.kernels and self.engine != "deepspeed":
            raise ConfigError("kernels=true is for engine=deepspeed. Add that, or drop it.")
        alone = self.nproc == 1 and self.engine == "torch"
        target = "nlpexp.launch.local.Local" if alone else "nlpexp.launch.distributed.DDP"
        submit(command, asdict(self), {"_target_": target, "device": self.device, "nproc": self.nproc})()


def open_run(keys: dict[str, Any], world: "World") -> tuple["Predictor", list["Table"]]:
    from nlpexp.data.sources import find_files, open_files
    from nlpexp.runs.predictor import Predictor
    from nlpexp.runs.saved import SavedModel

    find_files(keys["input"], "input")  # before the weights load
    predictor = Predictor(SavedModel.open(Path(keys["run"]), keys["base"], keys["task"]), world, keys["max_tokens"])
    predictor.pairs = open_files(keys["pairs"], (), key="pairs", format="auto", encoding=keys["encoding"], names=())
    if keys["engine"] == "deepspeed":
        from nlpexp.runs.split_inference import split_model

        split_model(predictor, kernels=keys["kernels"])
    return predictor, predictor.open(keys["input"], format=keys["format"], encoding=keys["encoding"])
