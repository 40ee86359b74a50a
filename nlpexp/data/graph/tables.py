"""A graph as arrays, and the tables that are derived from it and a corpus."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from nlpexp.data.graph.linking import Linker
from nlpexp.errors import RunError
from nlpexp.io.files import read_json, write_json

NAMES, ARRAYS = "knowledge.json", "knowledge.safetensors"
NONE = -1


@dataclass(eq=False)
class Graph:
    """Ids count from 0. An *edge kind* is 2 * relation for a step from head to tail, plus 1 for the way back."""

    entities: list[str]
    relations: list[str]
    type_names: list[str]
    types: np.ndarray  # [entities]
    triples: np.ndarray  # [triples, 3]: head, relation, tail

    @cached_property
    def digest(self) -> str:
        names = json.dumps([self.entities, self.relations, self.type_names]).encode()
        return hashlib.sha256(names + self.types.tobytes() + self.triples.tobytes()).hexdigest()

    @cached_property
    def linker(self) -> Linker:
        return Linker(self.entities)

    def edges(self) -> np.ndarray:
        """[2 * triples, 3]: source, kind, target."""
        head, relation, tail = self.triples.astype(np.int64).T
        return np.concatenate([np.stack([head, 2 * relation, tail], 1), np.stack([tail, 2 * relation + 1, head], 1)])

    def _key(self, source: Any, kind: Any, target: Any) -> Any:
        return (np.int64(2 * len(self.relations)) * source + kind) * len(self.entities) + target

    @cached_property
    def _keys(self) -> np.ndarray:
        return np.sort(self._key(*self.edges().T))

    def has_edge(self, source: np.ndarray, kind: np.ndarray, target: np.ndarray) -> np.ndarray:
        keys = self._key(source, kind, target)
        return self._keys[np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)] == keys

    def targets(self, source: int, kind: int) -> np.ndarray:
        first = self._key(source, kind, 0)
        return self._keys[slice(*np.searchsorted(self._keys, [first, first + len(self.entities)]))] - first


@dataclass(eq=False)
class Knowledge:
    graph: Graph
    counts: np.ndarray  # [entities]: mentions in the training corpus
    neighbours: np.ndarray  # [entities, K, 2]: kind and target, best first, then NONE
    infusion: dict[str, Any] | None
    """The settings of the infusion layer, if the model has one."""

    def save(self, folder: Path) -> None:
        graph = self.graph
        names = {"entities": graph.entities, "relations": graph.relations, "type_names": graph.type_names}
        write_json(folder / NAMES, names | {"infusion": self.infusion})
        arrays = {"types": graph.types, "triples": graph.triples, "counts": self.counts, "neighbours": self.neighbours}
        save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, folder / ARRAYS)

    @classmethod
    def load(cls, folder: Path) -> "Knowledge":
        names = read_json(folder / NAMES)
        try:
            arrays = load_file(folder / ARRAYS)
            graph = Graph(
                names["entities"], names["relations"], names["type_names"], arrays["types"], arrays["triples"]
            )
            return cls(graph, arrays["counts"], arrays["neighbours"], names["infusion"])
        except (OSError, SafetensorError, KeyError) as error:
            raise RunError(f"The graph in {folder} is missing or damaged: {error}. Copy the folder again.") from error
