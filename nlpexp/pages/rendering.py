"""A page as one file, with its styles and scripts inside it."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

SHARED = Path(__file__).parent


@cache
def _environment(folder: Path) -> jinja2.Environment:
    loader = jinja2.FileSystemLoader([folder, SHARED])
    found = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    found.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    return found


def compile_templates(folder: Path) -> None:
    """Ahead of `render`, in a process that many are forked from."""
    environment = _environment(folder)
    for name in environment.list_templates(["html"]):
        environment.get_template(name)


def _joined(files: Sequence[Path]) -> Markup:
    return Markup("\n".join(file.read_text(encoding="utf-8") for file in files))


def render(folder: Path, scripts: Sequence[str], **values: Any) -> str:
    """Of the folder's `page.html` and `page.css`. The browser runs these `scripts` alone, whatever the values hold."""
    script = _joined([SHARED / "elements.js", *(folder / name for name in scripts)])
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    style = _joined([SHARED / "base.css", folder / "page.css"])
    page = _environment(folder).get_template("page.html").render(style=style, script=script, digest=digest, **values)
    return page.encode(errors="replace").decode()  # a user's text may hold half of a surrogate pair
