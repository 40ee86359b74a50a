"""`nlpexp index`"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import nlpexp
from nlpexp.cli.arguments import parse_keys
from nlpexp.cli.console import out
from nlpexp.data.formats.detection import Format
from nlpexp.data.sources import find_files
from nlpexp.errors import ConfigError
from nlpexp.launch.base import Device
from nlpexp.training.choices import Precision

if TYPE_CHECKING:
    from nlpexp.data.rows import Table
    from nlpexp.inference.index.index import Index

EMBEDDING_HELP = """
    format=NAME      the input's format, if it is not recognised; encoding= and header= are as for predict
    device=auto      auto, cpu, cuda or mps
    precision=auto   fp32, bf16 or fp16
    base=DIR         where the base model is now, if it has moved
    """
HELP = f"""Embed notes into an index, add them to it, or remove some. A note replaces one with its id.

    run=DIR          a run of task=notes, or its export; an index that exists has its own copy
    input=FILE       the notes: a path or glob
    output=DIR       the index
    remove=[ID,...]  notes to take out{EMBEDDING_HELP}"""


@dataclass(kw_only=True)
class Embedding:
    input: str | None = None
    format: Format = "auto"
    encoding: str | None = None
    header: bool | Literal["auto"] = "auto"
    device: Device = "auto"
    precision: Precision = "auto"
    base: str | None = None

    def __post_init__(self) -> None:
        if self.input is not None:
            find_files(self.input, "input")  # before the weights load
        elif (self.format, self.encoding, self.header) != ("auto", None, "auto"):
            raise ConfigError("format, encoding and header are for input=FILE. Add that, or drop them.")

    def loading(self) -> dict[str, Any]:
        return {"device": self.device, "precision": self.precision, "base": self.base}

    def tables(self, index: "Index") -> list["Table"]:
        return index.model.open(str(self.input), format=self.format, encoding=self.encoding, header=self.header)


@dataclass(kw_only=True)
class Keys(Embedding):
    output: str
    run: str | None = None
    remove: list[str] = field(default_factory=list)


def main(arguments: Sequence[str]) -> None:
    keys = parse_keys(Keys, "index", arguments, HELP)
    if keys.input is None and not keys.remove:
        raise ConfigError("nlpexp index needs input=FILE, or remove=[ID,...]. See nlpexp index --help.")
    from nlpexp.inference.index.index import Index, require_room
    from nlpexp.inference.index.store import key_of

    if keys.run is None:
        index = nlpexp.load_index(keys.output, **keys.loading())
    else:
        require_room((model := nlpexp.load(keys.run, **keys.loading())).saved, Path(keys.output))
        index = Index(Path(keys.output), model)
    counts = {"removed": len(set(map(key_of, keys.remove)))}
    if keys.input:
        counts |= vars(index.add_tables(keys.tables(index), keys.remove))
    else:
        index.remove(keys.remove)
    told = ", ".join(f"{count:,} {fate}" for fate, count in counts.items() if count)
    out.print(f"{keys.output} holds {len(index):,} notes: {told}")
