"""What tags that mark spans look like, and how two columns of them relate."""

import re
from collections.abc import Sequence

SPAN_TAG = re.compile(r"O|[BIESMLUT]([-_].+)?")
TYPED_TAG = re.compile(r"[BIESMLUT][-_](.+)|(.+)[-_][BIESMLU]")
BRACKET = re.compile(r"(?:\(([^\s()*]+))?(\*|\*?\))")  # as OntoNotes has them: (PER* * *) (LOC)
NESTED = "nested"
CHUNKS = {"NP", "VP", "PP"}


def is_span_tag(cell: str) -> bool:
    return bool(SPAN_TAG.fullmatch(cell) or TYPED_TAG.fullmatch(cell))


def from_brackets(cells: Sequence[str]) -> list[str]:
    tags, inside = [], "O"
    for cell in cells:
        if not (bracket := BRACKET.fullmatch(cell)):
            tags.append(cell)
            continue
        tags.append(f"B-{bracket[1]}" if bracket[1] else inside)
        inside = "O" if cell.endswith(")") else f"I-{bracket[1]}" if bracket[1] else inside
    return tags


def is_nested(inner: Sequence[str], outer: Sequence[str]) -> bool:
    """Whether the tags of `inner` are few, and lie in the spans of `outer`."""
    if len(inner) != len(outer):
        return False
    around = [outer_tag != "O" for outer_tag, tag in zip(outer, inner, strict=True) if tag != "O"]
    return sum(around) >= 0.8 * len(around) and 2 * len(around) <= len(outer) - outer.count("O")
