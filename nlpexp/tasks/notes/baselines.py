"""TF-IDF, with the nearest training notes' vote for category and tags; and the commonest answers."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nlpexp.data.language import is_unspaced
from nlpexp.data.splits import sample
from nlpexp.tasks.lexical import fit_tfidf
from nlpexp.tasks.notes import retrieval, scoring
from nlpexp.tasks.notes.mining import cosines
from nlpexp.tasks.notes.records import Content, Note
from nlpexp.tasks.shapes import Baseline, Prediction

MAX_NOTES = 50_000
VOTERS = 10


def baselines(train: Sequence[Content], tag_count: int) -> dict[str, Baseline]:
    train = sample(train, size=MAX_NOTES, seed=0)
    texts = list(map(Content.text, train))
    tfidf = fit_tfidf(texts, pairs=is_unspaced(texts))
    # The model is never shown the tags that it has to write, so neither is the vote.
    voters = tfidf.transform(list(map(_untagged, train)))

    def by_tfidf(records: Sequence[Note], _: Any) -> list[Prediction]:
        pool = tfidf.transform([note.content.text() for note in records])
        queries, partners = retrieval.partners_of(records)
        asked = tfidf.transform([_untagged(records[index].content) for index in queries])
        rows = []
        for query, wanted, near, votes in zip(
            queries, partners, cosines(pool[queries], pool), cosines(asked, voters), strict=True
        ):
            near[query] = -np.inf
            nearest = np.argsort(-votes, kind="stable")[:VOTERS]
            answers = _vote(((train[index], votes[index]) for index in nearest), tag_count)
            rows.append(answers | {"related": [{"rank": retrieval.rank(near, index)} for index in wanted]})
        if seekers := [place for place, index in enumerate(queries) if records[index].seeks_body]:
            notes = [records[queries[place]].content for place in seekers]
            sides = tfidf.transform([note.title for note in notes]), tfidf.transform([note.body for note in notes])
            for body, (place, near) in enumerate(zip(seekers, cosines(*sides), strict=True)):
                rows[place]["related"] = [{"rank": retrieval.rank(near, body)}]
        return rows

    usual = _vote(((note, 1) for note in train), tag_count)

    def by_majority(records: Sequence[Note], _: Any) -> list[Prediction]:
        return [usual | {"related": []} for note in records if not note.context]

    return {"tfidf": Baseline(by_tfidf), "majority": Baseline(by_majority, ("accuracy", *scoring.TAG_SCORES))}


def _untagged(note: Content) -> str:
    return f"{note.title} {note.body}"


def _vote(voters: Iterable[tuple[Content, float]], tag_count: int) -> Prediction:
    categories: Any = Counter()
    tags: Any = Counter()
    for note, weight in voters:
        categories.update({note.category: weight} if note.category else {})
        tags.update(dict.fromkeys(note.tags, weight))
    return {
        "category": next((name for name, _ in categories.most_common(1)), ""),
        "tags": [tag for tag, _ in tags.most_common(tag_count)],
    }
