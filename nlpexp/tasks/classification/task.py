"""The classification task: how it plans, trains and answers. Its data and its scores are in `corpus`."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import regex
import torch
from annotated_types import Interval
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from nlpexp.config.plan import Decision
from nlpexp.data.cache import Example, Examples
from nlpexp.data.findings import Findings
from nlpexp.data.language import CJK
from nlpexp.models.backbone import Backbone
from nlpexp.models.choosing.candidates import Needs, Probe
from nlpexp.models.profile import ModelProfile
from nlpexp.models.tokens import Tokens
from nlpexp.tasks.base import Batch, TaskModel
from nlpexp.tasks.classification import answers, labels, losses, planning, word_counts
from nlpexp.tasks.classification.confidence import Calibration
from nlpexp.tasks.classification.corpus import LabelledTexts
from nlpexp.tasks.classification.encoding import LongInputs, TextEncoder, median_bytes, median_tokens
from nlpexp.tasks.classification.export.usage import usage_of
from nlpexp.tasks.classification.heads import HEADS
from nlpexp.tasks.classification.labels import names_of
from nlpexp.tasks.classification.records import Text, without
from nlpexp.tasks.classification.unlabelled import classes as given_classes
from nlpexp.tasks.guesses import GUESS, MixedTargets, guessed, is_guessed
from nlpexp.tasks.label_planning import AUTO
from nlpexp.tasks.protocols import Explaining, Usage
from nlpexp.tasks.shapes import BatchRng, Doubt, Graph, Guesses, PlainTexts, Prediction

log = logging.getLogger(__name__)

ENCODE_BATCH = 1000
SETTLING_LOGITS = 2**22
OUT_OF_REACH = 100  # logits
WORD = regex.compile(rf"\s*(?:{CJK}|(?:(?!{CJK})\S)+)")  # with the space before it


@dataclass(kw_only=True)
class Classification(LabelledTexts, Explaining):
    name: ClassVar[str] = "classification"
    heads = HEADS
    adjustable = ("threshold", "max_length", "long_inputs", "abstain_below", "lexicon")
    advice = "model=auto, a larger model for the data's language, or more labelled rows"

    head: Literal["label_words", "linear"] = "linear"
    threshold: Annotated[float, Interval(gt=0, lt=1)] | Literal["auto"] = "auto"
    calibrated: bool = True
    unknown_share: Annotated[float, Interval(ge=0, le=0.5)] | Literal["auto"] = "auto"
    pooling: Literal["auto", "mean", "head", "encoder"] = "auto"
    encoder_prompt: str | None = None
    """Goes before each text. By default it is the sentence encoder's own."""
    head_start: Literal["auto", "features", "random"] = "auto"
    start_rows: NonNegativeInt = 0
    """Up to so many rows, `head_start=auto` takes the features also where a class has many."""
    long_text_bytes: PositiveInt | None = 400
    """From this median size on, texts of many classes get one epoch, and `model=auto` a smaller model."""
    learn_names: bool = True
    use_unlabelled: Literal["auto"] | bool = "auto"
    margin: NonNegativeFloat | Literal["auto"] = "auto"
    frozen_margin: NonNegativeFloat = 0
    """What `margin=auto` is for a sentence encoder under `adapter=none`."""
    word_counts: Literal["auto"] | bool = "auto"
    """Whether a linear model on TF-IDF may join the answer, where dev shows that it helps."""
    template: str | None = None
    objective: Literal["restricted", "vocabulary"] = "restricted"
    words_per_label: PositiveInt = 1
    long_inputs: LongInputs = "window"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.calibration = Calibration()
        self._model_temperature: float | None = None
        """The one that the model was built with, and divides its outputs by."""
        self._counts: word_counts.CountsFor | None = None
        self._strangers: set[int] = set()
        """By `id`, the rows whose fold knew of their class only from them. A new row of that kind cannot be right."""

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Summed over [examples, labels] logits. `targets` has a class for each example, or else the logits' shape."""
        return losses.summed_loss(self.space, logits, targets, self.label_smoothing)

    @property
    def overrides_loss(self) -> bool:
        return type(self).loss is not Classification.loss

    # Learning from train

    def _has_long_texts(self, train: Sequence[Text]) -> bool:
        """And many classes. There word counts know as much as an encoder, whose every pass is costly."""
        is_long = self.long_text_bytes is not None and median_bytes(train) >= self.long_text_bytes
        return is_long and len({name for record in train for name in names_of(record)}) > planning.FEW_CLASSES

    def needs(self, train: Sequence[Text]) -> Needs:
        problem = labels.detect_problem(train) if self.problem == AUTO else self.problem
        answers: list[Any] = list(map(labels.number_of if problem == "regression" else names_of, train))
        probes = [
            Probe(row.text, [answer] * row.labelled, pair=row.pair) for row, answer in zip(train, answers, strict=True)
        ]
        use = "long_texts" if problem == "single_label" and self._has_long_texts(train) else "texts"
        use = "pairs" if self.mark_spans or train[0].pair is not None else use
        use = "masked_lm" if self.output_head.kind == "masked_lm" else use
        return Needs(use=use, probes=probes, has_classes=problem != "regression")

    def plan(self, train: Sequence[Text], model: ModelProfile) -> list[Decision]:
        earlier, other, problem = self.earlier, self.earlier or self.teacher, self._given_problem()
        problem = labels.detect_problem(train) if problem == AUTO else problem
        data = planning.DataProfile(
            rows=len(train),
            labels=tuple(dict.fromkeys([*(other.labels if other else ()), *self._found_labels(train, problem)])),
            problem=problem,
            paired=train[0].pair is not None,
            median_tokens=min(self.limit, median_tokens(train, self.pretrained.tokenizer, planning.LONG_TEXT)),
            has_long_texts=self._has_long_texts(train),
            separator=self.form.separator,
            lone_share=0 if self.classes else labels.lone_share(train),
            has_lists=self._has_lists,
            has_graph=self.has_graph,
            has_teacher=bool(self.teacher),
            descriptions=tuple(filter(None, self._descriptions().values())),
        )
        return planning.plan_classification(self, data, model, earlier.output_head.setup if earlier else None)

    def fit(self, train: Sequence[Text], findings: Findings) -> None:
        super().fit(train, findings)
        earlier = self.earlier
        if earlier and earlier.labels == self.labels:  # until dev gives a new one
            self.calibration = earlier.calibration.keeping(temperature=self.calibrated, floor=bool(self.unknown_share))
        self.fit_lexicon((), findings)
        if names := self.lexicon_use.names:
            covered = (bool(names.find(f"{record.text}\0{record.pair or ''}")) for record in train)
            self.lexicon_use.cover("lexicon", "rows", covered, findings, str(self.lexicon))
        if self.setting("word_counts"):
            self._counts = word_counts.fitted(train, self.space)
        self.output_head.fit()
        self._make_encoder()

    def _make_encoder(self) -> None:
        template, pretrained = self.output_head.template(self.paired), self.pretrained
        self.encoder = TextEncoder(pretrained.tokenizer, template, self.limit, self.long_inputs, pretrained.linker)

    def more_records(self, train: Sequence[Text], findings: Findings) -> list[Text]:
        if train[0].context or not self.decided.get(planning.NAMES_AS_EXAMPLES):
            return []
        return given_classes.as_examples(given_classes.wordings(self.labels, self._descriptions()), train[0].place)

    def state(self) -> dict[str, Any]:
        return super().state() | asdict(self.calibration)

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.calibration = Calibration(**{key: state[key] for key in asdict(Calibration()) if key in state})
        if self.calibration.word_weight and not self._counts:
            self._counts = word_counts.stored(Path(str(self.pretrained.config_from)))
        self._make_encoder()

    # Learning from unlabelled texts

    def without_answer(self, record: Text) -> Text:
        return replace(record, labelled=False, label=None)

    def in_place_of_rows(self, unlabelled: Sequence[Text]) -> list[Text]:
        return given_classes.in_place_of_rows(self.described)

    def plan_unlabelled(self, rows: int, *, is_asked: bool) -> Decision:
        data = planning.DataProfile(
            rows=rows, labels=tuple(self.labels), problem=self.space.problem, paired=self.paired
        )
        choice = planning.use_unlabelled(
            self, data, self.output_head.setup, is_asked=is_asked, goes_on=bool(self.earlier)
        )
        return Decision("task.use_unlabelled", *choice)

    def guess(self, model: Any, train: Examples, unlabelled: Examples) -> Guesses:
        return self.output_head.guess(model, train, unlabelled)

    # Teaching, and being taught

    def soft_answer(self, record: Text, outputs: Sequence[np.ndarray]) -> Example:
        return {"chances": answers.soft(self._logits([record], [outputs])[0], self.space).astype(np.float32)}

    def with_answer(self, record: Text, prediction: Prediction) -> Text:
        return replace(record, label=answers.guess_of(prediction), labelled=True, context=True)

    def taught(self, records: Sequence[Text], answers: Sequence[Example]) -> Iterator[Example]:
        order, weight = list(map(self.teacher.labels.index, self.labels)), np.ones(1)
        for example in self.encode(records, Findings()):
            chances = answers[example["record"]]["chances"][order]
            yield guessed(example, self._terms().softened(chances), weight)

    def words_in(self, record: Text) -> list[str]:
        return [] if record.spans else WORD.findall(f" {record.text}")

    def with_words(self, record: Text, words: list[str]) -> Text:
        return replace(record, text="".join(words).strip())

    # Training

    def encode(self, records: Sequence[Text], findings: Findings) -> Iterator[Example]:
        for start in range(0, len(records), ENCODE_BATCH):
            some = records[start : start + ENCODE_BATCH]
            for offset, example in self.encoder.encode(some, findings, self.lexicon_use.names):
                yield example | {"record": start + offset, "target": self.space.target_of(some[offset])}

    def show(self, example: Example) -> str:
        target = self.labels[example["target"]] if self.space.is_exclusive else example["target"].tolist()
        return f"{' '.join(self.pretrained.tokenizer.convert_ids_to_tokens(example['ids'].tolist()))}  ->  {target}"

    def _terms(self) -> losses.LossTerms:
        margin = self.setting("margin")  # it stays auto in a saved model, which trains no more
        margin = margin if self.space.is_exclusive and margin != AUTO else 0
        return losses.LossTerms(self.loss, margin, self.decided.get(planning.SOFTENING, 1))

    def collate(self, examples: Sequence[Example], batch_rng: BatchRng | None) -> Batch:
        real, guesses = [one for one in examples if not is_guessed(one)], list(filter(is_guessed, examples))
        inputs = self.output_head.inputs(Tokens.of([*real, *guesses]))
        if batch_rng is None:
            return Batch(inputs)
        targets = torch.from_numpy(np.stack([example["target"] for example in (*real, *guesses)])[: len(real)])
        counts = dict.fromkeys(self._terms().names, targets.numel())
        if not guesses:
            return Batch(inputs | {"targets": targets}, counts)
        mixed = MixedTargets.of(targets, guesses, len(self.labels))
        count = len(guesses) if self.space.is_exclusive else mixed.chances.numel()
        return Batch(inputs | {"targets": mixed}, counts | {GUESS: count})

    def term_weights(self) -> dict[str, float]:
        weights = {GUESS: self.decided.get(planning.LESSON_WEIGHT)} if planning.LESSON_WEIGHT in self.decided else {}
        return weights | ({"label": 0.0} if self._terms().margin else {})

    def build(self, backbone: Backbone) -> TaskModel:
        self._model_temperature = self.calibration.temperature
        return self.output_head.build(backbone, self._terms(), self.calibration.temperature)

    def start(self, model: Any, train: Examples) -> dict[str, Tensor]:
        return self.output_head.start(model, train)

    def chance(self, train: Sequence[Text], batch_size: int) -> dict[str, float]:
        return {"label": losses.loss_at_chance(self.space, train)} if self.has_plain_loss else {}

    # Fitting on dev, and prediction

    def _tunes_thresholds(self) -> bool:
        return self.space.problem == "multi_label" and self.threshold == AUTO

    def _fits_temperature(self) -> bool:
        return self.calibrated and self.space.problem != "regression"

    def settling_rows(self) -> int:
        is_wanted = self._fits_temperature() or self._tunes_thresholds() or self._counts
        return SETTLING_LOGITS // len(self.labels) if is_wanted else 0

    def settle(self, records: Sequence[Text], outputs: Sequence[Sequence[np.ndarray]]) -> list[Prediction]:
        built = self._model_temperature or self.calibration.temperature
        logits = answers.by_record(outputs) * built
        truth, exclusive = np.stack(list(map(self.space.truth_of, records))), self.space.is_exclusive
        truth[[id(record) in self._strangers for record in records]] = False
        if self._counts and len(records) >= word_counts.LEAST_DEV_ROWS:
            scores = word_counts.scores_by(self._counts, records)
            weight = word_counts.fit_weight(logits, scores, truth, records, self.space)
            logits = word_counts.blend(logits, scores, weight, self.space)
            self.calibration = replace(self.calibration, word_weight=weight)
        if self._fits_temperature():
            unknown_share = self.setting("unknown_share") if exclusive else 0
            self.calibration = self.calibration.refitted(logits, truth, unknown_share, exclusive=exclusive)
        if self._tunes_thresholds():
            self.calibration = self.calibration.with_thresholds(logits, truth)
        return [{"id": record.id} | self.decode(record, items) for record, items in zip(records, outputs, strict=True)]

    def starts_near_its_best(self) -> bool:
        return self.output_head.setup.has_prototypes

    def carry_over(self, of_folds: Sequence[Sequence[np.ndarray]], own: Sequence[Sequence[np.ndarray]]) -> None:
        spreads = [answers.by_record(side).std(1).mean() for side in (own, of_folds)]
        if self._fits_temperature() and all(spreads):
            self.calibration = self.calibration.for_wider_logits(float(spreads[0] / spreads[1]))

    def cross_fitted(self, folds: Sequence[tuple[Sequence[Text], Sequence[Text]]]) -> Self:
        task = super().cross_fitted(folds)
        task._counts = self._counts and word_counts.cross_fitted(folds, self.space)
        if self.space.is_exclusive and not self.classes:
            known = self.earlier.labels if self.earlier else ()
            task._strangers = {id(row) for trained, held in folds for row in labels.strangers(trained, held, known)}
        return task

    def _logits(self, records: Sequence[Text], outputs: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
        """[records, labels], at the temperature that holds now."""
        logits, built, now = answers.by_record(outputs), self._model_temperature, self.calibration.temperature
        if built is not None and built != now:
            logits = logits * built / now
        if self._counts and (weight := self.calibration.word_weight):
            logits = word_counts.blend(logits, word_counts.scores_by(self._counts, records) / now, weight, self.space)
        for row, record in zip(logits, records, strict=True) if self._strangers else ():
            if id(record) in self._strangers:
                row[self.space.truth_of(record)] = row.min() - OUT_OF_REACH
        return logits

    def _rows(self, records: Sequence[Text], outputs: Sequence[Sequence[np.ndarray]]) -> list[Prediction]:
        return self._rows_from([record.id for record in records], self._logits(records, outputs))

    def _rows_from(self, ids: Sequence[str | int], logits: np.ndarray, probabilities: bool = True) -> list[Prediction]:
        threshold = None if self.threshold == "auto" else self.threshold
        return answers.rows_from(
            ids, logits, self.space, self.calibration, threshold, self.abstain_below, probabilities
        )

    def plain_texts(self) -> PlainTexts | None:
        is_plain = type(self) is Classification and self.space.problem != "regression"
        if not (self.pretrained.is_static and is_plain) or self.calibration.word_weight:
            return None
        ids = self.encoder.template.fill([[-1]])[0]
        return PlainTexts(ids[: ids.index(-1)], ids[ids.index(-1) + 1 :], self.encoder.room, self._rows_from)

    def decode(self, record: Text, outputs: Sequence[np.ndarray]) -> Prediction:
        return self._rows([record], [outputs])[0]

    def decode_each(self, records: Sequence[Text], outputs: Sequence[Sequence[np.ndarray]]) -> list[Prediction]:
        if type(self).decode is not Classification.decode:
            return super().decode_each(records, outputs)
        return self._rows(records, outputs)

    def doubt(self, record: Text, outputs: Sequence[np.ndarray]) -> Doubt:
        return answers.doubt(record, self._logits([record], [outputs])[0], self.decode(record, outputs), self.space)

    def unsureness(self, record: Text, prediction: Prediction) -> float:
        return answers.unsureness(prediction, self.space)

    def texts_of(self, record: Text) -> dict[str, str]:
        return {"text": record.text} | ({} if record.pair is None else {"text_pair": record.pair})

    def without(self, record: Text, field: str, start: int, end: int) -> Text | None:
        return without(record, field, start, end)

    def losses(self, records: Sequence[Text], outputs: Sequence[Sequence[np.ndarray]]) -> list[float]:
        return answers.odds_lost(self._logits(records, outputs), self.decode(records[0], outputs[0]), self.space)

    # Export

    def save_processor(self, folder: Path) -> None:
        super().save_processor(folder)
        if self._counts and self.calibration.word_weight:
            log.info("Word counts clearly helped on held-out rows, so they are part of the saved model")
            self._counts(None).save(folder)

    def usage(self, format: str) -> Usage:
        if self.calibration.word_weight:
            log.warning(
                "This run's word counts are in example.py, not in the model. To go without: task.word_counts=false"
            )
        return usage_of(self, format)

    def graph(self, model: Any) -> Graph:
        """Gives [batch, labels]."""
        logits, temperature = self.output_head.padded_logits(model), self.calibration.temperature
        token = self.pretrained.tokenizer.mask_token_id or 1
        graph = Graph.of_tokens(lambda *inputs: logits(*inputs) / temperature, token)
        return self.lexicon_use.extend_graph(graph, model.backbone)

    def run_graph(self, run: Callable[[dict[str, Tensor]], Tensor], batch: Batch) -> Tensor:
        return run(self.graph_inputs(batch))
