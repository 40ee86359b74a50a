"""A folder that nlpexp names follows the settings. When the data changes, the next edition lies beside it.

runs/tagging-s42-1f2e3d4c   runs/tagging-s42-1f2e3d4c-v2   runs/tagging-s42-1f2e3d4c-v3
"""

import glob
import re
from pathlib import Path

_ENDING = re.compile(r"-v(\d+)$")


def number_of(folder: Path) -> int:
    return int(match[1]) if (match := _ENDING.search(folder.name)) else 1


def newest(first: Path) -> Path:
    return max([first, *first.parent.glob(f"{glob.escape(first.name)}-v[0-9]*")], key=number_of)


def after(folder: Path) -> Path:
    return folder.with_name(f"{_ENDING.sub('', folder.name)}-v{number_of(folder) + 1}")
