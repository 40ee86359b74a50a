"""`task.lexicon`: a list of names that a tagger or a classifier is told of."""

import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

from nlpexp.data.findings import Findings
from nlpexp.data.graph.tables import NAMES, Knowledge
from nlpexp.data.lexicon import KEY, LEARNED, LISTED, PLACES, Lexicon, names_of, read_names
from nlpexp.errors import ConfigError
from nlpexp.models.backbone import Backbone, rewriting
from nlpexp.models.inserts.lexicon import LexiconInput, features_of
from nlpexp.tasks.base import Batch
from nlpexp.tasks.label_words import LabelTask
from nlpexp.tasks.shapes import Graph, R

log = logging.getLogger(__name__)

NAME = "lexicon"  # of the insert, its group of weights, and its input in a graph
FILE = "lexicon.safetensors"
TRAIN_ALONE, FROM_GRAPH = "train", "auto"
MOST_TYPES = 100
RATE = 3e-3  # under any adapter, the vectors must grow from zero to an embedding's size within a short run


@dataclass(kw_only=True)
class LexiconTask(LabelTask[R]):
    lexicon: str | None = None
    """A file of names, each perhaps with a type. `auto` takes those of a base run's graph, if there is one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.names: Lexicon | None = None
        self.is_fed = True
        """Whether the model itself is told of the matches."""
        self.coverage: dict[str, dict[str, Any]] = {}
        """For the lexicon and a base run's graph: how many of train's `things` are `covered`, and their `total`."""

    @property
    def wants_lexicon(self) -> bool:
        return bool(self._graph_folder() if self.lexicon == FROM_GRAPH else self.lexicon)

    @property
    def fed_names(self) -> Lexicon | None:
        return self.names if self.is_fed else None

    def _graph_folder(self) -> Path | None:
        folder = self.pretrained.parent and self.pretrained.parent.folder / "base"
        return folder if folder and (folder / NAMES).exists() else None

    def _listed(self) -> dict[str, list[str]]:
        if self.lexicon == FROM_GRAPH:
            return names_of(Knowledge.load(folder).graph) if (folder := self._graph_folder()) else {}
        return read_names(self.lexicon) if self.lexicon and self.lexicon != TRAIN_ALONE else {}

    def fit_lexicon(self, entities: Iterable[tuple[str, list[tuple[str, str]]]], findings: Findings) -> None:
        """`entities` has the training texts whose types and names join it."""
        if not self.wants_lexicon:
            return
        old: Lexicon = (self.earlier and self.earlier.names) or Lexicon()
        self.names = names = Lexicon([], self._listed(), {kind: dict(own) for kind, own in old.learned.items()})
        for text, own in entities:
            names.learn(text, own)
        if not (names.listed or names.learned):
            raise ConfigError(f"{KEY}={TRAIN_ALONE} needs a tagger that adds train's entities to it. Name a file.")
        if len(names.listed) > MOST_TYPES:
            message = f"Only the lexicon's {MOST_TYPES} commonest types are told apart; is its second column a type?"
            findings.add("many_types", str(self.lexicon), message, len(names.listed))
        new = [LISTED + kind for kind in names.listed][:MOST_TYPES] + [LEARNED + kind for kind in sorted(names.learned)]
        names.kinds = list(dict.fromkeys([*old.kinds, *new]))

    def readjust(self, keys: Collection[str]) -> None:
        if NAME not in keys:
            return
        if not self.names:
            raise ConfigError(f"{KEY}: this run has not learned to use a lexicon. Train it with one.")
        self.names = replace(self.names, listed=self._listed())
        if new := [kind for kind in self.names.listed if LISTED + kind not in self.names.kinds]:
            log.warning("The run does not know the lexicon's types %.200s, so their names have none", ", ".join(new))

    def state(self) -> dict[str, Any]:
        own = self.names and {key: getattr(self.names, key) for key in ("kinds", "listed", "learned")}
        return super().state() | ({NAME: own, "lexicon_is_fed": self.is_fed} if own else {})

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.names = Lexicon(**state[NAME]) if NAME in state else None
        self.is_fed = state.get("lexicon_is_fed", True)

    def sources(self) -> dict[str, Any]:
        return {NAME: self.names.listed} if self.names else {}

    def describe(self) -> dict[str, Any]:
        return {"coverage": self.coverage} if self.coverage else {}

    def remarks(self) -> list[str]:
        return [
            f"The {name} covers {own['covered']:,} of train's {own['total']:,} {own['things']} "
            f"({own['covered'] / max(1, own['total']):.0%})"
            for name, own in self.coverage.items()
        ]

    def cover(self, name: str, things: str, covered: Iterable[bool], findings: Findings) -> None:
        hits = list(covered)
        self.coverage[name] = {"things": things, "covered": sum(hits), "total": len(hits)}
        if name == NAME and not any(hits):
            message = f"The lexicon covers none of the {things}; it takes a name a line, and a tab before any type"
            findings.add("no_matches", str(self.lexicon), message)

    # Model

    def make_backbone(self, model: Any, missing: set[str]) -> Backbone:
        backbone = super().make_backbone(model, missing)
        if self.names and self.is_fed:
            width = model.get_input_embeddings().embedding_dim
            backbone.add_module(NAME, LexiconInput(PLACES * len(self.names.kinds), width))
        return backbone

    def peak_rates(self, done: float) -> dict[str, float]:
        return {NAME: RATE} if self.fed_names else {}

    # Export

    def write_lexicon(self, model: Any, folder: Path) -> None:
        if self.fed_names:
            save_file(model.backbone.lexicon.state_dict(), folder / FILE)
        if self.names:
            log.warning("Plain transformers does not use the lexicon, and predicts worse. Load this export with nlpexp")

    def write_plain(self, model: Any, folder: Path) -> None:
        super().write_plain(model, folder)
        self.write_lexicon(model, folder)

    def read_plain(self, model: Any, folder: Path) -> None:
        if self.fed_names:
            model.backbone.lexicon.load_state_dict(load_file(folder / FILE))

    def with_lexicon(self, graph: Graph, backbone: Backbone) -> Graph:
        """One more input, of [batch, length, features]."""
        if not (self.names and self.is_fed):
            return graph
        insert, prompt = backbone.inserts[NAME], 0 if backbone.prompt is None else backbone.prompt.length

        def function(*inputs: Tensor) -> Any:
            added = F.pad(insert(inputs[-1]), (0, 0, prompt, 0))
            with rewriting(backbone.before(insert), lambda embedded: embedded + added):
                return graph.function(*inputs[:-1])

        example = torch.zeros(*graph.inputs["input_ids"].shape, PLACES * len(self.names.kinds))
        return replace(graph, function=function, inputs=graph.inputs | {NAME: example})

    def graph_inputs(self, batch: Batch) -> dict[str, Tensor]:
        inputs = super().graph_inputs(batch)
        if self.fed_names:
            mask, features = inputs["attention_mask"].bool(), features_of(batch.inputs["tokens"].marks).float()
            inputs[NAME] = features.new_zeros(*mask.shape, features.shape[1]).masked_scatter(mask[..., None], features)
        return inputs
