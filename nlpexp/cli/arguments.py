"""The two kinds of command line: Hydra overrides, and the plain `key=value` of commands on a saved run."""

import argparse
import dataclasses
import inspect
import json
import sys
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from pydantic import TypeAdapter, ValidationError

from nlpexp.config.overrides import split_items, typed_value
from nlpexp.errors import ConfigError, suggest

if TYPE_CHECKING:
    from nlpexp.config.files import ConfigFiles

T = TypeVar("T")

ON_FILE_HELP = """
    format=NAME     the input's format, if it is not recognised: columns, conllu, json, delimited, text, ...
    encoding=NAME   the input's encoding, if it is not UTF-8
    header=auto     true or false, for a table whose first row has no usual column name
    offsets=auto    how spans count characters; overlaps=longest or shortest chooses among overlapping ones
    device=auto     auto, cpu, cuda or mps
    precision=auto  fp32, bf16 or fp16; auto follows the processor, unless the run's was set or this is a GPU
    nproc=1         processes to share the work
    max_tokens=N    tokens in one batch
    base=DIR        where the base model is now, if it has moved
    pairs=FILE      for notes: related pairs among the inputs, to rank
    engine=torch    fsdp gives each process a shard of the weights; for notes, deepspeed splits each product
    kernels=false   with engine=deepspeed: inject its fp16 kernels, on a GPU
    task.KEY=VALUE  change a setting that training does not depend on, such as task.beam_size
    """


MAIN_KEYS = """
  dataset.train=FILE, .dev, .test   your own files; dataset.columns.<field>=NAME
  dataset.unlabelled=FILE           texts without labels; with task.classes or .lexicon, no train is needed
  model.name=ID                     any model on the hub, or a folder
  trainer.epochs, .max_steps, .minutes, .batch_size, .max_tokens, .precision
  optimizer.lr, seed, run_dir, launcher.nproc
  hydra.sweep.dir                   with -m
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}. See {self.prog} --help.")

    def convert_arg_line_to_args(self, arg_line: str) -> list[str]:
        return [] if arg_line.lstrip()[:1] in ("", "#") else [arg_line.strip()]


def override_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    from nlpexp.config.compose import groups

    listed = "\n".join(f"  {group}={'|'.join(options)}" for group, options in groups().items())
    parser = _Parser(
        prog=f"nlpexp {command}",
        description=description,
        epilog=f"config groups:\n{listed}\n\nmain keys:{MAIN_KEYS}\n"
        "`nlpexp train --cfg job` with your overrides prints every key.",
        fromfile_prefix_chars="@",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="or @FILE, with one on each line")
    parser.add_argument("--config-dir", "-cd", action="append", default=[], help="a folder of your own config groups")
    parser.add_argument("--config-name", "-cn", default="train", help="a primary config of your own")
    parser.add_argument("--config-path", "-cp", help="its folder, which is searched before nlpexp's")
    return parser


def config_files(options: argparse.Namespace) -> "ConfigFiles":
    from nlpexp.config.files import ConfigFiles

    path = options.config_path
    if path and sys.argv[0].endswith("train.py") and (beside := Path(sys.argv[0]).parent / path).is_dir():
        path = str(beside)  # Hydra counts from the script
    return ConfigFiles(tuple(options.config_dir), path and str(Path(path).absolute()), options.config_name)


def split_output(overrides: Sequence[str]) -> tuple[list[str], str | None]:
    """The overrides for Hydra, and the value of `output=`."""
    named = [item.partition("=")[2] for item in overrides if item.startswith("output=")]
    return [item for item in overrides if not item.startswith("output=")], named[-1] if named else None


def parse_keys(kind: type[T], command: str, arguments: Sequence[str], help: str | None = None) -> T:
    """Fill a dataclass, whose docstring is the default help. Values are taken as typed; `[a,b]` is a list."""
    if {"-h", "--help"} & set(arguments):
        print(f"usage: nlpexp {command} key=value ...\n\n{inspect.cleandoc(help or kind.__doc__ or '')}")
        raise SystemExit(0)
    hints = typing.get_type_hints(kind, include_extras=True)
    hints = {field.name: hints[field.name] for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    values: dict[str, Any] = {}
    parser = _Parser(prog=f"nlpexp {command}", fromfile_prefix_chars="@", add_help=False)
    parser.add_argument("keys", nargs="*")
    for argument in parser.parse_args(arguments).keys:
        key, equals, text = argument.lstrip("+").partition("=")
        section, _, name = key.partition(".")
        if equals and name and typing.get_origin(hints.get(section)) is dict:
            values.setdefault(section, {})[name] = _value(key, text)
            continue
        if not equals or key not in hints:
            raise ConfigError(
                f"nlpexp {command} does not take '{argument}'. {suggest(f'{key}=', [f'{k}=' for k in hints])}"
            )
        value: Any = _unquoted(text)
        if typing.get_origin(hints[key]) is list:
            items = split_items(value.removeprefix("[").removesuffix("]"))
            value = [_unquoted(item.strip()) for item in items if item.strip()]
        try:
            values[key] = TypeAdapter(hints[key]).validate_python(None if text == "null" else value)
        except ValidationError as error:
            raise ConfigError(f"{argument}: {error.errors()[0]['msg']}.") from error
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        if field.name not in values and field.default is field.default_factory:
            raise ConfigError(f"nlpexp {command} needs {field.name}=. See nlpexp {command} --help.")
    return kind(**values)


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _value(key: str, text: str) -> Any:
    """As train reads it. JSON works too."""
    try:
        return json.loads(text)
    except ValueError:
        return typed_value(key, text)
