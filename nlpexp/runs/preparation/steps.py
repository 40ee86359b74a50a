"""From an experiment to checked parts and encoded data. The run's weights are not loaded here."""

import numpy as np

from nlpexp.config.compose import differences
from nlpexp.config.plan import Plan
from nlpexp.config.spec import RunSpec
from nlpexp.config.stored import StoredRun, has_work
from nlpexp.data.spool import keep
from nlpexp.errors import ConfigError, DataError, suggest
from nlpexp.models.adapters import Full, LoRA, None_
from nlpexp.models.backbone import Backbone
from nlpexp.models.process_state import preserving_process_state
from nlpexp.models.profile import ModelProfile
from nlpexp.runs.checks import check_groups, check_labels, check_repeats, count_labels
from nlpexp.runs.continuing import InitRun, rows_that_trained
from nlpexp.runs.experiment import Experiment
from nlpexp.runs.model_choice import OnMain, open_model_for, shape_static_head, trim_vocabulary
from nlpexp.runs.planning import plan_layers, plan_length
from nlpexp.runs.preparation.encoding import encode_splits
from nlpexp.runs.preparation.prepared import Prepared
from nlpexp.runs.preparation.updates import plan_updates
from nlpexp.runs.reading import OnRead, Split, read_splits
from nlpexp.runs.teaching.lessons import plan_lessons
from nlpexp.runs.teaching.teacher import Teacher
from nlpexp.runs.unlabelled.reading import Pool, require_use
from nlpexp.tasks.base import Task
from nlpexp.tasks.reader import Reader


@preserving_process_state()
def prepare(spec: RunSpec, on_read: OnRead | None = None, on_main: OnMain | None = None) -> Prepared:
    """With `on_main`, `model=auto` may load weights to compare its candidates."""
    experiment = Experiment.of(spec)
    task, adapter, source = experiment.task, experiment.adapter, experiment.source
    require_use(task, source)
    task.cache_dir = source.cache_dir = experiment.cache_dir
    task.decided = _stored_plan(experiment)
    earlier = InitRun.open(experiment.init_from, task, adapter) if experiment.init_from else None
    teacher = Teacher.open(experiment.teacher_name, task) if experiment.teacher_name else None
    reader, trained = Reader.of(task, source), _trained_before(experiment, earlier, teacher)
    data = read_splits(experiment, reader, trained, on_read)
    train, pool = data["train"], Pool(reader, source, data, teacher)
    typical = train if train.records else pool.fill_train()
    columns = next(iter(reader.chosen.values()))

    task.decided = task.decided.extended([open_model_for(experiment, typical, earlier, on_main)])
    pretrained = experiment.pretrained
    task.decided = task.decided.extended(trim_vocabulary(task, pretrained, pool.texts))
    task.decided = task.decided.extended(shape_static_head(pretrained, is_taught=bool(teacher)))
    task.bind(pretrained, adapter.extra_tokens)
    model = ModelProfile.of(pretrained, is_frozen=isinstance(adapter, None_))
    decisions = [*reader.decisions, *task.plan(train.records, model)]
    if task.max_length is None:
        decisions.append(plan_length(task.limit))
    task.decided = task.decided.extended(decisions)

    task.fit(train.records, train.findings)
    if earlier:
        earlier.require_fit(task)
    _check_data(task, data)
    if more := task.more_records(train.records, train.findings):
        train.records = [*train.records, *more]
    metric, depth = _check_settings(experiment), _checked_skeleton(experiment, model).depth
    encode_splits(experiment, data)
    task.decided = task.decided.extended(pool.plan(is_trained=experiment.settings.max_steps != 0))
    if unlabelled := pool.split():
        encode_splits(experiment, {"unlabelled": unlabelled})
    taught = [split.examples for split in (train, unlabelled) if split and split.size]
    if teacher and taught and experiment.settings.max_steps != 0:
        lessons = plan_lessons(taught, task.setting("noisy_copies"), is_static=model.is_static)
        task.decided = task.decided.extended(lessons)

    _plan_layers(experiment, earlier, depth, train.size, has_guesses=bool(unlabelled or teacher))
    plan, planned, folds = plan_updates(experiment, data, unlabelled, trained, task.decided)
    return Prepared(
        **vars(experiment),
        splits=data,
        metric=metric if task.selects_by else plan.get("trainer.metric", metric),
        columns=columns,
        reader=reader,
        plan=plan,
        planned=planned,
        earlier=earlier,
        teacher=teacher,
        trained_before=trained,
        folds=folds,
        unlabelled=unlabelled,
    )


def _plan_layers(experiment: Experiment, earlier: InitRun | None, depth: int, rows: int, *, has_guesses: bool) -> None:
    task, adapter = experiment.task, experiment.adapter
    if "layers" not in experiment.settings.derive or type(adapter) is not LoRA or adapter.layers:
        return
    if earlier:  # of a stage, the config could not tell
        task.decided = task.decided.extended(earlier.plan_layers())
    elif not has_guesses:
        task.decided = task.decided.extended(plan_layers(depth, rows, task.starts_near_its_best()))
    adapter.layers = task.decided.get("adapter.layers")


def _trained_before(experiment: Experiment, earlier: InitRun | None, teacher: Teacher | None) -> np.ndarray | None:
    task, source = experiment.task, experiment.source
    found = [earlier and rows_that_trained(earlier.run, task, source), teacher and teacher.trained_rows(task, source)]
    known = [rows for rows in found if isinstance(rows, np.ndarray)]
    return np.concatenate(known) if known else None


def _stored_plan(experiment: Experiment) -> Plan:
    """That of the run which these settings resume, or an empty one."""
    spec = experiment.spec
    stored = StoredRun.read(spec.folder) if has_work(spec.folder) else None
    if stored is None or differences(stored.essentials, spec.essentials).keys() - set(experiment.data_keys):
        return Plan()
    return Plan.read(spec.folder)


def _check_data(task: Task, data: dict[str, Split]) -> None:
    train = data["train"]
    train.records = keep(train.records, lambda record: task.can_train_on(record, train.findings))
    if not train.records:
        raise DataError(f"No training row can be used. {train.findings.entries()[-1]}")
    for split in data.values():
        task.inspect(split.records, split.findings)
        split.labels = count_labels(task, split.records)
    check_labels(*({name: getattr(split, key) for name, split in data.items()} for key in ("labels", "findings")))
    check_repeats(task, noted := {name: (split.records, split.findings) for name, split in data.items()})
    check_groups(noted)
    if "dev" in data and not any(record.labelled for record in data["dev"].records):
        raise DataError("dataset.dev has no labelled rows to select on. Set dataset.dev=null to draw dev from train.")


def _check_settings(experiment: Experiment) -> str:
    """What would otherwise fail after the weights have loaded, or after training. Returns the score that selects."""
    task, settings = experiment.task, experiment.settings
    if experiment.extra_metrics.modules:
        task.metric_inputs([], [])
    experiment.export.check(task, experiment.adapter)
    if experiment.export.format:
        experiment.export.require_room(experiment.spec.folder)
    metric = settings.metric or next(iter(task.metrics()))
    if metric not in task.metrics():
        raise ConfigError(f"trainer.metric={metric} is not a score of this task. {suggest(metric, task.metrics())}")
    return metric


def _checked_skeleton(experiment: Experiment, model: ModelProfile) -> Backbone:
    task = experiment.task
    head, head_settings = task.backbone_kind()
    missing = experiment.pretrained.missing_for_words if head == "masked_lm" and not model.surely_predicts_words else ()
    skeleton = task.make_backbone(experiment.pretrained.skeleton(head, **head_settings), set(missing))
    if model.is_static and not isinstance(experiment.adapter, Full | None_):
        raise ConfigError(f"model=static has no layers for adapter={experiment.adapter.name}. Drop the adapter.")
    experiment.adapter.check(skeleton)
    if experiment.settings.gradient_checkpointing:
        skeleton.checkpoint_layers()
    return skeleton
