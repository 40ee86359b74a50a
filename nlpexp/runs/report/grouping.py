"""Sorts runs into tables and systems, and picks each system's hyper-parameters on dev."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from statistics import fmean
from typing import Any, TypeVar

from nlpexp.errors import ConfigError
from nlpexp.runs.report.results import Result

T = TypeVar("T")

TUNED = ("optimizer", "scheduler", "trainer")
# Under these, the data may follow the seed or the fold.
DRAWING = ("dataset.limit", "dataset.shots", "dataset.folds", "init_from", "teacher")
# What names a difference best, where several keys change together.
TELLING = ("dataset.name", "dataset.train", "task._target_", "model.name", "task.head", "adapter._target_")


@dataclass
class System:
    name: str
    runs: list[Result]
    """One for each seed and fold, at the chosen hyper-parameters."""
    chosen: str
    tried: list[dict[str, Any]]
    """Each choice of hyper-parameters, the best first: its `settings`, its mean on `dev`, and its `n` runs."""
    label: str = ""


@dataclass
class Block:
    """Systems that can be compared: one metric, on one set of examples."""

    title: str
    systems: list[System]


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _values(run: Result, keys: Iterable[str]) -> str:
    return repr([run.settings.get(key) for key in keys])


def _shown(key: str, value: Any, others: Sequence[Any]) -> str:
    if key.endswith("._target_"):
        return f"{key.partition('.')[0]}={str(value).rpartition('.')[2].lower().rstrip('_')}"
    if isinstance(value, str) and "/" in value:  # the shortest ending that tells the paths apart
        paths = {PurePath(other).parts for other in others if isinstance(other, str)}
        depth = next(n for n in range(1, 1000) if len({parts[-n:] for parts in paths}) == len(paths))
        value = "/".join(PurePath(value).parts[-depth:])
    return f"{key}={value:g}" if isinstance(value, float) else f"{key}={'null' if value is None else value}"


def _names(groups: Sequence[Sequence[Result]], keys: Iterable[str]) -> list[str]:
    """By the fewest keys that tell the groups apart."""
    firsts, kept = [group[0] for group in groups], list[str]()
    for key in sorted(keys, key=lambda key: (TELLING.index(key) if key in TELLING else len(TELLING), key)):
        if len({_values(run, [*kept, key]) for run in firsts}) > len({_values(run, kept) for run in firsts}):
            kept.append(key)
    columns = {key: [run.settings.get(key) for run in firsts] for key in kept}
    return [" ".join(_shown(key, run.settings.get(key), columns[key]) for key in kept) for run in firsts]


def under(key: str, prefixes: Iterable[str]) -> bool:
    return any(key == prefix or key.startswith(f"{prefix}.") for prefix in prefixes)


def _judge_alike(results: Sequence[Result]) -> None:
    """Where the score that selected differs in its definition, take the first that does not, or else part the runs."""
    for runs in grouped(results, lambda run: (run.metric, run.split, run.scored_on)):
        metric, split = runs[0].metric, runs[0].split
        if len(set(definitions := _definitions(runs, metric))) == 1:
            continue
        known = [name for name in runs[0].directions if all(name in run.metrics[split] for run in runs)]
        shared = next((name for name in known if len(set(_definitions(runs, name))) == 1), None)
        outcome = f"so they are compared on {shared}" if shared else "and they share no other, so they stand apart"
        for run, definition in zip(runs, definitions, strict=True):
            run.caveat = f"The systems define {metric} differently, {outcome}."
            if shared:
                run.judge_by(shared)
            else:
                run.apart = definition


def _definitions(runs: Sequence[Result], metric: str) -> list[str]:
    if all("scores" in run.summary for run in runs):
        return [run.summary["scores"].get(metric, {}).get("definition", "") for run in runs]
    # Release 1 kept no definitions. The parts of a sum, as `token_loss` is of `loss`, still show what it was.
    return [str(sorted(name for name in run.metrics[run.split] if name.endswith(f"_{metric}"))) for run in runs]


def _number_the_data(results: Sequence[Result]) -> None:
    """Runs with equal settings are no repeats if their file was edited in between."""
    for alike in grouped(results, lambda run: repr(sorted(run.settings.items()))) if len(results) > 1 else ():
        is_drawn = any(key in alike[0].settings for key in DRAWING) or "${seed}" in repr(alike[0].settings)
        numbers: dict[Result, int] = {}
        for runs in grouped(alike, lambda run: run.draw) if is_drawn else [alike]:
            oldest_first = sorted(runs, key=lambda run: (run.folder / "metrics.json").stat().st_mtime_ns)
            for number, same in enumerate(grouped(oldest_first, lambda run: repr(sorted(run.data.items()))), 1):
                numbers |= dict.fromkeys(same, number)
        if max(numbers.values()) > 1:
            for run, number in numbers.items():
                run.settings["dataset.version"] = number


def group(results: Sequence[Result], tune: Sequence[str]) -> list[Block]:
    """Keys under `tune` are hyper-parameters. Those under `dataset` make tables, and the rest make systems."""
    _judge_alike(results)
    _number_the_data(results)
    keys = sorted({key for run in results for key in run.settings})
    tuned = [key for key in keys if under(key, tune or TUNED)]
    data = [key for key in keys if under(key, ["dataset"]) and key not in tuned]
    defining = [key for key in keys if key not in tuned]
    tables = []
    for same in grouped(results, lambda run: (run.metric, run.split, run.scored_on, run.apart)):
        parts = grouped(same, lambda run: _values(run, data))
        # Where only the training data differs, as in a learning curve, that is what is compared.
        several = any(len({_values(run, defining) for run in part}) > 1 for part in parts)
        tables += parts if several else [same]
    blocks = []
    for title, table in zip(_names(tables, defining), tables, strict=True):
        systems = grouped(table, lambda run: _values(run, defining))
        names = _names(systems, defining)
        blocks.append(Block(title, [_system(name, runs, tuned) for name, runs in zip(names, systems, strict=True)]))
    return blocks


def _system(name: str, runs: Sequence[Result], tuned: Sequence[str]) -> System:
    settings = [
        list({run.draw: run for run in some}.values()) for some in grouped(runs, lambda run: _values(run, tuned))
    ]
    sign = 1 if runs[0].summary["higher_is_better"] else -1
    # A setting that ran under fewer seeds must not win by luck, so compare on the seeds that all have.
    shared = set.intersection(*({run.draw for run in some} for some in settings))
    compared = [[run for run in some if run.draw in shared or not shared] for some in settings]
    if len(settings) > 1 and not all("dev" in run.metrics for some in compared for run in some):
        raise ConfigError(
            f"Runs such as {runs[0].folder} differ in their settings, and have no dev score to choose by. "
            "Train with dataset.dev or dataset.folds, or compare them all with tune=[seed]."
        )
    means = [sign * fmean(run.score("dev") for run in some) if len(settings) > 1 else 0 for some in compared]
    order, names = sorted(range(len(settings)), key=lambda i: (-means[i], -len(settings[i]))), _names(settings, tuned)
    tried = [
        {"settings": names[i], "dev": sign * means[i] if len(settings) > 1 else None, "n": len(compared[i])}
        for i in order
    ]
    plain = f"{PurePath(runs[0].model).name} adapter={runs[0].adapter}"
    return System(name or plain, sorted(settings[order[0]], key=lambda run: run.draw), names[order[0]], tried)
