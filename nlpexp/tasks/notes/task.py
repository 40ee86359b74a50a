"""The notes task."""

import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from nlpexp.data.cache import Example, Examples
from nlpexp.data.findings import Findings
from nlpexp.errors import ConfigError, DataError
from nlpexp.models.backbone import Backbone
from nlpexp.models.causal import CausalBackbone
from nlpexp.models.encoder import EncoderBackbone, SentenceEncoder
from nlpexp.models.pretrained import Head, Pretrained
from nlpexp.tasks.base import Batch, TaskModel
from nlpexp.tasks.notes import baselines, batches, export, labels, layouts, mining, scoring, start
from nlpexp.tasks.notes.chooser import Chooser
from nlpexp.tasks.notes.method import Method
from nlpexp.tasks.notes.models import FITTED, contrastive_loss
from nlpexp.tasks.notes.prompts import WORDINGS
from nlpexp.tasks.notes.ranking import Ranker
from nlpexp.tasks.notes.records import Content, Note, distinct_notes
from nlpexp.tasks.notes.relating import Relating
from nlpexp.tasks.notes.settings import DECODING
from nlpexp.tasks.notes.writer import Writer
from nlpexp.tasks.protocols import Coupled, Generating, Traceable
from nlpexp.tasks.shapes import Baseline, BatchRng, Graph, Prediction, Review, Scores, note_unseen

log = logging.getLogger(__name__)

LARGE_POOL = 1000  # below it recall@100 is too often 1 to select on
FITTED_RATE = 1e-4  # at an adapter's rate, these weights would soon know the training pairs by heart


@dataclass(kw_only=True)
class Notes(Relating, Coupled, Generating, Traceable):
    """`max_length` limits the prompt, and `max_new_tokens` its answer."""

    name: ClassVar[str] = "notes"
    advice = "a sentence encoder (model=all_minilm_l6_v2), larger batches, or more pairs"
    keeps_in_step = True
    probes = ("A note", "A much longer note, about a walk in the hills and what to bring on it", "周末去爬山")
    adjustable = (*DECODING, "tag_count", "correct_prior", "neighbours", "recall_at", "lexical_weight", "link_weight")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._earlier: dict[str, Any] = {}

    def bind(self, pretrained: Pretrained, extra_tokens: int) -> None:
        self.writes = not pretrained.is_text_encoder
        if self.writes:
            pretrained.require("causal_lm")
            if self.pooling == "first":
                raise ConfigError("task.pooling=first: a causal model's first token sees no text. Use mean.")
            if (pretrained.max_length or np.inf) - extra_tokens - self.max_new_tokens < (self.max_length or 1):
                raise ConfigError(
                    f"A prompt and its answer do not fit in the {pretrained.max_length} positions of "
                    f"{pretrained.name}. Lower task.max_length or task.max_new_tokens."
                )
        elif self.pooling == "mean_and_input":
            raise ConfigError("task.pooling=mean_and_input is for causal models. Use mean.")
        super().bind(pretrained, extra_tokens + self.max_new_tokens * self.writes)

    # Data

    def inherit(self, earlier: Any) -> None:
        self._earlier = earlier.state()

    def fit(self, train: Sequence[Note], findings: Findings) -> None:
        notes, old, self._train = distinct_notes(train), self._earlier, train
        text = "".join(note.title + note.body[:100] for note in notes[:1000])
        is_chinese = 5 * len(re.findall("[\u4e00-\u9fff]", text)) > len(text)
        usual_language = old.get("language", "zh" if is_chinese else "en")
        counts = [len(note.tags) for note in notes if note.tags]
        links = [(record.content, record.partner) for record in train if record.partner]
        self.related = {frozenset(note.key for note in pair) for pair in links}
        self._pair_counts = Counter(note.key for pair in links for note in pair if self.keep_popularity)
        self._tag_partners = mining.tag_partners(notes) if self.own_pairs and self.contrastive and not links else []
        self.related |= {
            frozenset((a.key, notes[b].key)) for a, some in zip(notes, self._tag_partners, strict=False) for b in some
        }
        seeks_bodies = any(record.seeks_body for record in train)
        # As the model meets them: a note counts once for each of its pairs.
        trained = Counter(note.category for record in train for note in record.members() if note.category)
        mixes = bool(self.lexical_weight or self.link_weight)
        state = {
            "language": usual_language if self.language == "auto" else self.language,
            "categories": list(dict.fromkeys([*old.get("categories", ()), *sorted(trained)])),
            "shifts": labels.prior_shifts(trained, self.shifted) if self.shifted else {},
            "tags": labels.common_tags(notes, old.get("tags", ())),
            "tags_recur": labels.tags_recur(notes),
            "usual_tags": min(self.max_tags, int(np.median(counts))) if counts else old.get("usual_tags", 0),
            "contrasts": self.contrastive and bool(self.related or seeks_bodies),
            "own_pairs": not links and bool(self.related or seeks_bodies),
            "seeks_bodies": seeks_bodies,
            "pool_size": self.pool_size,
            "vocabulary": min(len(self.pretrained.tokenizer), self.pretrained.config.vocab_size),
            "ranker": asdict(Ranker.fit(notes, links, word_pairs=is_chinese)) if mixes else None,
        }
        self.load_state(state | self._usage(contrasts=state["contrasts"]))
        if not (self.coupled or self.categories or counts):
            raise DataError("The notes have no tags, categories or pairs to learn from. Check dataset.columns.")

    def _usage(self, *, contrasts: Any) -> dict[str, Any]:
        """How the model is to be pooled and prompted."""
        own = None if self.writes else SentenceEncoder.of(self.pretrained)
        is_fitted = self.writes and contrasts and self.fitted_start and self.dimensions  # which weighs the two parts
        usual = own.pooling if own else "mean_and_input" if is_fitted else "mean"
        pooling = self.pooling if self.pooling != "auto" else self._earlier.get("pooling", usual)
        if pooling is None:
            raise ConfigError(f"{self.pretrained.name} pools in a way that nlpexp lacks. Set task.pooling=mean.")
        if own and own.more_stages:
            log.warning("%s ends in a %s stage, which is left out", self.pretrained.name, own.more_stages[0])
        prompt = (own.prompt if own else "") if self.encoder_prompt is None else self.encoder_prompt
        return {"pooling": pooling, "prompt": prompt, "sentence_encoder": bool(own)}

    def state(self) -> dict[str, Any]:
        return self._state

    def load_state(self, state: dict[str, Any]) -> None:
        self.take_state(state)
        self.categories, self.coupled = state["categories"], state["contrasts"]
        self.method: Method = (Writer if self.writes else Chooser)(self, self.pretrained, self.limit, state)
        self.prompts = self.method.prompts
        if isinstance(self.method, Writer):
            self.asker = self.method.asker

    def regrouped(self, train: Sequence[Note]) -> Sequence[Note]:
        pairs = mining.own_pairs(train, self._tag_partners) if self._state["own_pairs"] else train
        if not (self.coupled and self.hard_negatives):
            return pairs
        return mining.with_negatives(pairs, distinct_notes(train), self.hard_negatives, self.given | self.related)

    def inspect(self, records: Sequence[Note], findings: Findings) -> None:
        known = {"", *self.categories}
        for note in records:
            if note.content.category not in known and not note.context:
                note_unseen(findings, note.place, f"category {note.content.category}")

    def idle_keys(self) -> dict[str, str]:
        tagged, is_linked = self._state["usual_tags"], self.ranker and self.ranker.has_links
        contrast = ["dimensions", "log_scale", "generation_weight", "hard_negatives", *["fitted_start"] * self.writes]
        cases = {
            "there is no dataset.interactions": ["pair_scores", "partners_per_note"] * (not self._mines),
            "there are given pairs": ["own_pairs"] * bool(self.given),
            "there are no given pairs": ["link_weight"] * bool(self.link_weight and not is_linked)
            + ["keep_popularity"] * (not (self.given and self.coupled)),
            "there is no contrastive loss": contrast * (not self.coupled),
            "dev's categories are like train's": ["correct_prior"] * (not self._state.get("shifts")),
            "the notes have no categories": ["constrain_categories", "category_levels"] * (not self.categories),
            "the notes have no tags": ["tag_rate", "max_tags", "constrain_tags"] * (not tagged),
            "it is for task.do_sample=true": ["sample_seed"] * (not self.do_sample),
            "the model is no encoder": ["encoder_prompt"] * self.writes,
            "an encoder writes nothing": [*DECODING, "category_template", "tags_template"] * (not self.writes),
        }
        return {key: reason for reason, keys in cases.items() for key in keys}

    def describe(self) -> dict[str, Any]:
        return {"labels": self.categories, "language": self._state["language"]}

    def encode(self, records: Sequence[Note], findings: Findings) -> Iterator[Example]:
        done: dict[Content, tuple[Content, int]] = {}  # a note may be in many pairs
        for number, record in enumerate(records):
            if record.partner is None:
                done.clear()
            members = record.members() + [*record.content.untagged().halves()] * record.seeks_body
            for note in members:
                if note not in done:
                    short, lost = self.prompts.shorten(note)
                    done[note] = short, self.method.length(short, asked=not (record.context or record.partner))
                    if lost and not (record.seeks_body and note is not record.content):
                        message = "Notes are shortened to task.title_tokens, .body_tokens and .max_length"
                        findings.add("truncated", record.place, message)
            notes, lengths = zip(*(done[note] for note in members), strict=True)
            flags = {"asked": not record.context, "halves": record.seeks_body}
            yield {"record": number, "length": sum(lengths), "notes": batches.pack(notes)} | flags

    def show(self, example: Example) -> str:
        return "\n".join(f"{self.method.show(note)}  ->  {note.category}" for note in batches.unpack(example))

    def collate(self, examples: Sequence[Example], batch_rng: BatchRng | None) -> Batch:
        if batch_rng is None:
            return self.method.asking_batch(examples)
        batch = self.method.training_batch(examples, batch_rng)
        batch.counts |= {"contrastive": 2 * len(examples)} if self.coupled else {}
        return batch

    # Model

    def backbone_kind(self) -> tuple[Head, dict[str, Any]]:
        return "causal_lm" if self.writes else "encoder", {}

    def make_backbone(self, model: Any, missing: set[str]) -> Backbone:
        return (CausalBackbone if self.writes else EncoderBackbone)(model, self.pretrained, missing)

    def build(self, backbone: Any) -> TaskModel:
        return self.method.build(backbone)

    def start(self, model: TaskModel, train: Examples) -> dict[str, Tensor]:
        if not self.fitted_start:
            return {}
        shuffled = [self._train[index] for index in np.random.default_rng(0).permutation(len(self._train))]
        return self.method.start(model, distinct_notes(shuffled)[: start.NOTES], self.related, self._earlier)

    def peak_rates(self, done: float) -> dict[str, float]:
        return {FITTED: FITTED_RATE} if self.fitted_start else {}

    def term_weights(self) -> dict[str, float]:
        total = 1 + self.generation_weight
        return {"contrastive": 1 / total, self.method.term: self.generation_weight / total} if self.coupled else {}

    def couple(self, shared: Tensor, examples: Sequence[Example]) -> dict[str, Tensor]:
        drawn = [self._pair_counts.get(note.key, 1) for example in examples for note in batches.unpack(example)]
        return {"contrastive": contrastive_loss(shared, batches.false_negatives(examples, self.related), drawn)}

    # Prediction

    def split(self, examples: Sequence[Example], outputs: Any) -> Sequence[Any]:
        answers, vectors, items = self.method.answers(examples, outputs), iter(outputs.vectors.cpu().numpy()), []
        for example in examples:
            item = (next(answers) if example["asked"] else {}) | {"vector": next(vectors)}
            items.append(item | ({"halves": list(islice(vectors, 2))} if example["halves"] else {}))
        return items

    def answers(self, examples: Sequence[Example], outputs: Any) -> tuple[Tensor, list[Any]]:
        if not self.writes:
            raise ConfigError("engine=deepspeed is for generation, which an encoder does not do. Use nproc alone.")
        return outputs.vectors, [(row["category"], row["tags"][:1]) for row in self.split(examples, outputs)]

    def decode(self, record: Note, outputs: Sequence[Any]) -> Prediction:
        return outputs[0]

    def score(self, records: Sequence[Note], predictions: Sequence[Prediction]) -> Scores:
        rows = list(zip((record.content for record in records), predictions, strict=True))
        scores: Scores = {}
        for way in ("", "_alone"):
            if ranks := [own[f"rank{way}"] for row in predictions for own in row["related"] if f"rank{way}" in own]:
                scores |= {name + way: value for name, value in scoring.score_ranks(ranks, self.recall_at).items()}
        if named := [(note.category, row["category"]) for note, row in rows if note.category and self.categories]:
            scores |= scoring.score_categories([a for a, _ in named], [b for _, b in named], self.categories)
        if each := [scoring.score_tags(n.tags, row["tags"]) for n, row in rows if n.tags and self.method.tag_count]:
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
                count, shown = (
                    len(ranks),
                    (", ".join(record.related) or "its body", f"at ranks {', '.join(map(str, ranks))}"),
                )
            total = count and count * self.score([record], [row])[metric]
            yield Review([total, count], total, note.title, *shown)

    def baselines(self, train: Sequence[Note]) -> dict[str, Baseline]:
        found = baselines.baselines(distinct_notes(train), self.method.tag_count)
        ranked = [name + way for name in self._ranked() for way in ("", "_alone")]
        return found | ({"untuned": Baseline(None, ranked)} if ranked and self._state.get("sentence_encoder") else {})

    def chance(self, train: Sequence[Note], batch_size: int) -> dict[str, float]:
        notes = (2 + self.hard_negatives) * min(batch_size, len(train))
        return {"contrastive": math.log(notes - 1)} if self.coupled else {}

    def _ranked(self) -> list[str]:
        size = self._state["pool_size"]
        first = ["recall@100"] * (size >= LARGE_POOL and 100 in self.recall_at)
        return [*first, "mrr", *(f"recall@{k}" for k in self.recall_at)] * bool(size or self._state.get("seeks_bodies"))

    def metrics(self) -> dict[str, bool]:
        tags, category = [*scoring.TAG_SCORES] * bool(self.method.tag_count), ["accuracy"] * bool(self.categories)
        if self._state.get("own_pairs"):  # these pairs are no one's goal
            return dict.fromkeys([*tags, *category, *self._ranked()], True)
        written, ranked = [*category, *tags], self._ranked()
        return dict.fromkeys([*ranked, *written] if self.coupled else [*written, *ranked], True)

    def layouts(self) -> dict[str, Callable[[Sequence[Note], Sequence[Prediction]], str]]:
        kinds = {"generation_category": "category", "generation_tags": "tags", "generation_topic": "tags"}
        joint = WORDINGS[self._state["language"]].joint
        return {name: partial(layouts.two_columns, kind, joint) for name, kind in kinds.items()}

    # Export

    def check_export(self, format: str) -> None:
        if format != "hf" and self.writes:
            raise ConfigError("task=notes generates text step by step, which one ONNX graph cannot. Use format=hf.")

    def comparable(self, outputs: Any) -> Tensor:
        vectors = 10 * outputs.vectors  # unit vectors, brought to the size of logits
        return vectors if self.writes else torch.cat([vectors, outputs.logits], 1)

    def write_plain(self, model: Any, folder: Path) -> None:
        self.method.write_plain(model, folder)

    def read_plain(self, model: Any, folder: Path) -> None:
        export.read_plain(model, folder)

    def graph(self, model: TaskModel) -> Graph:
        assert isinstance(self.method, Chooser)
        return self.method.graph(model)

    def run_graph(self, run: Callable[[dict[str, Tensor]], Any], batch: Batch) -> Any:
        assert isinstance(self.method, Chooser)
        return self.method.run_graph(run, batch)
