"""The graph's side of a training run: what the user's files give, and what is derived from them and cached."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nlpexp.data.cache import cached_arrays
from nlpexp.data.findings import Findings
from nlpexp.data.graph import files, ranking
from nlpexp.data.graph.tables import Graph, Knowledge
from nlpexp.data.sources import Source
from nlpexp.errors import ConfigError
from nlpexp.tasks.knowledge.encoding import Passage
from nlpexp.tasks.knowledge.settings import KnowledgeSettings
from nlpexp.tasks.knowledge.transr import train_transr

GRAPH_FILES = ("triples", "types", "entity_ids", "relation_ids", "vectors", "pagerank")


@dataclass
class GraphSource:
    graph: Graph
    given_vectors: Mapping[str, np.ndarray]
    given_scores: np.ndarray | None
    settings: KnowledgeSettings
    cache_dir: Path

    @classmethod
    def read(cls, source: Source, findings: Findings, settings: KnowledgeSettings, cache_dir: Path) -> "GraphSource":
        paths = {key: source.side_paths(key) for key in GRAPH_FILES}
        if not paths["triples"]:
            raise ConfigError("task=knowledge needs dataset.triples=<file>. For plain pre-training: task=masked_lm.")
        if paths["vectors"] and not (paths["entity_ids"] and paths["relation_ids"]):
            raise ConfigError("dataset.vectors needs dataset.entity_ids and .relation_ids, which name its rows.")
        if paths["pagerank"] and settings.ranking != "global":
            raise ConfigError("dataset.pagerank is one ranking for all entities. Add task.ranking=global.")
        ids = {key: paths[key][0] if paths[key] else None for key in ("entity_ids", "relation_ids")}
        graph = files.read_graph(
            paths["triples"], paths["types"], findings, encoding=source.encoding, header=source.header, **ids
        )
        vectors = files.read_vectors(paths["vectors"][0], graph, settings.graph_width) if paths["vectors"] else {}
        scores = files.read_scores(paths["pagerank"][0], graph) if paths["pagerank"] else None
        return cls(graph, vectors, scores, settings, cache_dir)

    def digest(self) -> str:
        given = [x for x in (self.given_scores, *self.given_vectors.values()) if x is not None]
        return hashlib.sha256(b"".join([self.graph.digest.encode(), *map(bytes, given)])).hexdigest()

    def survey(self, train: Sequence[Passage]) -> tuple[Knowledge, dict[str, Any]]:
        """The tables that follow from a corpus, with no infusion yet, and how much of the graph it mentions."""
        key = hashlib.sha256(f"{self.digest()} {self.settings.neighbours} {self.settings.ranking}".encode())
        for passage in train:
            key.update(passage.text.encode(errors="replace") + b"\n")
        found = cached_arrays(self.cache_dir, f"survey-{key.hexdigest()[:32]}", lambda: self._rank(train))
        coverage = {
            "entities": len(self.graph.entities),
            "triples": len(self.graph.triples),
            "entities_mentioned": float(np.mean(found["counts"] > 0)),
            "passages_with_a_mention": int(found["histogram"][1:].sum()) / len(train),
            "mentions_per_passage": int(found["counts"].sum()) / len(train),
            "passages_by_mentions": found["histogram"].tolist(),
        }
        return Knowledge(self.graph, found["counts"], found["neighbours"], None), coverage

    def _rank(self, train: Sequence[Passage]) -> dict[str, np.ndarray]:
        counts, sizes = np.zeros(len(self.graph.entities), np.int64), Counter[int]()
        for passage in train:
            mentions = self.graph.linker.link(passage.cleaned)
            np.add.at(counts, [mention.entity for mention in mentions], 1)
            sizes[len(mentions)] += 1
        scores = self.given_scores
        if scores is None and self.settings.ranking == "global":
            scores = ranking.pagerank(self.graph)
        best = ranking.best_neighbours(self.graph, self.settings.neighbours, counts, len(train), scores)
        histogram = np.array([sizes[size] for size in range(max(sizes, default=0) + 1)])
        return {"counts": counts, "neighbours": best, "histogram": histogram}

    def vectors(self) -> Mapping[str, np.ndarray]:
        width, epochs = self.settings.graph_width, self.settings.transr_epochs
        key = f"transr-{self.graph.digest[:32]}-{width}-{epochs}"
        return self.given_vectors or cached_arrays(self.cache_dir, key, lambda: train_transr(self.graph, width, epochs))
