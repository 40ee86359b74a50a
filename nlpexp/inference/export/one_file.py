"""Makes one file of a module and the definitions that it imports from its own package, or from nlpexp."""

import ast
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nlpexp.errors import ConfigError

Import = ast.Import | ast.ImportFrom
# Where a package has another name than its module.
LIBRARIES = {"sklearn": "scikit-learn", "ahocorasick": "pyahocorasick", "flashlight": "flashlight-text"}


def one_file(module: str, settings: Mapping[str, Any]) -> str:
    """Each `if setting("key"):` gives way to the branch that the `settings` take."""
    sources, called = dict[str, _Source](), set[str]()
    while True:  # a method that is kept may call further ones
        file = _File({"nlpexp", module.partition(".")[0]}, settings, sources, called)
        source = file.source(module)
        for node in source.tree.body[bool(ast.get_docstring(source.tree)) :]:
            if not isinstance(node, Import) and not _defined(node):  # definitions come as they are needed
                file.add(source, node)
        if file.attributes <= called:
            return file.text(source)
        called |= file.attributes


def libraries_of(text: str) -> list[str]:
    """What must be installed to run a file."""
    modules = set[str]()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, Import):
            modules.update([node.module or ""] if isinstance(node, ast.ImportFrom) else (x.name for x in node.names))
    packages = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names
    return sorted(LIBRARIES.get(package, package) for package in packages)


def _first_line(node: ast.stmt) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) - 1


def _branches(tree: ast.Module) -> Iterator[tuple[list[ast.stmt], ast.If, str]]:
    """Each `if setting("key"):`, with the block that it stands in."""
    for parent in ast.walk(tree):
        for block in (getattr(parent, name, None) for name in ("body", "orelse")):
            for node in block if isinstance(block, list) else ():
                match node:
                    case ast.If(test=ast.Call(func=ast.Name(id="setting"), args=[ast.Constant(value=str(key))])):
                        yield block, node, key  # type: ignore[misc]


def _settled(text: str, settings: Mapping[str, Any]) -> str:
    while found := next(_branches(ast.parse(text)), None):
        (block, node, key), lines = found, text.split("\n")
        taken, stop = node.body if settings.get(key) else node.orelse, node.end_lineno
        if lines[node.lineno - 1].lstrip().startswith("elif") or (taken and taken[0].col_offset == node.col_offset):
            raise ConfigError(f'In an example, `if setting("{key}")` takes no elif. Nest it under else.')
        kept = [] if len(block) > 1 else [" " * node.col_offset + "pass"]
        if taken:
            start = _first_line(taken[0])
            while lines[start - 1].lstrip().startswith("#"):
                start -= 1
            kept = [line[taken[0].col_offset - node.col_offset :] for line in lines[start : taken[-1].end_lineno]]
            stop = block[-1].end_lineno if isinstance(taken[-1], ast.Return) else stop
        text = "\n".join([*lines[: node.lineno - 1], *kept, *lines[stop:]])
    return text


class _Source:
    def __init__(self, module: str, settings: Mapping[str, Any]) -> None:
        spec = importlib.util.find_spec(module)
        if spec is None or spec.origin is None:
            raise ConfigError(f"The example needs the module {module}. Install it, or put it on PYTHONPATH.")
        text = _settled(Path(spec.origin).read_text(encoding="utf-8"), settings)
        self.module, self.lines, self.tree = module, text.split("\n"), ast.parse(text)
        self.definitions = {name: node for node in self.tree.body for name in _defined(node)}
        self.imports = [
            (alias.asname or alias.name.partition(".")[0], node, alias)
            for node in self.tree.body
            if isinstance(node, Import)
            for alias in node.names
        ]
        self.names = {*self.definitions, *(name for name, _, _ in self.imports)}

    def text_of(self, node: ast.stmt, called: set[str]) -> str:
        """With the comments above it. A base class may call any method, so only a class without one loses some."""
        start, unused = _first_line(node), set[int]()
        while start and self.lines[start - 1].startswith("#"):
            start -= 1
        if isinstance(node, ast.ClassDef) and not node.bases:
            for before, part in zip(node.body, node.body[1:], strict=False):
                if isinstance(part, ast.FunctionDef) and part.name not in called and not part.name.startswith("__"):
                    unused.update(range(before.end_lineno or 0, part.end_lineno or 0))
        return "\n".join(self.lines[number] for number in range(start, node.end_lineno or 0) if number not in unused)


def _defined(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else []
    return [part.id for target in targets for part in ast.walk(target) if isinstance(part, ast.Name)]


def _globals(node: ast.AST) -> Iterator[str]:
    """The names that it reads, but for a function's own variables."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        yield node.id
    own = set[str]()
    if isinstance(node, ast.FunctionDef):
        own = {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
        own |= {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}
    yield from (name for child in ast.iter_child_nodes(node) for name in _globals(child) if name not in own)


@dataclass
class _File:
    packages: set[str]
    """Those whose definitions are copied."""
    settings: Mapping[str, Any]
    sources: dict[str, _Source]
    called: set[str]
    """The methods to keep."""
    attributes: set[str] = field(default_factory=set)
    imports: dict[str, set[str]] = field(default_factory=dict)
    """Names by their module, where "" stands for a plain `import`."""
    parts: dict[str, str] = field(default_factory=dict)
    """Each text with its module."""
    seen: set[ast.stmt] = field(default_factory=set)
    meanings: dict[str, str] = field(default_factory=dict)

    def source(self, module: str) -> _Source:
        if module not in self.sources:
            self.sources[module] = _Source(module, self.settings)
        return self.sources[module]

    def add(self, source: _Source, node: ast.stmt) -> None:
        """After all that it needs."""
        if node in self.seen:
            return
        self.seen.add(node)
        tree = ast.parse(text := source.text_of(node, self.called))
        self.attributes |= {part.attr for part in ast.walk(tree) if isinstance(part, ast.Attribute)}
        for name in dict.fromkeys(_globals(tree)):
            self._provide(source, name)
        for name in _defined(node):
            if self.meanings.setdefault(name, text) != text:
                raise ConfigError(f"The example needs two things named {name}, one from {source.module}. Rename one.")
        self.parts[text] = source.module

    def _provide(self, source: _Source, name: str) -> None:
        if name in source.definitions:
            self.add(source, source.definitions[name])
        for _, node, alias in (entry for entry in source.imports if entry[0] == name):
            module = (node.module or "") if isinstance(node, ast.ImportFrom) else ""
            if (module or alias.name).partition(".")[0] not in self.packages:
                self.imports.setdefault(module, set()).add(ast.unparse(alias))
            elif module and not alias.asname and name in (other := self.source(module)).names:
                self._provide(other, name)
            else:
                raise ConfigError(
                    f"An example cannot take along {name}, as {source.module} imports it. Import by name."
                )

    def text(self, main: _Source) -> str:
        """What was copied in stands before the module's own parts."""
        docstring = ast.get_docstring(main.tree)
        lines = [(name, f"import {name}") for name in sorted(self.imports.get("", ()))]
        lines += [(x, f"from {x} import {', '.join(sorted(self.imports[x]))}") for x in sorted(self.imports) if x]
        is_standard = {line: module.partition(".")[0] in sys.stdlib_module_names for module, line in lines}
        groups = ("\n".join(line for _, line in lines if is_standard[line] == first) for first in (True, False))
        head = "\n\n".join(filter(None, [docstring and f'"""{docstring}\n"""', *groups]))
        text, was_constant = head, False
        for part in sorted(self.parts, key=lambda part: self.parts[part] == main.module):
            is_constant = isinstance(ast.parse(part).body[0], ast.Assign | ast.AnnAssign)
            text, was_constant = text + ("\n" if is_constant and was_constant else "\n\n\n") + part, is_constant
        return text + "\n"
