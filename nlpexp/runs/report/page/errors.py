"""What the page's script gets of the wrong rows: as many as there is room for."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from nlpexp.runs.report.page.slices import Rows, Slice

NONE, EDGES = "(none)", "(boundary)"
MOST_ROWS, MOST_CHARACTERS = 5000, 2000
ROOM_FOR_CELLS = 0.2  # of that for the rows

Row = dict[str, Any]
T = TypeVar("T")


def fitting(rows: Iterable[T], room: float) -> Iterator[T]:
    """The first ones, whose JSON has `room` bytes at most."""
    for row in rows:
        text = json.dumps(row, ensure_ascii=False)
        room -= len(text.encode(errors="replace")) + 5 * sum(map(text.count, "<>&'"))  # a page escapes these
        if room < 0:
            return
        yield row


def cut(text: Any, most: int = MOST_CHARACTERS) -> str:
    return text[:most] + "…" if len(text := str(text)) > most else text


def is_wrong(row: Row) -> bool:
    if row.get("view") in ("labels", "spans"):
        return any(match[2] for match in row.get("matches", ()))
    return any(row["tallies"]) if row.get("view") == "graded" else row["expected"] != row["found"]


def _cell(match: Sequence[Any]) -> tuple[str, str]:
    expected, found, error = match[:3]
    return NONE if expected is None else expected, EDGES if error == "boundary" else NONE if found is None else found


def _wrong_cells(row: Row) -> list[tuple[str, str]]:
    return [_cell(match) for match in row.get("matches", ()) if match[2]]


def _shown(row: Row, slices: list[int], position: int) -> Row:
    kept: Row = {key: row[key] for key in ("id", "place", "confidence", "explanation") if key in row}
    texts = {key: cut(row[key]) for key in ("expected", "found")} | {"text": row["text"] + row.get("more", "")}
    if row.get("view") == "spans":
        kept["matches"] = [match for match in row.get("matches", ()) if any(match[3:])]
    return kept | texts | {"cells": _wrong_cells(row), "slices": slices, "position": position}


def explorer(rows: Rows, weak: Sequence[Slice], room: float) -> Row:
    """The gravest first. Where some must be left out, the cells of the confusion table take turns."""
    wrong = [index for index, row in enumerate(rows) if is_wrong(row)]
    wrong.sort(key=lambda i: ("explanation" not in rows[i], -rows[i].get("confidence", 0), rows[i]["merit"]))
    met, turns = Counter[Any](), []
    for index in wrong:
        turns.append(met[cell := next(iter(_wrong_cells(rows[index])), None)])
        met[cell] += 1
    members = [set(one.members.tolist()) if one.label is None else set() for one in weak]
    in_turn = (
        _shown(rows[wrong[at]], [number for number, some in enumerate(members) if wrong[at] in some], at)
        for at in sorted(range(len(wrong)), key=turns.__getitem__)[:MOST_ROWS]
    )
    matches = (match for row in rows for match in row.get("matches", ()) if match[2] or match[0] is not None)
    cells = Counter(map(_cell, matches))
    kept = list(fitting(([*cell, count] for cell, count in cells.most_common()), ROOM_FOR_CELLS * room))
    return {
        "view": rows[0].get("view"),
        "total": len(rows),
        "wrong": len(wrong),
        "rows": sorted(fitting(in_turn, room), key=lambda row: row["position"]),
        "cells": kept,
        "cells_left_out": len(cells) - len(kept),
        "slices": [{"name": one.name, "label": one.label} for one in weak],
    }
