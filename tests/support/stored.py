"""What release 1 stored, with tiny random models. `index.json` has each run's command and predictions."""

import json
import shutil
from pathlib import Path

STORED = Path(__file__).parents[1] / "compatibility/release_1"
INDEX = json.loads((STORED / "index.json").read_text())


def unpack():
    """Copy it into the working directory. `@ROOT@` stands for the folder's own path."""
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    for path in Path().rglob("*"):
        if path.is_file() and b"@ROOT@" in (content := path.read_bytes()):
            path.write_bytes(content.replace(b"@ROOT@", str(Path.cwd()).encode()))
    return json.loads(Path("index.json").read_text())
