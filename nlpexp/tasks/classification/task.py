"""The classification task."""

import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from annotated_types import Interval
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, StringConstraints
from torch import Tensor

from nlpexp.config.plan import Decision
from nlpexp.data.cache import Example, Examples
from nlpexp.data.findings import Findings
from nlpexp.data.formats.tools.marked import Marked
from nlpexp.data.rows import EmptyLists, Row
from nlpexp.errors import ConfigError
from nlpexp.models.backbone import Backbone
from nlpexp.models.choosing.candidates import Needs, Probe
from nlpexp.models.profile import ModelProfile
from nlpexp.models.tokens import Tokens
from nlpexp.tasks.base import Batch, TaskModel
from nlpexp.tasks.classification import answers, checks, labels, layouts, losses, planning, scoring, word_counts
from nlpexp.tasks.classification.baselines import baselines
from nlpexp.tasks.classification.confidence import Calibration
from nlpexp.tasks.classification.encoding import LongInputs, TextEncoder, median_bytes, median_tokens
from nlpexp.tasks.classification.export.usage import usage_of
from nlpexp.tasks.classification.forms import LabelForm, infer_form
from nlpexp.tasks.classification.heads import HEADS, ClassifierHead
from nlpexp.tasks.classification.labels import LabelSpace, Problem, names_of
from nlpexp.tasks.classification.records import FIELDS, Label, Text, meant, name_of, read_text, row_of, without
from nlpexp.tasks.classification.unlabelled import classes as given_classes
from nlpexp.tasks.guesses import GUESS, MixedTargets, is_guessed
from nlpexp.tasks.label_planning import AUTO
from nlpexp.tasks.label_task import LabelTask
from nlpexp.tasks.protocols import Explaining, Guessing, Usage
from nlpexp.tasks.shapes import Baseline, BatchRng, Doubt, Graph, Guesses, Prediction, Review, Scores, Share

log = logging.getLogger(__name__)

ENCODE_BATCH = 1000
SETTLING_LOGITS = 2**22
OUT_OF_REACH = 100  # logits


@dataclass(kw_only=True)
class Classification(LabelTask[Text, ClassifierHead], Guessing, Explaining):
    name: ClassVar[str] = "classification"
    fields = FIELDS
    heads = HEADS
    adjustable = ("threshold", "max_length", "long_inputs", "abstain_below", "lexicon")
    advice = "model=auto, a larger model for the data's language, or more labelled rows"

    head: Literal["label_words", "linear"] = "linear"
    problem: Problem = "auto"
    classes: given_classes.Given = None
    """A list, a mapping from each label to its description, or a file with a label on each line."""
    positive_label: Label | None = None
    ignore_labels: list[Label] = field(default_factory=lambda: ["-"])
    label_separator: str | None = "auto"
    empty_lists: EmptyLists = "auto"
    checks_numbers: bool = True
    """Labels that look like numbers may be codes or counts, and `NA` among them is no label."""
    threshold: Annotated[float, Interval(gt=0, lt=1)] | Literal["auto"] = "auto"
    calibrated: bool = True
    unknown_share: Annotated[float, Interval(ge=0, le=0.5)] | Literal["auto"] = "auto"
    abstain_below: Share | None = None
    class_weights: str | dict[Label, PositiveFloat] | None = None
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
    word_counts: Literal["auto"] | bool = "auto"
    """Whether a linear model on TF-IDF may join the answer, where dev shows that it helps."""
    template: str | None = None
    objective: Literal["restricted", "vocabulary"] = "restricted"
    words_per_label: PositiveInt = 1
    long_inputs: LongInputs = "window"
    mark_spans: bool = False
    submission: Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.class_weights = labels.read_class_weights(self.class_weights)
        self.form, self.space, self.calibration = LabelForm(), LabelSpace(self.problem), Calibration()
        self._ignored, self._has_lists = set(map(name_of, self.ignore_labels)), False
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

    @cached_property
    def described(self) -> dict[Label, str]:
        """`classes`, each with its description or "". A trained model does not ask, so it needs no file."""
        return given_classes.read_classes(self.classes)

    # Reading

    def read(self, row: Row, id: str | int, findings: Findings) -> Text:
        separator = None if self.label_separator == AUTO else self.label_separator
        return self.form.apply(read_text(row, id, ignored=self._ignored, separator=separator, marked=self.mark_spans))

    def _given_problem(self) -> str:
        return self.earlier.space.problem if self.earlier and self.problem == AUTO else self.problem

    def survey(self, train: Sequence[Text], findings: Findings) -> None:
        self._has_lists = any(isinstance(record.label, list) for record in train)
        options: dict[str, Any] = {"finds_separator": self.label_separator == AUTO, "empty_lists": self.empty_lists}
        options["checks_numbers"] = self.checks_numbers
        classes = self._new_classes() or (self.classes and self.earlier.labels) or None
        self.form = infer_form(train, findings, problem=self._given_problem(), classes=classes, **options)

    def shorthand(self, value: Any) -> dict[str, Any]:
        is_pair = isinstance(value, list | tuple) and len(value) == 2 and self.paired
        return {"text": value[0], "text_pair": value[1]} if is_pair else {"text": value}

    def as_row(self, record: Text) -> dict[str, Any]:
        return row_of(record)

    def stratum(self, record: Text) -> Hashable:
        label = record.label
        return None if isinstance(label, list) or "." in str(label) else str(label)

    def labels_in(self, record: Text) -> list[str]:
        return [] if self.space.problem == "regression" else names_of(record)

    def input_text(self, record: Text) -> str:
        return record.both_texts

    def content_of(self, record: Text) -> tuple[Any, Any]:
        return (record.text, record.pair, record.spans), sorted(names_of(record))

    # Learning from train

    def _found_labels(self, train: Sequence[Text], problem: str) -> dict[str, Label]:
        return {"value": "value"} if problem == "regression" else labels.find_labels(train, self._new_classes())

    def _new_classes(self) -> list[Label] | None:
        return None if self.earlier and self.classes == self.earlier.classes else list(self.described) or None

    def _descriptions(self) -> dict[Label, str]:
        return self.described if self._new_classes() else {}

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
        earlier, problem = self.earlier, self._given_problem()
        problem = labels.detect_problem(train) if problem == AUTO else problem
        data = planning.DataProfile(
            rows=len(train),
            labels=tuple((earlier.space.spellings if earlier else {}) | self._found_labels(train, problem)),
            problem=problem,
            paired=train[0].pair is not None,
            median_tokens=min(self.limit, median_tokens(train, self.pretrained.tokenizer, planning.LONG_TEXT)),
            has_long_texts=self._has_long_texts(train),
            separator=self.form.separator,
            lone_share=0 if self.classes else labels.lone_share(train),
            has_lists=self._has_lists,
            has_graph=self.has_graph,
            descriptions=tuple(filter(None, self._descriptions().values())),
        )
        return planning.plan_classification(self, data, model, earlier.output_head.setup if earlier else None)

    def fit(self, train: Sequence[Text], findings: Findings) -> None:
        earlier, problem = self.earlier, self.setting("problem")
        if earlier and earlier.space.problem != problem:
            raise ConfigError(f"init_from is a {earlier.space.problem} run, and task.problem is {problem}. Drop one.")
        found = self._found_labels(train, problem)
        self.labels = self.after_earlier(list(found), findings, train[0].place)
        self.paired = train[0].pair is not None
        if self._new_classes() and problem != "regression" and self.labels != list(found):
            raise ConfigError("task.classes must start with the labels of init_from, in their order. Drop it.")
        spellings = (earlier.space.spellings if earlier else {}) | found
        self.space = LabelSpace(problem, self.labels, spellings, self._positive(self.setting("positive_label")))
        checks.require_sound_labels(self.space, self.positive_label)
        if self.class_weights:
            self.space = self.space.weighted(self.class_weights, train)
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

    def _positive(self, decided: Any) -> str | None:
        return decided if self.positive_label is None else meant(self.positive_label, self.labels)

    def _make_encoder(self) -> None:
        template, pretrained = self.output_head.template(self.paired), self.pretrained
        self.encoder = TextEncoder(pretrained.tokenizer, template, self.limit, self.long_inputs, pretrained.linker)

    def more_records(self, train: Sequence[Text], findings: Findings) -> list[Text]:
        if train[0].context or not self.decided.get(planning.NAMES_AS_EXAMPLES):
            return []
        return given_classes.as_examples(given_classes.wordings(self.labels, self._descriptions()), train[0].place)

    def state(self) -> dict[str, Any]:
        space = self.space
        chosen = {"problem": space.problem, "spellings": list(space.spellings.values()), "positive": space.positive}
        form = {"paired": self.paired, "label_form": asdict(self.form)}
        return super().state() | chosen | form | asdict(self.calibration)

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.paired, self.form = state["paired"], LabelForm(**state.get("label_form", {}))
        usual = planning.positive_label(tuple(self.labels))[0] if len(self.labels) == 2 else None
        positive = self._positive(state.get("positive", usual))
        spellings = dict(zip(self.labels, state["spellings"], strict=True))
        self.space = LabelSpace(state["problem"], self.labels, spellings, positive, self.space.weights)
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

    # The data report

    def inspect(self, records: Sequence[Text], findings: Findings) -> None:
        checks.inspect(records, findings, self.space, paired=self.paired)

    def idle_keys(self) -> dict[str, str]:
        return checks.idle_keys(self) | super().idle_keys()

    def describe(self) -> dict[str, Any]:
        spellings = [] if self.space.problem == "regression" else list(self.space.spellings.values())
        return {"labels": spellings, "problem": self.space.problem} | super().describe()

    def show(self, example: Example) -> str:
        target = self.labels[example["target"]] if self.space.is_exclusive else example["target"].tolist()
        return f"{' '.join(self.pretrained.tokenizer.convert_ids_to_tokens(example['ids'].tolist()))}  ->  {target}"

    # Training

    def encode(self, records: Sequence[Text], findings: Findings) -> Iterator[Example]:
        for start in range(0, len(records), ENCODE_BATCH):
            some = records[start : start + ENCODE_BATCH]
            for offset, example in self.encoder.encode(some, findings, self.lexicon_use.names):
                yield example | {"record": start + offset, "target": self.space.target_of(some[offset])}

    def _terms(self) -> losses.LossTerms:
        margin = self.setting("margin")  # it stays auto in a saved model, which trains no more
        return losses.LossTerms(self.loss, margin if self.space.is_exclusive and margin != AUTO else 0)

    def collate(self, examples: Sequence[Example], batch_rng: BatchRng | None) -> Batch:
        real, guessed = [one for one in examples if not is_guessed(one)], list(filter(is_guessed, examples))
        inputs = self.output_head.inputs(Tokens.of([*real, *guessed]))
        if batch_rng is None:
            return Batch(inputs)
        targets = torch.from_numpy(np.stack([example["target"] for example in (*real, *guessed)])[: len(real)])
        counts = dict.fromkeys(self._terms().names, targets.numel())
        if not guessed:
            return Batch(inputs | {"targets": targets}, counts)
        mixed = MixedTargets.of(targets, guessed, len(self.labels))
        return Batch(inputs | {"targets": mixed}, counts | {GUESS: len(guessed)})

    def term_weights(self) -> dict[str, float]:
        return {"label": 0.0} if self._terms().margin else {}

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
        logits = np.stack(list(map(answers.over_windows, outputs))) * built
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
        spreads = [np.stack(list(map(answers.over_windows, side))).std(1).mean() for side in (own, of_folds)]
        if self._fits_temperature() and all(spreads):
            self.calibration = self.calibration.for_wider_logits(float(spreads[0] / spreads[1]))

    def cross_fitted(self, folds: Sequence[tuple[Sequence[Text], Sequence[Text]]]) -> Self:
        task = super().cross_fitted(folds)
        task._counts = self._counts and word_counts.cross_fitted(folds, self.space)
        if self.space.is_exclusive and not self.classes:
            known = self.earlier.labels if self.earlier else ()
            task._strangers = {id(row) for trained, held in folds for row in labels.strangers(trained, held, known)}
        return task

    def _logits(self, record: Text, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """At the temperature that holds now."""
        logits, built, now = answers.over_windows(outputs), self._model_temperature, self.calibration.temperature
        if built is not None and built != now:
            logits = logits * built / now
        if self._counts and (weight := self.calibration.word_weight):
            logits = word_counts.blend(logits, self._counts(record).scores([record])[0] / now, weight, self.space)
        if id(record) in self._strangers:
            logits = np.where(self.space.truth_of(record), logits.min() - OUT_OF_REACH, logits)
        return logits

    def decode(self, record: Text, outputs: Sequence[np.ndarray]) -> Prediction:
        threshold = None if self.threshold == "auto" else self.threshold
        return answers.answer(
            self._logits(record, outputs), self.space, self.calibration, threshold, self.abstain_below
        )

    def doubt(self, record: Text, outputs: Sequence[np.ndarray]) -> Doubt:
        return answers.doubt(record, self._logits(record, outputs), self.decode(record, outputs), self.space)

    def unsureness(self, record: Text, prediction: Prediction) -> float:
        return answers.unsureness(prediction, self.space)

    def texts_of(self, record: Text) -> dict[str, str]:
        return {"text": record.text} | ({} if record.pair is None else {"text_pair": record.pair})

    def without(self, record: Text, field: str, start: int, end: int) -> Text | None:
        return without(record, field, start, end)

    def losses(self, records: Sequence[Text], outputs: Sequence[Sequence[np.ndarray]]) -> list[float]:
        logits = np.stack(list(map(self._logits, records, outputs)))
        return answers.odds_lost(logits, self.decode(records[0], outputs[0]), self.space)

    # Scores and files

    def score(self, records: Sequence[Text], predictions: Sequence[Prediction]) -> Scores:
        return scoring.score(self.space, records, predictions, self.abstain_below)

    def metrics(self) -> dict[str, bool]:
        return scoring.selectable(self.space)

    def formula(self, metric: str) -> str:
        return scoring.FORMULAS.get(metric, "sum_of_ratios")

    def review(self, records: Sequence[Text], predictions: Sequence[Prediction], metric: str) -> Iterator[Review]:
        return scoring.review(self.space, records, predictions, metric)

    def metric_inputs(self, records: Sequence[Text], predictions: Sequence[Prediction]) -> tuple[list[Any], list[Any]]:
        return scoring.metric_inputs(self.space, records, predictions)

    def baselines(self, train: Sequence[Text]) -> dict[str, Baseline]:
        return baselines(train, self.space)

    def layouts(self) -> dict[str, Callable[[Sequence[Text], Sequence[Prediction]], str]]:
        known: dict[str, Any] = {"lists": lambda _, rows: layouts.lists(rows)}
        return known | ({"clue": lambda _, rows: layouts.clue(rows)} if self.space.is_exclusive else {})

    def marked(self, record: Text, prediction: Prediction) -> Marked:
        return layouts.marked(self.space, record, prediction)

    def reports(self, split: str, records: Sequence[Text], predictions: Sequence[Prediction]) -> dict[str, str]:
        return layouts.reports(self.space, split, records, predictions, paired=self.paired, submission=self.submission)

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
