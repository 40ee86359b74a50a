"""What each release stored, with tiny random models. `index.json` has each run's command and predictions."""

import json
import shutil
from pathlib import Path

RELEASES = {folder.name: folder for folder in sorted(Path(__file__).parents[1].glob("compatibility/release_*"))}


def index_of(folder):
    return json.loads(Path(folder, "index.json").read_text())


def unpack(release="release_1"):
    """Copy it into the working directory, and return its index. `@ROOT@` stands for the folder's own path."""

    def copy(source, target):
        Path(target).write_bytes(Path(source).read_bytes().replace(b"@ROOT@", bytes(Path.cwd())))

    shutil.copytree(RELEASES[release], ".", copy_function=copy, dirs_exist_ok=True)
    return index_of(".")
