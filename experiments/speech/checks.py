"""Figures of guided decoding and alignment: `python -m experiments.speech.checks WHAT …`.

    words ARPA     WER with that language model, and with hotwords
    cost ARPA      the time of `nlpexp predict` without it and with it
    building TEXT  time and memory of `nlpexp lm`, and held-out perplexity by the `arpa` package and by KenLM
    alignment      aligns half an hour, joined from clips, and counts the words that lie within their own

They use untuned wav2vec2-base-960h and `$NLPEXP_DATA/librispeech_mini`.
"""

import json
import os
import random
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from itertools import cycle
from pathlib import Path

import jiwer
import numpy as np
import soundfile

import nlpexp
from experiments.speed.scale import NLPEXP, run
from nlpexp.runs.report.results import read_rows
from nlpexp.tasks.speech.language_model import LanguageModel
from nlpexp.tasks.speech.vocabulary import normalise

MODEL, RATE = "facebook/wav2vec2-base-960h", 16_000
RARE = -5.0  # log10 of a word's chance: once in 100,000
IRRELEVANT = [
    "Kubernetes",
    "Okafor",
    "ibuprofen",
    "Reykjavik",
    "Nvidia",
    "sourdough",
    "Tamsin",
    "Lyft",
    "Oslo",
    "Bayes",
]
HELD_OUT = 500


def clips(*splits: str) -> list[dict[str, str]]:
    data = Path(os.environ["NLPEXP_DATA"], "librispeech_mini")
    rows = (row for split in splits for row in read_rows(data / f"{split}.jsonl"))
    return [{"audio": str(data / row["path"]), "text": row["sentence"]} for row in rows]


def words(_: Path, arpa: str) -> None:
    chances = LanguageModel.read(Path(arpa)).unigrams
    for splits in (["dev", "test"], ["train"]):
        print(" and ".join(splits))
        _guided(clips(*splits), arpa, chances)


def _guided(rows: Sequence[dict[str, str]], arpa: str, chances: dict[str, float]) -> None:
    def heard(name: str, **keys: object) -> list[str]:
        model = nlpexp.load(MODEL, task=keys)
        texts = [row["text"] for row in model.predict(rows)]
        print(f"  {name}: WER {jiwer.wer([row['text'] for row in rows], texts):.4f}")
        return texts

    missed = [
        (index, word)
        for index, (row, text) in enumerate(zip(rows, heard("greedy"), strict=True))
        for word in row["text"].split()
        if word not in text.split() and chances.get(word.lower(), RARE) <= RARE
    ]
    heard("language model", language_model=arpa)
    heard("irrelevant hotwords", hotwords=IRRELEVANT)
    texts = heard("missed rare words as hotwords", hotwords=sorted({word for _, word in missed}))
    print(f"  {sum(word in texts[index].split() for index, word in missed)} of {len(missed)} are mended")


def cost(folder: Path, arpa: str) -> None:
    (folder / "clips.jsonl").write_text("".join(json.dumps(row) + "\n" for row in clips("dev", "test")))
    for name, more in (("greedy", []), ("guided", [f"task.language_model={arpa}"])):
        files = f"input={folder}/clips.jsonl", f"output={folder}/{name}.jsonl"
        print(f"{name}: {run(*NLPEXP, 'predict', f'run={MODEL}', *files, *more)}")


def building(folder: Path, text: str) -> None:
    import arpa  # a reader in plain Python; pip install arpa

    lines = Path(text).read_text(encoding="utf-8").splitlines()
    random.Random(0).shuffle(lines)
    (folder / "train.txt").write_text("\n".join(lines[HELD_OUT:]), encoding="utf-8")
    took = run(*NLPEXP, "lm", f"input={folder}/train.txt", f"output={folder}/lm.arpa")
    print(f"{sum(len(line.split()) for line in lines[HELD_OUT:]):,} words: {took}")
    held = [own.split() for own in map(partial(normalise, case="lower", kept="'"), lines[:HELD_OUT]) if own]
    model, [other] = LanguageModel.read(folder / "lm.arpa"), arpa.loadf(folder / "lm.arpa")
    ids = {word: id for id, word in enumerate(model.unigrams)}

    def by_kenlm(sentence: Sequence[str]) -> float:
        state, total = model.scorer.start(False), 0.0
        for word in sentence:
            state, score = model.scorer.score(state, ids.get(word, len(ids)))
            total += score
        return total + model.scorer.finish(state)[1]

    for name, log_chance in (("arpa", other.log_s), ("KenLM", by_kenlm)):
        print(f"{name}: perplexity {10 ** -(sum(map(log_chance, held)) / sum(len(own) + 1 for own in held)):.2f}")
    print(f"After 'of the', all chances add up to {sum(other.p(('of', 'the', w)) for w in other.vocabulary()):.4f}")


def alignment(folder: Path) -> None:
    sounds, texts, bounds, end = [], [], [], 0.0
    for row in cycle(clips("train", "dev", "test")):
        if end >= 30 * 60:
            break
        sounds.append(soundfile.read(row["audio"], dtype="int16")[0])
        start, end = end, end + len(sounds[-1]) / RATE
        texts.append(row["text"])
        bounds += [(start, end)] * len(row["text"].split())
    soundfile.write(folder / "long.flac", np.concatenate(sounds), RATE)
    (folder / "long.jsonl").write_text(json.dumps({"audio": "long.flac", "text": " ".join(texts)}))
    took = run(*NLPEXP, "align", f"run={MODEL}", f"input={folder}/long.jsonl", f"output={folder}/words.jsonl")
    [row] = read_rows(folder / "words.jsonl")
    inside = [low <= own["start"] and own["end"] <= high for own, (low, high) in zip(row["words"], bounds, strict=True)]
    print(f"{end / 60:.1f} minutes: {np.mean(inside):.2%} of {len(inside):,} words lie within their clip; {took}")


if __name__ == "__main__":
    works = {"words": words, "cost": cost, "building": building, "alignment": alignment}
    if len(sys.argv) < 2 or sys.argv[1] not in works:
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        works[sys.argv[1]](Path(scratch), *sys.argv[2:])
