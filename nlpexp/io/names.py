"""The names that nlpexp's folders hold, as glob patterns.

They show a clash before any work is done, and tell which files are nlpexp's in a folder that has no record of them,
as those of release 1 have none.
"""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

LOCK, PAGE = ".lock", "report.html"
FOLDS = "folds"
"""Among the checkpoints until a run is finished: those of its folds, and of the models that guess for them."""
OWN_FOLDERS = ("runs", "sweeps")
TRAINED_ROWS = "trained_rows.npy"
PAUSES = "pauses.json"
"""Where a run stood each time that a sweep paused it."""
CHECKPOINT = (
    *("config.json", "generation_config.json", "preprocessor_config.json", "processor_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "spiece.model", "sentencepiece.bpe.model", "chat_template.jinja"),
    *("model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json", "pytorch_model*.bin"),
    *("knowledge.json", "knowledge.safetensors", "word_counts.safetensors"),
)
EXPORT = (
    *(name for name in CHECKPOINT if not name.endswith(".bin")),
    *("nlpexp.json", "export_check.json", "model.onnx", "model.onnx.data", "label_words.json", "template.txt"),
    *("templates.json", "notes_head.safetensors", "knowledge_weights.safetensors"),
)
_SAVED = ("nlpexp.json", "weights.safetensors", "README.md", *(f"base/{name}" for name in CHECKPOINT))
MODEL = (*_SAVED, *(f"parent/{name}" for name in _SAVED))
_PREDICTED = (".jsonl", "_review.jsonl", "_confusion.csv", "_worst.txt", "_results.json", ".npy", ".ids.json")
RUN = (
    *(LOCK, "run.log", "config.yaml", "defaults.json", "environment.json", "data_report.json", "history.jsonl"),
    *("summary.json", "metrics.json", "dev_rows.jsonl", "pruned.txt", ".mlflow-run", ".wandb-run"),
    *(f"model/{name}" for name in MODEL),
    *(f"predictions/{split}{ending}" for split in ("dev", "test") for ending in _PREDICTED),
    *("checkpoints/start.json", "checkpoints/best-[0-9]*.safetensors", "checkpoints/step-[0-9]*/state.json"),
    *(f"checkpoints/step-[0-9]*/{part}.safetensors" for part in ("weights", "optimizer", "adapter")),
)
# Release 1 wrote none of these, so in a folder without a record they are someone else's.
RUN_SINCE_1 = (
    *("plan.json", "baselines.json", "drawn.jsonl", PAGE, TRAINED_ROWS, PAUSES),
    *("predictions/dev_suspects.jsonl", "predictions/estimate_review.jsonl"),
    *(f"baselines/{split}_*.jsonl" for split in ("dev", "test")),
    *(f"predictions/{split}_{kind}" for split in ("dev", "test") for kind in ("errors.csv", "mistakes.txt")),
)
REPORT = tuple(f"report.{ending}" for ending in ("json", "md", "csv", "tex", "html"))
SWEEP = (LOCK, "report_settings.json", "optuna.journal", *REPORT)

_RUN_ALSO = ("predictions/*_predict.json", "checkpoints/.*.partial", "checkpoints/.*.partial/*")


def matching(folder: Path, patterns: Iterable[str]) -> Iterator[Path]:
    return (path for pattern in patterns for path in folder.glob(pattern) if not path.is_dir())


def _holds(file: Path, *keys: str) -> bool:
    try:
        value: Any = json.loads(file.read_text(encoding="utf-8"))
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(value, dict) and set(keys) <= value.keys()


def _is_lock(file: Path) -> bool:
    return file.is_file() and file.stat().st_size == 0


def is_run(folder: Path) -> bool:
    return _holds(folder / "environment.json", "format_version", "versions", "tokenizer")


def is_export(folder: Path) -> bool:
    return _holds(folder / "nlpexp.json", "format_version", "export")


def recognised(folder: Path) -> Iterator[Path]:
    """The files that are nlpexp's by the look of the folder."""
    signs: list[tuple[bool, tuple[str, ...]]] = [
        (is_run(folder), (*RUN, *_RUN_ALSO)),
        (_holds(folder / "nlpexp.json", "format_version", "task"), EXPORT if is_export(folder) else MODEL),
        (_holds(folder / "report.json", "format_version", "tables"), REPORT),
        (_holds(folder / "report_settings.json", "baseline", "tune"), ("report_settings.json",)),
        # A command that was stopped early has left only these.
        (_is_lock(folder / LOCK), (LOCK, "run.log", "optuna.journal")),
        (_is_lock(folder / ".." / LOCK), ("output.log",)),
    ]
    return matching(folder, (pattern for seen, patterns in signs if seen for pattern in patterns))


def is_hub_id(run: Path) -> bool:
    """A mistyped path should not be looked for on the hub."""
    is_alike = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", run.as_posix())
    return bool(is_alike) and run.parts[0] not in OWN_FOLDERS and not run.parent.exists()
