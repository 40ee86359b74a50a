"""A user's text in CSV and Markdown, where it must stay text."""

import json
import re
from collections.abc import Sequence
from typing import Any


def csv_cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run such text as a formula. A signed number, such as the label -1, is safe.
    if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) and not value[1:].replace(".", "", 1).isdecimal():
        return f"'{value}"
    return value


def markdown_text(text: str) -> str:
    """Text that stays text on one line of Markdown, in a table too."""
    return re.sub(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header."""
    header, *rest = (f"| {' | '.join(map(markdown_text, row))} |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *rest])
