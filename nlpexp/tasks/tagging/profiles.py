"""Sums up train, and the task of `init_from`, as the few numbers that `planning` decides by."""

from collections.abc import Sequence
from typing import Any

from nlpexp.tasks.tagging.documents import share_of_several
from nlpexp.tasks.tagging.planning import DataProfile, Inherited
from nlpexp.tasks.tagging.records import Sentence
from nlpexp.tasks.tagging.schemes import OUTSIDE, TagSet
from nlpexp.tasks.tagging.spans import SpanStats
from nlpexp.tasks.tagging.unlabelled import matches


def span_stats(task: Any, train: Sequence[Sentence], tagset: TagSet) -> SpanStats:
    if not tagset.has_spans:
        return SpanStats()
    return SpanStats.of(map(tagset.gold_spans, train), task.labels, task.earlier and task.earlier.rules.spans)


def data_profile(task: Any, train: Sequence[Sentence], tagset: TagSet, spans: SpanStats) -> DataProfile:
    return DataProfile(
        scheme=tagset.scheme.name,
        words=sum(len(sentence.tags) for sentence in train),
        outside=sum(sentence.tags.count(OUTSIDE) for sentence in train),
        spans=spans.count,
        touches=spans.touches,
        several_sentences=share_of_several(train, tagset.by_character),
        has_graph=task.has_graph,
        is_taught=bool(task.teacher),
        from_lexicon=isinstance(train[0], matches.Matched),
    )


def inherited(task: Any) -> Inherited | None:
    return (earlier := task.earlier) and Inherited(
        head=earlier.head_name,
        is_calibrated=bool(earlier.output_head.calibration),
        implied=earlier.rules.implied,
        span_bonus=earlier.rules.bonus,
        lexicon_input=earlier.lexicon_use.is_fed if earlier.lexicon_use.names else None,
        cut=earlier.cutter.cut.name,
        by_type=earlier.output_head.by_type,
    )
