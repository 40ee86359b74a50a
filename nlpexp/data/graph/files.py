"""Graph files: triples and types as tables or RDF, and the id tables, JSON dumps and pickles of SMedBERT's own code."""

import collections
import json
import math
import pickle
import re
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nlpexp.data.findings import Findings
from nlpexp.data.formats.base import Glimpse
from nlpexp.data.formats.corpora import rdf
from nlpexp.data.graph.cells import SCORED, TRIPLE, TYPED, read_cells
from nlpexp.data.graph.tables import Graph
from nlpexp.data.rows import Field, Header, Reading
from nlpexp.data.text import open_text, opening_bytes, read_lines
from nlpexp.errors import DataError

UNTYPED = "untyped"


class _PlainUnpickler(pickle.Unpickler):
    """A pickle runs whatever it names, so it may name only containers."""

    def find_class(self, module: str, name: str) -> Any:
        for kind in (list, dict, set, frozenset, tuple, collections.defaultdict, collections.OrderedDict):
            if (module.replace("__builtin__", "builtins"), name) == (kind.__module__, kind.__name__):
                return kind
        raise pickle.UnpicklingError(f"it names {module}.{name}, and only plain containers are loaded")


def _kind(path: Path, encoding: str | None) -> Literal["pickle", "json", "rdf", "table"]:
    """`json` is one document that maps names. Rows in JSON are a table."""
    file = Glimpse(path, Reading(encoding), may_be_raw=False)
    if {".pkl", ".pickle"} & file.suffixes or re.match(b"\x80[\x02-\x05]", opening_bytes(path)):
        return "pickle"
    if opening_bytes(path).startswith((b"PK\x03\x04", b"PAR1")):
        return "table"
    if not file.is_json:
        return "rdf" if rdf.fits(file) else "table"
    opening = "\n".join(file.filled)
    are_rows = re.match(r'\s*(\[|\{\s*"\w+"\s*:\s*\[\s*\{)', opening) or re.search(r"\},?\n\{", opening)
    return "table" if are_rows else "json"


def _read_mapping(path: Path, encoding: str | None) -> dict[Any, Any] | None:
    """None for another kind of file."""
    if (kind := _kind(path, encoding)) not in ("pickle", "json"):
        return None
    try:
        if kind == "pickle":
            with path.open("rb") as file:
                value = _PlainUnpickler(file).load()
        else:
            with open_text(path, encoding) as stream:
                value = json.load(stream)
    except Exception as error:  # a damaged pickle raises all sorts
        raise DataError(f"{path} cannot be read: {error}. Give the graph as tab-separated text instead.") from error
    if not isinstance(value, dict):
        raise DataError(f"{path} holds a {type(value).__name__}, where a mapping from names is expected.")
    return value


def _triples(
    path: Path, encoding: str | None, header: Header, findings: Findings
) -> Iterator[tuple[str, Sequence[str]]]:
    if (mapping := _read_mapping(path, encoding)) is None:
        yield from read_cells(path, TRIPLE, encoding, header, findings)
        return
    inward = "inrel" in path.name.lower()  # ent2inRel.pkl is keyed by the tail
    for name, edges in mapping.items():
        if not isinstance(edges, list | set | tuple) or any(
            not isinstance(e, list | tuple) or len(e) != 2 for e in edges
        ):
            raise DataError(f"{path}: the entry {name!r:.60} must be a list of (relation, entity).")
        for relation, other in edges:
            yield str(path), [str(item) for item in ((other, relation, name) if inward else (name, relation, other))]


def _pairs(
    path: Path, fields: Sequence[Field], encoding: str | None, findings: Findings
) -> Iterator[tuple[str, Sequence[Any]]]:
    if (mapping := _read_mapping(path, encoding)) is None:
        return read_cells(path, fields, encoding, None, findings)
    return ((str(path), item) for item in mapping.items())


def _read_ids(path: Path, encoding: str | None) -> list[str]:
    """The names in the order of their ids. The first line may hold their number."""
    rows = [line.rsplit(maxsplit=1) for _, line in read_lines(path, encoding) if line.strip()]
    rows = rows[1:] if rows and not (len(rows[0]) > 1 and rows[0][-1].isdecimal()) else rows
    names = {row[-1]: row[0].strip() for row in rows if len(row) > 1}
    if names.keys() != set(map(str, range(len(rows)))) or len(set(names.values())) < len(rows):
        raise DataError(f"{path}: each name must have its own id, from 0 to {len(rows) - 1}.")
    return [names[str(id)] for id in range(len(rows))]


class _Ids(dict[str, int]):
    def __init__(self, file: Path | None, encoding: str | None) -> None:
        super().__init__((name, id) for id, name in enumerate(_read_ids(file, encoding) if file else ()))
        self.file = file

    def of(self, name: str, place: str) -> int:
        if self.file and name not in self:
            raise DataError(f"{place}: {name!r} is not in {self.file}. Add it there, or drop its triples.")
        return self.setdefault(name, len(self))

    def final(self) -> tuple[list[str], np.ndarray]:
        """The names, sorted unless a file orders them, and the final id for each id that `of` gave."""
        names = list(self) if self.file else sorted(self)
        return names, np.argsort([self[name] for name in names])


def read_graph(
    triples: Sequence[Path],
    types: Sequence[Path],
    findings: Findings,
    *,
    entity_ids: Path | None = None,
    relation_ids: Path | None = None,
    encoding: str | None = None,
    header: Header = None,
) -> Graph:
    entities, relations, flat = _Ids(entity_ids, encoding), _Ids(relation_ids, encoding), array("q")
    in_rdf = [path for path in dict.fromkeys([*triples, *types]) if _kind(path, encoding) == "rdf"]
    named = rdf.read(in_rdf, encoding, findings) if in_rdf else rdf.Named()
    given = (row for path in triples if path not in in_rdf for row in _triples(path, encoding, header, findings))
    for place, (head, relation, tail) in chain(given, ((str(in_rdf[0]), triple) for triple in named.triples)):
        flat.extend((entities.of(head, place), relations.of(relation, place), entities.of(tail, place)))
    if not flat:
        raise DataError(f"{triples[0]} holds no triple. Write head, relation and tail, separated by tabs.")
    (names, entity_of), (relation_names, relation_of) = entities.final(), relations.final()
    heads, kinds, tails = np.frombuffer(flat, np.int64).reshape(-1, 3).T
    table = np.unique(np.stack([entity_of[heads], relation_of[kinds], entity_of[tails]], 1), axis=0)
    if (repeats := len(heads) - len(table)) and triples[0].suffix != ".pkl":  # the two pickles mirror each other
        findings.add("repeated_triples", str(triples[0]), "Repeated triples count once", repeats)

    type_of: dict[str, str] = {}
    typed = (row for path in types if path not in in_rdf for row in _pairs(path, TYPED, encoding, findings))
    for place, (name, kind) in chain(typed, ((str(in_rdf[0]), pair) for pair in named.types)):
        if type_of.setdefault(str(name), str(kind)) != str(kind):
            findings.add("several_types", place, "Entities with several types keep their first")
    for name in names:
        if name not in type_of:
            findings.add("untyped", repr(name), "Entities without a type share one; give theirs in dataset.types")
    type_names, numbers = np.unique([type_of.get(name, UNTYPED) for name in names], return_inverse=True)
    return Graph(names, relation_names, type_names.tolist(), numbers.astype(np.int32), table.astype(np.int32))


def read_scores(path: Path, graph: Graph) -> np.ndarray:
    scores = {}
    for _, (name, score) in _pairs(path, SCORED, None, Findings()):
        with suppress(TypeError, ValueError):
            scores[name] = float(score)
    for name in graph.entities:
        if not math.isfinite(scores.get(name, math.nan)):
            raise DataError(
                f"{path} has no score for {name!r}. Add it, or drop dataset.pagerank to have them computed."
            )
    return np.array([scores[name] for name in graph.entities], np.float64)


def read_vectors(path: Path, graph: Graph, width: int) -> dict[str, np.ndarray]:
    """An OpenKE dump of TransR, whose rows are in the order of the id tables."""
    dump, count = _read_mapping(path, None) or {}, len(graph.relations)
    try:
        entities, relations, maps = (
            np.array(dump[f"{key}.weight"], np.float32)
            for key in ("ent_embeddings", "rel_embeddings", "transfer_matrix")
        )
        maps = maps.reshape(count, entities.shape[1], relations.shape[1])
    except (KeyError, ValueError, IndexError, TypeError) as error:
        raise DataError(f"{path} is not a TransR dump for {count} relations: {error!r}.") from error
    if len(entities) != len(graph.entities) or len(relations) != count:
        raise DataError(f"{path} has {len(entities)} entities, and dataset.entity_ids has {len(graph.entities)}.")
    if entities.shape[1] != width:
        raise DataError(f"The vectors in {path} are {entities.shape[1]} wide. Set task.graph_width to that.")
    return {"entities": entities, "relations": relations, "maps": maps}
