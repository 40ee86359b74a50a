"""The classification task."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from annotated_types import Interval
from pydantic import StringConstraints
from scipy.special import expit, softmax
from torch import Tensor

from nlpexp.data.cache import Example, Examples
from nlpexp.data.files import write_text
from nlpexp.data.findings import Findings
from nlpexp.data.rows import Row
from nlpexp.errors import ConfigError, DataError, suggest
from nlpexp.models.backbone import Backbone
from nlpexp.models.pretrained import Head
from nlpexp.models.tokens import Tokens
from nlpexp.tasks.base import Batch, Draws, Graph, Prediction, Review, Scores, TaskModel, labelled, note_unseen
from nlpexp.tasks.classification import layouts, scoring
from nlpexp.tasks.classification.encoding import LongInputs, Template, TextEncoder
from nlpexp.tasks.classification.labels import (
    MANY_CLASSES,
    TOP_CLASSES,
    Problem,
    detect_problem,
    find_labels,
    labels_of,
    number_of,
)
from nlpexp.tasks.classification.models import LabelWordClassifier, LinearClassifier
from nlpexp.tasks.classification.presets import PRESETS
from nlpexp.tasks.classification.records import FIELDS, Label, Text, name_of, read_text
from nlpexp.tasks.classification.search import search
from nlpexp.tasks.label_words import SEARCH, LabelTask, read_word_map, require_distinct, token_ids, words_for
from nlpexp.tasks.protocols import Labelled, Measurable, Predicting, Reviewed

ENCODE_BATCH = 1000
TOTALS = ("total", "totals", "grand total", "sum", "合计", "总计")
WITHHELD = "-1"
POSITIVE_NAMES = ("1", "true", "yes", "positive", "pos")


@dataclass(kw_only=True)
class Classification(LabelTask[Text], Labelled, Predicting, Reviewed, Measurable):
    name: ClassVar[str] = "classification"
    classifier: ClassVar[Head] = "sequence_classifier"
    fields = FIELDS
    adjustable = ("threshold", "max_length", "long_inputs")

    head: Literal["label_words", "linear"] = "linear"
    problem: Problem = "auto"
    classes: list[Label] | None = None
    positive_label: Label | None = None
    ignore_labels: list[str] = field(default_factory=lambda: ["-"])
    label_separator: str | None = None
    threshold: Annotated[float, Interval(gt=0, lt=1)] = 0.5
    template: str | None = None
    long_inputs: LongInputs = "window"
    mark_spans: bool = False
    submission: Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")] | None = None

    # Data

    def read(self, row: Row, id: str | int, findings: Findings) -> Text:
        return read_text(row, id, ignored=self.ignore_labels, separator=self.label_separator, marked=self.mark_spans)

    def shorthand(self, value: Any) -> dict[str, Any]:
        is_pair = isinstance(value, list | tuple) and len(value) == 2 and self.paired
        return {"text": value[0], "text_pair": value[1]} if is_pair else {"text": value}

    def as_row(self, record: Text) -> dict[str, Any]:
        row = {
            "id": record.id,
            "text": record.text,
            "text_pair": record.pair,
            "label": record.label,
            "spans": record.spans,
        }
        return {key: value for key, value in row.items() if value is not None}

    def stratum(self, record: Text) -> Hashable:
        label = record.label
        return None if isinstance(label, list) or "." in str(label) else str(label)

    def labels_in(self, record: Text) -> list[Hashable]:
        return [] if getattr(self, "kind", self.problem) == "regression" else list(map(name_of, labels_of(record)))

    def content_of(self, record: Text) -> tuple[Any, Any]:
        return (record.text, record.pair, record.spans), sorted(map(name_of, labels_of(record)))

    def fit(self, train: Sequence[Text], findings: Findings) -> None:
        self.kind = detect_problem(train) if self.problem == "auto" else self.problem
        self.paired = train[0].pair is not None
        if self.kind != "single_label" and self.head == "label_words":
            raise ConfigError(
                f"The mask takes one word, so task.head=label_words cannot do {self.kind}. Use task.head=linear."
            )
        self.spellings = {"value": "value"} if self.kind == "regression" else find_labels(train, self.classes)
        self.labels = list(self.spellings)
        if len(self.labels) < 1 + (self.kind == "single_label"):
            raise DataError(
                f"The training rows have only the labels {self.labels}. Check dataset.columns.label and dataset.limit."
            )
        if self.positive_label is not None and name_of(self.positive_label) not in self.labels:
            raise ConfigError(
                f"task.positive_label is not a label. {suggest(name_of(self.positive_label), self.labels)}"
            )
        self._make_encoder()
        if self.head == "label_words" and self.label_words != SEARCH:
            table, tokenizer = read_word_map(self.label_words, PRESETS), self.pretrained.tokenizer
            self.words = {
                label: token_ids(label, words, tokenizer) for label, words in words_for(self.labels, table).items()
            }
            require_distinct(self.words, tokenizer)

    def _make_encoder(self) -> None:
        masked, tokenizer = self.head == "label_words", self.pretrained.tokenizer
        self.source = "{text}{text_pair}" if self.paired else "{text}"
        if masked:
            self.source = self.template or ("{text}{sep} {mask}, {text_pair}" if self.paired else "{mask}: {text}")
        template = Template(self.source, tokenizer, pair=self.paired, masked=masked)
        self.encoder = TextEncoder(tokenizer, template, self.limit, self.long_inputs, self.pretrained.linker)

    def search(self, backbone: Backbone, train: Examples) -> dict[str, list[int]]:
        tokenizer = self.pretrained.tokenizer
        return search(
            backbone, tokenizer, train, self.labels, lambda some: self.collate(some, None), self.words_per_label
        )

    def state(self) -> dict[str, Any]:
        return super().state() | {
            "problem": self.kind,
            "paired": self.paired,
            "spellings": list(self.spellings.values()),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.kind, self.paired = state["problem"], state["paired"]
        self.spellings = dict(zip(self.labels, state["spellings"], strict=True))
        self._make_encoder()

    def inspect(self, records: Sequence[Text], findings: Findings) -> None:
        withheld = WITHHELD not in self.labels and all(
            r.label is None or str(r.label) in (WITHHELD, "-1.0") for r in records
        )
        for record in records:
            if self.paired != (record.pair is not None):
                needs = "a second text, and this row has none" if self.paired else "one text, and this row has two"
                raise DataError(f"{record.place}: the training rows have {needs}. Check dataset.columns.text_pair.")
            if isinstance(record.label, list) and self.kind != "multi_label":
                raise DataError(
                    f"{record.place}: several labels, in a {self.kind} problem. Set task.problem=multi_label."
                )
            if not record.text or record.pair == "":
                findings.add("empty_texts", record.place, "Rows have an empty text; fill or remove them")
            if record.text.casefold().rstrip(":") in TOTALS:
                findings.add("totals", record.place, "A row looks like a spreadsheet's total; if it is, remove it")
            if withheld and record.labelled:
                record.labelled, record.label = False, None
                findings.add(
                    "unlabelled", record.place, "All labels are -1, so these rows get a prediction and no score"
                )
            for label in map(name_of, labels_of(record) if self.kind != "regression" else ()):
                if label not in self.spellings:
                    note_unseen(findings, record.place, f"label {label}")

    def idle_keys(self) -> dict[str, str]:
        keys = ["threshold"] * (self.kind != "multi_label") + ["classes"] * (self.kind == "regression")
        keys += ["positive_label", "submission"] * (self.kind != "single_label")
        idle = super().idle_keys() | dict.fromkeys(keys, f"the problem is {self.kind}")
        idle |= {} if self.mark_spans else {"dataset.columns.spans": "it is for task.mark_spans=true"}
        return idle | ({"template": "it is for task.head=label_words"} if self.head == "linear" else {})

    def describe(self) -> dict[str, Any]:
        return {"labels": [] if self.kind == "regression" else list(self.spellings.values()), "problem": self.kind}

    def encode(self, records: Sequence[Text], findings: Findings) -> Iterator[Example]:
        index_of = {label: index for index, label in enumerate(self.labels)}
        for start in range(0, len(records), ENCODE_BATCH):
            for offset, example in self.encoder.encode(records[start : start + ENCODE_BATCH], findings):
                record = records[start + offset]
                names = [name_of(label) for label in labels_of(record)]
                if self.kind == "single_label":
                    target: Any = index_of.get(names[0], -1) if names else -1
                elif self.kind == "multi_label":
                    target = np.zeros(len(self.labels), np.float32)
                    target[[index_of[name] for name in names if name in index_of]] = 1
                else:
                    target = np.array([number_of(record) if names else 0], np.float32)
                yield example | {"record": start + offset, "target": target}

    def show(self, example: Example) -> str:
        target = self.labels[example["target"]] if self.kind == "single_label" else example["target"].tolist()
        return f"{' '.join(self.pretrained.tokenizer.convert_ids_to_tokens(example['ids'].tolist()))}  ->  {target}"

    def collate(self, examples: Sequence[Example], draws: Draws | None) -> Batch:
        tokens = Tokens.of(examples)
        inputs: dict[str, Any] = {"tokens": tokens}
        if self.head == "label_words":
            inputs["masks"] = (tokens.ids == self.pretrained.tokenizer.mask_token_id).nonzero().squeeze(1)
        if draws is None:
            return Batch(inputs)
        targets = torch.from_numpy(np.stack([example["target"] for example in examples]))
        return Batch(inputs | {"targets": targets}, {"label": targets.numel()})

    # Model

    def backbone_kind(self) -> tuple[Head, dict[str, Any]]:
        head, settings = super().backbone_kind()
        if self.head == "linear":
            settings["problem_type"] = self.kind if self.kind == "regression" else f"{self.kind}_classification"
            if hasattr(self.pretrained.config, "classifier_pooling"):
                settings["classifier_pooling"] = "cls"
            if getattr(self.pretrained.config, "pad_token_id", None) is None:  # a causal LM finds its last token by it
                settings["pad_token_id"] = self.pretrained.pad_id
        return head, settings

    def build(self, backbone: Backbone) -> TaskModel:
        if self.words is None:
            return LinearClassifier(backbone, self.kind)
        options = {"whole_vocabulary": self.objective == "vocabulary", "train_rows": self.train_label_words}
        return LabelWordClassifier(backbone, [self.words[label] for label in self.labels], **options)

    # Prediction

    def decode(self, record: Text, outputs: Sequence[np.ndarray]) -> Prediction:
        logits = np.array(outputs, np.float64).mean(0)
        if self.kind == "regression":
            return {"label": round(float(logits[0]), 6)}
        exact = softmax(logits) if self.kind == "single_label" else expit(logits)
        chances, shown = exact.round(4), np.arange(len(logits))
        if len(logits) > MANY_CLASSES:
            shown = np.argpartition(-logits, TOP_CLASSES)[:TOP_CLASSES]
            shown = shown[np.lexsort((shown, -logits[shown]))]
        row = {"probabilities": dict(zip((self.labels[i] for i in shown), chances[shown].tolist(), strict=True))}
        if self.kind == "single_label":
            best = logits.argmax()
            return {"label": self.spellings[self.labels[best]], "confidence": float(chances[best])} | row
        chosen = np.flatnonzero(exact >= self.threshold)
        return {"label": [self.spellings[self.labels[i]] for i in chosen], "confidence": chances[chosen].tolist()} | row

    def _sides(self, records: Sequence[Text], predictions: Sequence[Prediction]) -> tuple[list[Any], list[Any]]:
        """References and predictions: numbers, names, or lists of names."""
        guesses = [row["label"] for row in predictions]
        if self.kind == "regression":
            return [number_of(record) for record in records], guesses
        gold = [[name_of(label) for label in labels_of(record)] for record in records]
        if self.kind == "multi_label":
            return gold, [[name_of(label) for label in guess] for guess in guesses]
        return [names[0] for names in gold], [name_of(guess) for guess in guesses]

    def _positive(self) -> str | None:
        if self.positive_label is not None:
            return name_of(self.positive_label)
        usual = (label for label in self.labels if label.lower() in POSITIVE_NAMES)
        return next(usual, self.labels[-1]) if len(self.labels) == 2 else None

    def score(self, records: Sequence[Text], predictions: Sequence[Prediction]) -> Scores:
        sides = self._sides(records, predictions)
        if self.kind == "single_label":
            return scoring.score_single(*sides, self._positive())
        return scoring.score_multiple(*sides) if self.kind == "multi_label" else scoring.score_regression(*sides)

    def metrics(self) -> dict[str, bool]:
        if self.kind == "regression":
            return {"spearman": True, "pearson": True, "mse": False}
        single = ["accuracy", "macro_f1", "matthews", *["f1"] * (self._positive() is not None)]
        return dict.fromkeys(single if self.kind == "single_label" else ["f1", "macro_f1", "accuracy"], True)

    def formula(self, metric: str) -> str:
        own = metric in ("pearson", "spearman", "matthews")
        return metric if own else "mean_of_ratios" if metric == "macro_f1" else "sum_of_ratios"

    def review(self, records: Sequence[Text], predictions: Sequence[Prediction], metric: str) -> Iterator[Review]:
        names = sorted({*self.labels, *(name_of(label) for record in records for label in labels_of(record))})
        labels = {name: index for index, name in enumerate(names)}
        if metric == "macro_f1" and len(labels) > MANY_CLASSES:  # each record would have two tallies a class
            return
        for record, gold, guess in zip(records, *self._sides(records, predictions), strict=True):
            if self.kind == "multi_label":
                merit, shown = -float(len(set(gold) ^ set(guess))), [", ".join(side) for side in (gold, guess)]
            else:
                merit = -abs(gold - guess) if self.kind == "regression" else float(gold == guess)
                shown = [str(gold), str(guess)]
            text = "\n".join(filter(None, (record.text, record.pair)))
            yield Review(scoring.tallies(gold, guess, metric, labels, self._positive()), merit, text, *shown)

    def metric_inputs(self, records: Sequence[Text], predictions: Sequence[Prediction]) -> tuple[list[Any], list[Any]]:
        gold, guesses = self._sides(records, predictions)
        if self.kind == "multi_label":
            gold, guesses = (
                [[int(label in names) for label in self.labels] for names in side] for side in (gold, guesses)
            )
        elif self.kind == "single_label":
            index_of = {name: index for index, name in enumerate(dict.fromkeys([*self.labels, *gold]))}
            gold, guesses = ([index_of[name] for name in side] for side in (gold, guesses))
        return guesses, gold

    def layouts(self) -> dict[str, Callable[[Sequence[Text], Sequence[Prediction]], str]]:
        known: dict[str, Any] = {"lists": lambda _, rows: layouts.lists(rows)}
        return known | ({"clue": lambda _, rows: layouts.clue(rows)} if self.kind == "single_label" else {})

    def reports(self, split: str, records: Sequence[Text], predictions: Sequence[Prediction]) -> dict[str, str]:
        files = {"test_results.json": layouts.lists(predictions)} if split == "test" else {}
        if self.kind == "single_label":
            if split == "test" and self.submission:
                files[self.submission] = layouts.clue(predictions)
            gold, guesses = self._sides(*labelled(records, predictions))
            if gold:
                files[f"{split}_confusion.csv"] = layouts.confusion(gold, guesses, self.labels)
        return files

    # Export

    def write_plain(self, model: Any, folder: Path) -> None:
        super().write_plain(model, folder)
        if self.words:
            write_text(folder / "template.txt", self.source + "\n")

    def graph(self, model: Any) -> Graph:
        """Gives [batch, labels]."""
        mask_id = self.pretrained.tokenizer.mask_token_id

        def at_mask(ids: Tensor, mask: Tensor, types: Tensor) -> Tensor:
            cells = torch.arange(ids.shape[0]) * ids.shape[1] + (ids == mask_id).int().argmax(1)
            return model.head.class_logits(model.backbone.run_padded(ids, mask, types, cells))

        return Graph.of_tokens(at_mask if self.words else model.backbone.run_padded, mask_id or 1)

    def run_graph(self, run: Callable[[dict[str, Tensor]], Tensor], batch: Batch) -> Tensor:
        return run(self.graph_inputs(batch))
