"""Related pairs, read from a file or mined from a log of what users opened."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from nlpexp.data.columns import choose_columns
from nlpexp.data.findings import Findings
from nlpexp.data.rows import Choice, Field, Row, Table, plain_name
from nlpexp.errors import DataError
from nlpexp.tasks.notes.records import Note

QUERY_NAMES = ("query", "queryid", "anchor")
LOG_FIELDS = (
    Field("user", aliases=("user_id", "userid", "uid"), required=True),
    Field("note", aliases=("note_id", "clicked_id", "clicked", "item", "item_id"), required=True),
    Field("viewed", aliases=("viewed_id",)),
    Field("time", aliases=("timestamp", "date")),
)


class Pair(NamedTuple):
    query: str
    partner: str
    place: str


def _cell(row: Row, column: str) -> str:
    row.require_sound()
    return str(row.values.get(column)).strip()


def _with_first_row(table: Table, known: Collection[str]) -> tuple[Iterable[Row], bool]:
    """All rows, and whether the file has no header. Ids look like column names, so the known ids decide."""
    if table.headerless or not any(name in known for name in table.columns):
        return table.rows, table.headerless
    return chain([Row({name: name for name in table.columns}, table.source, 1)], table.rows), True


def _pair_columns(table: Table, known: Collection[str]) -> list[str]:
    """The first two that name notes. The query's comes first, unless the header says otherwise."""
    sample = table.sample()
    naming = [name for name in table.columns if any(_cell(row, name) in known for row in sample)]
    columns = naming if len(naming) > 1 else table.columns
    return sorted(columns, key=lambda name: plain_name(name) not in QUERY_NAMES)[:2]


def read_pairs(tables: Iterable[Table], known: Collection[str], findings: Findings) -> list[Pair]:
    pairs: dict[tuple[str, str], Pair] = {}
    for table in tables:
        if len(table.columns) < 2:
            raise DataError(f"{table.source} has one column. A file of pairs has the query's id, then its partner's.")
        before, columns = len(pairs), _pair_columns(table, known)
        for row in _with_first_row(table, known)[0]:
            query, partner = (_cell(row, column) for column in columns)
            if query not in known or partner not in known:
                findings.add("unknown_notes", row.place(), "Pairs that name an unknown note are skipped")
            elif query == partner or (query, partner) in pairs:
                findings.add(
                    "repeated_pairs", row.place(), "Repeated pairs, and notes paired with themselves, are skipped"
                )
            else:
                pairs[query, partner] = Pair(query, partner, row.place())
        if len(pairs) == before and not before:
            raise DataError(
                f"No pair in {table.source} names two known notes, whose ids look like {next(iter(known))!r}. "
                "Check dataset.columns.id."
            )
    return list(pairs.values())


def take_listed_pairs(notes: Iterable[Note], known: Collection[str], findings: Findings) -> list[Pair]:
    """Those of the notes' own `related` column, which is left empty."""
    pairs = []
    for note in notes:
        for key in note.related:
            if key in known and key != note.content.key:
                pairs.append(Pair(note.content.key, key, note.place))
            else:
                findings.add("unknown_notes", note.place, "Pairs that name an unknown note are skipped")
        note.related, note.labelled = [], bool(note.content.tags or note.content.category)
    return pairs


def _steps(
    tables: Iterable[Table], known: Collection[str], columns: Mapping[str, Choice], findings: Findings
) -> Iterator[tuple[str, str | None, str, str]]:
    """(user, the note viewed before or None, the note clicked, place)"""
    visits: dict[str, list[tuple[tuple[float, str], str, str]]] = defaultdict(list)
    for table in tables:
        rows, headerless = _with_first_row(table, known)
        names = ("user", "viewed", "note") if len(table.columns) == 3 else ("user", "note")
        found = (
            dict(zip(names, table.columns, strict=False))
            if headerless and not any(columns.get(field.name) is not None for field in LOG_FIELDS)
            else choose_columns(table, LOG_FIELDS, columns, strict=True)
        )
        for row in rows:
            cells = {name: _cell(row, column) for name, column in found.items()}
            if cells.get("note") not in known or cells.get("viewed", cells["note"]) not in known:
                findings.add("unknown_notes", row.place(), "Interactions that name an unknown note are skipped")
            elif "viewed" in cells:
                yield cells["user"], cells["viewed"], cells["note"], row.place()
            else:
                time = cells.get("time", "")
                order = (float(time), "") if time.replace(".", "", 1).isdecimal() else (0.0, time)
                visits[cells["user"]].append((order, cells["note"], row.place()))
    for user, history in visits.items():
        history.sort(key=lambda visit: visit[0])
        for before, (_, note, place) in zip([None, *history], history, strict=False):
            yield user, before and before[1], note, place


def mine_pairs(
    tables: Iterable[Table],
    known: Collection[str],
    columns: Mapping[str, Choice],
    findings: Findings,
    *,
    bounds: tuple[float, float],
    per_note: int,
) -> list[Pair]:
    """A user who viewed A and then clicked B adds 1 / (the notes they clicked) to the score of A -> B, once."""
    clicked, users = defaultdict(set), defaultdict(set)
    places: dict[tuple[str | None, str], str] = {}
    for user, viewed, note, place in _steps(tables, known, columns, findings):
        clicked[user].add(note)
        if viewed not in (None, note):
            users[viewed, note].add(user)
            places.setdefault((viewed, note), place)
    scores = {step: sum(1 / len(clicked[user]) for user in sorted(takers)) for step, takers in users.items()}
    pairs, taken = [], Counter[str]()
    for (query, partner), score in sorted(scores.items(), key=lambda item: (-item[1], item[0])):
        if bounds[0] <= score <= bounds[1] and taken[query] < per_note:
            taken[query] += 1
            pairs.append(Pair(query, partner, places[query, partner]))
        else:
            message = "Pairs outside task.pair_scores, or beyond task.partners_per_note, are left out"
            findings.add("weak_pairs", places[query, partner], message)
    if not pairs:
        raise DataError(
            "dataset.interactions gives no pair of known notes. Check dataset.columns.id, .user and .note, "
            "and task.pair_scores."
        )
    return pairs
