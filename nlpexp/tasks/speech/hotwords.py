"""Words and phrases to listen for, as a list, a text with commas, or a file."""

import os
import re
from pathlib import Path
from typing import Any

from nlpexp.data.lists import read_list
from nlpexp.data.rows import Field
from nlpexp.errors import DataError

KEY = "task.hotwords"
MOST_IN_A_ROW = 1000
COLUMN = Field("phrase", ("hotword", "hotwords", "phrases"))


def listed(value: Any, place: str) -> list[str]:
    items = re.split(r"[,;\n，；、]", value) if isinstance(value, str) else [] if value is None else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise DataError(f"{place}: the hotwords are {value!r:.60}. Give a list of texts, or one text with commas.")
    return list(dict.fromkeys(filter(None, map(str.strip, items))))


def read_hotwords(value: str | list[str] | None) -> list[str]:
    if not isinstance(value, str) or not (re.search(r"(?i)/|\.(txt|csv|tsv|xlsx|gz)$", value) or os.path.isfile(value)):  # noqa: PTH113 (pathlib raises on a long text)
        return listed(value, KEY)
    if not Path(value).is_file():
        raise DataError(f"{KEY}: there is no file {value}. Check the path, or give a list, as in [one,'two words'].")
    found = listed([phrase for [phrase] in read_list(Path(value), [COLUMN], KEY)], KEY)
    if not found:
        raise DataError(f"{KEY}: {value} is empty. Write a word or a phrase on each line, or drop the key.")
    return found
