"""A prediction carries each score's sum and count, from which the scores of any set of rows follow."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from nlpexp.data.cache import Example
from nlpexp.data.graph.linking import spans_of
from nlpexp.tasks.knowledge.models import Outputs
from nlpexp.tasks.knowledge.neighbours import RANKINGS
from nlpexp.tasks.knowledge.settings import KnowledgeSettings
from nlpexp.tasks.shapes import Baseline, Prediction, Review, Scores

RANK_SCORES = ("neighbour_mrr", "neighbour_hits@10")


def split_outputs(examples: Sequence[Example], outputs: Outputs) -> list[Any]:
    """For each example its mentions, with the guesses at their neighbours, and its sums."""
    items, number = [], 0
    for index, example in enumerate(examples):
        values = {name: found[owners == index].tolist() for name, (found, owners) in outputs.items.items()}
        mentions = []
        for (start, end), entity in zip(example["spans"].reshape(-1, 2), spans_of(example["links"])[:, 2], strict=True):
            answers, number = outputs.answers.get(number, []), number + 1
            mentions.append((int(start), int(end), int(entity), [guess for guess, _ in answers]))
            for name, ranks in (item for _, by_ranking in answers for item in by_ranking.items()):
                values.setdefault(f"{name}_mrr", []).extend(1 / rank for rank in ranks)
                values.setdefault(f"{name}_hits@10", []).extend(rank <= 10 for rank in ranks)
        items.append((mentions, {name: (sum(found), len(found)) for name, found in values.items()}))
    return items


def added(tables: Iterable[Mapping[str, Sequence[float]]]) -> dict[str, list[float]]:
    totals: dict[str, list[float]] = defaultdict(lambda: [0, 0])
    for name, (total, count) in (item for table in tables for item in table.items()):
        totals[name] = [totals[name][0] + total, totals[name][1] + count]
    return {name: [round(total, 5), count] for name, (total, count) in totals.items()}


def metrics(settings: KnowledgeSettings) -> dict[str, bool]:
    falling = ["loss", *(f"{term}_loss" for term in settings.terms)]
    rising = [*settings.accuracies, *(RANK_SCORES if "neighbour" in settings.terms else ())]
    return dict.fromkeys(falling, False) | dict.fromkeys(rising, True)


def score(weights: Mapping[str, float], predictions: Sequence[Prediction]) -> Scores:
    """A term with no target is zero."""
    means = {name: total / max(1, count) for name, (total, count) in added(row["sums"] for row in predictions).items()}
    loss = sum(weight * means[term] for term, weight in weights.items())
    return {"loss": loss} | {f"{name}_loss" if name in weights else name: mean for name, mean in means.items()}


def review(settings: KnowledgeSettings, row: Prediction, metric: str) -> Review:
    weights = settings.loss_weights if metric == "loss" else {metric.removesuffix("_loss"): 1.0}
    tallies, value = [], 0.0
    for name, weight in weights.items():
        total, count = row["sums"].get(name, (0, 0))
        tallies += [weight * total, count]
        value += weight * total / max(1, count)
    merit = value if metrics(settings)[metric] else -value
    return Review(tallies, merit, row["text"], "", f"{metric} {value:.3f}", "graded")


def definition(settings: KnowledgeSettings, metric: str, limit: int, tokenizer: str) -> str:
    if metric == "loss":
        weights = settings.loss_weights.items()
        return " + ".join(f"{weight:g} * {definition(settings, term, limit, tokenizer)}" for term, weight in weights)
    term, values = metric.partition("_")[0], vars(settings) | {"limit": limit}
    keys = ["mask_share", "max_masked", "whole_words", "sentence_order", "limit"]
    if settings.knowledge and not (settings.common_masks and term in ("token", "order")):
        keys += ["whole_mentions", "inject_share"]
    keys += {"neighbour": ["neighbours", "ranking", "negatives"], "mention": ["graph_width"]}.get(term, [])
    return f"{term}({', '.join(f'{key}={values[key]}' for key in keys)}, {tokenizer[:8]})"


def ranking_baselines() -> dict[str, Baseline]:
    """Prediction has ranked the neighbours by these too."""
    return {ranking: Baseline(partial(_ranked_by, ranking), RANK_SCORES) for ranking in RANKINGS[1:]}


def _ranked_by(ranking: str, _records: Any, rows: Sequence[Prediction]) -> list[Prediction]:
    sources = {name: name.replace("neighbour", ranking) for name in RANK_SCORES}

    def swapped(sums: dict[str, Any]) -> dict[str, Any]:
        return sums | {name: sums[source] for name, source in sources.items() if source in sums}

    return [row | {"sums": swapped(row["sums"])} for row in rows]
