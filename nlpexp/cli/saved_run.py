"""What `predict` and `evaluate` share: their keys, and opening a saved run on one process or several."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
    task: dict[str, Any] = field(default_factory=dict)

    def launch(self, command: str) -> None:
        if self.output and (Path(self.output).is_dir() or Path(self.output).resolve() == Path(self.input).resolve()):
            raise ConfigError(f"output={self.output} is a folder or the input itself. Name a new file.")
        target = "nlpexp.launch.local.Local" if self.nproc == 1 else "nlpexp.launch.distributed.DDP"
        submit(command, asdict(self), {"_target_": target, "device": self.device, "nproc": self.nproc})()


def open_run(keys: dict[str, Any], world: "World") -> tuple["Predictor", list["Table"]]:
    from nlpexp.data.sources import find_files
    from nlpexp.runs.predictor import Predictor
    from nlpexp.runs.saved import SavedModel

    find_files(keys["input"], "input")  # before the weights load
    predictor = Predictor(SavedModel.open(Path(keys["run"]), keys["base"], keys["task"]), world, keys["max_tokens"])
    return predictor, predictor.open(keys["input"], format=keys["format"], encoding=keys["encoding"])
