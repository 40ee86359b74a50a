"""Training one model: the run's own, or that of a fold."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from nlpexp.data.cache import Examples
from nlpexp.errors import RunError
from nlpexp.inference.assembly import assemble, frozen_digest, has_base, keep_lower_layers, load_backbone, load_weights
from nlpexp.io.files import read_json
from nlpexp.models.adapters.base import Weights
from nlpexp.models.fast.compiling import compile_layers
from nlpexp.models.layer_cache import STATE
from nlpexp.models.placement import room_for_weights
from nlpexp.runs.folder import RunFolder
from nlpexp.runs.planning import GUESS_BATCH
from nlpexp.runs.preparation.prepared import Prepared
from nlpexp.runs.scores.dev import DevScorer, Halves
from nlpexp.runs.start import guess, start
from nlpexp.runs.unlabelled.first_round import guess_by_first_model
from nlpexp.tasks.base import TaskModel
from nlpexp.tasks.shapes import Guesses
from nlpexp.training.batching import UpdateOrder
from nlpexp.training.checkpoints import Checkpoints, Progress
from nlpexp.training.engines.base import EngineFactory, trainable
from nlpexp.training.inference import Inference
from nlpexp.training.inference_placement import InferencePlacement
from nlpexp.training.loop import Loop
from nlpexp.training.observers.base import History, Observer
from nlpexp.training.precision import PRECISIONS
from nlpexp.training.update import Accumulator
from nlpexp.training.world import World

log = logging.getLogger(__name__)


def is_sharded(make_engine: Any) -> bool:
    return getattr(make_engine, "func", make_engine).sharded


@contextmanager
def only_warnings() -> Iterator[None]:
    """A fold would repeat all that the run's own training has said."""
    logger = logging.getLogger("nlpexp")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)


@dataclass
class Fitted:
    weights: Weights
    """The selected ones, on the main process."""
    progress: Progress
    trained: int
    base_digest: str | None
    placement: InferencePlacement
    dtype: torch.dtype
    remark: str
    """On what became of the unlabelled texts."""


@dataclass
class Fitter:
    """Call its methods on every process."""

    folder: RunFolder
    world: World
    make_engine: EngineFactory
    dtype: torch.dtype
    has_guessed: bool = False
    """Whether unlabelled texts or a teacher have had any effect, on the run or on a fold."""
    _cached_groups: Weights = field(default_factory=dict)
    """Of the run's own layer cache, so that its folds find the same states there."""

    def fit(
        self,
        prepared: Prepared,
        observers: Sequence[Observer] = (),
        home: Path | None = None,
        at_end: Callable[[Inference], None] | None = None,
    ) -> Fitted:
        """A fold keeps its checkpoints and history in its own `home`. `at_end` gets the model after its last update."""
        folder, world = self.folder, self.world
        task, adapter, settings = prepared.task, prepared.adapter, prepared.planned
        guesses: Guesses | None
        if prepared.lessons:
            guesses = prepared.lessons.beside(list(map(task.input_text, prepared.splits["train"].records)))
        else:
            guesses = guess_by_first_model(self.fit, prepared, folder.checkpoints, home)
        checkpoints = Checkpoints(home or folder.checkpoints, folder)
        history = History(home / folder.history.name if home else folder.history)
        stored = world.on_main(checkpoints.newest)
        progress = stored or Progress()
        model, base_digest = self._build(prepared, checkpoints.folder / "start.json", resuming=progress.step > 0)
        world.on_main(lambda: folder.claim(history.path))
        if not stored:
            world.on_main(Halves(folder, checkpoints.folder).forget)
        if prepared.pretrained.head_note and not progress.step and not home:
            log.warning("%s", prepared.pretrained.head_note)
        cache = keep_lower_layers(model, task.cache_dir, settings.layer_cache_gb, across_epochs=world.size == 1)
        # Folds reuse the features of earlier starts, so a resumed run must compute them in the same batches.
        is_due = prepared.folds or prepared.unlabelled or not progress.step
        is_started = is_due and start(prepared, model, world, self.dtype)
        guesses = guesses or guess(prepared, model, world, self.dtype)
        self.has_guessed |= bool(guesses.examples or guesses.start or guesses.state)
        if settings.compile and not home:  # a fold is too short to repay it
            compile_layers(model.backbone)
        if is_started and not stored and prepared.settings.derives_length:
            progress.evaluated_step = -1  # the start is a model already, and competes on dev
        if settings.max_steps == 0 and task.settles_untrained and task.settles():
            progress.evaluated_step = -1
        trained = sum(weight.numel() for weight in trainable(model).values())
        self._announce(model, trained)
        if progress.step:
            load_weights(model, checkpoints.load(progress.step, "weights"), str(checkpoints.folder))

        with room_for_weights():
            engine = self.make_engine(model, prepared.optimizer, world=world, dtype=self.dtype, clip=settings.clip)
            if progress.step:
                engine.restore(checkpoints.load(progress.step, "optimizer"), progress.engine)
        if progress.step:
            state = checkpoints.load(progress.step, "adapter")
            adapter.load_state({key: x.to(world.device) for key, x in state.items() if not key.startswith(STATE)})
            if cache:
                cache.load_state(state)
        elif cache:
            cache.load_state(self._cached_groups)
        max_tokens = min(settings.max_tokens, model.backbone.max_tokens)
        inference = Inference(task, engine.outputs, world, max_tokens, model.backbone.packed, engine.placement.sharded)

        examples, guessed = prepared.splits["train"].examples, None
        if guesses.examples:
            examples = Examples.in_memory([*examples.take(range(len(examples))), *guesses.examples])
            guessed = UpdateOrder(len(guesses.examples), prepared.plan.get(GUESS_BATCH), prepared.seed)
        scorer = DevScorer.of(prepared, inference, folder, progress) if "dev" in prepared.splits else None
        loop = Loop(
            accumulator=Accumulator(task, adapter, engine, examples, max_tokens, prepared.seed),
            settings=settings,
            schedule=prepared.schedule,
            lr=prepared.optimizer.lr,
            metric=prepared.selector,
            evaluate=scorer,
            checkpoints=checkpoints,
            history=history,
            observers=observers,
            progress=progress,
            guessed=guessed,
            pause_at=prepared.spec.pause_at,
            glance=scorer and replace(scorer, also=None),
        )
        if loop.total == 0 and not prepared.earlier and not home:
            log.warning("trainer.max_steps=0: the scores are those of the untuned model, and any new head is random")
        for observer in observers:
            observer.open(folder.path, prepared.spec.config, progress.step, loop.total)
        weights = loop.run()
        if cache and not home:
            self._cached_groups = cache.state()
        if at_end:
            at_end(inference)
        engine.close()
        return Fitted(weights, progress, trained, base_digest, engine.placement, engine.dtype, guesses.remark)

    def _announce(self, model: TaskModel, trained: int) -> None:
        log.info(
            "Training %s of %s weights in %s batches, on %d x %s, in %s",
            f"{trained:,}",
            f"{sum(weight.numel() for weight in model.parameters()):,}",
            "padding-free" if model.backbone.packed else "padded",
            self.world.size,
            self.world.device.type,
            PRECISIONS[self.dtype],
        )

    def _build(self, prepared: Prepared, record: Path, *, resuming: bool) -> tuple[TaskModel, str | None]:
        """The untrained model, the same on every process, and the fingerprint of its frozen weights."""
        task, seed, world, sharded = prepared.task, prepared.seed, self.world, is_sharded(self.make_engine)
        torch.manual_seed(seed)
        backbone = load_backbone(task, sharded=sharded).eval()
        if not sharded:
            backbone.workplace = world.device

        def calibrate() -> dict[str, Any]:
            with backbone.multiplying_in(self.dtype):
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
                f"{self.folder.path} holds another run: the weights of {backbone.name} have changed. "
                "Set another run_dir."
            )
        world.on_main(lambda: self.folder.write_json(record, before | {"base": base_digest}))
        return model, base_digest
