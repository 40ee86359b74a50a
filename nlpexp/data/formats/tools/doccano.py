"""Predictions for doccano to import. Its exports are plain JSON and CSV, which need no reader of their own."""

import json
from collections.abc import Sequence
from typing import Any

from nlpexp.data.formats.tools.marked import Marked
from nlpexp.data.offsets import UNITS_COLUMN, utf16_length


def _row(row: Marked) -> dict[str, Any]:
    texts: dict[str, Any] = {"id": row.id, "text": row.text} | ({} if row.pair is None else {"text_pair": row.pair})
    texts |= row.notes
    if row.spans is None:
        return texts | {"label": row.labels}
    spans = [[utf16_length(row.text[:start]), utf16_length(row.text[:end]), kind] for start, end, kind in row.spans]
    # It counts as browsers do. It keeps a key that it does not know and exports it, so the row goes on saying so.
    is_unclear = utf16_length(row.text) > len(row.text) or "\r" in row.text
    return texts | {"label": spans} | ({UNITS_COLUMN: "utf16"} if is_unclear else {})


def write(rows: Sequence[Marked]) -> str:
    return "".join(json.dumps(_row(row), ensure_ascii=False) + "\n" for row in rows)
