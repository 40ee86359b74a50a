"""Classifies each line of a file, and prints the rows of `nlpexp predict` as JSON Lines.

python example.py FILE
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from nlpexp.data.lexicon import Lexicon
from nlpexp.tasks.classification.encoding import near_spans, share_room
from nlpexp.tasks.classification.word_counts import text_features, tfidf_by_digests
from nlpexp.tasks.standalone import (
    HERE,
    lexicon_input,
    load_model,
    load_tokenizer,
    log_softmax,
    print_row,
    read_inputs,
    setting,
    token_inputs,
)
from nlpexp.tasks.windows import sliding_windows


def texts_of(given: dict[str, Any]) -> list[str]:
    if setting("paired"):
        texts = [given["text"], given["text_pair"]] if "text_pair" in given else given["text"].split("\t")
        if len(texts) != 2:
            raise SystemExit(f"This model reads pairs, so give two texts with a tab between them: {texts!r:.80}")
    else:
        texts = [given["text"]]
    return [text.strip().replace("\r\n", "\n") for text in texts]


def windows_of(pieces: list[list[int]]) -> Iterator[list[slice]]:
    """What the model reads of each text in one call."""
    lengths = list(map(len, pieces))
    sizes = share_room(lengths, setting("room"))
    if setting("windows"):
        return sliding_windows(lengths, sizes, setting("overlap"))
    return iter([[slice(size) for size in sizes]])


def filled(texts: list[list[int]], window: list[slice]) -> list[list[int]]:
    """The parts of the template. It has token ids, with -1 in place of the first text and -2 of the second."""
    return [texts[~id][window[~id]] if id < 0 else [id] for id in setting("template")]


@cache
def load_lexicon() -> Lexicon:
    return Lexicon(**setting("lexicon"))


def model_logits(given: dict[str, Any]) -> np.ndarray:
    """[labels], averaged over the windows."""
    tokenizer, texts, found = load_tokenizer(), texts_of(given), []
    if setting("mark_spans"):

        def fits(text: str) -> bool:
            return len(tokenizer.encode(setting("spaces")[0] + text, add_special_tokens=False)) <= setting("room")

        texts[0] = near_spans(given["text"], given["spans"], fits)[0]
    texts = [space + text for space, text in zip(setting("spaces"), texts, strict=False)]
    encoded = tokenizer.encode_batch(texts, add_special_tokens=False)
    pieces = [text.ids for text in encoded]
    if setting("lexicon"):
        offsets = (np.array(text.offsets).reshape(-1, 2) for text in encoded)
        marks = list(map(load_lexicon().marks, texts, offsets))
    for window in windows_of(pieces):
        parts = filled(pieces, window)
        ids = [id for part in parts for id in part]
        segments = [segment for part, segment in zip(parts, setting("segments"), strict=True) for _ in part]
        inputs = token_inputs(ids, segments) if ids else token_inputs([setting("empty_id")])
        if setting("lexicon"):
            slots = zip(setting("template"), filled(marks, window), strict=True)
            marked = [mark if id < 0 else 0 for id, part in slots for mark in part]
            inputs["lexicon"] = lexicon_input(marked or [0], len(load_lexicon().kinds))
        logits = load_model()(inputs)[0][0]
        if setting("label_words"):
            at_mask = logits[ids.index(setting("mask_id"))]
            logits = [at_mask[words].mean() / setting("temperature") for words in setting("label_words")]
        found.append(logits)
    return np.array(found, np.float64).mean(0)


@cache
def load_word_counts() -> tuple[Any, np.ndarray, np.ndarray]:
    stored = load_file(HERE / "word_counts.safetensors")
    return tfidf_by_digests(stored["digests"].tolist(), stored["idf"]), stored["weights"], stored["bias"]


def logits_of(given: dict[str, Any]) -> np.ndarray:
    if setting("word_weight"):
        tfidf, weights, bias = load_word_counts()
        scores = text_features(tfidf, *([text] for text in texts_of(given))) @ weights + bias
        return setting("model_weight") * model_logits(given) + setting("word_weight") * scores[0]
    return model_logits(given)


def answer(logits: np.ndarray) -> dict[str, Any]:
    if setting("regression"):
        return {"label": round(float(logits[0]), 6)}
    if setting("multi_label"):
        chances = np.exp(-np.logaddexp(0, -logits))
        chosen, chances = np.flatnonzero(chances >= setting("thresholds")), chances.round(4)
        row = {"label": [setting("labels")[index] for index in chosen], "confidence": chances[chosen].tolist()}
    else:
        if setting("has_floor"):
            # A text whose logits are all low fits no class, and gets even chances.
            logits = np.logaddexp(logits, setting("floor"))
        chances = np.exp(log_softmax(logits)).round(4)
        row = {"label": setting("labels")[logits.argmax()], "confidence": float(chances.max())}
        if setting("abstains"):
            row |= {"guess": row["label"]} | ({"label": None} if chances.max() < setting("abstain_below") else {})
    if setting("top_classes"):
        shown = np.argsort(-logits, kind="stable")[: setting("top_classes")]
        return row | {"probabilities": {setting("names")[index]: float(chances[index]) for index in shown}}
    return row | {"probabilities": dict(zip(setting("names"), chances.tolist(), strict=True))}


if __name__ == "__main__":
    for given in read_inputs("text"):
        print_row(given, answer(logits_of(given)))
