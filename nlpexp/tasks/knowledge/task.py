"""The knowledge pre-training task."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from safetensors.torch import load_file, save_file
from torch import Tensor

from nlpexp.config.plan import Decision
from nlpexp.data.cache import Example, Examples
from nlpexp.data.findings import Findings
from nlpexp.data.graph.linking import spans_of
from nlpexp.data.graph.tables import Knowledge
from nlpexp.data.language import HAN, count
from nlpexp.data.rows import Field, Row
from nlpexp.data.sources import Source
from nlpexp.errors import ConfigError, DataError
from nlpexp.models.backbone import Backbone
from nlpexp.models.choosing.candidates import Needs, Probe
from nlpexp.models.inserts.infusion import Infused
from nlpexp.models.pretrained import Head
from nlpexp.models.profile import ModelProfile
from nlpexp.tasks.base import Batch, Task, TaskModel
from nlpexp.tasks.frame import room_beside
from nlpexp.tasks.knowledge import scoring
from nlpexp.tasks.knowledge.batches import Collator, fixed_draws
from nlpexp.tasks.knowledge.encoding import Passage, PassageEncoder
from nlpexp.tasks.knowledge.export.usage import usage_of
from nlpexp.tasks.knowledge.graph_source import GRAPH_FILES, GraphSource
from nlpexp.tasks.knowledge.masking import Masker
from nlpexp.tasks.knowledge.models import NEW, Outputs, Pretrainer
from nlpexp.tasks.knowledge.neighbours import Neighbours
from nlpexp.tasks.knowledge.planning import GraphProfile, plan_knowledge
from nlpexp.tasks.knowledge.settings import KnowledgeSettings
from nlpexp.tasks.knowledge.transfer import carry_rows
from nlpexp.tasks.protocols import Exportable, Usage
from nlpexp.tasks.shapes import Baseline, BatchRng, Prediction, Review, Scores

log = logging.getLogger(__name__)

ENCODE_BATCH = 200
NEW_WEIGHTS = "knowledge_weights.safetensors"


@dataclass(kw_only=True)
class KnowledgePretraining(KnowledgeSettings, Task[Passage], Exportable):
    name: ClassVar[str] = "knowledge"
    streams = is_backbone = True
    fields = (Field("text", aliases=("passage", "content", "sentence"), required=True, content="text"),)
    side_files: ClassVar[tuple[str, ...]] = GRAPH_FILES

    def __post_init__(self) -> None:
        self.tables: Knowledge | None = None
        self._source: GraphSource | None = None  # set in training only
        self._state: dict[str, Any] = {}
        self.earlier: Knowledge | None = None

    # The graph

    def arrange(self, splits: dict[str, Any], findings: Mapping[str, Findings], source: Source) -> None:
        if self.knowledge:
            self._source = GraphSource.read(source, findings["train"], self, self.cache_dir)

    def needs(self, train: Sequence[Passage]) -> Needs:
        return Needs(use="masked_lm", probes=[Probe(passage.text) for passage in train])

    def plan(self, train: Sequence[Passage], model: ModelProfile) -> Iterator[Decision]:
        graph = GraphProfile()
        if self._source:
            graph = GraphProfile(triples=len(self._source.graph.triples), has_vectors=bool(self._source.given_vectors))
        return plan_knowledge(self, graph, model)

    def fit(self, train: Sequence[Passage], findings: Findings) -> None:
        if self.pretrained.parent:
            raise ConfigError("A run cannot be pre-trained again as it is. Export it with format=hf first.")
        if self.pretrained.tokenizer.mask_token_id is None:
            raise ConfigError(f"{self.pretrained.name} has no mask token. Choose a masked language model.")
        if self._source:
            self.tables, self._state["coverage"] = self._source.survey(train)
            self.tables.infusion = self._infusion_settings() if self.injects else None
            if not self.tables.counts.any():
                message = "No entity of the graph occurs in the corpus, so it teaches nothing; check dataset.triples"
                findings.add("no_mentions", train[0].place, message)
        self._make_encoders()

    def _infusion_settings(self) -> dict[str, Any]:
        layer, depth = self.setting("infusion_layer"), self.pretrained.config.num_hidden_layers
        if layer > depth:
            raise ConfigError(f"task.infusion_layer={layer}, and {self.pretrained.name} has {depth} layers. Lower it.")
        keys = ("graph_width", "type_attention", "node_attention", "gate")
        return {key: getattr(self, key) for key in keys} | {"layer": layer}

    def _vectors(self) -> Mapping[str, np.ndarray]:
        return self._source.vectors() if self._source and self.needs_vectors else {}

    def calibrate(self, backbone: Backbone, train: Examples) -> None:
        if len(ranks := self._vectors().get("ranks", np.empty(0))):
            self._state["transr"] = {"hits@10": float(np.mean(ranks <= 10)), "mrr": float(np.mean(1 / ranks))}
            log.info("TransR on held-out triples, filtered: hits@10 %.3f, MRR %.3f", *self._state["transr"].values())

    def state(self) -> dict[str, Any]:
        return self._state

    def load_state(self, state: dict[str, Any]) -> None:
        self._state = state
        if self.knowledge and self.tables is None:
            self.tables = Knowledge.load(Path(str(self.pretrained.config_from)))
        self._make_encoders()

    def _make_encoders(self) -> None:
        tokenizer, tables = self.pretrained.tokenizer, self.tables
        masker = Masker(self.mask_share, self.max_masked, self.whole_mentions, self.inject_share if self.injects else 0)
        neighbours = Neighbours(tables) if tables and "neighbour" in self.terms else None
        types = tables.graph.types if tables and "tag" in self.terms else None
        self.collator = Collator(tokenizer, masker, neighbours, self.negatives, self.terms, types)
        self.frame_size = len(self.collator.pair if self.sentence_order else self.collator.single)
        room = room_beside(self.limit, self.frame_size, least=2)
        linker = tables.graph.linker if tables else None
        self.encoder = PassageEncoder(tokenizer, linker, room, self.whole_words)

    def processor_digest(self) -> str:
        return super().processor_digest() + (self._source.digest() if self._source else "")

    def save_processor(self, folder: Path) -> None:
        super().save_processor(folder)
        if self.tables:
            self.tables.save(folder)

    # Data

    def read(self, row: Row, id: str | int, findings: Findings) -> Passage:
        if not isinstance(text := row.values["text"], str):
            raise DataError(f"{row.place()}: the text is {text!r:.60}, not text. Check dataset.columns.text.")
        return Passage(id=id, place=row.place(), labelled=bool(text.strip()), text=text)

    def as_row(self, record: Passage) -> dict[str, Any]:
        return {"id": record.id, "text": record.text}

    def can_train_on(self, record: Passage, findings: Findings) -> bool:
        text = record.cleaned.strip()
        least = self.min_chinese_share * len(text)
        if len(text) >= max(1, self.min_characters) and (not least or count(HAN, text) >= least):
            return True
        findings.add("filtered", record.place, "Passages below task.min_characters or .min_chinese_share are skipped")
        return False

    def idle_keys(self) -> dict[str, str]:
        infusing = ["infusion_layer", "type_attention", "node_attention", "gate", "inject_share"]
        asking = ["negatives", "cosine_scale"]
        if not self.knowledge:
            keys = [*infusing, *asking, "infusion", "whole_mentions", "neighbours", "ranking", "graph_width"]
            keys += ["common_masks", "tag_weight"]
            keys += ["transr_epochs", "neighbour_weight", "mention_weight", *(f"dataset.{key}" for key in GRAPH_FILES)]
            return dict.fromkeys(keys, "task.knowledge is false")
        idle = {} if self.injects else dict.fromkeys(infusing, "task.infusion is false")
        if "neighbour" not in self.terms:
            idle |= dict.fromkeys(asking, "task.neighbour_weight is 0")
        if self._source and self._source.given_vectors:
            idle["transr_epochs"] = "dataset.vectors is given"
        return idle

    def describe(self) -> dict[str, Any]:
        if not self.tables:
            return {"labels": [], "graph": None}
        graph, counts = self.tables.graph, self.tables.counts
        commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        mentions = {graph.entities[entity]: int(counts[entity]) for entity in commonest}
        return {"labels": graph.type_names, "graph": self._state["coverage"] | {"mentions": mentions}}

    def encode(self, records: Sequence[Passage], findings: Findings) -> Iterator[Example]:
        for start in range(0, len(records), ENCODE_BATCH):
            for offset, example in self.encoder.encode(records[start : start + ENCODE_BATCH], findings):
                yield example | {"record": start + offset, "length": len(example["ids"]) + self.frame_size}

    def show(self, example: Example) -> str:
        pieces = self.pretrained.tokenizer.convert_ids_to_tokens(example["ids"].tolist())
        for start, stop, _ in spans_of(example["links"]):
            pieces[start] = f"«{pieces[start]}"
            pieces[stop - 1] += "»"
        return " ".join(pieces)

    def collate(self, examples: Sequence[Example], batch_rng: BatchRng | None) -> Batch:
        batch = self.collator.mask(examples, batch_rng.per_example() if batch_rng else fixed_draws(examples))
        if batch_rng is None:
            inputs = {"batch": batch, "questions": self.collator.ask(examples) if self.collator.neighbours else None}
            if self.knowledge and self.common_masks:
                plain = list(map(self.encoder.without_graph, examples))
                inputs["plain"] = self.collator.mask(plain, fixed_draws(examples), plain=True)
            return Batch(inputs)
        counts = {term: len(owners) for term, owners in batch.owners.items()}
        counts |= {name: counts[name.removesuffix("_accuracy")] for name in self.accuracies}
        return Batch({"batch": batch}, counts)

    # Model

    def backbone_kind(self) -> tuple[Head, dict[str, Any]]:
        return "masked_lm", {}

    def make_backbone(self, model: Any, missing: set[str]) -> Backbone:
        backbone = Backbone(model, self.pretrained, "masked_lm", missing)
        if extension := self.extension():
            backbone.extend(extension)
        return backbone

    def extension(self) -> Infused | None:
        return Infused(self.tables) if self.tables and self.injects else None

    def build(self, backbone: Backbone) -> TaskModel:
        types = len(self.tables.graph.type_names) if self.tables else 0
        model = Pretrainer(backbone, self, self.collator.neighbours, types)
        if vectors := self._vectors():
            model.start_from(vectors)
        return model

    def inherit(self, earlier: Any) -> None:
        self.earlier = earlier.tables

    def carry(self, name: str, old: Tensor, new: Tensor) -> Tensor:
        if self.earlier and self.tables:
            joined = carry_rows(name, old, new, self.earlier.graph, self.tables.graph)
            if joined is not None:
                return joined
        return super().carry(name, old, new)

    def term_weights(self) -> dict[str, float]:
        return self.loss_weights | dict.fromkeys(self.accuracies, 0.0)

    def peak_rates(self, done: float) -> dict[str, float]:
        has_new_weights = self.injects or len(self.terms) > 1
        return {NEW: self.new_lr} | ({"": 0.0} if has_new_weights and done <= self.opening_share else {})

    # Prediction

    def split(self, examples: Sequence[Example], outputs: Outputs) -> Sequence[Any]:
        return scoring.split_outputs(examples, outputs)

    def decode(self, record: Passage, outputs: Sequence[Any]) -> Prediction:
        mentions = []
        for start, end, entity, guesses in (mention for found, _ in outputs for mention in found):
            assert self.tables is not None
            graph, place = self.tables.graph, {"text": record.text[start:end], "start": start, "end": end}
            names = {"entity": graph.entities[entity], "type": graph.type_names[graph.types[entity]]}
            mentions.append(place | names | {"neighbours": guesses})
        return {"text": record.text, "mentions": mentions, "sums": scoring.added(sums for _, sums in outputs)}

    def score(self, records: Sequence[Passage], predictions: Sequence[Prediction]) -> Scores:
        return scoring.score(self.loss_weights, predictions)

    def review(self, records: Sequence[Passage], predictions: Sequence[Prediction], metric: str) -> Iterator[Review]:
        return (scoring.review(self, row, metric) for row in predictions)

    def definition(self, metric: str) -> str:
        return scoring.definition(self, metric, self.limit, self.pretrained.tokenizer_digest())

    def baselines(self, train: Sequence[Passage]) -> dict[str, Baseline]:
        return scoring.ranking_baselines() if "neighbour" in self.terms else {}

    def metrics(self) -> dict[str, bool]:
        return scoring.metrics(self)

    # Export

    def check_export(self, format: str) -> None:
        if format != "hf":
            raise ConfigError(f"A pre-trained encoder has no export to format={format}. Use format=hf.")

    def usage(self, format: str) -> Usage:
        return usage_of(self)

    def comparable(self, outputs: Outputs) -> Tensor:
        return outputs.losses

    def write_plain(self, model: TaskModel, folder: Path) -> None:
        """transformers sees the plain encoder. The new weights lie beside it, for `predict` and `evaluate`."""
        super().write_plain(model, folder)
        save_file(
            {name: x.detach() for name, x in model.named_parameters() if model.group_of(name)}, folder / NEW_WEIGHTS
        )

    def read_plain(self, model: TaskModel, folder: Path) -> None:
        weights = load_file(folder / NEW_WEIGHTS)
        for name, weight in model.named_parameters():
            if model.group_of(name):
                weight.data.copy_(weights[name])
