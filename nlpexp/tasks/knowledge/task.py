"""The knowledge pre-training task."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from safetensors.torch import load_file, save_file
from torch import Tensor

from nlpexp.data.cache import Example, Examples
from nlpexp.data.findings import Findings
from nlpexp.data.graph.linking import spans_of
from nlpexp.data.graph.tables import Knowledge
from nlpexp.data.rows import Field, Row
from nlpexp.data.sources import Source
from nlpexp.errors import ConfigError, DataError
from nlpexp.models.backbone import Backbone
from nlpexp.models.inserts.infusion import Infused
from nlpexp.models.pretrained import Head
from nlpexp.tasks.base import Batch, Task, TaskModel
from nlpexp.tasks.frame import room_beside
from nlpexp.tasks.knowledge.batches import PLACES, Collator, fixed_draws
from nlpexp.tasks.knowledge.encoding import CHINESE, Passage, PassageEncoder
from nlpexp.tasks.knowledge.masking import Masker
from nlpexp.tasks.knowledge.models import NEW, Outputs, Pretrainer
from nlpexp.tasks.knowledge.neighbours import RANKINGS, Neighbours
from nlpexp.tasks.knowledge.supply import GRAPH_FILES, Supply
from nlpexp.tasks.protocols import Exportable
from nlpexp.tasks.shapes import Baseline, BatchRng, Prediction, Review, Scores, Share

log = logging.getLogger(__name__)

ENCODE_BATCH = 200
OWN_WEIGHTS = "knowledge_weights.safetensors"


@dataclass(kw_only=True)
class KnowledgePretraining(Task[Passage], Exportable):
    name: ClassVar[str] = "knowledge"
    streams = is_backbone = True
    fields = (Field("text", aliases=("passage", "content", "sentence"), required=True, content="text"),)
    side_files = GRAPH_FILES

    knowledge: bool = True
    """False turns off all that needs the graph, whatever the switches below say."""
    min_characters: NonNegativeInt = 0
    min_chinese_share: Share = 0.0

    mask_share: Share = 0.15
    max_masked: PositiveInt = 72
    whole_words: bool = True
    whole_mentions: bool = True
    sentence_order: bool = True
    common_masks: bool = False
    """Tokens and order are scored under the masks of a run without a graph, so that the two can be compared."""

    neighbours: PositiveInt = 10
    ranking: Literal["personalised", "global"] = "personalised"
    graph_width: PositiveInt = 100
    transr_epochs: NonNegativeInt = 50

    infusion: bool = True
    infusion_layer: PositiveInt | None = None
    type_attention: bool = True
    node_attention: bool = True
    gate: bool = True
    inject_share: Share = 0.5

    neighbour_weight: NonNegativeFloat = 2.0
    mention_weight: NonNegativeFloat = 4.0
    tag_weight: NonNegativeFloat = 0.0
    """Of telling, for each token, the type of its mention and its place there."""
    negatives: PositiveInt = 35
    cosine_scale: PositiveFloat = 10.0
    opening_share: Share = 0.05
    new_lr: PositiveFloat = 1e-3

    def __post_init__(self) -> None:
        wanted = {"token": True, "order": self.sentence_order}
        wanted |= {"neighbour": self.knowledge and self.neighbour_weight > 0}
        wanted |= {"mention": self.knowledge and self.mention_weight > 0}
        wanted |= {"tag": self.knowledge and self.tag_weight > 0}
        self.terms = [term for term, on in wanted.items() if on]
        self.injects = self.knowledge and self.infusion
        self.tables: Knowledge | None = None
        self._supply: Supply | None = None  # set in training only
        self._state: dict[str, Any] = {}
        self._earlier: Knowledge | None = None

    # The graph

    def arrange(self, splits: dict[str, Any], findings: Mapping[str, Findings], source: Source) -> None:
        if self.knowledge:
            options: dict[str, Any] = {"width": self.graph_width, "cache_dir": self.cache_dir}
            self._supply = Supply.read(source, findings["train"], personalised=self.ranking != "global", **options)

    def fit(self, train: Sequence[Passage], findings: Findings) -> None:
        if self.pretrained.parent:
            raise ConfigError("A knowledge run cannot be pre-trained again as it is. Export it with format=hf first.")
        if self.pretrained.tokenizer.mask_token_id is None:
            raise ConfigError(f"{self.pretrained.name} has no mask token. Choose a masked language model.")
        if self._supply:
            survey = self._supply.survey(train, self.neighbours)
            self.tables = Knowledge(self._supply.graph, survey.counts, survey.neighbours, self._infusion_settings())
            self._state["coverage"] = survey.coverage
            if not survey.counts.any():
                message = "No entity of the graph occurs in the corpus, so it teaches nothing; check dataset.triples"
                findings.add("no_mentions", train[0].place, message)
        self._equip()

    def _infusion_settings(self) -> dict[str, Any] | None:
        depth = self.pretrained.config.num_hidden_layers
        if self.injects and (self.infusion_layer or 0) > depth:
            raise ConfigError(
                f"task.infusion_layer={self.infusion_layer}, and {self.pretrained.name} has {depth} layers. Lower it."
            )
        settings = {key: getattr(self, key) for key in ("graph_width", "type_attention", "node_attention", "gate")}
        return settings | {"layer": self.infusion_layer or max(1, depth * 10 // 12)} if self.injects else None

    def _vectors(self) -> Mapping[str, np.ndarray]:
        needed = self.injects or "neighbour" in self.terms
        return self._supply.vectors(self.transr_epochs) if self._supply and needed else {}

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
        self._equip()

    def _equip(self) -> None:
        tokenizer, tables = self.pretrained.tokenizer, self.tables
        masker = Masker(self.mask_share, self.max_masked, self.whole_mentions, self.inject_share * self.injects)
        neighbours = Neighbours(tables) if tables and "neighbour" in self.terms else None
        types = tables.graph.types if tables and "tag" in self.terms else None
        self.collator = Collator(tokenizer, masker, neighbours, self.negatives, self.terms, types)
        self.frame_size = len(self.collator.pair if self.sentence_order else self.collator.single)
        room = room_beside(self.limit, self.frame_size, least=2)
        linker = tables.graph.linker if tables else None
        self.encoder = PassageEncoder(tokenizer, linker, room, self.whole_words)

    def processor_digest(self) -> str:
        return super().processor_digest() + (self._supply.digest() if self._supply else "")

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
        if len(text) >= max(1, self.min_characters) and (not least or len(CHINESE.findall(text)) >= least):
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
        cases = {
            "task.infusion is false": infusing * (not self.injects),
            "task.neighbour_weight is 0": asking * ("neighbour" not in self.terms),
            "dataset.vectors is given": ["transr_epochs"] * bool(self._supply and self._supply.given_vectors),
        }
        return {key: reason for reason, keys in cases.items() for key in keys}

    def describe(self) -> dict[str, Any]:
        return {"labels": self.tables.graph.type_names if self.tables else [], "graph": self._state.get("coverage")}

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
        return Batch({"batch": batch}, counts | {f"{term}_accuracy": counts[term] for term in self._with_accuracy()})

    # Model

    def _with_accuracy(self) -> list[str]:
        return [term for term in self.terms if term != "mention"]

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
        model = Pretrainer(backbone, self.terms, self.collator.neighbours, self.graph_width, self.cosine_scale, types)
        if vectors := self._vectors():
            model.start_from(vectors)
        return model

    def inherit(self, earlier: Any) -> None:
        self._earlier = earlier.tables

    def carry(self, name: str, old: Tensor, new: Tensor) -> Tensor:
        """The rows of entities, of relations and of types go by name."""
        if name.startswith("heads.tag.") and self._earlier and self.tables:
            before, joined = self._earlier.graph.type_names, new.clone()
            joined[0] = old[0]
            for own, rows in zip(self.tables.graph.type_names, joined[1:].split(PLACES), strict=True):
                if own in before:
                    rows.copy_(old[1:].split(PLACES)[before.index(own)])
            return joined
        kind = "entities" if name.endswith("entities.weight") else "relations" if name.endswith(".products") else None
        if not (kind and self._earlier and self.tables and old.shape[1:] == new.shape[1:]):
            return super().carry(name, old, new)
        row_of = {own: row for row, own in enumerate(getattr(self._earlier.graph, kind))}
        names = getattr(self.tables.graph, kind)
        places, joined = [place for place, own in enumerate(names) if own in row_of], new.clone()
        joined[places] = old[[row_of[names[place]] for place in places]]
        log.info("Of %d %s, %d keep what init_from has learned", len(names), kind, len(places))
        return joined

    def term_weights(self) -> dict[str, float]:
        weights = {"neighbour": self.neighbour_weight, "mention": self.mention_weight, "tag": self.tag_weight}
        return weights | {f"{term}_accuracy": 0.0 for term in self._with_accuracy()}

    def peak_rates(self, done: float) -> dict[str, float]:
        has_new_weights = self.injects or len(self.terms) > 1
        return {NEW: self.new_lr} | ({"": 0.0} if has_new_weights and done <= self.opening_share else {})

    # Prediction

    def split(self, examples: Sequence[Example], outputs: Outputs) -> Sequence[Any]:
        items, number = [], 0
        for index, example in enumerate(examples):
            values = {name: own[owners == index].tolist() for name, (own, owners) in outputs.items.items()}
            mentions = []
            for (start, end), entity in zip(
                example["spans"].reshape(-1, 2), spans_of(example["links"])[:, 2], strict=True
            ):
                answers, number = outputs.answers.get(number, []), number + 1
                mentions.append((int(start), int(end), int(entity), [guess for guess, _ in answers]))
                for name, ranks in (item for _, by_ranking in answers for item in by_ranking.items()):
                    values.setdefault(f"{name}_mrr", []).extend(1 / rank for rank in ranks)
                    values.setdefault(f"{name}_hits@10", []).extend(rank <= 10 for rank in ranks)
            items.append((mentions, {name: (sum(own), len(own)) for name, own in values.items()}))
        return items

    def decode(self, record: Passage, outputs: Sequence[Any]) -> Prediction:
        mentions = []
        for start, end, entity, guesses in (mention for found, _ in outputs for mention in found):
            assert self.tables is not None
            graph, place = self.tables.graph, {"text": record.text[start:end], "start": start, "end": end}
            names = {"entity": graph.entities[entity], "type": graph.type_names[graph.types[entity]]}
            mentions.append(place | names | {"neighbours": guesses})
        return {"text": record.text, "mentions": mentions, "sums": _added([sums for _, sums in outputs])}

    def score(self, records: Sequence[Passage], predictions: Sequence[Prediction]) -> Scores:
        """A term with no target is zero."""
        means = {
            name: total / max(1, count) for name, (total, count) in _added([r["sums"] for r in predictions]).items()
        }
        loss = sum(self.term_weights().get(term, 1.0) * means[term] for term in self.terms)
        return {"loss": loss} | {f"{name}_loss" if name in self.terms else name: mean for name, mean in means.items()}

    def review(self, records: Sequence[Passage], predictions: Sequence[Prediction], metric: str) -> Iterator[Review]:
        terms = {term: self.term_weights().get(term, 1.0) for term in self.terms}
        weights = terms if metric == "loss" else {metric.removesuffix("_loss"): 1.0}
        for row in predictions:
            sums = [
                (weight * row["sums"].get(n, [0])[0], row["sums"].get(n, [0, 0])[1]) for n, weight in weights.items()
            ]
            own = sum(total / max(1, count) for total, count in sums)
            merit = own if self.metrics()[metric] else -own
            yield Review([number for pair in sums for number in pair], merit, row["text"], "", f"{metric} {own:.3f}")

    def definition(self, metric: str) -> str:
        term, weights = metric.partition("_")[0], self.term_weights()
        if metric == "loss":
            return " + ".join(f"{weights.get(own, 1):g} * {self.definition(f'{own}_loss')}" for own in self.terms)
        keys = ["mask_share", "max_masked", "whole_words", "sentence_order", "limit"]
        if self.knowledge and not (self.common_masks and term in ("token", "order")):
            keys += ["whole_mentions", "inject_share"]
        keys += {"neighbour": ["neighbours", "ranking", "negatives"], "mention": ["graph_width"]}.get(term, [])
        settings = [f"{key}={getattr(self, key)}" for key in keys] + [self.pretrained.tokenizer_digest()[:8]]
        return f"{term}({', '.join(settings)})"

    def baselines(self, train: Sequence[Passage]) -> dict[str, Baseline]:
        """Prediction has ranked the neighbours by these too."""
        scores = ("neighbour_mrr", "neighbour_hits@10")

        def ranked_by(ranking: str, _records: Any, rows: Sequence[Prediction]) -> list[Prediction]:
            sources = {name: name.replace("neighbour", ranking) for name in scores}
            return [
                row
                | {
                    "sums": row["sums"]
                    | {name: row["sums"][own] for name, own in sources.items() if own in row["sums"]}
                }
                for row in rows
            ]

        others = RANKINGS[1:] if "neighbour" in self.terms else ()
        return {ranking: Baseline(partial(ranked_by, ranking), scores) for ranking in others}

    def metrics(self) -> dict[str, bool]:
        falling = ["loss", *(f"{term}_loss" for term in self.terms)]
        rising = [f"{term}_accuracy" for term in self._with_accuracy()]
        rising += ["neighbour_mrr", "neighbour_hits@10"] * ("neighbour" in self.terms)
        return dict.fromkeys(falling, False) | dict.fromkeys(rising, True)

    # Export

    def check_export(self, format: str) -> None:
        if format != "hf":
            raise ConfigError("A pre-trained encoder has no one output to export as ONNX. Use format=hf.")

    def comparable(self, outputs: Outputs) -> Tensor:
        return outputs.losses

    def write_plain(self, model: TaskModel, folder: Path) -> None:
        """transformers sees the plain encoder. The new weights lie beside it, for `predict` and `evaluate`."""
        super().write_plain(model, folder)
        save_file(
            {name: x.detach() for name, x in model.named_parameters() if model.group_of(name)}, folder / OWN_WEIGHTS
        )

    def read_plain(self, model: TaskModel, folder: Path) -> None:
        weights = load_file(folder / OWN_WEIGHTS)
        for name, weight in model.named_parameters():
            if model.group_of(name):
                weight.data.copy_(weights[name])


def _added(tables: Sequence[Mapping[str, Sequence[float]]]) -> dict[str, list[float]]:
    totals: dict[str, list[float]] = defaultdict(lambda: [0, 0])
    for name, (total, count) in (item for table in tables for item in table.items()):
        totals[name] = [totals[name][0] + total, totals[name][1] + count]
    return {name: [round(total, 5), count] for name, (total, count) in totals.items()}
