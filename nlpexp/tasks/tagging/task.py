"""The tagging task: how it plans, trains and decodes. Its data and its scores are in `corpus`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, cast

import torch
from annotated_types import Interval
from pydantic import FiniteFloat, PositiveInt
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

from nlpexp.config.plan import Decision
from nlpexp.data.cache import Example, Examples
from nlpexp.data.findings import Findings
from nlpexp.data.lexicon import Lexicon
from nlpexp.data.splits import sample
from nlpexp.errors import ConfigError
from nlpexp.models.backbone import Backbone
from nlpexp.models.choosing.candidates import Needs, Probe
from nlpexp.models.pretrained import Pretrained
from nlpexp.models.profile import ModelProfile
from nlpexp.models.tokens import Tokens
from nlpexp.tasks.base import Batch, TaskModel, by_fold
from nlpexp.tasks.guesses import is_guessed
from nlpexp.tasks.protocols import Usage
from nlpexp.tasks.shapes import BatchRng, Doubt, Graph, Guesses, Prediction
from nlpexp.tasks.tagging import planning
from nlpexp.tasks.tagging.corpus import BASELINE_SENTENCES, TaggedCorpus
from nlpexp.tasks.tagging.cutting import CutName, Reach
from nlpexp.tasks.tagging.decoding import DecodingRules, Item, spans_by_line
from nlpexp.tasks.tagging.documents import Passage, sentence_starts
from nlpexp.tasks.tagging.encoding import WindowEncoder
from nlpexp.tasks.tagging.export.graph import graph_of, word_outputs
from nlpexp.tasks.tagging.export.usage import usage_of
from nlpexp.tasks.tagging.heads import HEADS
from nlpexp.tasks.tagging.label_words import Evidence
from nlpexp.tasks.tagging.lexicon_prior import WEIGHTS, Prior, word_marks
from nlpexp.tasks.tagging.models import TRANSITIONS
from nlpexp.tasks.tagging.profiles import data_profile, inherited, span_stats
from nlpexp.tasks.tagging.records import AROUND, Sentence
from nlpexp.tasks.tagging.schemes import TagSet
from nlpexp.tasks.tagging.unlabelled import matches, teaching
from nlpexp.tasks.tagging.unlabelled.guessing import guess_tags, mixed_batch
from nlpexp.tasks.tagging.unlabelled.planning import use_unlabelled

ENCODE_BATCH = 1000
ROWS_FOR_THE_CUT = 1000
SETTLING_ROWS, LEAST_TO_SETTLE = 1000, 20
TRANSITION_RATE = 0.02  # they start at zero, and must reach several logits in a short run


@dataclass(kw_only=True)
class Tagging(TaggedCorpus):
    name: ClassVar[str] = "tagging"
    heads = HEADS
    adjustable = ("decoding", "max_length", "overlap", "sentences", "span_bonus", "lexicon")
    guesses_after_training = True
    unlabelled_tokens = 60_000
    advice = "another task.head, a larger model that keeps letter case, or more labelled sentences"

    head: Literal["auto", "label_words", "linear", "spans"] = "auto"
    head_start: Literal["auto", "shares", "random"] = "auto"
    """Of the linear head. `shares`: from how common each label is, with one output a type if boundaries are implied."""
    objective: Literal["auto", "restricted", "vocabulary"] = "auto"
    search_by: Literal["auto"] | Evidence = "auto"
    words_per_label: PositiveInt | None = None
    boundaries: Literal["auto", "learned", "implied"] = "auto"
    """`implied`: only the types are learned, and neighbouring words of one type are one span."""
    crf: bool = False
    decoding: Literal["viterbi", "argmax"] = "viterbi"
    span_bonus: Literal["auto"] | FiniteFloat = "auto"
    """In logits, for each word inside a span when decoding. It trades precision for recall."""
    overlap: Annotated[float, Interval(ge=0, le=0.75)] = 0.25
    sentences: Literal["auto", "split", "whole"] = "auto"
    """Whether raw text is read a sentence at a time."""
    lexicon_input: Literal["auto"] | bool = "auto"
    """Whether the model is told of the lexicon's matches, beside their prior on the tags."""
    use_unlabelled: Literal["auto"] | bool = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.rules = DecodingRules()
        self.prior: Prior | None = None
        self._lexicon_in_fold: Callable[[Sentence], tuple[Lexicon | None, Prior | None]] | None = None
        if len(finders := self.output_head.span_finders()) > 1:
            raise ConfigError(f"{' and '.join(finders)} each find spans in their own way. Keep one.")
        if self.crf:
            self.refuse_another_loss("task.crf=true")

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Summed over [words, classes] logits, with a class for each word. Labels may share a class."""
        return F.cross_entropy(logits, targets, reduction="sum", label_smoothing=self.label_smoothing)

    @property
    def overrides_loss(self) -> bool:
        return type(self).loss is not Tagging.loss

    # Learning from train

    def bind(self, pretrained: Pretrained, extra_tokens: int) -> None:
        super().bind(pretrained, extra_tokens)
        self.encoder = WindowEncoder(pretrained.tokenizer, self.limit, self.overlap, pretrained.linker, self.context)

    def needs(self, train: Sequence[Sentence]) -> Needs:
        tagset, probes = TagSet.of(train, self.scheme, self.merge_types), []
        for sentence in train:
            text, starts = sentence.spelled_out(tagset.by_character)
            spans = [(start, start + len(word)) for start, word in zip(starts, sentence.tokens, strict=True)]
            probes.append(Probe(text, tagset.model_labels(sentence), spans))
        return Needs(use="words", probes=probes)

    def plan(self, train: Sequence[Sentence], model: ModelProfile) -> list[Decision]:
        tagset = TagSet.of(train, self.scheme, self.merge_types)
        earlier, decisions = inherited(self), []
        if self.head == "auto" and model.predicts_words and not model.surely_predicts_words:
            model = replace(model, predicts_words=not self.pretrained.missing_for_words)
        if tagset.has_spans and not tagset.by_character:
            if (cut := self.cut) == "auto":
                reach = Reach.of(sample(train, size=ROWS_FOR_THE_CUT, seed=0), tagset, self.pretrained.tokenizer)
                decisions = [planning.plan_cut(reach, earlier)]
                cut = decisions[0].value
            train = list(map(self.cutter_for(cast(CutName, cut), train, tagset).view, train))
        data = data_profile(self, train, tagset, span_stats(self, train, tagset))
        return decisions + planning.plan_tagging(self, data, model, earlier)

    def fit(self, train: Sequence[Sentence], findings: Findings) -> None:
        self._take_head(self.setting("head"))
        super().fit(train, findings)
        self.output_head.fit()
        if self.earlier and self.earlier.output_head.tags_words != self.output_head.tags_words:
            raise ConfigError("init_from has another kind of head. Drop task.head, to go on with that one.")
        views = list(map(self.cutter.view, train))
        spans = span_stats(self, views, self.tagset)
        data = data_profile(self, views, self.tagset, spans)
        # Where the user set one of the last two, the plan lacks it, and `predict` may still ask for its `auto`.
        self.rules = DecodingRules(
            spans,
            implied=self.tagset.has_spans and self.setting("boundaries") == "implied",
            bonus=self.decided.get("task.span_bonus", planning.span_bonus(data, inherited(self))[0]),
            splits=self.decided.get("task.sentences", planning.sentences(data)[0]) == "split",
        )
        if self.lexicon_use.names:
            self.lexicon_use.is_fed = self.setting("lexicon_input")
            self.prior = self._fit_prior(self.lexicon_use.names, train)

    def cross_fitted(self, folds: Sequence[tuple[Sequence[Sentence], Sequence[Sentence]]]) -> Self:
        task, names = super().cross_fitted(folds), self.lexicon_use.names

        def learn(train: Sequence[Sentence]) -> tuple[Lexicon | None, Prior | None]:
            own = names and names.relearned(
                self.entities_to_add(train), self.earlier and self.earlier.lexicon_use.names
            )
            return own, self._fit_prior(own, train)

        task._lexicon_in_fold = by_fold(folds, learn)
        return task

    def _lexicon_for(self, record: Sentence) -> tuple[Lexicon | None, Prior | None]:
        return self._lexicon_in_fold(record) if self._lexicon_in_fold else (self.lexicon_use.names, self.prior)

    def regrouped(self, train: Sequence[Sentence]) -> Sequence[Sentence]:
        has_other_marks = self._lexicon_in_fold and self.lexicon_use.fed_names
        return super().regrouped(list(train) if has_other_marks else train)

    def _take_head(self, name: str) -> None:
        if type(self.output_head) is not HEADS[name]:
            self.output_head = HEADS[name](self)
            self.output_head.check_settings()
        self.output_head.bind(self.pretrained)
        self.head_name = name

    def _fit_prior(self, names: Lexicon | None, train: Sequence[Sentence]) -> Prior | None:
        if not names or not self.output_head.tags_words:
            return None
        index_of, tagset = {label: index for index, label in enumerate(self.labels)}, self.tagset
        words = (
            (marks, index_of[label])
            for row in map(self.cutter.view, sample(self.regrouped(train), size=BASELINE_SENTENCES, seed=0))
            for marks, label in zip(word_marks(names, row, tagset.by_character), tagset.model_labels(row), strict=True)
            if label in index_of
        )
        prior = Prior.fit(words, len(names.kinds), len(self.labels))
        if isinstance(train[0], matches.Matched):
            return prior.of_matches_alone()
        # A model that is told of the matches has heard most of it already.
        return replace(prior, weight=prior.weight / 2) if self.lexicon_use.is_fed else prior

    def state(self) -> dict[str, Any]:
        prior = {"lexicon_prior": asdict(self.prior)} if self.prior else {}
        return super().state() | {"head": self.head_name} | self.rules.state() | prior

    def load_state(self, state: dict[str, Any]) -> None:
        self._take_head(state.get("head", self.head))
        super().load_state(state)
        self.rules = DecodingRules.from_state(state)
        self.prior = Prior(**state["lexicon_prior"]) if "lexicon_prior" in state else None

    def idle_keys(self) -> dict[str, str]:
        idle = super().idle_keys()
        if not self.tagset.has_spans:
            keys = ["boundaries", "span_bonus"] if self.crf else ["boundaries", "span_bonus", "decoding"]
            idle |= dict.fromkeys(keys, "the tags mark no spans")
        if not self.lexicon_use.names:
            idle["lexicon_input"] = "there is no task.lexicon"
        return idle

    # Learning from unlabelled texts

    def without_answer(self, record: Sentence) -> Sentence:
        return replace(record, labelled=False, tags=[], nested=())

    def in_place_of_rows(self, unlabelled: Sequence[Sentence]) -> list[Sentence]:
        return matches.in_place_of_rows(self, unlabelled)

    def plan_unlabelled(self, rows: int, *, is_asked: bool) -> Decision:
        spans = self.rules.spans.count if self.tagset.has_spans else None
        choice = use_unlabelled(self, self.head_name, spans, has_rows=rows > 0, is_asked=is_asked)
        return Decision("task.use_unlabelled", *choice)

    def guess_from(self, records: Sequence[Sentence], examples: Examples, outputs: Sequence[Sequence[Item]]) -> Guesses:
        views = list(map(self.cutter.view, records))
        items = map(partial(self._with_prior, weight=self.prior_weight), records, views, outputs)
        return guess_tags(self, views, examples, items)

    # Teaching, and being taught

    def soft_answer(self, record: Sentence, outputs: Sequence[Item]) -> Example:
        view = self.cutter.view(record)
        return teaching.soft_tags(self, view, self._with_prior(record, view, outputs, self.prior_weight))

    def with_answer(self, record: Sentence, prediction: Prediction) -> Sentence:
        answer = {"tokens": prediction["tokens"], "tags": prediction["tags"], "lines": ()}
        return replace(record, labelled=True, context=True, **answer)

    def taught(self, records: Sequence[Sentence], answers: Sequence[Example]) -> Iterator[Example]:
        return teaching.taught(self, records, answers)

    def words_in(self, record: Sentence) -> list[str]:
        return self.cutter.words_of(record)

    def with_words(self, record: Sentence, words: list[str]) -> Sentence:
        return replace(record, tokens=words, text=None, lines=())

    # Training

    def encode(self, records: Sequence[Sentence], findings: Findings) -> Iterator[Example]:
        index_of, tagset = {label: index for index, label in enumerate(self.labels)}, self.tagset
        for first in range(0, len(records), ENCODE_BATCH):
            batch = [(record, self.cutter.spelt_in_context(record)) for record in records[first : first + ENCODE_BATCH]]
            self.encoder.learn(unit for _, units in batch for part in units for unit in part)
            for number, (record, units) in enumerate(batch, first):
                view = self.cutter.view(record)
                labels = [index_of.get(label, -1) for label in tagset.model_labels(view)] or [-1] * len(view.tokens)
                cuts = self._sentence_starts(record, view)
                names = self._lexicon_for(record)[0] if self.lexicon_use.is_fed else None
                examples = self.encoder.encode(view, units, labels, findings, tagset.by_character, cuts, names)
                if isinstance(record, matches.Matched):
                    examples = matches.known_words(examples, self.cutter.view(replace(record, tags=record.unknown)))
                for example in self.output_head.finish(examples, view, findings):
                    yield example | {"record": number}

    @property
    def splits_sentences(self) -> bool:
        return self.rules.splits if self.sentences == "auto" else self.sentences == "split"

    def _sentence_starts(self, record: Sentence, view: Sentence) -> list[int]:
        if not (self.splits_sentences and record.text) or isinstance(record, Passage):
            return []
        return sorted({*sentence_starts(view, self.tagset.by_character), *self.cutter.line_starts(record, view)})

    def show(self, example: Example) -> str:
        pieces = self.pretrained.tokenizer.convert_ids_to_tokens(example["ids"].tolist())
        for start, label in zip(example["starts"], example["labels"], strict=True):
            pieces[start] += f"/{self.labels[label]}" if label >= 0 else ""
        return " ".join(pieces)

    def collate(self, examples: Sequence[Example], batch_rng: BatchRng | None) -> Batch:
        real, guessed = [one for one in examples if not is_guessed(one)], list(filter(is_guessed, examples))
        tokens = Tokens.of(examples := [*real, *guessed])
        inputs = {"tokens": tokens, "positions": tokens.flat_positions([example["starts"] for example in examples])}
        if guessed:
            return mixed_batch(self, real, guessed, inputs)
        return Batch(inputs) if batch_rng is None else self.output_head.training_batch(examples, inputs)

    def term_weights(self) -> dict[str, float]:
        return {term: weight for term, weight in self.output_head.terms().items() if weight != 1}

    def peak_rates(self, done: float) -> dict[str, float]:
        return super().peak_rates(done) | ({TRANSITIONS: TRANSITION_RATE} if self.crf else {})

    def build(self, backbone: Backbone) -> TaskModel:
        model = self.output_head.build(backbone)
        if self.crf:
            model.learn_transitions(len(self.labels))
        return model

    def start(self, model: TaskModel, train: Examples) -> dict[str, Tensor]:
        return self.output_head.start(model, train)

    def carry(self, name: str, old: Tensor, new: Tensor) -> Tensor:
        if name == TRANSITIONS:
            old = F.pad(old, (0, len(new) - len(old)))
        return super().carry(name, old, new)

    def chance(self, train: Sequence[Sentence], batch_size: int) -> dict[str, float]:
        if not self.has_plain_loss:
            return {}
        return self.output_head.chance(list(map(self.cutter.view, sample(train, size=BASELINE_SENTENCES, seed=0))))

    # Fitting on held-out rows, and prediction

    def settling_rows(self) -> int:
        return SETTLING_ROWS if self.prior else 0

    def settle(self, records: Sequence[Sentence], outputs: Sequence[Sequence[Item]]) -> list[Prediction]:
        """The weight of the lexicon's prior."""
        if self.prior and len(records) >= LEAST_TO_SETTLE:
            metric = next(iter(self.metrics()))

            def score(weight: float) -> float:
                rows = [self._decode(record, items, weight) for record, items in zip(records, outputs, strict=True)]
                return self.score(records, rows)[metric]

            self.prior = replace(self.prior, weight=max(WEIGHTS, key=score))
        return list(map(self.decode, records, outputs))

    def split(self, examples: Sequence[Example], outputs: Any) -> Sequence[Item]:
        logits, *transitions = (x.float().cpu() for x in (outputs if self.crf else [outputs]))
        parts = logits.split([len(example["starts"]) for example in examples])
        return [Item(part.numpy(), *(x.numpy() for x in transitions)) for part in parts]

    @property
    def bonus(self) -> float:
        return self.rules.bonus if self.span_bonus == "auto" else self.span_bonus

    @property
    def prior_weight(self) -> float:
        return self.prior.weight if self.prior else 0

    def _with_prior(self, record: Sentence, view: Sentence, outputs: Sequence[Item], weight: float) -> Sequence[Item]:
        names, prior = self._lexicon_for(record)
        if not (names and prior and weight):
            return outputs
        return prior.added_to(outputs, word_marks(names, view, self.tagset.by_character), weight)

    def decode(self, record: Sentence, outputs: Sequence[Item]) -> Prediction:
        return self._decode(record, outputs, self.prior_weight)

    def _decode(self, record: Sentence, outputs: Sequence[Item], weight: float) -> Prediction:
        view = self.cutter.view(record)
        outputs = self._with_prior(record, view, outputs, weight)
        if self.tagset.has_spans:
            spans = spans_by_line(self.output_head.spans, outputs, self.cutter.line_starts(record, view))
            return self.row_of(record, view, spans)
        tags, chances = self.output_head.tag_decoder.tags(outputs)
        return {"tokens": view.tokens, "tags": tags, "confidence": chances.round(4).tolist()}

    def doubt(self, record: Sentence, outputs: Sequence[Item]) -> Doubt:
        """By the word whose tag is believed least, or the span."""
        view = self.cutter.view(record)
        belief = self.output_head.least_belief(self._with_prior(record, view, outputs, self.prior_weight), view)
        _, gold, found = self.aligned(record, self.decode(record, outputs))
        return Doubt(record.spelled_out(self.tagset.by_character)[0], gold[0], found[0], round(float(1 - belief), 6))

    # Export

    def usage(self, format: str) -> Usage:
        return usage_of(self, format)

    def example_input(self, record: Sentence) -> dict[str, Any]:
        """As raw text, which takes more of the example than words do."""
        around = {name: words for name, words in record.extras().items() if name in AROUND}
        return {"text": record.written(self.tagset.by_character)} | around

    def write_plain(self, model: Any, folder: Path) -> None:
        super().write_plain(model, folder)
        if self.crf:
            save_file({TRANSITIONS: model.transitions.detach()}, folder / f"{TRANSITIONS}.safetensors")

    def read_plain(self, model: Any, folder: Path) -> None:
        super().read_plain(model, folder)
        if self.crf:
            model.transitions.data = load_file(folder / f"{TRANSITIONS}.safetensors")[TRANSITIONS]

    def comparable(self, outputs: Any) -> Tensor:
        return torch.cat(outputs) if self.crf else outputs

    def graph(self, model: Any) -> Graph:
        return graph_of(self, model)

    def run_graph(self, run: Callable[[dict[str, Tensor]], Any], batch: Batch) -> Any:
        return word_outputs(self, run, batch)
