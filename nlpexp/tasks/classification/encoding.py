"""Texts to token sequences: the template, and what happens to inputs that are too long. Only the texts ever shrink."""

import re
from collections.abc import Callable, Iterator, Sequence
from statistics import median
from typing import Any, Literal

import numpy as np

from nlpexp.data.findings import Findings
from nlpexp.data.graph.linking import Linker
from nlpexp.data.lexicon import Lexicon
from nlpexp.data.splits import sample
from nlpexp.errors import ConfigError
from nlpexp.tasks.classification.records import Text, marked_parts
from nlpexp.tasks.frame import Frame, id_columns, linked_pieces, pieces_of, room_beside
from nlpexp.tasks.windows import sliding_windows

LongInputs = Literal["window", "truncate"]

WINDOW_OVERLAP = 0.25
MEASURED_ROWS = 500
_SLOTS: dict[str, str | int] = {
    "{mask}": "mask",
    "<mask>": "mask",
    "[MASK]": "mask",
    "{text}": 0,
    "{a}": 0,
    "{text_pair}": 1,
    "{b}": 1,
    "{sep}": "sep",
}


class Template:
    """Segments of parts. A part is token ids, or 0 or 1 for the first or second text."""

    def __init__(self, source: str, tokenizer: Any, *, pair: bool, masked: bool, prompt: str = "") -> None:
        parts = [part for part in re.split(f"({'|'.join(map(re.escape, _SLOTS))})", source) if part]
        slots = [_SLOTS.get(part) for part in parts]
        for name, wanted in (("{mask}", masked), ("{text}", True), ("{text_pair}", pair)):
            if slots.count(_SLOTS[name]) != wanted:
                raise ConfigError(
                    f"task.template={source!r} must hold {name} {'once' if wanted else 'nowhere'} for this data."
                )
        if slots.count("sep") > pair:
            raise ConfigError(f"task.template={source!r}: {{sep}} stands once, and only between the texts of a pair.")
        if masked and tokenizer.mask_token_id is None:
            raise ConfigError(f"{tokenizer.name_or_path} has no mask token. Use task.head=linear.")
        # Without {sep}, the tokenizer's own separator goes right before whichever text comes second.
        cut = slots.index("sep") if "sep" in slots else max(slots.index(0), slots.index(1)) if pair else None
        self.segments: list[list[list[int] | int]] = [[]]
        self.spaces = ["", ""]  # a space belongs to the word after it
        for index, (part, slot) in enumerate(zip(parts, slots, strict=True)):
            if index == cut:
                self.segments.append([])
            if isinstance(slot, int):
                self.spaces[slot] = " " if index > 0 and parts[index - 1].endswith(" ") else ""
                self.segments[-1].append(slot)
            elif slot != "sep":
                self.segments[-1].append(
                    [tokenizer.mask_token_id] if slot else pieces_of(tokenizer, [part.rstrip()])[0]
                )
        if prompt:
            self.segments[0].insert(0, pieces_of(tokenizer, [prompt.removesuffix(" ")])[0])
            self.spaces[0] = " " * prompt.endswith(" ")
        self.frame = Frame.of(tokenizer, pair=pair)
        self.size = len(self.frame) + sum(len(p) for segment in self.segments for p in segment if isinstance(p, list))

    def fill(self, texts: Sequence[list[int]]) -> tuple[list[int], list[int]]:
        return self.frame.wrap(
            [[id for p in segment for id in (texts[p] if isinstance(p, int) else p)] for segment in self.segments]
        )


def share_room(sizes: Sequence[int], room: int) -> list[int]:
    """How many tokens each text keeps. The longer one loses first."""
    if sum(sizes) <= room or len(sizes) == 1:
        return [min(size, room) for size in sizes]
    shorter = min(min(sizes), room // 2)
    return [shorter, room - shorter] if sizes[0] <= sizes[1] else [room - shorter, shorter]


def near_spans(text: str, spans: dict[str, Any], fits: Callable[[str], bool]) -> tuple[str, bool]:
    """The text with its span marks, and whether it is cropped. That is done around the spans, so no mark is cut off."""
    before, first, between, second, after = marked_parts(text, spans)

    def crop(context: int) -> str:
        middle = between if len(between) <= 2 * context else between[:context] + between[len(between) - context :]
        return before[max(0, len(before) - context) :] + first + middle + second + after[:context]

    low, high = 0, len(text)
    if fits(crop(high)):
        return crop(high), False
    while high - low > 1:
        low, high = (middle, high) if fits(crop(middle := (low + high) // 2)) else (low, middle)
    return crop(low), True


def median_bytes(train: Sequence[Text]) -> float:
    """In UTF-8, where a Chinese sign counts for about as much text as three letters."""
    return median(len(record.text.encode(errors="replace")) for record in sample(train, size=MEASURED_ROWS, seed=0))


def median_tokens(train: Sequence[Text], tokenizer: Any, enough: int) -> float:
    """Of the first texts of a sample. They are read only far enough to tell whether they have `enough`."""
    texts = [record.text[: 20 * enough] for record in sample(train, size=MEASURED_ROWS, seed=0)]
    return median(map(len, tokenizer(texts, verbose=False)["input_ids"]))


class TextEncoder:
    def __init__(
        self, tokenizer: Any, template: Template, limit: int, long_inputs: LongInputs, linker: Linker | None = None
    ) -> None:
        self.linker = linker
        self.tokenizer, self.template, self.long_inputs = tokenizer, template, long_inputs
        self.room = room_beside(limit, template.size, "the template's", least=len(template.segments))

    def encode(
        self, records: Sequence[Text], findings: Findings, lexicon: Lexicon | None = None
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each example with the position of its record."""
        sides = [[self._first_text(record, findings) for record in records]]
        if len(self.template.segments) > 1:
            sides.append([record.pair or "" for record in records])
        pieces = [
            linked_pieces(self.tokenizer, self.linker, [self.template.spaces[i] + t for t in side], lexicon)
            for i, side in enumerate(sides)
        ]
        for number, (record, *texts) in enumerate(zip(records, *pieces, strict=True)):
            fits = sum(map(len, texts)) <= self.room
            for window in [texts] if fits else self._windows(texts, record, findings):
                ids, types = self.template.fill(window)
                if not ids:  # an empty text, and a tokenizer that adds nothing
                    ids, types = [self.tokenizer.eos_token_id or 0], [0]
                columns = id_columns(ids, self.linker, lexicon)
                yield number, {"length": len(ids), "types": np.array(types, np.int8)} | columns

    def _windows(self, texts: list[list[int]], record: Text, findings: Findings) -> Iterator[list[list[int]]]:
        kept = share_room([len(text) for text in texts], self.room)
        if self.long_inputs == "truncate":
            findings.add(
                "truncated",
                record.place,
                "Inputs above task.max_length lose their end; task.long_inputs=window reads it all",
            )
            yield [text[:size] for text, size in zip(texts, kept, strict=True)]
        else:
            findings.add(
                "windowed", record.place, "Inputs above task.max_length are read in windows, whose logits are averaged"
            )
            for parts in sliding_windows([len(text) for text in texts], kept, WINDOW_OVERLAP):
                yield [text[part] for text, part in zip(texts, parts, strict=True)]

    def _first_text(self, record: Text, findings: Findings) -> str:
        if record.spans is None:
            return record.text

        def fits(text: str) -> bool:
            return len(pieces_of(self.tokenizer, [self.template.spaces[0] + text])[0]) <= self.room

        text, is_cropped = near_spans(record.text, record.spans, fits)
        if is_cropped:
            findings.add("cropped", record.place, "Texts above task.max_length keep only what is near their two spans")
        return text
