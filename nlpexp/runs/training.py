"""One run, from its config to its folder."""

import gc
import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from nlpexp.data.files import read_json
from nlpexp.data.splits import sample
from nlpexp.errors import ConfigError, RunError
from nlpexp.models.guest import as_guest
from nlpexp.runs.assembly import assemble, frozen_digest, load_backbone, load_weights
from nlpexp.runs.card import model_card
from nlpexp.runs.config import Config
from nlpexp.runs.export.checked import DEV_ROWS, DEV_ROWS_KEPT, export
from nlpexp.runs.extra_metrics import score_labelled
from nlpexp.runs.folder import RunFolder
from nlpexp.runs.outcome import Comparison, Outcome
from nlpexp.runs.predictions import keep_rows, keep_vectors, reviews
from nlpexp.runs.predictor import Predictor
from nlpexp.runs.preparation import Prepared, prepare
from nlpexp.runs.saved import SavedModel, save_model
from nlpexp.runs.spec import RunSpec
from nlpexp.tasks.base import Scores, TaskModel
from nlpexp.tasks.protocols import Learning, Predicting, Reviewed
from nlpexp.training.checkpoints import Checkpoints, Progress
from nlpexp.training.engines.base import EngineFactory, trainable
from nlpexp.training.engines.replicated import Replicated
from nlpexp.training.inference import Inference, Predicted
from nlpexp.training.loop import Loop
from nlpexp.training.observers import History, Observer
from nlpexp.training.update import Accumulator
from nlpexp.training.world import World

log = logging.getLogger(__name__)


@as_guest()
def train(
    run: RunSpec | Config, world: World, make_engine: EngineFactory = Replicated, observers: Sequence[Observer] = ()
) -> Outcome:
    """Train, select on dev, save, and score the saved model. Call it on every process of the world."""
    prepared = prepare(run)
    folder = RunFolder(prepared.spec.folder)
    _require_fit(prepared, world, sharded=getattr(make_engine, "func", make_engine).sharded)  # type: ignore[union-attr]
    observers = [*observers, prepared.logger] if world.is_main else []
    with ExitStack() as stack:
        world.on_main(lambda: stack.enter_context(folder.claimed()))
        if (metrics := world.on_main(lambda: folder.begin(prepared, world))) is not None:
            return Outcome(folder.path, metrics, _export(prepared, folder, world, again=False), was_finished=True)
        prepared.log_findings()
        for observer in observers:
            stack.callback(observer.close)
        _fit(prepared, folder, world, make_engine, observers)
        gc.collect()  # the engine's memory, before the saved model takes its own
        metrics = _score_saved_model(prepared, folder, world)
        for observer in observers:
            observer.conclude(metrics)
        world.on_main(lambda: folder.write_text(folder.model / "README.md", model_card(prepared, metrics)))
        world.on_main(lambda: folder.write_json(folder.metrics, metrics))
        return Outcome(folder.path, metrics, _export(prepared, folder, world, again=True))


def _require_fit(prepared: Prepared, world: World, *, sharded: bool) -> None:
    if sharded and not prepared.adapter.shardable:
        raise ConfigError(
            f"adapter={prepared.adapter.name} needs whole gradients, which FSDP and DeepSpeed do not keep. "
            "Use launcher=ddp."
        )
    if prepared.pretrained.load_in_bits and (sharded or world.device.type != "cuda"):
        raise ConfigError(
            "model.load_in_bits needs whole weights on a GPU. Use launcher=local or ddp, with device auto."
        )


def _export(prepared: Prepared, folder: RunFolder, world: World, *, again: bool) -> Comparison | None:
    request = prepared.export

    def work() -> Comparison | None:
        wanted = request.format and (again or not request.is_done(folder.path))
        return export(folder.path, request) if wanted else None

    return world.on_main(work)


def _fit(
    prepared: Prepared,
    folder: RunFolder,
    world: World,
    make_engine: EngineFactory,
    observers: Sequence[Observer],
) -> None:
    task, adapter, settings, dev = prepared.task, prepared.adapter, prepared.settings, prepared.splits["dev"]
    checkpoints = Checkpoints(folder.checkpoints)
    progress = world.on_main(checkpoints.newest) or Progress()
    model, base_digest = _build_model(prepared, folder, world, resuming=progress.step > 0)
    trained, total = (sum(p.numel() for p in some) for some in (trainable(model).values(), model.parameters()))
    way = "padding-free" if model.backbone.packed else "padded"
    log.info(
        "Training %s of %s weights in %s batches, on %d x %s",
        f"{trained:,}",
        f"{total:,}",
        way,
        world.size,
        world.device.type,
    )
    if progress.step:
        load_weights(model, checkpoints.load(progress.step, "weights"), str(folder.checkpoints))

    optimizer = prepared.optimizer
    engine = make_engine(model, optimizer, world=world, dtype=settings.dtype(world.device), clip=settings.clip)
    if progress.step:
        engine.restore(checkpoints.load(progress.step, "optimizer"), progress.engine)
        adapter.load_state({k: x.to(world.device) for k, x in checkpoints.load(progress.step, "adapter").items()})
    max_tokens = min(settings.max_tokens, model.backbone.max_tokens)
    inference = Inference(task, engine.outputs, world, max_tokens, model.backbone.packed, engine.sharded)

    def evaluate(between: Callable[[], None]) -> Scores:
        predicted = inference.predict(dev.records, dev.examples, between)
        scores = score_labelled(task, predicted.records, predicted.rows)
        if prepared.metric not in scores:
            raise ConfigError(f"The dev rows give no {prepared.metric}. Set trainer.metric to one of {list(scores)}.")
        return scores

    loop = Loop(
        accumulator=Accumulator(task, adapter, engine, prepared.splits["train"].examples, max_tokens, prepared.seed),
        settings=settings,
        schedule=prepared.schedule,
        lr=optimizer.lr,
        metric=prepared.metric,
        higher_is_better=task.metrics()[prepared.metric],
        evaluate=evaluate,
        checkpoints=checkpoints,
        history=History(folder.history),
        observers=observers,
        progress=progress,
    )
    if loop.total == 0:
        log.warning("trainer.max_steps=0: the scores are those of the untuned model, and any new head is random")
    for observer in observers:
        observer.open(folder.path, prepared.spec.config, progress.step, loop.total)
    weights = loop.run()
    summary = {
        "updates": progress.step,
        "selected_update": progress.best_step if settings.select == "best" and progress.step else progress.step,
        "metric": prepared.metric,
        "higher_is_better": loop.higher_is_better,
        "formula": Reviewed.of(task).formula(prepared.metric),
        "trainable_parameters": trained,
        "update_seconds": round(progress.seconds, 2),
    }
    world.on_main(lambda: folder.write_json(folder.path / "summary.json", summary))
    columns = prepared.columns_to_remember()
    world.on_main(lambda: save_model(folder, task, adapter, weights, base_digest=base_digest, columns=columns))


def _build_model(
    prepared: Prepared, folder: RunFolder, world: World, *, resuming: bool
) -> tuple[TaskModel, str | None]:
    """The untrained model, the same on every process, and the fingerprint of its frozen weights."""
    task, seed, learning = prepared.task, prepared.seed, Learning.of(prepared.task)
    start = folder.checkpoints / "start.json"
    torch.manual_seed(seed)
    backbone = load_backbone(task).eval()
    if prepared.pretrained.head_note and not resuming:
        log.warning("%s", prepared.pretrained.head_note)

    def calibrate() -> dict[str, Any]:
        learning.calibrate(backbone, prepared.splits["train"].examples)
        return {"task": learning.state()}

    before = world.on_main(lambda: read_json(start) if resuming else calibrate())
    learning.load_state(before["task"])
    torch.manual_seed(seed)
    model = assemble(task, prepared.adapter, backbone)
    if prepared.settings.gradient_checkpointing:
        backbone.checkpoint_layers()
    base_digest = frozen_digest(model)
    if before.get("base", base_digest) != base_digest:
        raise RunError(
            f"{folder.path} holds another run: the weights of {backbone.name} have changed. Set another run_dir."
        )
    world.on_main(lambda: folder.write_json(start, before | {"base": base_digest}))
    return model, base_digest


def _score_saved_model(prepared: Prepared, folder: RunFolder, world: World) -> dict[str, Scores]:
    predictor = Predictor(SavedModel.open(folder.model), world)
    task, metrics, predictor.inference.context_outputs = predictor.task, {}, {}

    def write(name: str, predicted: Predicted) -> Scores:
        records, rows = predicted.records, predicted.rows
        place = folder.path / "predictions"
        keep_rows(folder, place / f"{name}.jsonl", rows)
        keep_vectors(folder, place / f"{name}.npy", predicted)
        for file, text in Predicting.of(task).reports(name, records, rows).items():
            folder.write_text(place / file, text)
        keep_rows(folder, place / f"{name}_review.jsonl", reviews(task, predicted, prepared.metric))
        if name == "dev":
            keep_rows(folder, folder.path / DEV_ROWS, map(task.as_row, sample(records, size=DEV_ROWS_KEPT, seed=0)))
        return score_labelled(task, records, rows, prepared.extra_metrics)

    for name, split in prepared.splits.items():
        if name != "train":
            predicted = predictor.inference.predict(split.records, split.examples)
            if scores := world.on_main(partial(write, name, predicted)):
                metrics[name] = scores
                log.info("%s %s: %.4f", name, prepared.metric, scores.get(prepared.metric, float("nan")))
    return metrics
