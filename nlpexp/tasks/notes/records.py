"""Rows to notes, cleaned."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nlpexp.data.formats.base import FileFormat
from nlpexp.data.formats.delimited import are_note_rows, read_note_rows
from nlpexp.data.rows import Field, Record, Row, listed
from nlpexp.errors import DataError

# NoteLLM's own files.
FORMATS = (FileFormat("notes", read_note_rows, lambda file: not file.has_header and are_note_rows(file.lines)),)
FIELDS = (
    Field(
        "title",
        ("headline", "subject", "标题"),
        (" title", "_title"),
        fallbacks=("name", "text"),
        required=True,
        content="text",
        formats=FORMATS,
    ),
    Field("body", aliases=("content", "abstract", "description", "内容", "正文"), fallbacks=("text",), content="text"),
    Field("tags", aliases=("hashtags", "keywords", "topics", "话题", "标签"), suffixes=(" keywords", "_tags")),
    Field("category", aliases=("categories", "类目", "分类"), fallbacks=("label", "class")),
    Field("related"),
)
TAGS_KEPT = 10
LEVEL_JOINT = "，"

_HASHTAG = re.compile(r"#(\w{1,14})#")
_SEPARATORS = "[,，;；、|]"


@dataclass(frozen=True, slots=True)
class Content:
    key: str
    """The id as text, since a pair file spells the number 7 as "7"."""
    title: str
    body: str
    tags: tuple[str, ...]
    category: str

    def halves(self) -> tuple["Content", "Content"]:
        """Its title alone, and its body alone."""
        return replace(self, body=""), replace(self, title="")

    def untagged(self) -> "Content":
        return replace(self, tags=())

    def text(self) -> str:
        return f"{self.title} {' '.join(self.tags)} {self.body}"


@dataclass(slots=True, kw_only=True)
class Note(Record):
    content: Content
    related: list[str] = field(default_factory=list)
    """The keys of the notes that it should find."""
    partner: Content | None = None
    """In training with pairs there is a record for each pair, and this is its other note."""
    # These follow from the settings, so they stay out of the repr, by which a run knows its data.
    negatives: tuple[Content, ...] = field(default=(), repr=False)
    seeks_body: bool = field(default=False, repr=False)
    """Without pairs, retrieval is scored by the rank of its body among all, with its title as the query."""

    def members(self) -> list[Content]:
        return [self.content, self.partner, *self.negatives] if self.partner else [self.content]


def distinct_notes(train: Sequence[Note]) -> list[Content]:
    if not train or train[0].partner is None:  # ids need not be unique then
        return [record.content for record in train]
    return list({note.key: note for record in train for note in record.members()}.values())


def read_note(row: Row, id: str | int, *, separator: str | None, levels: int) -> Note:
    title, body = (_clean(row.values.get(name), row, name) for name in ("title", "body"))
    if "tags" in row.values:
        tags = _items(row, "tags", re.escape(separator) if separator else _SEPARATORS)
    else:
        tags, body = _HASHTAG.findall(body), _HASHTAG.sub("", body).strip()
    category = LEVEL_JOINT.join(_items(row, "category", "@")[:levels])
    content = Content(str(id).strip(), title, body, tuple(dict.fromkeys(tags))[:TAGS_KEPT], category)
    related = _items(row, "related", "[,;]")
    return Note(id=id, place=row.place(), labelled=bool(tags or category or related), content=content, related=related)


def _clean(value: Any, row: Row, name: str) -> str:
    if not isinstance(value, str | int | float | None):
        raise DataError(f"{row.place()}: the {name} is {value!r:.60}, not text. Check dataset.columns.{name}.")
    return "" if value is None or value != value else str(value).replace("\0", "").replace("[话题]", "").strip()


def _items(row: Row, name: str, separator: str) -> list[str]:
    value = listed(row.values.get(name))
    parts = value if isinstance(value, list | tuple) else re.split(separator, _clean(row.values.get(name), row, name))
    return [item for part in parts if (item := " ".join(_clean(part, row, name).split()))]
