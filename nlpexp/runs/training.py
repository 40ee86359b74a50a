"""One run, from its config to its folder."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from nlpexp.config.spec import RunSpec
from nlpexp.config.stored import has_checkpoints
from nlpexp.errors import ConfigError
from nlpexp.inference.export.checked import export
from nlpexp.inference.export.comparison import Comparison
from nlpexp.inference.saved import save_model
from nlpexp.io.files import read_json
from nlpexp.io.names import FOLDS
from nlpexp.models.memory import release
from nlpexp.models.process_state import preserving_process_state
from nlpexp.runs.card import model_card
from nlpexp.runs.fitting import Fitter, is_sharded
from nlpexp.runs.folder import RunFolder
from nlpexp.runs.outcome import Outcome
from nlpexp.runs.preparation.prepared import Prepared
from nlpexp.runs.preparation.steps import prepare
from nlpexp.runs.report.writing import write_run_page
from nlpexp.runs.scores.cross_fitting import CrossFit, Untrained
from nlpexp.runs.scores.saved import score_saved_model
from nlpexp.runs.teaching.lessons import LESSONS, Lessons
from nlpexp.runs.time_limit import fit_into_minutes
from nlpexp.runs.unlabelled.without import apart_from_the_log, spec_without
from nlpexp.tasks.shapes import Scores
from nlpexp.training.checkpoints import Progress
from nlpexp.training.determinism import deterministic_kernels
from nlpexp.training.engines.base import EngineFactory
from nlpexp.training.engines.replicated import Replicated
from nlpexp.training.inference_placement import InferencePlacement
from nlpexp.training.loop import Paused
from nlpexp.training.observers.base import Observer
from nlpexp.training.observers.tracking import guarded
from nlpexp.training.precision import DTYPES, PRECISIONS, cpu_has_bf16
from nlpexp.training.world import World

log = logging.getLogger(__name__)


@preserving_process_state()
def train(
    spec: RunSpec, world: World, make_engine: EngineFactory = Replicated, observers: Sequence[Observer] = ()
) -> Outcome | None:
    """Train, select on dev, save, and score the saved model. Call it on every process. None if it has paused."""
    started = time.monotonic()
    prepared = prepare(spec, on_main=world.on_main)
    if prepared.spec.is_many_folds:
        raise ConfigError("dataset.folds makes a sweep. Run it as one, or choose one with dataset.fold=0.")
    folder = RunFolder(prepared.spec.folder)
    _require_fit(prepared, world, sharded=is_sharded(make_engine))
    observers = [guarded(observer) for observer in (*observers, prepared.logger)] if world.is_main else []
    with ExitStack() as stack:
        world.on_main(lambda: stack.enter_context(folder.claimed()))
        if (metrics := world.on_main(lambda: folder.begin(prepared, world))) is not None:
            return _outcome(prepared, folder, world, metrics, was_finished=True)
        prepared.log_findings()
        log.info("%s", prepared.outline())
        log.debug("Config: %s", prepared.spec.config)
        for observer in observers:
            stack.callback(observer.close)
        if prepared.settings.deterministic:
            stack.enter_context(deterministic_kernels())
        try:
            placement, crossed, has_guessed = _fit_and_save(prepared, folder, world, make_engine, observers, started)
        except Paused as pause:
            return world.on_main(partial(folder.note_pause, str(spec.pause_at), pause.standing))
        release()  # the engine's memory, before the saved model takes its own
        if prepared.unlabelled and has_guessed and prepared.baselines and (crossed or len(prepared.splits) > 1):
            log.info("The same run without the unlabelled texts, as a baseline")
            with apart_from_the_log():
                train(spec_without(spec, prepared.planned), world, make_engine)
        metrics = score_saved_model(prepared, folder, world, placement, crossed)
        for observer in observers:
            observer.conclude(metrics)
        world.on_main(lambda: folder.write_text(folder.model / "README.md", model_card(prepared, metrics)))
        world.on_main(lambda: folder.remove(folder.checkpoints / FOLDS))
        world.on_main(lambda: write_run_page(folder, metrics))
        world.on_main(lambda: folder.write_json(folder.metrics, metrics))
        return _outcome(prepared, folder, world, metrics, was_finished=False)


def _outcome(
    prepared: Prepared, folder: RunFolder, world: World, metrics: dict[str, Scores], *, was_finished: bool
) -> Outcome:
    def stored() -> tuple[Any, list[str], list[str]]:
        if not folder.baselines.exists() and prepared.baselines and "baselines" in prepared.spec.chosen:
            log.warning("baselines has no effect: the run is finished, and was trained without them")
        baselines = read_json(folder.baselines) if folder.baselines.exists() else {}
        summary = read_json(folder.summary) if folder.summary.exists() else {}
        return baselines, summary.get("cautions", []), summary.get("conclusions", [])

    exported = _export(prepared, folder, world, again=not was_finished)
    return Outcome(folder.path, metrics, exported, was_finished, *world.on_main(stored))


def _require_fit(prepared: Prepared, world: World, *, sharded: bool) -> None:
    if sharded and not prepared.adapter.shardable:
        raise ConfigError(
            f"adapter={prepared.adapter.name} needs whole gradients, which FSDP and DeepSpeed do not keep. "
            "Use launcher=ddp."
        )
    if sharded and prepared.optimizer.moments is None:
        raise ConfigError(
            f"{prepared.spec.target('optimizer')} may need whole weights, which FSDP and DeepSpeed do not keep. "
            "Use launcher=ddp, or one of optimizer=adamw, sgd and lion."
        )
    if sharded and prepared.settings.compile:
        raise ConfigError("trainer.compile needs whole weights, which FSDP and DeepSpeed do not keep. Drop one.")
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


def _fit_and_save(
    prepared: Prepared,
    folder: RunFolder,
    world: World,
    make_engine: EngineFactory,
    observers: Sequence[Observer],
    started: float,
) -> tuple[InferencePlacement, CrossFit | None, bool]:
    """Returns how the engine held the model, which is how it is scored, what the folds predicted, and `has_guessed`."""
    task = prepared.task
    is_resumed = world.on_main(lambda: has_checkpoints(folder.path))
    dtype = world.on_main(lambda: _precision(prepared, folder, world.device, resuming=is_resumed))
    if prepared.teacher and LESSONS in prepared.plan:
        train, pool = prepared.splits["train"].records, prepared.unlabelled.records if prepared.unlabelled else ()
        prepared.lessons = Lessons.ask(prepared.teacher, task, train, pool, prepared.cache_dir, world.device)
        release()  # the teacher's memory
    fitter = Fitter(folder, world, make_engine, dtype)
    fit_into_minutes(prepared, fitter, started)
    untrained = Untrained.of(prepared) if prepared.folds else None
    fitted = fitter.fit(prepared, observers, at_end=untrained.note_own if untrained else None)
    crossed = untrained.cross_fit(fitter) if untrained else None
    trained_in = {"device": world.device.type, "precision": PRECISIONS[fitted.dtype]}
    world.on_main(
        lambda: save_model(
            folder,
            task,
            prepared.adapter,
            fitted.weights,
            base_digest=fitted.base_digest,
            columns=prepared.columns_to_remember(),
            reading=prepared.reading_to_remember(),
            trained_in=trained_in | {"was_auto": prepared.planned.precision == "auto"},
        )
    )
    remarks = {"unlabelled": fitted.remark} if fitted.remark else {}
    world.on_main(
        lambda: folder.write_json(folder.summary, _summary(prepared, fitted.progress, fitted.trained) | remarks)
    )
    return fitted.placement, crossed, fitter.has_guessed


def _summary(prepared: Prepared, progress: Progress, trained: int) -> dict[str, Any]:
    task, metric, select = prepared.task, prepared.metric, prepared.planned.select
    return {
        "updates": progress.step,
        "selected_update": progress.best_step if select == "best" and progress.step else progress.step,
        "metric": metric,
        "higher_is_better": task.metrics()[metric],
        "formula": task.formula(metric),
        "scores": {
            name: {"higher_is_better": higher, "definition": task.definition(name)}
            for name, higher in task.metrics().items()
        },
        "trainable_parameters": trained,
        "update_seconds": round(progress.seconds, 2),
        "select": select,
    } | ({"selector": prepared.selector} if prepared.selector != metric else {})


def _precision(prepared: Prepared, folder: RunFolder, device: torch.device, *, resuming: bool) -> torch.dtype:
    """With `auto`, a run goes on in the type that it began in on a CPU, whatever processor it meets."""
    dtype, record = prepared.settings.dtype(device, prepared.pretrained.config), folder.checkpoints / "precision.json"
    if device.type != "cpu":
        return dtype
    if resuming and prepared.settings.precision == "auto":
        dtype = DTYPES[read_json(record)["cpu"]] if record.exists() else torch.float32
        if dtype == torch.bfloat16 and not cpu_has_bf16():
            log.warning("This run began in bf16, which this processor lacks. trainer.precision=fp32 is much faster")
    folder.write_json(record, {"cpu": PRECISIONS[dtype]})
    return dtype
