"""Scores of retrieval, categories and tags."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from nlpexp.tasks.notes.records import Note
from nlpexp.tasks.notes.state import NoteState
from nlpexp.tasks.shapes import Prediction, Review, Scores, matched_labels
from nlpexp.tasks.text_scores import Words, rouge, sentence_bleu

TAG_SCORES = ("tag_f1", "tag_precision", "tag_recall", "bleu4", "rouge1", "rouge2", "rougeL")
LARGE_POOL = 1000  # below it recall@100 is too often 1 to select on


@dataclass
class Scorer:
    fitted: NoteState
    recall_at: Sequence[int]
    tag_count: int

    def rank_names(self) -> list[str]:
        if not (self.fitted.pool_size or self.fitted.seeks_bodies):
            return []
        names = ["mrr", *(f"recall@{k}" for k in self.recall_at)]
        return ["recall@100", *names] if self.fitted.pool_size >= LARGE_POOL and "recall@100" in names else names

    def names(self) -> list[str]:
        """The one that selects comes first."""
        tags, category = TAG_SCORES if self.tag_count else (), ["accuracy"] if self.fitted.categories else []
        if self.fitted.own_pairs:  # these pairs are no one's goal
            return [*tags, *category, *self.rank_names()]
        if self.fitted.contrasts:
            return [*self.rank_names(), *category, *tags]
        return [*category, *tags, *self.rank_names()]

    def score(self, records: Sequence[Note], predictions: Sequence[Prediction]) -> Scores:
        rows = list(zip((record.content for record in records), predictions, strict=True))
        partners, known = [partner for row in predictions for partner in row["related"]], self.fitted.categories
        scores: Scores = {}
        for way in ("", "_alone"):
            if ranks := [partner[f"rank{way}"] for partner in partners if f"rank{way}" in partner]:
                scores |= {name + way: value for name, value in score_ranks(ranks, self.recall_at).items()}
        if named := [(note.category, row["category"]) for note, row in rows if note.category and known]:
            scores |= score_categories([a for a, _ in named], [b for _, b in named], known)
        if each := [score_tags(note.tags, row["tags"]) for note, row in rows if note.tags and self.tag_count]:
            scores |= {name: float(np.mean([found[name] for found in each])) for name in TAG_SCORES}
        return scores

    def review(self, record: Note, row: Prediction, metric: str) -> Review:
        note, ranks = record.content, [str(partner["rank"]) for partner in row["related"]]
        matches = None
        if metric == "accuracy":
            count, shown = int(bool(note.category)), (note.category, row["category"])
            is_right = count and bare(note.category) == bare(row["category"])
            matches = matched_labels(note.category, note.category if is_right else row["category"]) if count else []
        elif metric in TAG_SCORES:
            count, shown = int(bool(note.tags)), (", ".join(note.tags), ", ".join(row["tags"]))
            true, found = (list(dict.fromkeys(map(str.casefold, side))) for side in (note.tags, row["tags"]))
            matches = matched_labels(true, found) if count else []
        else:
            count, shown = len(ranks), (", ".join(record.related) or "its body", f"at ranks {', '.join(ranks)}")
        total = count and count * self.score([record], [row])[metric]
        return Review(
            [total, count], total, note.title, *shown, "graded" if matches is None else "labels", matches or ()
        )


def score_ranks(ranks: Sequence[int], cutoffs: Sequence[int]) -> Scores:
    found = np.array(ranks)
    return {f"recall@{k}": float((found <= k).mean()) for k in cutoffs} | {"mrr": float((1 / found).mean())}


def bare(category: str) -> str:
    return "".join(category.split()).rstrip("。.")


def score_categories(gold: Sequence[str], written: Sequence[str], known: Collection[str]) -> Scores:
    real = set(map(bare, known))
    return {
        "accuracy": float(np.mean([bare(a) == bare(b) for a, b in zip(gold, written, strict=True)])),
        "illusion_rate": float(np.mean([bare(category) not in real for category in written])),
    }


def score_tags(gold: Sequence[str], written: Sequence[str]) -> Scores:
    """Of one note. BLEU is cumulative, over as many orders as a short answer has."""
    true, guessed = ({tag.casefold() for tag in side} for side in (gold, written))
    texts = ["，".join(side) for side in (gold, written)]
    reference, words = map(Words().tokenize, texts)
    hits, overlaps = len(true & guessed), rouge(texts[1], texts[:1], "rouge1", "rouge2", "rougeL")
    if len(reference) == 1:  # it has no pair of words to match
        overlaps["rouge2"] = float(words == reference)
    return {
        "tag_f1": 2 * hits / (len(true) + len(guessed)),
        "tag_precision": hits / max(1, len(guessed)),
        "tag_recall": hits / len(true),
        "bleu4": sentence_bleu(words, reference),
    } | overlaps
