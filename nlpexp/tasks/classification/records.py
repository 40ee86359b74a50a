"""Rows to texts with their labels, and the span marks of coreference tasks."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from nlpexp.data.formats.corpora import arff, chat, label_last
from nlpexp.data.formats.tools import argilla, fasttext, folders, label_first, label_studio, prodigy, rasa, spacy
from nlpexp.data.profile import FLAGS
from nlpexp.data.rows import Field, Record, Row, listed
from nlpexp.errors import DataError

FIELDS = (
    Field(
        "text",
        aliases=(
            "sentence1",
            "text1",
            "text_a",
            "premise",
            "question1",
            "#1 String",
            "sentence",
            "texts",
            "文本",
            "句子",
        ),
        fallbacks=("question", "review", "content", "tweet", "comment", "message", "utterance", "内容", "评论"),
        required=True,
        content="text",
        formats=(
            folders.FORMAT,
            label_studio.FORMAT,
            prodigy.FORMAT,
            *argilla.FORMATS,
            spacy.FORMAT,
            chat.FORMAT,
            arff.FORMAT,
            rasa.FORMAT,
            fasttext.FORMAT,
            label_last.FORMAT,
            label_first.FORMAT,
        ),
    ),
    Field(
        "text_pair",
        aliases=("sentence2", "text2", "text_b", "hypothesis", "question2", "#2 String"),
        content="second_text",
        pairs=(("question", "sentence"), ("question", "passage")),
    ),
    Field(
        "label",
        aliases=(
            "labels",
            "gold_label",
            "score",
            "quality",
            "class",
            "category",
            "target",
            "sentiment",
            "intent",
            "标签",
            "类别",
        ),
        fallbacks=("cats",),
        telling=("label", "class", "topic", "stance", "sentiment", "emotion", "polarity", "rating", "prediction"),
        target=True,
        content="label",
        answer="labels",
    ),
    Field("spans"),
)

_NAMES, _CHOSEN = ("label", "name", "value"), {"selected", "checked", "chosen", "is_selected"}
_WHOLE = re.compile(r"-?\d(\.\d+)?[eE]\+?0+|-?\d\.\d+[eE]\+\d+|-?(0|[1-9]\d*)\.0+")

Label = str | int | float | bool


class Code(str):
    """A label that looks like a number and is none, so that 250.0 and 250.00 are two."""

    __slots__ = ()


@dataclass(slots=True, kw_only=True)
class Text(Record):
    text: str
    pair: str | None
    label: Label | list[Label] | None
    """As the user wrote it."""
    spans: dict[str, Any] | None = None
    is_explicit: bool = field(default=False, repr=False, compare=False)
    """The row says of each label whether it applies, so that having none is an answer."""

    @property
    def both_texts(self) -> str:
        return "\n".join(filter(None, (self.text, self.pair)))


@lru_cache(4096, typed=True)  # each row asks several times
def name_of(label: Label) -> str:
    """One label may be written 1, 1.0, "1" or "1.0" in different files."""
    if isinstance(label, Code):
        return label
    if isinstance(label, str) and _WHOLE.fullmatch(label):
        label = float(label)
    if isinstance(label, bool):
        return str(label).lower()
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


def read_text(row: Row, id: str | int, *, ignored: Collection[str], separator: str | None, marked: bool) -> Text:
    label = listed(row.values.get("label"))
    if isinstance(label, list) and label and all(isinstance(item, dict) for item in label):
        label = _of_options(label)
    if is_explicit := isinstance(label, dict):
        label = _applying(label, row)
    label = list(map(tidy, label)) if isinstance(label, list) else tidy(label)
    if separator and isinstance(label, str):
        label = [part.strip() for part in label.split(separator) if part.strip()]
    items = [] if isinstance(label, str) else label if isinstance(label, list) else [label]
    if any(item is not None and not isinstance(item, Label) for item in items):
        raise DataError(f"{row.place()}: a label is text, a number or a list of them, not {label!r:.60}.")
    absent = label is None or label != label or (not isinstance(label, list) and name_of(label) in ("", *ignored))
    text, pair = _text(row, "text"), _text(row, "text_pair") if "text_pair" in row.values else None
    text = str(row.values["text"]) if marked else text  # offsets count every character
    spans = _checked_spans(text, row.values.get("spans"), row) if marked else None
    return Text(
        id=id,
        place=row.place(),
        labelled=not absent,
        text=text,
        pair=pair,
        label=None if absent else label,
        spans=spans,
        is_explicit=is_explicit,
    )


def row_of(record: Text) -> dict[str, Any]:
    """From which `read_text` makes the record again."""
    row: dict[str, Any] = {"id": record.id, "text": record.text, "text_pair": record.pair}
    if (label := record.label) is not None:
        row["label"] = list(map(name_of, label)) if isinstance(label, list) else name_of(label)
    return {key: value for key, value in (row | {"spans": record.spans}).items() if value is not None}


def _of_options(options: list[dict[str, Any]]) -> Any:
    """`{"name": "spam", "selected": true}` is a flag. Beside a score, nothing says that a name applies."""
    name = next((key for key in _NAMES if all(isinstance(option.get(key), str) for option in options)), None)
    others = {key for option in options for key in option} - {*_NAMES, "id"}
    if name and len(chosen := others & _CHOSEN) == 1:
        return {option[name]: option.get(key) or False for option in options for key in chosen}
    return [option[name] for option in options] if name and not others else options


def _applying(flags: dict[str, Any], row: Row) -> list[str] | None:
    """From spaCy's `cats`, or a column for each label. None if all are blank, or all are withheld as -1."""
    cells = {name: "" if cell is None or cell != cell else str(cell).strip().casefold() for name, cell in flags.items()}
    if set(cells.values()) <= {"", "-1"}:
        return None
    has_noes = any(FLAGS.get(cell) is False for cell in cells.values())  # else a blank is how the row says no
    for name in (name for name, cell in cells.items() if (cell or has_noes) and cell not in FLAGS):
        raise DataError(f"{row.place()}: {name} is {flags[name]!r:.40}, where 1 or 0 says whether that label applies.")
    return [name for name, cell in cells.items() if FLAGS.get(cell)]


def meant(given: Label, labels: Collection[str]) -> str:
    """The label that a setting names. YAML reads `1e3` as a number and `True` as a truth, whatever was meant."""

    def value(name: str) -> object:
        try:
            return float(name)
        except ValueError:
            return name.lower() if name.lower() in ("true", "false") else name

    if isinstance(given, str) and given in labels:
        return given
    alike = [label for label in labels if value(label) == value(name_of(given))]
    return alike[0] if len(alike) == 1 else name_of(given)


def tidy(label: Any) -> Any:
    """Without what cannot be seen: spaces around it, and the two ways to store an accent."""
    return unicodedata.normalize("NFC", label).strip("\0\u200b").strip() if isinstance(label, str) else label


def _text(row: Row, name: str) -> str:
    value = row.values.get(name)
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return " ".join(value)  # keywords or words
    if not isinstance(value, str | int | float) or value != value:
        raise DataError(
            f"{row.place()}: the {name} is {value!r:.60}, not text. Mend it, or check dataset.columns.{name}."
        )
    return str(value).strip().replace("\r\n", "\n")


def _ranges(spans: dict[str, Any]) -> list[tuple[int, int]]:
    return [(spans[f"span{n}_index"], spans[f"span{n}_index"] + len(spans[f"span{n}_text"])) for n in (1, 2)]


def _checked_spans(text: str, spans: Any, row: Row) -> dict[str, Any]:
    kinds = {"span1_index": int, "span1_text": str, "span2_index": int, "span2_text": str}
    if not isinstance(spans, dict) or not all(isinstance(spans.get(key), kind) for key, kind in kinds.items()):
        raise DataError(f"{row.place()}: task.mark_spans needs {', '.join(kinds)} in the column dataset.columns.spans.")
    ranges = _ranges(spans)
    for number, (start, end) in enumerate(ranges, 1):
        if start < 0 or start == end or text[start:end] != spans[f"span{number}_text"]:
            raise DataError(
                f"{row.place()}: span {number} is {spans[f'span{number}_text']!r}, but the text at {start} is "
                f"{text[start:end]!r}. Offsets count characters from 0."
            )
    if max(start for start, _ in ranges) < min(end for _, end in ranges):
        raise DataError(f"{row.place()}: the two spans overlap, so they cannot be marked. Mend their offsets.")
    return {key: spans[key] for key in kinds}


def marked_parts(text: str, spans: dict[str, Any]) -> list[str]:
    """Before, one marked span, between, the other, after. The noun is `_marked_`, the pronoun `[marked]`."""
    (a, b, first), (c, d, second) = sorted(
        (*place, marks) for place, marks in zip(_ranges(spans), ("__", "[]"), strict=True)
    )
    return [text[:a], first[0] + text[a:b] + first[1], text[b:c], second[0] + text[c:d] + second[1], text[d:]]


def without(record: Text, side: str, start: int, end: int) -> Text | None:
    """None where that would touch a marked span."""
    text = record.text if side == "text" else record.pair or ""
    before, after = text[:start], text[end:]
    # One space stays between the neighbours, since a tokenizer may make a token of a second.
    before, after = (before.removesuffix(" "), after) if before else ("", after.removeprefix(" "))
    if side != "text":
        return replace(record, pair=before + after)
    spans, cut = dict(record.spans or {}), len(text) - len(before) - len(after)
    for name in ("span1", "span2") if spans else ():
        index = spans[f"{name}_index"]
        if index < len(before) + cut and len(before) < index + len(spans[f"{name}_text"]):
            return None
        spans[f"{name}_index"] -= cut * (index >= len(before))
    return replace(record, text=before + after, spans=spans or None)
