"""Span scores by seqeval, in its CoNLL mode, and word accuracy."""

import warnings
from collections.abc import Sequence

from nlpexp.tasks.base import Review, Scores
from nlpexp.tasks.tagging.schemes import BIO, Scheme


def score_tags(scheme: Scheme, gold: Sequence[list[str]], predicted: Sequence[list[str]]) -> Scores:
    hits = [a == b for pair in zip(gold, predicted, strict=True) for a, b in zip(*pair, strict=True)]
    accuracy = {"accuracy": sum(hits) / len(hits)}
    return _span_scores(scheme, gold, predicted) | accuracy if scheme.has_spans else accuracy


def _span_scores(scheme: Scheme, *sides: Sequence[list[str]]) -> Scores:
    from seqeval.metrics import classification_report

    # seqeval knows neither M nor `B_type`, so it gets plain BIO, with a name for spans that have no type.
    def as_bio(tags: list[str]) -> list[str]:
        return BIO.tags([span._replace(type=span.type or "span") for span in scheme.spans(tags)], len(tags))

    with warnings.catch_warnings(action="ignore"):  # the mean over no types, where neither side has a span
        report = classification_report(
            *([as_bio(t) for t in side] for side in sides), output_dict=True, zero_division=0
        )
    names = {"f1": "f1-score", "precision": "precision", "recall": "recall"}
    scores = {name: float(report["micro avg"][key]) for name, key in names.items()}
    for kind, entry in report.items():
        if not kind.endswith(" avg"):
            scores |= {f"{name}/{kind}": float(entry[key]) for name, key in names.items()}
            scores[f"support/{kind}"] = int(entry["support"])
    return scores


def review_tags(
    scheme: Scheme, tokens: list[str], gold: list[str], predicted: list[str], metric: str, joint: str
) -> Review:
    wrong = [index for index, pair in enumerate(zip(gold, predicted, strict=True)) if pair[0] != pair[1]]
    tallies, merit = [len(gold) - len(wrong), len(gold)], -len(wrong)
    shown = [" ".join(tags) for tags in (gold, predicted)]
    if scheme.has_spans:
        true, found = (list(scheme.spans(tags)) for tags in (gold, predicted))
        hits, both = len(set(true) & set(found)), len(true) + len(found)
        tallies = {"f1": [2 * hits, both], "precision": [hits, len(found)], "recall": [hits, len(true)]}.get(
            metric, tallies
        )
        merit = 2 * hits - both
        shown = [", ".join(f"{joint.join(tokens[a:b])} ({kind})" for kind, a, b in spans) for spans in (true, found)]
    return Review(tallies, merit, joint.join(tokens), *shown)
