"""Pairs, instructions, conversations and plain text, all as turns and the answers that may follow them."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.formats.objects import read_text
from nlpexp.data.rows import Field, Record, listed
from nlpexp.errors import DataError

Turn = dict[str, str]
"""A `role` and its `content`."""

ROLES = {"system": "system", "developer": "system", "user": "user", "human": "user"}
ROLES |= dict.fromkeys(("assistant", "gpt", "model", "bot"), "assistant")


def _is_lines(file: Glimpse) -> bool:
    is_table = file.has_header or {".csv", ".tsv"} & file.suffixes or all("\t" in line.strip() for line in file.filled)
    return not is_table and (file.may_be_raw or ".txt" in file.suffixes)


FIELDS = (
    Field(
        "input",
        aliases=("prompt", "question", "inputs", "input_text"),
        fallbacks=("article", "document", "dialogue", "sentence", "utterance"),
        required=True,
        content="text",
        spared_by=("messages", "instruction", "text"),
        formats=(FileFormat("text", read_text, _is_lines),),
    ),
    Field(
        "output",
        aliases=("response", "completion", "target", "answer", "outputs", "output_text", "target_text"),
        fallbacks=("summary", "sql", "query", "translation", "reference", "ref", "json", "label"),
        pairs=(("source", "target"), ("src", "tgt"), ("mr", "ref"), ("query", "answer"), ("query", "response")),
        target=True,
        answer="text",
        content="second_text",
        spared_by=("messages", "references"),
        may_lack=True,
    ),
    Field("references", target=True, may_lack=True),
    Field("messages", aliases=("conversations", "conversation")),
    Field("instruction"),
    Field("context", aliases=("schema", "sql_context")),
    Field("system", aliases=("system_prompt",)),
    Field("text"),
)


@dataclass(frozen=True)
class Wishes:
    """How one input wants to be answered, where that differs from the run's settings."""

    options: Mapping[str, Any] = field(default_factory=dict)
    """Of `CausalBackbone.generate`."""
    stop: Sequence[str] = ()
    """The answer ends before any of these."""
    listener: Callable[[str], bool] | None = None
    """Gets the answer so far, as it grows. It returns whether to go on."""
    counts_tokens: bool = False


@dataclass(slots=True, kw_only=True)
class Exchange(Record):
    turns: list[Turn]
    """The last is the user's. Earlier ones of the assistant train too."""
    answers: list[str]
    is_bare: bool = False
    """It is a `text` with no column for an answer, as plain text is."""
    wishes: Wishes | None = field(default=None, repr=False, compare=False)

    @property
    def text(self) -> str:
        if len(self.turns) == 1:
            return self.turns[0]["content"]
        return "\n".join(f"{turn['role']}: {turn['content']}" for turn in self.turns)

    @property
    def question(self) -> str:
        """Without the system's turn, which many rows share."""
        return "\n".join(turn["content"] for turn in self.turns if turn["role"] != "system")

    @property
    def key(self) -> tuple[tuple[str, str], ...]:
        return tuple((turn["role"], turn["content"]) for turn in self.turns)


def as_text(cell: Any) -> str:
    """What is no text becomes JSON."""
    if cell is None or isinstance(cell, str):
        return (cell or "").strip()
    return json.dumps(cell, ensure_ascii=False, default=str)


def _content(value: Any, place: str) -> str:
    """It may come in parts."""
    if not (isinstance(value, list) and value and all(isinstance(part, dict) and "type" in part for part in value)):
        return as_text(value)
    if not all(isinstance(part.get("text"), str) for part in value):
        raise DataError(f"{place}: a turn has a part that is no text, such as an image. Leave it out.")
    return "\n".join(part["text"] for part in value).strip()


def _is_turns(cell: Any) -> bool:
    turns = cell if isinstance(cell, list) else []
    return bool(turns) and all(isinstance(turn, dict) and {"role", "content"} <= turn.keys() for turn in turns)


def read_turns(cell: Any, place: str) -> list[Turn]:
    """In OpenAI's keys or ShareGPT's. A table's cell may spell the list."""
    if isinstance(cell, str):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if not isinstance(cell := listed(cell), list) or not all(isinstance(turn, dict) for turn in cell):
        raise DataError(f'{place}: messages is {cell!r:.60}. Give a list of {{"role": …, "content": …}}.')
    turns = []
    for turn in cell:
        role = turn.get("role", turn.get("from"))
        if str(role).lower() not in ROLES or turn.get("tool_calls"):
            found = "calls a tool" if turn.get("tool_calls") else f"has the role {role!r:.30}"
            raise DataError(f"{place}: a turn {found}. Give only the texts of system, user and assistant.")
        content = _content(turn.get("content", turn.get("value")), place)
        turns.append({"role": ROLES[str(role).lower()], "content": content})
    return turns


def read_exchange(values: Mapping[str, Any], place: str) -> tuple[list[Turn], list[str]]:
    """The turns to answer, and their references."""
    given, output = values.get("input"), values.get("output")
    if values.get("messages") not in (None, "") or _is_turns(given):
        turns = read_turns(values.get("messages") or given or [], place)
    else:
        instruction, context, question = (as_text(values.get(name)) for name in ("instruction", "context", "input"))
        parts = (instruction, context, question or ("" if instruction else as_text(values.get("text"))))
        turns = [{"role": "user", "content": "\n\n".join(filter(None, parts))}]
    if (system := as_text(values.get("system"))) and turns and turns[0]["role"] != "system":
        turns.insert(0, {"role": "system", "content": system})
    if _is_turns(output):
        turns, output = turns + read_turns(output, place), None
    if turns and turns[-1]["role"] == "assistant":
        output = turns.pop()["content"]
    if not turns or turns[-1]["role"] != "user":
        raise DataError(f"{place}: there is no turn of the user to answer. End with one, or with one and its answer.")
    if not turns[-1]["content"]:
        raise DataError(f"{place}: the input is empty. Fill it in, or leave the row out.")
    others = listed(values.get("references")) or []
    answers = map(as_text, [output, *(others if isinstance(others, list) else [others])])
    return turns, [answer for answer in answers if answer]


def by_input(records: Sequence[Exchange]) -> dict[int, Exchange]:
    """Rows with the same input become one record, at the first one's position, with all their references."""
    firsts: dict[Any, int] = {}
    joined: dict[int, Exchange] = {}
    for index, record in enumerate(records):
        if record.answers and (first := firsts.setdefault(record.key, index)) != index:
            joined[first] = replace(joined[first], answers=[*joined[first].answers, *record.answers])
        else:
            joined[index] = record
    return joined
