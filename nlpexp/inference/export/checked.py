"""Writes an export, loads it back, and compares it with its source on real rows before it gets its name."""

import hashlib
import json
import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any, cast

import torch

from nlpexp.data.findings import Findings
from nlpexp.data.rows import Record
from nlpexp.errors import ConfigError, DataError, RunError
from nlpexp.inference.export import readme
from nlpexp.inference.export.adapter import write_adapter
from nlpexp.inference.export.comparison import Comparison, Side
from nlpexp.inference.export.example import SCRIPT, check_example, write_example
from nlpexp.inference.export.onnx import write_config, write_onnx
from nlpexp.inference.export.request import Export
from nlpexp.inference.extra_metrics import score_labelled
from nlpexp.inference.predictor import Predictor
from nlpexp.inference.saved import MANIFEST, SavedModel
from nlpexp.io import names
from nlpexp.io.files import read_json, write_json, write_text
from nlpexp.io.owned import OwnFolder
from nlpexp.io.reads import about_to_replace
from nlpexp.models.process_state import preserving_process_state
from nlpexp.tasks.base import Batch
from nlpexp.tasks.protocols import Exportable, Pooled, Usage
from nlpexp.training.world import World

log = logging.getLogger(__name__)

DEV_ROWS = "dev_rows.jsonl"
DEV_ROWS_KEPT = 1000
SINGLE_ROWS = 4
SCALING_ROWS = 32
# Relative to the largest logit, or to 10 if that is smaller. Rounding in fp32 stays some ten times below it.
TOLERANCE = 1e-4
EDITABLE = (readme.FILE, SCRIPT)


@preserving_process_state()
def export(run: Path, request: Export, *, rows: str | None = None, base: str | None = None) -> Comparison:
    """`rows` is a file to compare on, in place of the dev rows that the run keeps."""
    if names.is_export(run):
        raise ConfigError(f"{run} is an export already. Export from the run folder.")
    request.require_room(run)
    folder = OwnFolder(request.destination(run))
    is_new = not folder.path.exists()
    try:
        with about_to_replace(folder.files()):
            return _export(run, request, folder, rows, base)
    finally:
        if is_new:
            with suppress(OSError):  # unless it has been filled
                folder.path.rmdir()


def _export(run: Path, request: Export, folder: OwnFolder, rows: str | None, base: str | None) -> Comparison:
    saved, cpu = SavedModel.open(run, base), World(torch.device("cpu"))
    request.check(saved.task, saved.adapter)
    output, kept = folder.path, saved.folder.parent / DEV_ROWS
    if rows is None and not kept.is_file():
        raise RunError(f"{kept} is missing, so there is nothing to check the export on. Add input=<a data file>.")

    source = Predictor(saved, cpu, merge=False)
    records = list(islice(source.read(source.open(rows or str(kept)), Findings()), DEV_ROWS_KEPT))
    if not records:
        raise DataError(f"{rows or kept} has no rows to check the export on.")
    saved.task.inspect(records, Findings())
    with folder.staged(output) as partial:
        partial.mkdir()
        usage = cast(Exportable, saved.task).usage(str(request.format))
        batches = _alone(source, records[:SCALING_ROWS])
        source_bytes = _write(SavedModel.open(run, base), request, usage, partial, batches)
        _describe(source, request, usage, partial)
        copy = Predictor(SavedModel.open(partial, base if request.format == "peft" else None), cpu)
        max_tokens = min(side.inference.max_tokens for side in (source, copy))
        before, expected = _measure(source, records, source_bytes, max_tokens)
        after, found = _measure(copy, records, sum(file.stat().st_size for file in partial.rglob("*")), max_tokens)
        difference = float((expected - found).abs().max())
        limit = TOLERANCE * max(10.0, float(expected.abs().max()))
        if not difference <= (torch.inf if request.quantize else limit):
            raise RunError(
                f"The export's logits differ from the trained model's by {difference:.2g}, above the limit of "
                f"{limit:.2g}, so it was not kept. Use the run folder itself, or the other format."
            )
        comparison = Comparison(str(output), len(records), difference, next(iter(saved.task.metrics())), before, after)
        if rows is None and (report := kept.with_name("data_report.json")).is_file():
            comparison.rows_trained = "dev" not in read_json(report)["splits"]
        judge = source if usage and usage.own_row else copy
        del source, copy, batches  # the example loads a model of its own
        if usage:
            comparison.example_rows, comparison.example_rows_equal = check_example(partial, usage, judge, records)
        write_json(partial / "export_check.json", asdict(comparison))
        _spare_edited_files(folder, partial)
    return comparison


def _alone(predictor: Predictor, records: list[Record]) -> Iterator[Batch]:
    """A batch for each example, so that none has padding."""
    for _, examples in predictor.encode(records, Findings()):
        for example in examples.take(range(min(SCALING_ROWS, len(examples)))):
            yield predictor.task.collate([example], None)


def _write(saved: SavedModel, request: Export, usage: Usage | None, folder: Path, batches: Iterator[Batch]) -> int:
    """Returns the size of the source's weights, base included."""
    task, model = saved.task, saved.load()
    size = sum(weight.numel() * weight.element_size() for weight in model.parameters())
    if request.format == "peft":
        write_adapter(saved, model, folder)
        return size
    saved.adapter.merge(model.backbone)
    if request.format == "hf":
        cast(Exportable, task).fold(model)
        cast(Exportable, task).write_plain(model, folder)
    else:
        task.save_processor(folder)
        write_onnx(task, model, folder, int8=bool(request.quantize), batches=batches)
        write_config(task, model, usage.labels if usage else (), folder)
    return size


def _describe(source: Predictor, request: Export, usage: Usage | None, folder: Path) -> None:
    """All that tells other programs, people and nlpexp how to use the weights."""
    saved = source.saved
    script = write_example(saved.task, source.model.backbone, usage, str(request.format), folder) if usage else ""
    write_text(folder / readme.FILE, readme.readme(saved, request, usage, script))
    if usage and usage.tokenizer:
        _set_tokenizer(usage.tokenizer, folder)
    digests = {name: _digest(folder / name) for name in EDITABLE if (folder / name).exists()}
    described = {"format": request.format, "quantize": request.quantize, "digests": digests}
    write_json(folder / MANIFEST, saved.manifest | {"export": described})


def _set_tokenizer(settings: dict[str, Any], folder: Path) -> None:
    """A tokenizer without a class of its own follows only `tokenizer.json`, as programs in other languages do."""
    write_json(file := folder / "tokenizer_config.json", read_json(file) | settings)
    if settings.get(key := "add_prefix_space"):
        parts = json.loads((file := folder / "tokenizer.json").read_bytes())
        for part in (parts["pre_tokenizer"], parts["post_processor"]):
            if part and key in part:
                part[key] = True
        write_text(file, json.dumps(parts, ensure_ascii=False))


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _spare_edited_files(folder: OwnFolder, partial: Path) -> None:
    """A README or an example that the user has written or changed stays, and the new one goes beside it."""
    earlier = {}
    if names.is_export(folder.path):  # read_json would count it among the inputs, which are never replaced
        earlier = json.loads((folder.path / MANIFEST).read_bytes())["export"].get("digests", {})
    for old, new in ((folder.path / name, partial / name) for name in EDITABLE):
        ours = {earlier.get(old.name), _digest(new) if new.exists() else None}
        if old.is_file() and _digest(old) not in ours:
            if new.exists():
                beside = new.rename(new.with_stem(f"{new.stem}.new"))
                log.warning("%s is not as nlpexp wrote it, so it stays. The new one is %s", old, beside.name)
            if old in folder.files():  # or it would go with the earlier export
                shutil.copy2(old, new)


@torch.no_grad()
def _measure(predictor: Predictor, records: list[Record], size: int, max_tokens: int) -> tuple[Side, torch.Tensor]:
    """Its score and speed, and all its logits: of the rows in batches of many shapes, then of a few rows alone."""
    task, logits, rows, seconds = predictor.task, [], [], 0.0

    def run_and_keep(batch: Batch) -> Any:
        logits.append(cast(Exportable, task).comparable(outputs := predictor.run(batch)))
        return outputs

    # Both sides get the batches that suit a padded model, so that their logits come in one order.
    inference = replace(predictor.inference, run=run_and_keep, packed=False, max_tokens=max_tokens)
    for some, examples in predictor.encode(records, Findings()):
        for example in examples.take(range(min(SINGLE_ROWS, len(examples)))):  # these also warm it up
            run_and_keep(task.collate([example], None))
        started = time.perf_counter()
        rows += inference.decode(some, examples)
        seconds += time.perf_counter() - started
    if isinstance(task, Pooled):
        task.relate(records, rows)
    score = score_labelled(task, records, rows).get(next(iter(task.metrics())))
    return Side(score, round(size / 1e6, 1), round(len(records) / seconds, 1)), torch.cat([x.flatten() for x in logits])
