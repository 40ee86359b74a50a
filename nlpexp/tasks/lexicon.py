"""`task.lexicon`: a list of names that a tagger or a classifier is told of."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

from nlpexp.data.findings import Findings
from nlpexp.data.graph.tables import NAMES, Knowledge
from nlpexp.data.lexicon import KEY, LEARNED, LISTED, PLACES, Entities, Lexicon, names_of, read_names
from nlpexp.errors import ConfigError
from nlpexp.models.backbone import Backbone, rewriting
from nlpexp.models.inserts.lexicon import LexiconInput, features_of
from nlpexp.models.pretrained import Pretrained
from nlpexp.tasks.shapes import Graph

log = logging.getLogger(__name__)

NAME = "lexicon"  # of the insert, its group of weights, and its input in a graph
FILE = "lexicon.safetensors"
TRAIN_ALONE, FROM_GRAPH = "train", "auto"
MOST_TYPES = 100
RATE = 3e-3  # under any adapter, the vectors must grow from zero to an embedding's size within a short run


def graph_folder(pretrained: Pretrained) -> Path | None:
    folder = pretrained.parent and pretrained.parent.folder / "base"
    return folder if folder and (folder / NAMES).exists() else None


def _listed(source: str | None, pretrained: Pretrained) -> dict[str, list[str]]:
    if source == FROM_GRAPH:
        return names_of(Knowledge.load(folder).graph) if (folder := graph_folder(pretrained)) else {}
    return read_names(source) if source and source != TRAIN_ALONE else {}


@dataclass
class LexiconUse:
    """A task's lexicon, and the model's input for it. Without `names` it does nothing."""

    names: Lexicon | None = None
    is_fed: bool = True
    """Whether the model itself is told of the matches."""
    coverage: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For the lexicon and a base run's graph: how many of train's `things` are `covered`, and their `total`."""

    @property
    def fed_names(self) -> Lexicon | None:
        return self.names if self.is_fed else None

    def fit(
        self, source: str, pretrained: Pretrained, entities: Entities, old: Lexicon | None, findings: Findings
    ) -> None:
        """`source` is the value of `task.lexicon`, and `old` the lexicon of `init_from`."""
        old = old or Lexicon()
        self.names = names = Lexicon([], _listed(source, pretrained)).relearned(entities, old)
        if not (names.listed or names.learned):
            raise ConfigError(f"{KEY}={TRAIN_ALONE} needs a tagger that adds train's entities to it. Name a file.")
        if len(names.listed) > MOST_TYPES:
            message = f"Only the lexicon's {MOST_TYPES} commonest types are told apart; is its second column a type?"
            findings.add("many_types", source, message, len(names.listed))
        new = [LISTED + kind for kind in names.listed][:MOST_TYPES] + [LEARNED + kind for kind in sorted(names.learned)]
        names.kinds = list(dict.fromkeys([*old.kinds, *new]))

    def replace_names(self, source: str | None, pretrained: Pretrained) -> None:
        """In a saved model."""
        if not self.names:
            raise ConfigError(f"{KEY}: this run has not learned to use a lexicon. Train it with one.")
        self.names = replace(self.names, listed=_listed(source, pretrained))
        if new := [kind for kind in self.names.listed if LISTED + kind not in self.names.kinds]:
            log.warning("The run does not know the lexicon's types %.200s, so their names have none", ", ".join(new))

    def state(self) -> dict[str, Any]:
        if not self.names:
            return {}
        stored = {key: getattr(self.names, key) for key in ("kinds", "listed", "learned")}
        return {NAME: stored, "lexicon_is_fed": self.is_fed}

    def load_state(self, state: dict[str, Any]) -> None:
        self.names = Lexicon(**state[NAME]) if NAME in state else None
        self.is_fed = state.get("lexicon_is_fed", True)

    def cover(self, name: str, things: str, covered: Iterable[bool], findings: Findings, place: str) -> None:
        hits = list(covered)
        self.coverage[name] = {"things": things, "covered": sum(hits), "total": len(hits)}
        if name == NAME and not any(hits):
            message = f"The lexicon covers none of the {things}; it takes a name a line, and a tab before any type"
            findings.add("no_matches", place, message)

    def remarks(self) -> list[str]:
        return [
            f"The {name} covers {count['covered']:,} of train's {count['total']:,} {count['things']} "
            f"({count['covered'] / max(1, count['total']):.0%})"
            for name, count in self.coverage.items()
        ]

    # Model

    def add_input(self, backbone: Backbone) -> None:
        if names := self.fed_names:
            width = backbone.model.get_input_embeddings().embedding_dim
            backbone.add_module(NAME, LexiconInput(PLACES * len(names.kinds), width))

    def peak_rates(self) -> dict[str, float]:
        return {NAME: RATE} if self.fed_names else {}

    # Export

    def write_plain(self, backbone: Backbone, folder: Path) -> None:
        if self.fed_names:
            save_file(backbone.get_submodule(NAME).state_dict(), folder / FILE)
        if self.names:
            log.warning("Plain transformers does not use the lexicon, and predicts worse. Load this export with nlpexp")

    def read_plain(self, backbone: Backbone, folder: Path) -> None:
        if self.fed_names:
            backbone.get_submodule(NAME).load_state_dict(load_file(folder / FILE))

    def extend_graph(self, graph: Graph, backbone: Backbone) -> Graph:
        """One more input, of [batch, length, features]."""
        if not (names := self.fed_names):
            return graph
        insert, prompt = backbone.inserts[NAME], 0 if backbone.prompt is None else backbone.prompt.length

        def function(*inputs: Tensor) -> Any:
            added = F.pad(insert(inputs[-1]), (0, 0, prompt, 0))
            with rewriting(backbone.before(insert), lambda embedded: embedded + added):
                return graph.function(*inputs[:-1])

        example = torch.zeros(*graph.inputs["input_ids"].shape, PLACES * len(names.kinds))
        return replace(graph, function=function, inputs=graph.inputs | {NAME: example})

    def graph_inputs(self, marks: Any, mask: Tensor) -> dict[str, Tensor]:
        if not self.fed_names:
            return {}
        features = features_of(marks).float()
        padded = features.new_zeros(*mask.shape, features.shape[1])
        return {NAME: padded.masked_scatter(mask.bool()[..., None], features)}
