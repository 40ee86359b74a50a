"""Rows for tuning a chat model: the user's turn is the text, and the assistant's is the label."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.formats.objects import json_rows, table_of_objects
from nlpexp.data.rows import Reading, Row, Table, plain_name
from nlpexp.errors import DataError

KEYS = ("messages", "conversations", "conversation", "contents", "prompt", "completion")
ROLES = dict.fromkeys(("user", "human"), "user") | dict.fromkeys(("assistant", "gpt", "model", "bot"), "assistant")
LONGEST_LABEL = 60  # characters


def _text(content: Any) -> str:
    """It may come in parts."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(_text, content)))
    return _text(content.get("text")) if isinstance(content, dict) else "" if content is None else str(content)


def _turns(values: dict[str, Any]) -> list[tuple[str, str]]:
    """Without those of the system and of tools."""
    turns = (turn for key in KEYS if isinstance(values.get(key), list) for turn in values[key])
    return [
        (role, _text(turn.get("content", turn.get("value", turn.get("parts")))))
        for turn in turns
        if isinstance(turn, dict) and (role := ROLES.get(str(turn.get("role", turn.get("from"))).lower()))
    ]


def fits(file: Glimpse) -> bool:
    return any(_turns(row) and "text" not in row for row in file.objects)


def _answer(reply: str) -> Any:
    """A structured one is a list of labels, or an object with one key."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(reply), dict) and len(value) == 1:
            return next(iter(value.values()))
    return reply


def read(path: Path, reading: Reading) -> Table:
    rows = list(json_rows(path, reading.encoding))
    usual = {plain_name(name) for field in reading.fields if field.target for name in (field.name, *field.aliases)}
    has_label = any(plain_name(key) in usual for row in rows for key in row.values)
    longer = []

    def flat(row: Row) -> Row:
        turns = _turns(row.values)
        asked = [text for role, text in turns if role == "user"]
        if not asked:
            return Row.bad(row.source, row.line, row.problem or 'no turn has the role "user". Add one, with the text.')
        others = {key: value for key, value in row.values.items() if key not in (*KEYS, "system", "tools")}
        if has_label:  # of the whole conversation. A reply might give it away
            return row.with_values(others | {"text": "\n".join(asked)})
        if len(asked) > 1:
            longer.append(row.place())
        reply = _answer(turns[-1][1]) if turns[-1][0] == "assistant" else None
        return row.with_values(others | {"text": asked[-1], "assistant": reply})

    rows = list(map(flat, rows))
    table = table_of_objects(path, lambda: rows)
    table.defaults["text"] = "text"
    if has_label:
        table.remark("The user's turns are the text, and the others are not read")
        return table
    replies = [reply for row in rows if isinstance(reply := row.values.get("assistant"), str)]
    if 2 * sum(len(reply) > LONGEST_LABEL for reply in set(replies)) > len(replies):
        raise DataError(
            f"{path}: the assistant's turns are texts, such as {max(replies, key=len)!r:.60}, and not labels. "
            'Give each row a "label".'
        )
    table.offer(reading.fields, "labels", ["assistant"])
    for place in longer:
        table.findings.add("turns", place, "Conversations have several exchanges, of which the last is read")
    return table


FORMAT = FileFormat("chat", read, fits, ("json",))
