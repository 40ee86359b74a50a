"""Do the words of `explain=true` decide the label? `python experiments/explanations.py RUN FILE`

For each text of over three words, it counts whether the label changes without the three that weigh most, and without
three drawn at random.
"""

import random
import sys
from pathlib import Path

import nlpexp
from nlpexp.inference.explanations import Stretch, words_in

REMOVED, DRAWS = 3, 5


def without(text: str, words: list[Stretch]) -> str:
    for word in sorted(words, reverse=True):
        text = text[: word.start] + text[word.end :]
    return " ".join(text.split())


def main(run: str, file: str) -> None:
    model, rng = nlpexp.load(run), random.Random(0)
    rows = [row for row in model.predict(Path(file), explain=True) if len(words_in("text", row["text"])) > REMOVED]
    heaviest = [[Stretch("text", word["start"], word["end"]) for word in row["explanation"][:REMOVED]] for row in rows]

    def share_changed(removed: list[list[Stretch]]) -> float:
        found = model.predict([without(row["text"], words) for row, words in zip(rows, removed, strict=True)])
        return sum(new["label"] != row["label"] for new, row in zip(found, rows, strict=True)) / len(rows)

    draws = ([rng.sample(words_in("text", row["text"]), REMOVED) for row in rows] for _ in range(DRAWS))
    explained, by_chance = share_changed(heaviest), sum(map(share_changed, draws)) / DRAWS
    print(f"Of {len(rows)} labels, {explained:.1%} change without the heaviest words, and {by_chance:.1%} at random")


if __name__ == "__main__":
    main(*sys.argv[1:])
