"""The plan's first decision: the model."""

import difflib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import yaml

from nlpexp.config.compose import AUTO, digest
from nlpexp.config.defaults import CONF
from nlpexp.config.plan import Decision
from nlpexp.data.cache import cached_arrays
from nlpexp.data.language import languages_of
from nlpexp.data.rows import Record
from nlpexp.data.splits import sample
from nlpexp.errors import ConfigError
from nlpexp.models.choosing.candidates import KEY, DataProfile, Needs, Probe, fitting
from nlpexp.models.choosing.ranking import explained
from nlpexp.models.choosing.reading import why_unreadable
from nlpexp.models.pretrained import Pretrained
from nlpexp.models.small import vocabulary
from nlpexp.runs.continuing import InitRun
from nlpexp.runs.experiment import Experiment
from nlpexp.runs.parent import adopt_parent
from nlpexp.runs.reading import Split, for_all_seeds
from nlpexp.runs.teaching.teacher import takes_teachers
from nlpexp.tasks.base import Task

log = logging.getLogger(__name__)

SAMPLE = 600  # rows, for the language and for measuring
MEASURED_SHARE, LEAST_MEASURED = 0.25, 100  # of train, which keeps the passes to a small part of the run
NOISE = 0.01  # of the variance; within it, the table's order decides

OnMain = Callable[[Callable[[], dict[str, float]]], dict[str, float]]


def plan_model(names: Sequence[str], data: DataProfile, scores: Mapping[str, float] | None) -> Decision:
    """Among the candidates that fit, with their `scores` if they were measured. Empty ones could not be."""
    reason = f"the table's model for {data}"
    if len(names) > 1 and scores is None:
        others = " and ".join(names[1:])
        reason = f"so far the first for {data}; training will compare it with {others} on train, and plan anew"
    elif len(names) > 1 and not scores:
        reason = f"the first in the table for {data}; this task has no answers to compare the others on"
    elif scores:
        best = next(name for name in names if scores[name] >= max(scores.values()) - NOISE)
        shown = ", ".join(f"{name} {scores[name]:.0%}" for name in names)
        return Decision("model.name", best, f"for {data}, untuned features explain this much of the answers: {shown}")
    return Decision("model.name", names[0], reason)


def open_model_for(experiment: Experiment, train: Split, earlier: InitRun | None, on_main: OnMain | None) -> Decision:
    """Leaves a named model in the experiment, whose config loads and whose vocabulary suits the data."""
    task, given, spec = experiment.task, experiment.pretrained, experiment.spec
    records = for_all_seeds(task, train, experiment.source)
    shuffled = list(sample(records, size=SAMPLE, seed=0))
    Random(0).shuffle(shuffled)
    needs = task.needs(shuffled)
    if given.name != AUTO:
        is_typed = {"model", "model.name"} & set(spec.chosen)
        reason = "you named it" if is_typed else "as in init_from" if earlier else "the task or data set names it"
        decision = Decision("model.name", given.name, reason)
    elif stored := task.decided.get("model.name"):
        decision = Decision("model.name", stored, "as when the run started")
    elif earlier:
        decision = Decision("model.name", earlier.saved.manifest["base"]["name"], "as in init_from")
    else:
        decision = _choose(given, needs, _profile(task, needs, records), experiment.cache_dir, on_main)
    pretrained = experiment.pretrained = given.named(decision.value)
    adopt_parent(pretrained)
    try:
        pretrained.config  # noqa: B018
    except ConfigError as error:
        raise (_unavailable(error) if given.name == AUTO else _with_near_name(error, given.name)) from error
    texts = [probe.text for probe in needs.probes]
    if needs.is_tokenized and not given.any_language and (cause := why_unreadable(pretrained, texts)):
        raise _unreadable(pretrained.name, cause, _profile(task, needs, records))
    return decision


def trim_vocabulary(task: Task, pretrained: Pretrained, texts: Callable[[], list[str]]) -> Iterator[Decision]:
    """`texts` are all that the run trains on."""
    is_wanted = pretrained.trim_vocabulary
    if is_wanted is False or not (is_wanted or pretrained.layers or pretrained.is_static):
        return
    is_able = takes_teachers(task) and not pretrained.parent and vocabulary.can_trim(pretrained.tokenizer)
    if is_wanted and not is_able:
        raise ConfigError(
            "model.trim_vocabulary is for a classifier or a tagger on a checkpoint with a WordPiece or Unigram "
            "tokenizer, as multilingual ones have. Drop it."
        )
    if is_able and (is_wanted or len(pretrained.tokenizer) > vocabulary.MANY_TOKENS):
        before = len(pretrained.tokenizer)
        pretrained.trim_to(texts())
        reason = f"{len(pretrained.tokenizer):,} of {before:,} tokens are in the texts, likely in them, or characters"
        yield Decision("model.trim_vocabulary", True, reason)


def shape_static_head(pretrained: Pretrained, *, is_taught: bool) -> Iterator[Decision]:
    if pretrained.is_static:
        pretrained.config.is_taught = is_taught
        reason = "a teacher gives enough answers for one" if is_taught else "it would learn the labels by heart"
        yield Decision("hidden_layer", is_taught, reason)


def _profile(task: Task, needs: Needs, records: Sequence[Record]) -> DataProfile:
    classes = {label for record in records for label in task.labels_in(record)} if needs.has_classes else ()
    languages = languages_of([probe.text for probe in needs.probes])
    return DataProfile(use=needs.use, rows=len(records), languages=languages, classes=len(classes))


def _shipped(model: str) -> dict[str, Any]:
    return yaml.safe_load((CONF / "model" / f"{model}.yaml").read_text(encoding="utf-8"))


def _with_near_name(error: ConfigError, given: str) -> ConfigError:
    names = [_shipped(file.stem).get("name", AUTO) for file in (CONF / "model").glob("*.yaml")]
    known = {short: name for name in names for short in (name, name.rpartition("/")[2])}
    near = difflib.get_close_matches(given, known, 1, 0.8)
    return (
        ConfigError(f"{error} Did you mean model.name={known[near[0]]}?") if near and known[near[0]] != given else error
    )


def _choose(auto: Pretrained, needs: Needs, data: DataProfile, cache_dir: Path, on_main: OnMain | None) -> Decision:
    """Only with `on_main` are weights loaded, where the rules leave several candidates."""
    if auto.revision or auto.tokenizer_name:
        raise ConfigError("model.revision and model.tokenizer_name belong to one model. Name it with model.name=.")
    if not (names := fitting(auto.candidates, data)):
        hint = needs.hint or "a model that knows the language"
        raise ConfigError(f"model=auto has no candidate for {data}. With model.name=, name {hint}.")
    probes = [probe for probe in needs.probes if probe.answers][: max(LEAST_MEASURED, int(MEASURED_SHARE * data.rows))]
    scores: dict[str, float] | None = None
    if len(names) == 1 or len(probes) < 2:
        scores = {}
    elif on_main:
        log.info("Comparing %s on %d rows of train", " and ".join(names), len(probes))
        scores = on_main(lambda: {name: _measure(auto.named(name), probes, cache_dir) for name in names})
    return plan_model(names, data, scores)


def _measure(candidate: Pretrained, probes: Sequence[Probe], cache_dir: Path) -> float:
    """Cached, so that a sweep's jobs measure once."""
    plain = replace(candidate, load_in_bits=None, dropout=None)
    try:
        key = digest([plain.name, plain.config.to_dict(), plain.commit() or _stamps(Path(plain.name)), repr(probes)])
        stored = cached_arrays(cache_dir / "choices", key[:32], lambda: {"score": np.array([explained(plain, probes)])})
    except ConfigError as error:
        raise _unavailable(error) from error
    return round(float(stored["score"][0]), 3)


def _stamps(folder: Path) -> list[tuple[str, int]]:
    return sorted((file.name, file.stat().st_mtime_ns) for file in folder.iterdir())


def _unavailable(error: ConfigError) -> ConfigError:
    return ConfigError(
        f"{error} model=auto needs it for this data, and takes no other in its place. "
        f"To do without it, name a model, or set its row of {KEY} to null."
    )


def _unreadable(name: str, cause: str, data: DataProfile) -> ConfigError:
    able = [other for other in fitting(_shipped(AUTO)["candidates"], data) if other != name]
    advice = f"Use model.name={able[0]}" if able else "Name a model that knows the language"
    return ConfigError(
        f"{name} cannot read this text, which is in {' and '.join(data.languages)}: {cause}. {advice}. "
        "To train it all the same, add model.any_language=true."
    )
