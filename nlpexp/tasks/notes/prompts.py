"""A note as a model reads it. Training and prediction both build theirs here."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nlpexp.errors import ConfigError
from nlpexp.tasks.frame import Frame, pieces_of, pieces_with_offsets, room_beside
from nlpexp.tasks.notes.records import Content

MARKER = "<TEXT_EMB>"
_SLOT = re.compile(r"\{(title|body|tags|count)\}")


@dataclass(frozen=True)
class Wording:
    category: str
    tags: str
    joint: str
    stop: str
    line_break: str
    lead: str
    """Between a prompt and its answer."""


WORDINGS = {
    "zh": Wording(
        '笔记：{"标题":"{title}","话题":"{tags}","内容":"{body}"}，压缩为一个词：“<TEXT_EMB>”。生成笔记类目：',
        '笔记：{"标题":"{title}","内容":"{body}"}，压缩为一个词：“<TEXT_EMB>”。生成笔记{count}个话题：',
        joint="，",
        stop="。",
        line_break="。",
        lead="",
    ),
    "en": Wording(
        'Title: {title}\nTopics: {tags}\nText: {body}\nIn one word: "<TEXT_EMB>". The category is:',
        'Title: {title}\nText: {body}\nIn one word: "<TEXT_EMB>". The {count} topics are:',
        joint=", ",
        stop=".",
        line_break=" ",
        lead=" ",
    ),
}


def check_template(key: str, template: str | None) -> None:
    if template is None:
        return
    before, marker, after = template.partition(MARKER)
    if not marker or MARKER in after or not {"title", "body"} & set(_SLOT.findall(before)):
        raise ConfigError(f"task.{key} must hold {MARKER} once, after {{title}} or {{body}}.")
    if key == "tags_template" and "{tags}" in template:
        raise ConfigError("task.tags_template must not hold {tags}: they are its answer.")


@dataclass
class Formatter(ABC):
    """Makes tokens of a note, whose fields it first cuts so that they fit."""

    tokenizer: Any
    limit: int
    """Tokens in a prompt, without its answer."""
    title_tokens: int
    body_tokens: int
    line_break = " "

    @abstractmethod
    def build(self, note: Content, count: int | None = None) -> tuple[list[int], int]: ...

    def longest(self, note: Content) -> int:
        return max(len(self.build(note, count)[0]) for count in (None, 10))

    def shorten(self, note: Content) -> tuple[Content, bool]:
        """The note as its prompts show it, and whether it lost text. The longest field gives way first."""
        title, body = (re.sub(r"\s*[\r\n]\s*", self.line_break, text) for text in (note.title, note.body))
        whole = replace(note, title=title, body=body)
        short = replace(whole, title=self._cut(title, self.title_tokens), body=self._cut(body, self.body_tokens))
        while (excess := self.longest(short) - self.limit) > 0:
            tags = "".join(short.tags) if len(self.build(short)[0]) > self.limit else ""
            if len(tags) > max(len(short.body), len(short.title)):
                short = replace(short, tags=short.tags[:-1])
            elif len(short.body) >= len(short.title):
                short = replace(short, body=self._shrink(short.body, excess))
            else:
                short = replace(short, title=self._shrink(short.title, excess))
        return short, short != whole

    def cuts_title(self, note: Content) -> bool:
        return self.title_tokens < self.body_tokens and self._cut(note.title, self.title_tokens) != note.title

    def _offsets(self, text: str) -> np.ndarray:
        return pieces_with_offsets(self.tokenizer, [text])[0][1]

    def _cut(self, text: str, tokens: int) -> str:
        offsets = self._offsets(text[: 64 * (tokens + 1)])  # no need to tokenise all of a long body
        return text[: offsets[tokens][0]].rstrip() if len(offsets) > tokens else text

    def _shrink(self, text: str, tokens: int) -> str:
        size = len(self._offsets(text))
        return self._cut(text, max(3 * size // 4, size - tokens))[: len(text) - 1]


@dataclass
class Prompts(Formatter):
    wording: Wording
    marker_id: int
    answer_tokens: int

    def __post_init__(self) -> None:
        if self.tokenizer.eos_token_id is None:
            raise ConfigError(f"{self.tokenizer.name_or_path} has no end-of-text token, so an answer could not end.")
        self.line_break = self.wording.line_break
        self._opening = Frame.of(self.tokenizer, pair=False).specials[0]
        room_beside(self.limit, self.longest(Content("", "", "", (), "")), "the template's")

    def build(self, note: Content, count: int | None = None) -> tuple[list[int], int]:
        """The category prompt, or the one that asks for `count` tags, and the position that embeds the note."""
        values = {"title": note.title, "body": note.body, "tags": self.wording.joint.join(note.tags), "count": count}
        halves = (self.wording.category if count is None else self.wording.tags).split(MARKER)
        before, after = pieces_of(self.tokenizer, [_SLOT.sub(lambda m: str(values[m[1]]), half) for half in halves])
        return [*self._opening, *before, self.marker_id, *after], max(0, len(self._opening) + len(before) - 1)

    def answer(self, parts: Sequence[str]) -> list[int]:
        text = self.wording.lead + self.wording.joint.join(parts) + self.wording.stop
        return [*pieces_of(self.tokenizer, [text])[0], self.tokenizer.eos_token_id]

    def fitting(self, tags: Sequence[str]) -> Sequence[str]:
        """The first tags, as many as an answer has room for."""
        while tags and len(self.answer(tags)) > self.answer_tokens:
            tags = tags[:-1]
        return tags

    def read_answer(self, ids: Sequence[int]) -> str:
        text = self.tokenizer.decode(list(ids), skip_special_tokens=True)
        return text.strip().removesuffix(self.wording.stop).strip()


@dataclass
class Texts(Formatter):
    """A note as an encoder reads it: its prompt, then title, tags and body."""

    prompt: str

    def __post_init__(self) -> None:
        self._opening, self._closing = Frame.of(self.tokenizer, pair=False).specials
        room_beside(self.limit, self.longest(Content("", "", "", (), "")), "the prompt's")

    def build(self, note: Content, count: int | None = None) -> tuple[list[int], int]:
        """Without the tags, if a `count` of them is asked for. Also the last position."""
        parts = (note.title, ", ".join(note.tags) if count is None else "", note.body)
        [pieces] = pieces_of(self.tokenizer, [self.prompt + "\n".join(filter(None, parts))])
        ids = [*self._opening, *pieces, *self._closing] or [0]
        return ids, len(ids) - 1

    def longest(self, note: Content) -> int:
        return len(self.build(note)[0])
