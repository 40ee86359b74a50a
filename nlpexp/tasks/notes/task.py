"""The notes task."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from safetensors.torch import load_file
from torch import Tensor

from nlpexp.config.plan import Decision
from nlpexp.data.cache import Example, Examples
from nlpexp.data.findings import Findings
from nlpexp.data.rows import Row, Table
from nlpexp.data.sources import Source
from nlpexp.errors import ConfigError, DataError
from nlpexp.models.backbone import Backbone
from nlpexp.models.choosing.candidates import Needs, Probe
from nlpexp.models.pretrained import Head, Pretrained
from nlpexp.models.profile import ModelProfile
from nlpexp.models.sentence_encoders.pooling import skipped_tokens
from nlpexp.models.sentence_encoders.recipe import Recipe
from nlpexp.tasks.base import Batch, Task, TaskModel
from nlpexp.tasks.notes import baselines, corpus, labels, layouts, ranking, retrieval, scoring, start
from nlpexp.tasks.notes.examples import encode_notes, unpack
from nlpexp.tasks.notes.export.usage import usage_of
from nlpexp.tasks.notes.methods.base import HEAD_FILE, Method
from nlpexp.tasks.notes.methods.causal import CausalMethod
from nlpexp.tasks.notes.methods.encoder import EncoderMethod
from nlpexp.tasks.notes.mining import TrainingPairs
from nlpexp.tasks.notes.models import FITTED, contrastive_loss
from nlpexp.tasks.notes.pairs import LOG_FIELDS
from nlpexp.tasks.notes.planning import NoteProfile, plan_notes, usual_tag_count
from nlpexp.tasks.notes.prompts import WORDINGS
from nlpexp.tasks.notes.ranking import Mix, Ranker
from nlpexp.tasks.notes.records import FIELDS, Note, distinct_notes, read_note
from nlpexp.tasks.notes.settings import DECODING, NoteSettings
from nlpexp.tasks.notes.state import NoteState
from nlpexp.tasks.protocols import Coupled, Generating, Searchable, Traceable, Usage
from nlpexp.tasks.shapes import Baseline, BatchRng, Entry, Graph, Prediction, Review, Scores, note_unseen

log = logging.getLogger(__name__)

LEAST_CANDIDATES = 200
FITTED_RATE = 1e-4  # at an adapter's rate, these weights would soon know the training pairs by heart


@dataclass(kw_only=True)
class Notes(NoteSettings, Task[Note], Searchable, Coupled, Generating, Traceable):
    """`max_length` limits the prompt, and `max_new_tokens` its answer."""

    name: ClassVar[str] = "notes"
    fields = FIELDS
    side_files = ("pairs", "dev_pairs", "test_pairs", "interactions")
    side_fields = LOG_FIELDS
    advice = "a sentence encoder (model=all_minilm_l6_v2), larger batches, or more pairs"
    keeps_in_step = True
    probes = ("A note", "A much longer note, about a walk in the hills and what to bring on it", "周末去爬山")
    adjustable = (*DECODING, "tag_count", "correct_prior", "neighbours", "recall_at", "lexical_weight", "link_weight")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.corpus = corpus.Corpus()
        self.earlier: NoteState | None = None
        self.calibration: Mix | None = None

    # Reading

    def read(self, row: Row, id: str | int, findings: Findings) -> Note:
        return read_note(row, id, separator=self.tag_separator, levels=self.category_levels)

    def shorthand(self, value: Any) -> dict[str, Any]:
        return {"title": value}

    def as_row(self, record: Note) -> dict[str, Any]:
        note = record.content
        return {"id": record.id, "title": note.title, "body": note.body, "tags": note.tags, "category": note.category}

    def input_text(self, record: Note) -> str:
        return f"{record.content.title} {record.content.body}".strip()

    def stratum(self, record: Note) -> Hashable:
        return record.content.category

    def content_of(self, record: Note) -> tuple[Any, Any]:
        note = record.content
        return (note.title, note.body, record.partner and record.partner.key), (note.tags, note.category)

    def arrange(self, splits: dict[str, list[Note]], findings: Mapping[str, Findings], source: Source) -> None:
        self.corpus = corpus.arrange(self, splits, findings, source)

    def link(self, records: Sequence[Note], tables: Sequence[Table], findings: Findings) -> None:
        corpus.link(records, tables, findings)

    # Planning, and learning from train

    def bind(self, pretrained: Pretrained, extra_tokens: int) -> None:
        self.pretrained, self._extra_tokens = pretrained, extra_tokens
        if pretrained.is_text_encoder or not pretrained.config_from:  # or else a saved model's state tells
            self._take_method(is_sentence_encoder=bool(self._sentence_encoder()))

    def _take_method(self, *, is_sentence_encoder: bool) -> None:
        pretrained, extra_tokens = self.pretrained, self._extra_tokens
        encodes = pretrained.is_text_encoder or is_sentence_encoder
        self._method_class: type[Method] = EncoderMethod if encodes else CausalMethod
        self._method_class.check(self, pretrained, extra_tokens, self.max_length)
        super().bind(pretrained, extra_tokens + self._method_class.answer_tokens(self))

    def inherit(self, earlier: Any) -> None:
        self.earlier = earlier.fitted

    def _sentence_encoder(self) -> Recipe | None:
        return None if self.earlier and not self.earlier.sentence_encoder else self.pretrained.sentence_encoder

    def _pooling_details(self) -> dict[str, Any]:
        if self.earlier:
            return {"skipped": self.earlier.skipped, "stages": self.earlier.stages}
        if not (encoder := self._sentence_encoder()):
            return {}
        stages, left_out = encoder.stages_after(self.setting("pooling"))
        if left_out:
            log.warning("%s has a %s stage, which is left out", self.pretrained.name, left_out)
        skipped = skipped_tokens(self.pretrained, self.setting("encoder_prompt"))
        return {"skipped": skipped, "stages": list(map(asdict, stages))}

    def needs(self, train: Sequence[Note]) -> Needs:
        return Needs(use="notes", probes=[Probe(note.content.text()) for note in train])

    def plan(self, train: Sequence[Note], model: ModelProfile) -> Iterator[Decision]:
        encoder, width = self._sentence_encoder(), self._method_class.width(self.pretrained)
        if encoder and encoder.stages and self.pooling in ("auto", encoder.pooling):
            width = encoder.stages[-1].outputs
        return plan_notes(self, NoteProfile.of(train), replace(model, width=width), encoder, self.earlier)

    def fit(self, train: Sequence[Note], findings: Findings) -> None:
        data, notes, earlier, plan = NoteProfile.of(train), distinct_notes(train), self.earlier, self.decided
        self.pairs = TrainingPairs(train, made=plan.get("pairs") == "made")
        ranker = (
            Ranker.fit(notes, self.pairs.links, word_pairs=plan.get("word_pairs")) if "word_pairs" in plan else None
        )
        # As the model meets them: a note counts once for each of its pairs.
        trained = Counter(note.category for record in train for note in record.members() if note.category)
        fitted = NoteState(
            language=self.setting("language"),
            categories=list(dict.fromkeys([*(earlier.categories if earlier else ()), *sorted(trained)])),
            shifts=labels.prior_shifts(trained, self.corpus.shifted) if self.corpus.shifted else {},
            tags=labels.common_tags(notes, (earlier and earlier.tags) or ()),
            # These two are kept even where the user has set their keys, which `predict` may unset.
            tags_recur=plan.get("task.constrain_tags", data.tags_recur),
            usual_tags=plan.get("task.tag_count", usual_tag_count(self, data, earlier)),
            contrasts=self.contrastive and plan.get("pairs") != "none",
            own_pairs=self.pairs.made,
            seeks_bodies=any(record.seeks_body for record in train),
            pool_size=self.corpus.pool_size,
            vocabulary=min(len(self.pretrained.tokenizer), self.pretrained.config.vocab_size),
            ranker=asdict(ranker) if ranker else None,
            pooling=self.setting("pooling"),
            dimensions=plan.get("task.dimensions"),
            prompt=self.setting("encoder_prompt") or "",
            sentence_encoder=bool(self._sentence_encoder()),
            **self._pooling_details(),
        )
        self.load_state(asdict(fitted))
        if not (fitted.contrasts or fitted.categories or data.median_tags):
            raise DataError("The notes have no tags, categories or pairs to learn from. Check dataset.columns.")

    def state(self) -> dict[str, Any]:
        return asdict(self.fitted) | ({"mix": list(self.calibration)} if self.calibration else {})

    def load_state(self, state: dict[str, Any]) -> None:
        self.fitted = NoteState(**{key: value for key, value in state.items() if key != "mix"})
        self.calibration = Mix(*state["mix"]) if "mix" in state else None
        self.ranker = Ranker(**self.fitted.ranker) if self.fitted.ranker else None
        if not self.ranker and any(self.mix):
            raise ConfigError(
                "This run kept neither train's words nor its links, so it ranks by its vectors alone. "
                "Drop task.lexical_weight and task.link_weight, or train with them."
            )
        self.coupled = self.fitted.contrasts
        self._take_method(is_sentence_encoder=self.fitted.sentence_encoder)
        self.method = self._method_class(self, self.pretrained, self.limit, self.fitted)

    def regrouped(self, train: Sequence[Note]) -> Sequence[Note]:
        return self.pairs.records(train, self.hard_negatives if self.coupled else 0, self.corpus.given)

    # The data report

    def inspect(self, records: Sequence[Note], findings: Findings) -> None:
        known = {"", *self.fitted.categories}
        for note in records:
            if note.content.category not in known and not note.context:
                note_unseen(findings, note.place, f"category {note.content.category}")

    def idle_keys(self) -> dict[str, str]:
        fitted, given, is_linked = self.fitted, self.corpus.given, self.ranker and self.ranker.has_links
        contrast = ("dimensions", "log_scale", "generation_weight", "hard_negatives")
        cases: list[tuple[Any, str, tuple[str, ...]]] = [
            (not self.corpus.has_log, "there is no dataset.interactions", ("pair_scores", "partners_per_note")),
            (given, "there are given pairs", ("own_pairs",)),
            (self.link_weight and not is_linked, "there are no given pairs", ("link_weight",)),
            (not (given and self.coupled), "there are no given pairs", ("keep_popularity",)),
            (not self.coupled, "there is no contrastive loss", contrast),
            (not fitted.shifts, "dev's categories are like train's", ("correct_prior",)),
            (not fitted.categories, "the notes have no categories", ("constrain_categories", "category_levels")),
            (not fitted.usual_tags, "the notes have no tags", ("tag_rate", "max_tags", "constrain_tags")),
            (not self.do_sample, "it is for task.do_sample=true", ("sample_seed",)),
        ]
        return {key: reason for applies, reason, keys in cases if applies for key in keys} | self.method.idle_keys()

    def describe(self) -> dict[str, Any]:
        return {"labels": self.fitted.categories, "language": self.fitted.language}

    def show(self, example: Example) -> str:
        return "\n".join(f"{self.method.show(note)}  ->  {note.category}" for note in unpack(example))

    # The model, and its training

    def encode(self, records: Sequence[Note], findings: Findings) -> Iterator[Example]:
        return encode_notes(records, self.method, findings)

    def collate(self, examples: Sequence[Example], batch_rng: BatchRng | None) -> Batch:
        if batch_rng is None:
            return self.method.prediction_batch(examples)
        batch = self.method.training_batch(examples, batch_rng)
        if self.coupled:
            batch.counts["contrastive"] = 2 * len(examples)
        return batch

    def backbone_kind(self) -> tuple[Head, dict[str, Any]]:
        return self.method.head, {}

    def make_backbone(self, model: Any, missing: set[str]) -> Backbone:
        return self.method.backbone_class(model, self.pretrained, missing)

    def build(self, backbone: Any) -> TaskModel:
        return self.method.build(backbone)

    def start(self, model: TaskModel, train: Examples) -> dict[str, Tensor]:
        if not self.fitted_start:
            return {}
        return self.method.start(model, self.pairs.shuffled_notes()[: start.NOTES], self.pairs.related, self.earlier)

    def peak_rates(self, done: float) -> dict[str, float]:
        return {FITTED: FITTED_RATE} if self.fitted_start else {}

    def term_weights(self) -> dict[str, float]:
        total = 1 + self.generation_weight
        return {"contrastive": 1 / total, self.method.term: self.generation_weight / total} if self.coupled else {}

    def couple(self, shared: Tensor, examples: Sequence[Example]) -> dict[str, Tensor]:
        keys = [note.key for example in examples for note in unpack(example)]
        drawn = [self.pairs.counts.get(key, 1) if self.keep_popularity else 1 for key in keys]
        return {"contrastive": contrastive_loss(shared, self.pairs.false_negatives(keys), drawn)}

    # Prediction and ranking

    def split(self, examples: Sequence[Example], outputs: Any) -> Sequence[Any]:
        answers, vectors, items = self.method.answers(examples, outputs), iter(outputs.vectors.cpu().numpy()), []
        for example in examples:
            item = (next(answers) if example["asked"] else {}) | {"vector": next(vectors)}
            items.append(item | ({"halves": list(islice(vectors, 2))} if example["halves"] else {}))
        return items

    def answers(self, examples: Sequence[Example], outputs: Any) -> tuple[Tensor, list[Any]]:
        return outputs.vectors, self.method.probe_answers(examples, outputs)

    def decode(self, record: Note, outputs: Sequence[Any]) -> Prediction:
        return outputs[0]

    @property
    def mix(self) -> Mix:
        sides = zip((self.lexical_weight, self.link_weight), self.calibration or Mix(), strict=True)
        return Mix(*(tuned if given == "auto" else given for given, tuned in sides))

    def settles(self) -> bool:
        return bool(self.ranker) and "auto" in (self.lexical_weight, self.link_weight)

    def settle_pool(self, records: Sequence[Note], predictions: Sequence[Prediction]) -> None:
        if self.ranker and self.settles():
            self.calibration = retrieval.tune(records, predictions, self.ranker, self)

    def for_scoring(self, records: Sequence[Note]) -> None:
        if self.fitted.seeks_bodies and not any(note.related for note in records):
            corpus.ask_for_bodies(records)

    def relate(self, records: Sequence[Note], predictions: Sequence[Prediction]) -> np.ndarray:
        return retrieval.relate(records, predictions, self.neighbours, self.ranker, self.mix)

    def entries(self, records: Sequence[Note]) -> list[Entry]:
        return ranking.index_entries([record.content for record in records], self.ranker)

    def as_query(self, record: Note) -> Note:
        """A lone text that is too long for a title is read as a body."""
        note = record.content
        is_long = not note.body and self.method.prompts.cuts_title(note)
        return replace(record, content=replace(note, title="", body=note.title)) if is_long else record

    def candidates(self, wanted: int) -> int:
        return max(LEAST_CANDIDATES, 3 * wanted) if any(self.mix) else wanted

    def rescore(self, query: Entry, cosines: np.ndarray, traits: Sequence[bytes]) -> np.ndarray:
        return self.ranker.rescore(query, cosines, traits, self.mix) if self.ranker and any(self.mix) else cosines

    def layouts(self) -> dict[str, Callable[[Sequence[Note], Sequence[Prediction]], str]]:
        kinds = {"generation_category": "category", "generation_tags": "tags", "generation_topic": "tags"}
        joint = WORDINGS[self.fitted.language].joint
        return {name: partial(layouts.two_columns, kind, joint) for name, kind in kinds.items()}

    # Scores

    @property
    def _scorer(self) -> scoring.Scorer:
        return scoring.Scorer(self.fitted, self.recall_at, self.method.tag_count)

    def score(self, records: Sequence[Note], predictions: Sequence[Prediction]) -> Scores:
        return self._scorer.score(records, predictions)

    def review(self, records: Sequence[Note], predictions: Sequence[Prediction], metric: str) -> Iterator[Review]:
        return (self._scorer.review(record, row, metric) for record, row in zip(records, predictions, strict=True))

    def metrics(self) -> dict[str, bool]:
        return dict.fromkeys(self._scorer.names(), True)

    def baselines(self, train: Sequence[Note]) -> dict[str, Baseline]:
        found = baselines.baselines(distinct_notes(train), self.method.tag_count)
        ranked = [name + way for name in self._scorer.rank_names() for way in ("", "_alone")]
        return found | ({"untuned": Baseline(None, ranked)} if ranked and self.fitted.sentence_encoder else {})

    def chance(self, train: Sequence[Note], batch_size: int) -> dict[str, float]:
        notes = (2 + self.hard_negatives) * min(batch_size, len(train))
        return {"contrastive": math.log(notes - 1)} if self.coupled else {}

    # Export

    def _traceable(self) -> EncoderMethod:
        if not isinstance(self.method, EncoderMethod):
            raise ConfigError("task=notes generates text step by step, which one ONNX graph cannot. Use format=hf.")
        return self.method

    def check_export(self, format: str) -> None:
        if format == "onnx":
            self._traceable()
        if format == "peft" and self.fitted.stages:
            raise ConfigError(f"{self.pretrained.name} has dense stages, which peft does not load. Use format=hf.")

    def usage(self, format: str) -> Usage:
        return usage_of(self, format)

    def example_input(self, record: Note) -> dict[str, Any]:
        return {key: value for key, value in self.as_row(record).items() if key != "category"}

    def comparable(self, outputs: Any) -> Tensor:
        return self.method.comparable(outputs)

    def write_plain(self, model: Any, folder: Path) -> None:
        self.method.write_plain(model, folder)

    def read_plain(self, model: Any, folder: Path) -> None:
        model.head.load_state_dict(load_file(folder / HEAD_FILE))

    def graph(self, model: TaskModel) -> Graph:
        return self._traceable().graph(model)

    def run_graph(self, run: Callable[[dict[str, Tensor]], Any], batch: Batch) -> Any:
        return self._traceable().run_graph(run, batch)
