"""An export's `example.py`: writing it, and running it where nlpexp cannot be imported."""

import json
import logging
import math
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from nlpexp.data.rows import Record
from nlpexp.errors import RunError
from nlpexp.inference.export.one_file import one_file
from nlpexp.inference.predictor import Predictor
from nlpexp.io.files import write_json, write_text
from nlpexp.models.backbone import Backbone
from nlpexp.models.pretrained import AUTO_CLASSES
from nlpexp.tasks.base import Task
from nlpexp.tasks.protocols import Exportable, Usage

log = logging.getLogger(__name__)

SCRIPT, SETTINGS = "example.py", "example.json"
ROWS = 24
TOLERANCE = 2e-3  # of a confidence, a score or a time
TIED_SHARE = 0.1  # rounding may decide a near tie the other way
WITHOUT_NLPEXP = (
    "import runpy, sys; sys.modules['nlpexp'] = None; sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
)


def write_example(task: Task, backbone: Backbone, usage: Usage, format: str, folder: Path) -> str:
    """Returns its text."""
    settings: dict[str, Any] = {"onnx": format == "onnx", "peft": format == "peft"}
    if format == "hf" and task.pretrained.is_static:
        settings["static"] = True
    elif format != "onnx":
        settings |= {"auto_class": AUTO_CLASSES[backbone.head], "ignores_segments": not backbone.uses_types}
    if format == "peft":
        settings["base"] = {"pretrained_model_name_or_path": task.pretrained.name, "revision": task.pretrained.commit()}
    write_json(folder / SETTINGS, settings := settings | usage.settings)
    write_text(folder / SCRIPT, text := one_file(usage.script, settings))
    return text


def run_script(script: Path, file: Path) -> str:
    """What it prints."""
    command = [sys.executable, "-P", "-X", "utf8", "-c", WITHOUT_NLPEXP, str(script), str(file)]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", stdin=subprocess.DEVNULL)
    if result.returncode:
        reason = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
        raise RunError(f"The export's {SCRIPT} fails, so the export was not kept: {reason}")
    return result.stdout


def check_example(folder: Path, usage: Usage, predictor: Predictor, records: Sequence[Record]) -> tuple[int, int]:
    """On how many rows it was run, and how many of those came out as the `predictor` gives them."""
    given = (cast(Exportable, predictor.task).example_input(record) | {"id": None} for record in records[:ROWS])
    inputs = [{key: value for key, value in row.items() if value is not None} for row in given]
    with TemporaryDirectory() as scratch:
        write_text(file := Path(scratch, "inputs.jsonl"), "".join(f"{json.dumps(row)}\n" for row in inputs))
        if usage.own_row:
            expected = [{"id": id} | usage.own_row(predictor.model, row) for id, row in enumerate(inputs)]
        else:
            expected = json.loads(json.dumps(predictor.predict(file)))
        found = list(map(json.loads, run_script(folder / SCRIPT, file).splitlines()))
    if len(found) != len(expected):
        raise RunError(
            f"The export's {SCRIPT} gives {len(found)} rows in place of {len(expected)}, so it was not kept."
        )
    unequal = [reason for pair in zip(expected, found, strict=True) if (reason := difference(*pair))]
    message = f"The export's {SCRIPT} differs from predict in {len(unequal)} of {len(found)} rows, as in {unequal[:1]}"
    if len(unequal) > math.ceil(TIED_SHARE * len(found)):
        raise RunError(f"{message}, so it was not kept. Use the run folder itself, or another format.")
    if unequal:
        log.warning("%s", message)
    return len(found), len(found) - len(unequal)


def _is_ranking(value: Any) -> bool:
    entries = value if isinstance(value, list) else []
    return bool(entries) and all(isinstance(entry, dict) and entry.keys() == {"id", "score"} for entry in entries)


def difference(expected: Any, found: Any, place: str = "row") -> str | None:
    """The first one between two JSON values."""
    if isinstance(expected, dict) and isinstance(found, dict) and expected.keys() == found.keys():
        parts = [(value, found[key], f"{place}.{key}") for key, value in expected.items()]
    elif _is_ranking(expected) and _is_ranking(found) and len(expected) == len(found):
        # Ties may fall either way, and so may one between the last entry and another that was left out.
        sides = [({entry["id"]: entry["score"] for entry in side}, side[-1]["score"]) for side in (expected, found)]
        parts = [(a["score"], b["score"], f"{place}.{a['id']}") for a, b in zip(expected, found, strict=True)]
        for id in sides[0][0] | sides[1][0]:
            first, second = (scores.get(id, least) for scores, least in sides)
            parts.append((first, second, f"{place}.{id}"))
    elif isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        parts = [(value, found[index], f"{place}.{index}") for index, value in enumerate(expected)]
    else:
        are_numbers = isinstance(expected, float) and isinstance(found, float | int)
        is_equal = (
            math.isclose(expected, found, rel_tol=TOLERANCE, abs_tol=TOLERANCE) if are_numbers else expected == found
        )
        return None if is_equal else f"{place}: {found!r:.200} for {expected!r:.200}"
    return next(filter(None, (difference(*part) for part in parts)), None)
