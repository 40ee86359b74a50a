"""Graph files: triples and types as tables, and the id tables, JSON dumps and pickles of SMedBERT's own code."""

import collections
import pickle
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nlpexp.data.findings import Findings
from nlpexp.data.graph.cells import TRIPLE, TYPED, read_cells
from nlpexp.data.graph.tables import Graph
from nlpexp.data.rows import Header
from nlpexp.data.text import read_lines
from nlpexp.errors import DataError, RunError
from nlpexp.io.files import read_json

UNTYPED = "untyped"


class _PlainUnpickler(pickle.Unpickler):
    """A pickle runs whatever it names, so it may name only containers."""

    def find_class(self, module: str, name: str) -> Any:
        for kind in (list, dict, set, frozenset, tuple, collections.defaultdict, collections.OrderedDict):
            if (module.replace("__builtin__", "builtins"), name) == (kind.__module__, kind.__name__):
                return kind
        raise pickle.UnpicklingError(f"it names {module}.{name}, and only plain containers are loaded")


def _read_mapping(path: Path) -> dict[Any, Any]:
    try:
        if path.suffix == ".json":
            value = read_json(path)
        else:
            with path.open("rb") as stream:
                value = _PlainUnpickler(stream).load()
    except RunError as error:
        raise DataError(str(error)) from error
    except Exception as error:  # a damaged pickle raises all sorts
        raise DataError(f"{path} cannot be read: {error}. Give the graph as tab-separated text instead.") from error
    if not isinstance(value, dict):
        raise DataError(f"{path} holds a {type(value).__name__}, where a mapping from names is expected.")
    return value


def _triples(
    path: Path, encoding: str | None, header: Header, findings: Findings
) -> Iterator[tuple[str, Sequence[str]]]:
    if path.suffix not in (".pkl", ".pickle", ".json"):
        yield from read_cells(path, TRIPLE, encoding, header, findings)
        return
    inward = "inrel" in path.name.lower()  # ent2inRel.pkl is keyed by the tail
    for name, edges in _read_mapping(path).items():
        if not isinstance(edges, list | set | tuple) or any(
            not isinstance(e, list | tuple) or len(e) != 2 for e in edges
        ):
            raise DataError(f"{path}: the entry {name!r:.60} must be a list of (relation, entity).")
        for relation, other in edges:
            yield str(path), [str(item) for item in ((other, relation, name) if inward else (name, relation, other))]


def _read_ids(path: Path, encoding: str | None) -> list[str]:
    """The names in the order of their ids. The first line holds their number."""
    rows = [line.rpartition("\t") for number, line in read_lines(path, encoding) if number > 1 and line.strip()]
    names = {id.strip(): name.strip() for name, _, id in rows}
    if names.keys() != set(map(str, range(len(rows)))) or len(set(names.values())) < len(rows):
        raise DataError(f"{path}: after its first line, each name must have its own id, from 0 to {len(rows) - 1}.")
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
    for path in triples:
        for place, (head, relation, tail) in _triples(path, encoding, header, findings):
            flat.extend((entities.of(head, place), relations.of(relation, place), entities.of(tail, place)))
    if not flat:
        raise DataError(f"{triples[0]} holds no triple. Write head, relation and tail, separated by tabs.")
    (names, entity_of), (relation_names, relation_of) = entities.final(), relations.final()
    heads, kinds, tails = np.frombuffer(flat, np.int64).reshape(-1, 3).T
    table = np.unique(np.stack([entity_of[heads], relation_of[kinds], entity_of[tails]], 1), axis=0)
    if (repeats := len(heads) - len(table)) and triples[0].suffix != ".pkl":  # the two pickles mirror each other
        findings.add("repeated_triples", str(triples[0]), "Repeated triples count once", repeats)

    type_of: dict[str, str] = {}
    for path in types:
        is_mapping = path.suffix in (".pkl", ".pickle", ".json")
        rows = ((str(path), item) for item in _read_mapping(path).items()) if is_mapping else None
        for place, (name, kind) in rows or read_cells(path, TYPED, encoding, None, findings):
            if type_of.setdefault(str(name), str(kind)) != str(kind):
                findings.add("several_types", place, "Entities with several types keep their first")
    for name in names:
        if name not in type_of:
            findings.add("untyped", repr(name), "Entities without a type share one; give theirs in dataset.types")
    type_names, numbers = np.unique([type_of.get(name, UNTYPED) for name in names], return_inverse=True)
    return Graph(names, relation_names, type_names.tolist(), numbers.astype(np.int32), table.astype(np.int32))


def read_scores(path: Path, graph: Graph) -> np.ndarray:
    scores = _read_mapping(path)
    for name in graph.entities:
        if not isinstance(scores.get(name), int | float):
            raise DataError(
                f"{path} has no score for {name!r}. Add it, or drop dataset.pagerank to have them computed."
            )
    return np.array([scores[name] for name in graph.entities], np.float64)


def read_vectors(path: Path, graph: Graph, width: int) -> dict[str, np.ndarray]:
    """An OpenKE dump of TransR, whose rows are in the order of the id tables."""
    dump, count = _read_mapping(path), len(graph.relations)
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
