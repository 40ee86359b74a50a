"""A digest of the code that fills the cache, so that no edit leaves old entries in use."""

import ast
import hashlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
LIBRARIES = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]


@cache
def package_digest() -> str:
    """Of every module of nlpexp."""
    return _digest(sorted(PACKAGE.rglob("*.py")))


def code_digest(kind: type) -> str:
    """Of nlpexp, the packages that the class and its bases come from, and the user's modules that those import."""
    waiting = {base.__module__.partition(".")[0] for base in kind.__mro__} - {"nlpexp", *sys.stdlib_module_names}
    seen, files = {"nlpexp", *waiting}, list[Path]()
    while waiting:
        files += (found := _files(waiting.pop()))
        imported = {name for file in found for name in _imports(file)} - seen
        waiting |= {name for name in imported if not _is_library(name)}
        seen |= imported
    return package_digest() + _digest(sorted(files))


def _digest(files: list[Path]) -> str:
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


def _places(name: str) -> list[Path]:
    """The file of a top-level module, or the folders of a package."""
    if module := sys.modules.get(name):
        found = getattr(module, "__path__", None) or [getattr(module, "__file__", None)]
    else:
        found = (spec.submodule_search_locations or [spec.origin]) if (spec := importlib.util.find_spec(name)) else []
    return [Path(place).resolve() for place in found if place]


def _files(name: str) -> list[Path]:
    files = (file for place in _places(name) for file in (place.rglob("*.py") if place.is_dir() else [place]))
    return [file for file in files if file.suffix == ".py" and file.is_file()]


def _is_library(name: str) -> bool:
    """A library that is installed from its checkout is known by its version."""
    installed = any(place.is_relative_to(folder) for place in _places(name) for folder in LIBRARIES)
    return installed or hasattr(sys.modules.get(name), "__version__")


def _imports(file: Path) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # it cannot be in use
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
