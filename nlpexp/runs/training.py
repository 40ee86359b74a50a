"""One run, from its config to its folder."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from copy import deepcopy
from typing import Any

import torch

from nlpexp.data.files import read_json
from nlpexp.errors import ConfigError, RunError
from nlpexp.models.compiling import compile_layers
from nlpexp.models.guest import as_guest
from nlpexp.models.layer_cache import STATE
from nlpexp.models.memory import release
from nlpexp.models.placement import room_for_weights, visiting
from nlpexp.runs.assembly import assemble, frozen_digest, keep_lower_layers, load_backbone, load_weights
from nlpexp.runs.card import model_card
from nlpexp.runs.config import Config
from nlpexp.runs.export.checked import export
from nlpexp.runs.folder import RunFolder
from nlpexp.runs.keeping import Keeper
from nlpexp.runs.outcome import Comparison, Outcome
from nlpexp.runs.preparation import Prepared, prepare
from nlpexp.runs.scoring import DevScorer, score_saved_model
from nlpexp.runs.spec import RunSpec
from nlpexp.tasks.base import Scores, TaskModel
from nlpexp.tasks.protocols import Learning, Settling, Starting
from nlpexp.training.checkpoints import Checkpoints, Progress
from nlpexp.training.determinism import deterministic_kernels
from nlpexp.training.engines.base import EngineFactory, trainable
from nlpexp.training.engines.replicated import Replicated
from nlpexp.training.inference import Inference
from nlpexp.training.loop import Loop
from nlpexp.training.observers import History, Observer
from nlpexp.training.precision import DTYPES, PRECISIONS, cpu_has_bf16
from nlpexp.training.tracking import guarded
from nlpexp.training.update import Accumulator
from nlpexp.training.world import World

log = logging.getLogger(__name__)


@as_guest()
def train(
    run: RunSpec | Config, world: World, make_engine: EngineFactory = Replicated, observers: Sequence[Observer] = ()
) -> Outcome:
    """Train, select on dev, save, and score the saved model. Call it on every process of the world."""
    prepared = prepare(run)
    if prepared.spec.is_many_folds:
        raise ConfigError("dataset.folds makes a sweep. Run it as one, or choose one with dataset.fold=0.")
    folder = RunFolder(prepared.spec.folder)
    _require_fit(prepared, world, sharded=_is_sharded(make_engine))
    observers = [guarded(own) for own in (*observers, prepared.logger)] if world.is_main else []
    with ExitStack() as stack:
        world.on_main(lambda: stack.enter_context(folder.claimed()))
        if (metrics := world.on_main(lambda: folder.begin(prepared, world))) is not None:
            return _outcome(prepared, folder, world, metrics, was_finished=True)
        prepared.log_findings()
        log.debug("Config: %s", prepared.spec.config)
        for observer in observers:
            stack.callback(observer.close)
        if prepared.settings.deterministic:
            stack.enter_context(deterministic_kernels())
        keeper = _fit(prepared, folder, world, make_engine, observers)
        release()  # the engine's memory, before the saved model takes its own
        metrics = score_saved_model(prepared, folder, world, keeper.holding, keeper.finish())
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
) -> Keeper:
    task, adapter, settings, dev = prepared.task, prepared.adapter, prepared.sizing.settings, prepared.splits.get("dev")
    checkpoints = Checkpoints(folder.checkpoints)
    stored = world.on_main(checkpoints.newest)
    progress = stored or Progress()
    sharded = _is_sharded(make_engine)
    dtype = world.on_main(lambda: _precision(prepared, folder, world.device, resuming=progress.step > 0))
    model, base_digest = _build_model(prepared, folder, world, dtype, resuming=progress.step > 0, sharded=sharded)
    cache = keep_lower_layers(model, task.cache_dir, settings.layer_cache_gb, across_epochs=world.size == 1)
    is_started = not progress.step and _start(prepared, model, world, dtype)
    if settings.compile:
        compile_layers(model.backbone)
    if is_started and not stored and prepared.settings.derives_length:
        progress.evaluated_step = -1  # the start is a model already, and competes on dev
    if settings.max_steps == 0 and Settling.of(task).settles_untrained and Settling.of(task).settles():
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
    inference = Inference(task, engine.outputs, world, max_tokens, model.backbone.packed, engine.holding.sharded)

    loop = Loop(
        accumulator=Accumulator(task, adapter, engine, prepared.splits["train"].examples, max_tokens, prepared.seed),
        settings=settings,
        schedule=prepared.schedule,
        lr=optimizer.lr,
        metric=prepared.metric,
        evaluate=DevScorer.of(dev, prepared.sizing.watched, inference, prepared.metric) if dev else None,
        checkpoints=checkpoints,
        history=History(folder.history),
        observers=observers,
        progress=progress,
        spaces_checkpoints="trainer.checkpoint_minutes" not in prepared.spec.chosen,
        # Sharded processes must all run the same batches, and a sample's batches are not those of the whole.
        judges_last=sharded or prepared.sizing.watched is not None,
    )
    if loop.total == 0 and not prepared.earlier:
        log.warning("trainer.max_steps=0: the scores are those of the untuned model, and any new head is random")
    for observer in observers:
        observer.open(folder.path, prepared.spec.config, progress.step, loop.total)
    unsettled = deepcopy(Learning.of(task).state()) if Settling.of(task).settles() else {}
    weights = loop.run()
    engine.close()
    facts: dict[str, Any] = {"columns": prepared.columns_to_remember(), "reading": prepared.reading_to_remember()}
    facts["trained_in"] = {"device": world.device.type, "precision": PRECISIONS[engine.dtype]}
    facts["trained_in"]["was_auto"] = settings.precision == "auto"
    facts["base_digest"] = base_digest
    keeper = Keeper(prepared, folder, loop.selection, engine.holding, trained, facts, loop.has_left_last, unsettled)
    keeper.save(weights)
    return keeper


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
    task, seed, learning = prepared.task, prepared.seed, Learning.of(prepared.task)
    start = folder.checkpoints / "start.json"
    torch.manual_seed(seed)
    backbone = load_backbone(task, sharded=sharded).eval()
    if not sharded:
        backbone.workplace = world.device
    if prepared.pretrained.head_note and not resuming:
        log.warning("%s", prepared.pretrained.head_note)

    def calibrate() -> dict[str, Any]:
        with backbone.multiplying_in(dtype):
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


def _start(prepared: Prepared, model: TaskModel, world: World, dtype: torch.dtype) -> bool:
    """Take over an earlier run's weights, and fit what the task fits first. Returns whether there was any of that."""
    task, train = prepared.task, prepared.splits["train"].examples
    if prepared.earlier:
        prepared.earlier.load_into(model, task)

    def fit() -> dict[str, torch.Tensor]:
        with visiting(model, model.backbone.workplace), model.backbone.multiplying_in(dtype):
            return Starting.of(task).start(model, train)

    is_due = isinstance(task, Starting) and prepared.sizing.settings.updates(len(train)) > 0
    fitted = world.on_main(fit) if is_due else {}
    for name, value in fitted.items():
        model.get_parameter(name).data.copy_(value)
    return bool(fitted or prepared.earlier)
