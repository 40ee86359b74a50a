"""One run, from its config to its folder."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch

from nlpexp.config.spec import RunSpec
from nlpexp.errors import ConfigError, RunError
from nlpexp.inference.assembly import assemble, frozen_digest, has_base, keep_lower_layers, load_backbone, load_weights
from nlpexp.inference.export.checked import export
from nlpexp.inference.export.comparison import Comparison
from nlpexp.inference.saved import save_model
from nlpexp.io.files import read_json
from nlpexp.models.fast.compiling import compile_layers
from nlpexp.models.layer_cache import STATE
from nlpexp.models.memory import release
from nlpexp.models.placement import room_for_weights
from nlpexp.models.process_state import preserving_process_state
from nlpexp.runs.card import model_card
from nlpexp.runs.folder import RunFolder
from nlpexp.runs.outcome import Outcome
from nlpexp.runs.planning import WATCHED
from nlpexp.runs.preparation import Prepared, prepare
from nlpexp.runs.scoring import DevScorer, score_saved_model
from nlpexp.runs.start import start
from nlpexp.tasks.base import TaskModel
from nlpexp.tasks.shapes import Scores
from nlpexp.training.checkpoints import Checkpoints, Progress
from nlpexp.training.determinism import deterministic_kernels
from nlpexp.training.engines.base import EngineFactory, trainable
from nlpexp.training.engines.replicated import Replicated
from nlpexp.training.inference import Inference
from nlpexp.training.inference_placement import InferencePlacement
from nlpexp.training.loop import Loop
from nlpexp.training.observers.base import History, Observer
from nlpexp.training.observers.tracking import guarded
from nlpexp.training.precision import DTYPES, PRECISIONS, cpu_has_bf16
from nlpexp.training.update import Accumulator
from nlpexp.training.world import World

log = logging.getLogger(__name__)


@preserving_process_state()
def train(
    spec: RunSpec, world: World, make_engine: EngineFactory = Replicated, observers: Sequence[Observer] = ()
) -> Outcome:
    """Train, select on dev, save, and score the saved model. Call it on every process of the world."""
    prepared = prepare(spec, on_main=world.on_main)
    if prepared.spec.is_many_folds:
        raise ConfigError("dataset.folds makes a sweep. Run it as one, or choose one with dataset.fold=0.")
    folder = RunFolder(prepared.spec.folder)
    _require_fit(prepared, world, sharded=_is_sharded(make_engine))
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
        placement = _fit(prepared, folder, world, make_engine, observers)
        release()  # the engine's memory, before the saved model takes its own
        metrics = score_saved_model(prepared, folder, world, placement)
        for observer in observers:
            observer.conclude(metrics)
        world.on_main(lambda: folder.write_text(folder.model / "README.md", model_card(prepared, metrics)))
        world.on_main(lambda: folder.write_json(folder.metrics, metrics))
        return _outcome(prepared, folder, world, metrics, was_finished=False)


def _outcome(
    prepared: Prepared, folder: RunFolder, world: World, metrics: dict[str, Scores], *, was_finished: bool
) -> Outcome:
    def stored() -> tuple[Any, list[str]]:
        if not folder.baselines.exists() and prepared.baselines and "baselines" in prepared.spec.chosen:
            log.warning("baselines has no effect: the run is finished, and was trained without them")
        baselines = read_json(folder.baselines) if folder.baselines.exists() else {}
        return baselines, read_json(folder.summary).get("cautions", []) if folder.summary.exists() else []

    exported = _export(prepared, folder, world, again=not was_finished)
    return Outcome(folder.path, metrics, exported, was_finished, *world.on_main(stored))


def _is_sharded(make_engine: Any) -> bool:
    return getattr(make_engine, "func", make_engine).sharded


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


def _fit(
    prepared: Prepared,
    folder: RunFolder,
    world: World,
    make_engine: EngineFactory,
    observers: Sequence[Observer],
) -> InferencePlacement:
    """Train, and save the selected weights. Returns how the engine held the model, which is how it is scored."""
    task, adapter, settings, dev = prepared.task, prepared.adapter, prepared.planned, prepared.splits.get("dev")
    checkpoints = Checkpoints(folder.checkpoints)
    stored = world.on_main(checkpoints.newest)
    progress = stored or Progress()
    sharded = _is_sharded(make_engine)
    dtype = world.on_main(lambda: _precision(prepared, folder, world.device, resuming=progress.step > 0))
    model, base_digest = _build_model(prepared, folder, world, dtype, resuming=progress.step > 0, sharded=sharded)
    cache = keep_lower_layers(model, task.cache_dir, settings.layer_cache_gb, across_epochs=world.size == 1)
    is_started = not progress.step and start(prepared, model, world, dtype)
    if settings.compile:
        compile_layers(model.backbone)
    if is_started and not stored and prepared.settings.derives_length:
        progress.evaluated_step = -1  # the start is a model already, and competes on dev
    if settings.max_steps == 0 and task.settles_untrained and task.settles():
        progress.evaluated_step = -1
    trained, total = (sum(p.numel() for p in some) for some in (trainable(model).values(), model.parameters()))
    way = "padding-free" if model.backbone.packed else "padded"
    log.info(
        "Training %s of %s weights in %s batches, on %d x %s, in %s",
        f"{trained:,}",
        f"{total:,}",
        way,
        world.size,
        world.device.type,
        PRECISIONS[dtype],
    )
    if progress.step:
        load_weights(model, checkpoints.load(progress.step, "weights"), str(folder.checkpoints))

    optimizer = prepared.optimizer
    with room_for_weights():
        engine = make_engine(model, optimizer, world=world, dtype=dtype, clip=settings.clip)
        if progress.step:
            engine.restore(checkpoints.load(progress.step, "optimizer"), progress.engine)
    if progress.step:
        state = checkpoints.load(progress.step, "adapter")
        adapter.load_state({key: x.to(world.device) for key, x in state.items() if not key.startswith(STATE)})
        if cache:
            cache.load_state(state)
    max_tokens = min(settings.max_tokens, model.backbone.max_tokens)
    inference = Inference(task, engine.outputs, world, max_tokens, model.backbone.packed, engine.placement.sharded)

    loop = Loop(
        accumulator=Accumulator(task, adapter, engine, prepared.splits["train"].examples, max_tokens, prepared.seed),
        settings=settings,
        schedule=prepared.schedule,
        lr=optimizer.lr,
        metric=prepared.metric,
        evaluate=DevScorer.of(dev, prepared.plan.get(WATCHED), inference, prepared.metric) if dev else None,
        checkpoints=checkpoints,
        history=History(folder.history),
        observers=observers,
        progress=progress,
    )
    if loop.total == 0 and not prepared.earlier:
        log.warning("trainer.max_steps=0: the scores are those of the untuned model, and any new head is random")
    for observer in observers:
        observer.open(folder.path, prepared.spec.config, progress.step, loop.total)
    weights = loop.run()
    engine.close()
    trained_in = {"device": world.device.type, "precision": PRECISIONS[engine.dtype]}
    world.on_main(
        lambda: save_model(
            folder,
            task,
            adapter,
            weights,
            base_digest=base_digest,
            columns=prepared.columns_to_remember(),
            reading=prepared.reading_to_remember(),
            trained_in=trained_in | {"was_auto": settings.precision == "auto"},
        )
    )
    world.on_main(lambda: folder.write_json(folder.summary, _summary(prepared, progress, trained)))
    return engine.placement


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
    }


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


def _build_model(
    prepared: Prepared, folder: RunFolder, world: World, dtype: torch.dtype, *, resuming: bool, sharded: bool
) -> tuple[TaskModel, str | None]:
    """The untrained model, the same on every process, and the fingerprint of its frozen weights."""
    task, seed = prepared.task, prepared.seed
    record = folder.checkpoints / "start.json"
    torch.manual_seed(seed)
    backbone = load_backbone(task, sharded=sharded).eval()
    if not sharded:
        backbone.workplace = world.device
    if prepared.pretrained.head_note and not resuming:
        log.warning("%s", prepared.pretrained.head_note)

    def calibrate() -> dict[str, Any]:
        with backbone.multiplying_in(dtype):
            task.calibrate(backbone, prepared.splits["train"].examples)
        return {"task": task.state()}

    before = world.on_main(lambda: read_json(record) if resuming else calibrate())
    task.load_state(before["task"])
    torch.manual_seed(seed)
    model = assemble(task, prepared.adapter, backbone)
    if prepared.settings.gradient_checkpointing:
        backbone.checkpoint_layers()
    base_digest = frozen_digest(model)
    if "base" in before and not has_base(model, before["base"]):
        raise RunError(
            f"{folder.path} holds another run: the weights of {backbone.name} have changed. Set another run_dir."
        )
    world.on_main(lambda: folder.write_json(record, before | {"base": base_digest}))
    return model, base_digest
