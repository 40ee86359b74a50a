"""Tags each line of a file, and prints the rows of `nlpexp predict` as JSON Lines.

python example.py FILE
"""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate, chain
from typing import Any

import numpy as np

from nlpexp.data.lexicon import Lexicon
from nlpexp.tasks.standalone import (
    lexicon_input,
    load_arrays,
    load_model,
    load_tokenizer,
    print_row,
    read_inputs,
    setting,
    token_inputs,
)
from nlpexp.tasks.tagging.cutting import Cut, cut_word, line_offsets
from nlpexp.tasks.tagging.decoding import Item, TagDecoder, spans_by_line
from nlpexp.tasks.tagging.documents import sentence_offsets
from nlpexp.tasks.tagging.encoding import continuing, windows_between
from nlpexp.tasks.tagging.layouts import span_row
from nlpexp.tasks.tagging.lexicon_prior import Prior
from nlpexp.tasks.tagging.records import segment
from nlpexp.tasks.tagging.schemes import Scheme
from nlpexp.tasks.tagging.span_head import SpanDecoder
from nlpexp.tasks.tagging.spans import Edges, first_words, in_words, word_starts
from nlpexp.tasks.windows import widened


def units_of(words: list[str]) -> list[str]:
    """What gets a tag, as the tokenizer is given it."""
    if setting("cuts_words"):

        def piece_ends(text: str) -> list[int] | None:
            found = load_tokenizer().encode(text, add_special_tokens=False)
            return None if setting("unknown_id") in found.ids else [end for _, end in found.offsets]

        return [unit for word in words for unit in cut_word(word, Cut(**setting("cut")), piece_ends)]
    return [f" {word}" for word in words]


def pieces_of(unit: str) -> list[int]:
    ids = load_tokenizer().encode(" " + unit.removeprefix(" "), add_special_tokens=False).ids
    if setting("cuts_words"):
        return ids if unit[0] == " " or not ids else continuing(load_tokenizer(), unit, ids)
    return ids


def label_logits(logits: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """[units, labels], from the model's logits at each unit's first piece, and that piece."""
    if setting("columns"):
        return logits[:, setting("columns")]
    if setting("label_words"):
        if setting("calibration"):
            outside = np.zeros(len(ids))
        else:
            if setting("whole_vocabulary"):
                outside = np.logaddexp.reduce(np.delete(logits, setting("single_words"), 1).astype(float), 1)
            else:  # O is the piece itself
                ids = np.where(np.isin(ids, setting("single_words")), setting("stand_in"), ids)
                outside = logits[np.arange(len(ids)), ids]
        found = np.stack([logits[:, words].mean(1) if words else outside for words in setting("label_words")], 1)
        if setting("calibration"):
            return found * setting("calibration")["scale"] + setting("calibration")["biases"]
        return found
    return logits


def run_windows(given: dict[str, Any], units: list[str], cuts: list[int], marks: list[int]) -> Iterator[Item]:
    """A new window starts at each of the units `cuts`. `marks` are a lexicon's."""
    (opening, closing), room = setting("specials"), setting("room")
    pieces, shift = [pieces_of(unit)[:room] or [setting("unknown_id")] for unit in units], 0
    if setting("context"):
        around = [given.get("words_before", []), given.get("words_after", [])]
        if setting("by_character"):
            around = around if "tokens" in given else [segment(" ".join(words), True) for words in around]
        before, after = (list(map(pieces_of, units_of(words))) for words in around)
        pieces, shift, marks = before + pieces + after, len(before), [0] * len(before) + marks + [0] * len(after)
    sizes, bounds = list(map(len, pieces)), [shift + at for at in (0, *cuts, len(units))]
    for seen, owned in windows_between(sizes, bounds, room, setting("overlap")):
        if setting("context"):
            seen = widened(seen, sizes, setting("context"), room)
        inputs = token_inputs([*opening, *chain.from_iterable(pieces[seen.start : seen.stop]), *closing])
        if setting("lexicon"):
            marked = [marks[unit] for unit in seen for _ in pieces[unit]]
            inputs["lexicon"] = lexicon_input([0] * len(opening) + marked + [0] * len(closing), setting("lexicon"))
        starts = list(accumulate(sizes[seen.start : seen.stop], initial=len(opening)))
        firsts, outputs = starts[owned.start - seen.start : owned.stop - seen.start], load_model()(inputs)
        item = Item(label_logits(outputs[0][0, firsts], inputs["input_ids"][firsts]))
        if setting("crf"):
            if setting("onnx"):
                item = item._replace(transitions=outputs[1])
            else:
                item = item._replace(transitions=load_arrays("transitions.safetensors", "")["transitions"])
        yield item


def tag(given: dict[str, Any]) -> dict[str, Any]:
    """`given` has a raw `text`, or `tokens`."""
    is_raw = "tokens" not in given
    words = segment(given["text"], setting("by_character")) if is_raw else given["tokens"]
    text = given["text"] if is_raw else ("" if setting("by_character") else " ").join(words)
    units = units_of(words)
    tokens = [unit.removeprefix(" ") for unit in units]
    starts, cuts, marks = word_starts(text, tokens), list[int](), list[int]()
    lines = first_words(line_offsets(text), starts) if is_raw and setting("cut")["closes_lines"] else []
    if setting("splits_sentences"):
        cuts = sorted({*first_words(sentence_offsets(text), starts), *lines}) if is_raw else []
    if setting("names"):
        marks = LEXICON.marks(text, np.array(Edges.of(text, tokens), int).T)
    items = list(run_windows(given, units, cuts, marks))
    if setting("prior"):
        items = Prior(**setting("prior")).added_to(items, marks, setting("prior")["weight"])
    if setting("has_spans"):
        scheme = Scheme(**setting("scheme"))
        if setting("span_head"):
            find: Any = SpanDecoder(**setting("decoder")).spans
        else:
            find = partial(TagDecoder(**setting("decoder")).spans, scheme=scheme)
        spans = spans_by_line(find, items, lines)
        if setting("cuts_words"):
            spans, words = (spans, tokens) if is_raw else (in_words(spans, text, tokens, words), words)
        return span_row(scheme, text, words, spans, nested=setting("span_head"))
    tags, chances = TagDecoder(**setting("decoder")).tags(items)
    return {"tokens": words, "tags": tags, "confidence": chances.round(4).tolist()}


if __name__ == "__main__":
    if setting("names"):
        LEXICON = Lexicon(**setting("names"))
    for given in read_inputs("text", "tokens"):
        print_row(given, tag(given))
