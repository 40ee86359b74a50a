"""The notes task."""

import math
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from annotated_types import Len, MinLen
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from nlpexp.data.cache import Example
from nlpexp.data.findings import Findings
from nlpexp.data.rows import Row, Table
from nlpexp.data.sources import Source
from nlpexp.errors import ConfigError, DataError
from nlpexp.models.backbone import Backbone
from nlpexp.models.causal import CausalBackbone
from nlpexp.models.pretrained import Head, Pretrained
from nlpexp.tasks.base import Batch, Draws, Prediction, Review, Scores, Share, Task, TaskModel, note_unseen
from nlpexp.tasks.notes import baselines, batches, export, layouts, retrieval, scoring
from nlpexp.tasks.notes.models import NoteModel, Outputs, contrastive_loss
from nlpexp.tasks.notes.pairs import LOG_FIELDS, mine_pairs, read_pairs, take_listed_pairs
from nlpexp.tasks.notes.prompts import MARKER, WORDINGS, Prompts, check_template
from nlpexp.tasks.notes.records import FIELDS, Content, Note, read_note
from nlpexp.tasks.notes.splitting import require_unique, split_by_pairs
from nlpexp.tasks.protocols import (
    Baselined,
    Checking,
    Continuing,
    Coupled,
    Exportable,
    Generating,
    Labelled,
    Learning,
    OwnBackbone,
    Pooled,
    Predicting,
    Reviewed,
    SideFiles,
    Weighted,
)
from nlpexp.tasks.shapes import Baseline

LARGE_POOL = 1000  # below it recall@100 is too often 1 to select on
PAIR_KEYS = {"train": "pairs", "dev": "dev_pairs", "test": "test_pairs"}


@dataclass(kw_only=True)
class Notes(
    Task[Note],
    Learning,
    Labelled,
    Checking,
    SideFiles,
    Baselined,
    Continuing,
    OwnBackbone,
    Weighted,
    Coupled,
    Predicting,
    Pooled,
    Generating,
    Reviewed,
    Exportable,
):
    """`max_length` limits the prompt, and `max_new_tokens` its answer."""

    name: ClassVar[str] = "notes"
    fields = FIELDS
    side_files = ("pairs", "dev_pairs", "test_pairs", "interactions")
    side_fields = LOG_FIELDS
    advice = "more of each note (task.body_tokens), larger batches, or more pairs"
    keeps_in_step = True
    probes = ("A note", "A much longer note, about a walk in the hills and what to bring on it", "周末去爬山")
    adjustable = (
        *("constrain_categories", "tag_count", "max_new_tokens", "num_beams", "do_sample", "temperature"),
        *("top_k", "top_p", "repetition_penalty", "sample_seed", "neighbours", "recall_at"),
    )

    language: Literal["auto", "zh", "en"] = "auto"
    category_template: str | None = None
    tags_template: str | None = None
    title_tokens: NonNegativeInt = 32
    body_tokens: NonNegativeInt = 80
    tag_separator: str | None = None
    category_levels: PositiveInt = 2
    pair_scores: Annotated[list[NonNegativeFloat], Len(2, 2)] = field(default_factory=lambda: [0.01, 30.0])
    partners_per_note: PositiveInt = 10

    contrastive: bool = True
    dimensions: PositiveInt | None = 128
    log_scale: float = 3.0
    generation_weight: NonNegativeFloat = 0.01
    tag_rate: Share = 0.4
    max_tags: PositiveInt = 5

    constrain_categories: bool = True
    tag_count: NonNegativeInt | None = None
    max_new_tokens: PositiveInt = 64
    num_beams: PositiveInt = 1
    do_sample: bool = False
    temperature: PositiveFloat = 1.0
    top_k: NonNegativeInt = 0
    top_p: Share = 1.0
    repetition_penalty: PositiveFloat = 1.0
    sample_seed: NonNegativeInt = 0
    neighbours: NonNegativeInt = 10
    recall_at: Annotated[list[PositiveInt], MinLen(1)] = field(default_factory=lambda: [1, 10, 100, 1000])

    def __post_init__(self) -> None:
        check_template("category_template", self.category_template)
        check_template("tags_template", self.tags_template)
        if not self.do_sample and (self.temperature, self.top_k, self.top_p) != (1, 0, 1):
            raise ConfigError("task.temperature, .top_k and .top_p do nothing unless task.do_sample=true. Add it.")
        self._mines = False
        self._earlier: dict[str, Any] = {}
        self.pool_size = 0
        """The notes that dev's pairs are ranked among; 0 without pairs."""

    def bind(self, pretrained: Pretrained, extra_tokens: int) -> None:
        pretrained.require("causal_lm")
        room = (pretrained.max_length or np.inf) - extra_tokens - self.max_new_tokens
        if room < (self.max_length or 1):
            raise ConfigError(
                f"A prompt and its answer do not fit in the {pretrained.max_length} positions of {pretrained.name}. "
                "Lower task.max_length or task.max_new_tokens."
            )
        super().bind(pretrained, extra_tokens + self.max_new_tokens)

    # Data

    def read(self, row: Row, id: str | int, findings: Findings) -> Note:
        return read_note(row, id, separator=self.tag_separator, levels=self.category_levels)

    def shorthand(self, value: Any) -> dict[str, Any]:
        return {"title": value}

    def as_row(self, record: Note) -> dict[str, Any]:
        note = record.content
        return {"id": record.id, "title": note.title, "body": note.body, "tags": note.tags, "category": note.category}

    def stratum(self, record: Note) -> Hashable:
        return record.content.category

    def content_of(self, record: Note) -> tuple[Any, Any]:
        note = record.content
        return (note.title, note.body, record.partner and record.partner.key), (note.tags, note.category)

    def arrange(self, splits: dict[str, list[Note]], findings: Mapping[str, Findings], source: Source) -> None:
        everyone = [note for notes in splits.values() for note in notes]
        known = dict.fromkeys(note.content.key for note in everyone)
        pairs = {
            name: read_pairs(tables, known, findings[name])
            for name, key in PAIR_KEYS.items()
            if (tables := source.side_tables(key))
        }
        training = [*pairs.pop("train", ()), *take_listed_pairs(everyone, known, findings["train"])]
        if tables := source.side_tables("interactions"):
            self._mines = True
            rules: dict[str, Any] = {"bounds": tuple(self.pair_scores), "per_note": self.partners_per_note}
            training += mine_pairs(tables, known, source.columns, findings["train"], **rules)
        if not training:
            if pairs:
                raise ConfigError("There are held-out pairs but none to train on. Set dataset.pairs or .interactions.")
            message = "There are no pairs, so only generation trains; for retrieval, set dataset.pairs or .interactions"
            findings["train"].add("no_pairs", splits["train"][0].place if splits["train"] else "train", message)
            return
        for notes in splits.values():
            require_unique(notes)
        pairs["train"] = list({pair[:2]: pair for pair in training}.values())
        splits |= split_by_pairs(splits, pairs, findings, share=source.dev_share, seed=source.dev_seed)
        self.pool_size = len(splits["dev"]) * any(note.related for note in splits["dev"])

    def link(self, records: Sequence[Note], tables: Sequence[Table], findings: Findings) -> None:
        require_unique(records)
        notes = {note.content.key: note for note in records}
        for query, partner, _ in read_pairs(tables, notes, findings):
            notes[query].labelled = True
            notes[query].related += [partner] * (partner not in notes[query].related)

    def inherit(self, earlier: Any) -> None:
        self._earlier = earlier.state()

    def fit(self, train: Sequence[Note], findings: Findings) -> None:
        notes = _distinct_notes(train)
        text = "".join(note.title + note.body[:100] for note in notes[:1000])
        is_chinese = 5 * len(re.findall("[\u4e00-\u9fff]", text)) > len(text)
        usual_language = self._earlier.get("language", "zh" if is_chinese else "en")
        counts = [len(note.tags) for note in notes if note.tags]
        self.related = {frozenset((record.content.key, *record.related)) for record in train if record.partner}
        self.load_state(
            {
                "language": usual_language if self.language == "auto" else self.language,
                "categories": sorted({*self._earlier.get("categories", ()), *(note.category for note in notes)} - {""}),
                "usual_tags": min(self.max_tags, int(np.median(counts)))
                if counts
                else self._earlier.get("usual_tags", 0),
                "contrasts": self.contrastive and bool(self.related),
                "pool_size": self.pool_size,
                "vocabulary": min(len(self.pretrained.tokenizer), self.pretrained.config.vocab_size),
            }
        )
        if not (self.coupled or self.categories or counts):
            raise DataError("The notes have no tags, categories or pairs to learn from. Check dataset.columns.")

    def state(self) -> dict[str, Any]:
        return self._state

    def load_state(self, state: dict[str, Any]) -> None:
        self._state, self.categories, self.coupled = state, state["categories"], state["contrasts"]
        own = {"category": self.category_template, "tags": self.tags_template}
        wording = replace(WORDINGS[state["language"]], **{key: text for key, text in own.items() if text})
        sizes = (self.limit, self.title_tokens, self.body_tokens, self.max_new_tokens)
        self.prompts = Prompts(self.pretrained.tokenizer, wording, state["vocabulary"], *sizes)
        for category in self.categories:
            if (size := len(self.prompts.answer([category]))) > self.max_new_tokens:
                raise ConfigError(f"The category {category!r:.60} takes {size} tokens. Raise task.max_new_tokens.")
        keys = ["max_new_tokens", "num_beams", "do_sample", "repetition_penalty"]
        options = {key: getattr(self, key) for key in keys + ["temperature", "top_k", "top_p"] * self.do_sample}
        count = state["usual_tags"] if self.tag_count is None else self.tag_count
        self.asker = batches.Asker(
            self.prompts, self.categories, self.constrain_categories, count, options, self.sample_seed
        )

    def inspect(self, records: Sequence[Note], findings: Findings) -> None:
        known = {"", *self.categories}
        for note in records:
            if note.content.category not in known and not note.context:
                note_unseen(findings, note.place, f"category {note.content.category}")

    def idle_keys(self) -> dict[str, str]:
        tagged = self._state["usual_tags"]
        cases = {
            "there is no dataset.interactions": ["pair_scores", "partners_per_note"] * (not self._mines),
            "there is no contrastive loss": ["dimensions", "log_scale", "generation_weight"] * (not self.coupled),
            "the notes have no categories": ["constrain_categories", "category_levels"] * (not self.categories),
            "the notes have no tags": ["tag_rate", "max_tags"] * (not tagged),
            "it is for task.do_sample=true": ["sample_seed"] * (not self.do_sample),
        }
        return {key: reason for reason, keys in cases.items() for key in keys}

    def describe(self) -> dict[str, Any]:
        return {"labels": self.categories, "language": self._state["language"]}

    def encode(self, records: Sequence[Note], findings: Findings) -> Iterator[Example]:
        done: dict[Content, tuple[Content, int]] = {}  # a note may be in many pairs
        for number, record in enumerate(records):
            if record.partner is None:
                done.clear()
            for note in _notes_of(record):
                if note not in done:
                    short, lost = self.prompts.shorten(note)
                    answer = self.prompts.answer([short.category]) if short.category else []
                    done[note] = short, len(self.prompts.build(short)[0]) + len(answer)
                    if lost:
                        message = "Notes are shortened to task.title_tokens, .body_tokens and .max_length"
                        findings.add("truncated", record.place, message)
            notes, lengths = zip(*(done[note] for note in _notes_of(record)), strict=True)
            yield {"record": number, "length": sum(lengths), "notes": batches.pack(notes), "asked": not record.context}

    def show(self, example: Example) -> str:
        shown = []
        for note in batches.unpack(example):
            ids, position = self.prompts.build(note)
            halves = (self.pretrained.tokenizer.decode(part) for part in (ids[: position + 1], ids[position + 2 :]))
            shown.append(f"{MARKER.join(halves)}  ->  {note.category}")
        return "\n".join(shown)

    def collate(self, examples: Sequence[Example], draws: Draws | None) -> Batch:
        if draws is None:
            return self.asker.batch(examples)
        batch = batches.training_batch(examples, draws, self.prompts, self.tag_rate, self.max_tags)
        batch.counts |= {"contrastive": 2 * len(examples)} if self.coupled else {}
        return batch

    # Model

    def backbone_kind(self) -> tuple[Head, dict[str, Any]]:
        return "causal_lm", {}

    def make_backbone(self, model: Any, missing: set[str]) -> Backbone:
        return CausalBackbone(model, self.pretrained, missing)

    def build(self, backbone: Any) -> TaskModel:
        dimensions, log_scale = (self.dimensions, float(self.log_scale)) if self.coupled else (None, None)
        return NoteModel(backbone, self.prompts.marker_id, dimensions, log_scale)

    def term_weights(self) -> dict[str, float]:
        total = 1 + self.generation_weight
        return {"contrastive": 1 / total, "generation": self.generation_weight / total} if self.coupled else {}

    def couple(self, shared: Tensor, examples: Sequence[Example]) -> dict[str, Tensor]:
        return {"contrastive": contrastive_loss(shared, batches.false_negatives(examples, self.related))}

    # Prediction

    def split(self, examples: Sequence[Example], outputs: Outputs) -> Sequence[Any]:
        categories, tags = map(self.asker.category, outputs.categories), map(self.asker.tags, outputs.tags)
        return [
            {"category": next(categories, None), "tags": next(tags, []), "vector": vector}
            if example["asked"]
            else {"vector": vector}
            for example, vector in zip(examples, outputs.vectors.cpu().numpy(), strict=True)
        ]

    def answers(self, examples: Sequence[Example], outputs: Outputs) -> tuple[Tensor, list[Any]]:
        return outputs.vectors, [(row["category"], row["tags"][:1]) for row in self.split(examples, outputs)]

    def decode(self, record: Note, outputs: Sequence[Any]) -> Prediction:
        return outputs[0]

    def relate(self, records: Sequence[Note], predictions: Sequence[Prediction]) -> np.ndarray:
        return retrieval.relate(records, predictions, self.neighbours)

    def score(self, records: Sequence[Note], predictions: Sequence[Prediction]) -> Scores:
        rows = list(zip((record.content for record in records), predictions, strict=True))
        scores: Scores = {}
        if ranks := [partner["rank"] for row in predictions for partner in row["related"]]:
            scores |= scoring.score_ranks(ranks, self.recall_at)
        if named := [(note.category, row["category"]) for note, row in rows if note.category and self.categories]:
            scores |= scoring.score_categories([a for a, _ in named], [b for _, b in named], self.categories)
        if each := [scoring.score_tags(n.tags, row["tags"]) for n, row in rows if n.tags and self.asker.tag_count]:
            scores |= {name: float(np.mean([own[name] for own in each])) for name in scoring.TAG_SCORES}
        return scores

    def review(self, records: Sequence[Note], predictions: Sequence[Prediction], metric: str) -> Iterator[Review]:
        for record, row in zip(records, predictions, strict=True):
            note, ranks = record.content, [partner["rank"] for partner in row["related"]]
            if metric == "accuracy":
                count, shown = int(bool(note.category)), (note.category, row["category"])
            elif metric in scoring.TAG_SCORES:
                count, shown = int(bool(note.tags)), (", ".join(note.tags), ", ".join(row["tags"]))
            else:
                count, shown = len(ranks), (", ".join(record.related), f"at ranks {', '.join(map(str, ranks))}")
            total = count and count * self.score([record], [row])[metric]
            yield Review([total, count], total, note.title, *shown)

    def baselines(self, train: Sequence[Note]) -> dict[str, Baseline]:
        return baselines.baselines(_distinct_notes(train), self.asker.tag_count)

    def chance(self, train: Sequence[Note], batch_size: int) -> dict[str, float]:
        return {"contrastive": math.log(2 * min(batch_size, len(train)) - 1)} if self.coupled else {}

    def metrics(self) -> dict[str, bool]:
        size = self._state["pool_size"]
        ranked = ["recall@100"] * (size >= LARGE_POOL and 100 in self.recall_at)
        ranked += ["mrr", *(f"recall@{k}" for k in self.recall_at)]
        written = ["accuracy"] * bool(self.categories) + [*scoring.TAG_SCORES] * bool(self.asker.tag_count)
        ranked = ranked if size else []
        return dict.fromkeys([*ranked, *written] if self.coupled else [*written, *ranked], True)

    def layouts(self) -> dict[str, Callable[[Sequence[Note], Sequence[Prediction]], str]]:
        kinds = {"generation_category": "category", "generation_tags": "tags", "generation_topic": "tags"}
        return {name: partial(layouts.two_columns, kind, self.prompts.wording.joint) for name, kind in kinds.items()}

    # Export

    def check_export(self, format: str) -> None:
        if format != "hf":
            raise ConfigError("task=notes generates text step by step, which one ONNX graph cannot. Use format=hf.")

    def comparable(self, outputs: Outputs) -> Tensor:
        return 10 * outputs.vectors  # unit vectors, brought to the size of logits

    def write_plain(self, model: Any, folder: Path) -> None:
        export.write_plain(model, self.pretrained, self.prompts, folder)

    def read_plain(self, model: Any, folder: Path) -> None:
        export.read_plain(model, folder)


def _notes_of(record: Note) -> list[Content]:
    return [record.content, record.partner] if record.partner else [record.content]


def _distinct_notes(train: Sequence[Note]) -> list[Content]:
    if train[0].partner is None:  # ids need not be unique then
        return [record.content for record in train]
    return list({note.key: note for record in train for note in _notes_of(record)}.values())
