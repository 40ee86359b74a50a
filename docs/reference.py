"""Writes `reference.md`, from the docstrings: `make reference`."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import nlpexp
from nlpexp.inference.index.index import Index
from nlpexp.inference.predictor import Predictor

OPENING = """# Python reference

`make reference` writes this page from the docstrings. [From Python](python.md) is the introduction. `Data` is a path, a
DataFrame, a `datasets.Dataset` or a list of dicts. `Inputs` is any of those, or a list or Series of texts."""
# Their other members serve the commands.
MEMBERS = {Predictor: ["predict", "evaluate", "embed", "align"], Index: ["search", "add", "remove"]}
WIDTH = 110


def _parameters(function: Any) -> Iterator[str]:
    starred = False
    for own in inspect.signature(function).parameters.values():
        if own.kind == own.KEYWORD_ONLY and not starred:
            yield "*"
        starred |= own.kind in (own.VAR_POSITIONAL, own.KEYWORD_ONLY)
        if own.name != "self":
            yield str(own.replace(annotation=_Written(function, own.name)))


class _Written:
    """An annotation as the source has it, where aliases keep their names."""

    def __init__(self, function: Any, name: str) -> None:
        [tree] = ast.parse(textwrap.dedent(inspect.getsource(function))).body
        found = {node.arg: node.annotation for node in ast.walk(tree.args) if isinstance(node, ast.arg)}
        self.text = ast.unparse((found | {"return": tree.returns})[name]).strip("'")

    def __repr__(self) -> str:
        return self.text


def _entry(name: str, member: Any) -> str:
    function = member.func if isinstance(member, cached_property) else getattr(member, "fget", member)
    if not function.__doc__:
        raise SystemExit(f"{name} has no docstring")
    returned, parameters = _Written(inspect.unwrap(function), "return"), list(_parameters(inspect.unwrap(function)))
    line = f"{name}({', '.join(parameters)}) -> {returned}" if function is member else f"{name}: {returned}"
    if len(line) > WIDTH:
        line = "\n".join([f"{name}(", *(f"    {own}," for own in parameters), f") -> {returned}"])
    return f"```python\n{line}\n```\n\n{inspect.cleandoc(function.__doc__)}"


def reference() -> str:
    parts = [OPENING, "## Functions"]
    public = {name: getattr(nlpexp, name) for name in ["train", "sweep", *nlpexp.__all__]}
    parts += [_entry(f"nlpexp.{name}", own) for name, own in public.items() if inspect.isfunction(own)]
    for kind in [*filter(inspect.isclass, public.values()), *MEMBERS]:
        parts += [f"## {kind.__name__}", inspect.getdoc(kind)]
        names = MEMBERS.get(kind) or [name for name in vars(kind) if not name.startswith("_")]
        parts += [_entry(f"{kind.__name__.lower()}.{name}", vars(kind)[name]) for name in names]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(reference(), encoding="utf-8")
