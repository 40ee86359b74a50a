"""The classification task."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from annotated_types import Interval
from pydantic import NonNegativeFloat, PositiveFloat, StringConstraints
from torch import Tensor
from transformers import MODEL_FOR_MASKED_LM_MAPPING

from nlpexp.data.cache import Example, Examples
from nlpexp.data.findings import Findings
from nlpexp.errors import ConfigError, DataError, suggest
from nlpexp.io.files import write_text
from nlpexp.models.backbone import Backbone
from nlpexp.models.heads.pooling import PLAIN_LAYERS, append_averaging_layer, head_layers
from nlpexp.models.heads.relabel import trained_labels
from nlpexp.models.pretrained import Head
from nlpexp.models.tokens import Tokens
from nlpexp.tasks.base import Batch, TaskModel
from nlpexp.tasks.classification.baselines import baselines
from nlpexp.tasks.classification.deciding import Deciding
from nlpexp.tasks.classification.encoding import LongInputs, Template, TextEncoder
from nlpexp.tasks.classification.forms import EmptyLists, LabelForm
from nlpexp.tasks.classification.judging import Judging
from nlpexp.tasks.classification.labels import (
    MANY_CLASSES,
    Problem,
    as_words,
    detect_problem,
    find_labels,
    labels_of,
    number_of,
    read_class_weights,
    weigh_classes,
)
from nlpexp.tasks.classification.models import LabelWordClassifier, LinearClassifier, Loss
from nlpexp.tasks.classification.presets import PRESETS
from nlpexp.tasks.classification.reading import Reading
from nlpexp.tasks.classification.records import FIELDS, Label, Text, meant, name_of
from nlpexp.tasks.classification.search import search
from nlpexp.tasks.classification.start import PROTOTYPE_SCALE, are_long, clear_the_way, fit_head
from nlpexp.tasks.label_words import SEARCH, entropy, read_word_map, require_distinct, token_ids, words_for
from nlpexp.tasks.lexicon import LexiconTask
from nlpexp.tasks.shapes import Baseline, BatchRng, Graph, Share, note_unseen

log = logging.getLogger(__name__)

ENCODE_BATCH = 1000
SMALL_ROWS, SMALL_PER_CLASS = 4000, 64  # up to either, the head starts from the features
MARGIN = 0.2 * PROTOTYPE_SCALE
NARROW, NARROW_RATE = 384, 2.0  # a sentence encoder up to this width gains from so many times the usual rate
FEW_SHOT_LENGTH = 5 / 3
TOTALS = ("total", "totals", "grand total", "sum", "合计", "总计")
WITHHELD = "-1"


@dataclass(kw_only=True)
class Classification(Reading, Deciding, Judging, LexiconTask[Text]):
    name: ClassVar[str] = "classification"
    classifier: ClassVar[Head] = "sequence_classifier"
    fields = FIELDS
    adjustable = ("threshold", "max_length", "long_inputs", "abstain_below", "lexicon")
    advice = "a sentence encoder (model.name=sentence-transformers/all-MiniLM-L6-v2), or one for the data's language"

    head: Literal["label_words", "linear"] = "linear"
    problem: Problem = "auto"
    classes: list[Label] | None = None
    positive_label: Label | None = None
    ignore_labels: list[Label] = field(default_factory=lambda: ["-"])
    label_separator: str | None = None
    empty_lists: EmptyLists = "negative"
    threshold: Annotated[float, Interval(gt=0, lt=1)] | Literal["auto"] = 0.5
    calibrated: bool = False
    unknown_share: Annotated[float, Interval(ge=0, le=0.5)] | Literal["auto"] = 0
    abstain_below: Share | None = None
    class_weights: str | dict[Label, PositiveFloat] | None = None
    pooling: Literal["auto", "mean", "head"] = "head"
    head_start: Literal["auto", "features", "random"] = "random"
    learn_names: bool = False
    margin: NonNegativeFloat | Literal["auto"] = 0
    template: str | None = None
    long_inputs: LongInputs = "window"
    mark_spans: bool = False
    submission: Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.class_weights = read_class_weights(self.class_weights)
        self.by_mean = self.is_started = self.is_sentence_encoder = False
        self.weights: list[float] | None = None
        self.form, self.ignored = LabelForm(), set(map(name_of, self.ignore_labels))
        self.temperature = 1.0
        self.floor: float | None = None
        self.thresholds: list[float] | None = None

    # Data

    def fit(self, train: Sequence[Text], findings: Findings) -> None:
        earlier = self.earlier
        self.kind = self.problem if self.problem != "auto" else earlier.kind if earlier else detect_problem(train)
        self.paired = train[0].pair is not None
        if earlier and earlier.kind != self.kind:
            raise ConfigError(f"init_from is a {earlier.kind} run, and task.problem is {self.kind}. Drop one.")
        if self.kind != "single_label" and self.head == "label_words":
            raise ConfigError(
                f"The mask takes one word, so task.head=label_words cannot do {self.kind}. Use task.head=linear."
            )
        classes = None if earlier and self.classes == earlier.classes else self.classes
        found: dict[str, Label] = {"value": "value"} if self.kind == "regression" else find_labels(train, classes)
        self.labels = self.after_earlier(list(found), findings, train[0].place)
        self.spellings = (earlier.spellings if earlier else {}) | found
        if classes and self.kind != "regression" and self.labels != list(found):
            raise ConfigError("task.classes must start with the labels of init_from, in their order. Drop it.")
        if len(self.labels) < 1 + (self.kind == "single_label"):
            raise DataError(
                f"The training rows have only the labels {self.labels}. Check dataset.columns.label and dataset.limit."
            )
        if self.positive_label is not None and meant(self.positive_label, self.labels) not in self.labels:
            raise ConfigError(
                f"task.positive_label is not a label. {suggest(name_of(self.positive_label), self.labels)}"
            )
        if self.class_weights:
            self.weights = weigh_classes(self.class_weights, self._counts(train), len(train), self.kind)  # type: ignore[arg-type]
        if earlier and earlier.labels == self.labels:  # until dev gives new ones
            self.temperature, self.thresholds = earlier.temperature if self.calibrated else 1.0, earlier.thresholds
            self.floor = earlier.floor if self.calibrated and self.unknown_share else None
        self.fit_lexicon((), findings)
        if self.names:
            self.cover("lexicon", "rows", (bool(self.names.find(f"{r.text}\0{r.pair or ''}")) for r in train), findings)
        self._choose_head(train)
        self._make_encoder()
        if self.head == "label_words" and self.label_words != SEARCH:
            table, tokenizer = read_word_map(self.label_words, PRESETS), self.pretrained.tokenizer
            self.words = {
                label: token_ids(label, words, tokenizer) for label, words in words_for(self.labels, table).items()
            }
            require_distinct(self.words, tokenizer)

    def more_records(self, train: Sequence[Text], findings: Findings) -> list[Text]:
        """To a sentence encoder a label's name is one more example, and a central one."""
        texts = [as_words(label) for label in self.labels]
        fits = self.is_sentence_encoder and self.kind == "single_label" and not (self.paired or self.mark_spans)
        named = [(label, text) for label, text in zip(self.labels, texts, strict=True) if text]
        is_small = len(train) <= SMALL_PER_CLASS * len(texts)
        if not (self.learn_names and fits and is_small and 2 * len(named) > len(texts)):
            return []
        log.info("Each label's name is one more training example, such as '%s'", named[0][1])
        common: dict[str, Any] = {"place": train[0].place, "labelled": True, "context": True, "pair": None}
        return [Text(id=label, text=text, label=label, **common) for label, text in named]

    def _counts(self, train: Sequence[Text]) -> dict[str, int]:
        counts = Counter(name_of(label) for record in train for label in labels_of(record))
        return {label: counts[label] for label in self.labels}

    def _choose_head(self, train: Sequence[Text]) -> None:
        config, earlier = self.pretrained.config, self.earlier
        if self.head != "linear":
            return
        is_encoder = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not config.is_encoder_decoder
        if not is_encoder and (self.pooling == "mean" or self.head_start == "features"):
            raise ConfigError(
                f"task.pooling=mean and task.head_start=features are for encoders, which {self.pretrained.name} "
                "is not. Drop them."
            )
        is_new = is_encoder and not trained_labels(config)
        is_small = len(train) <= max(SMALL_ROWS, SMALL_PER_CLASS * len(self.labels))
        is_free = self.pooling == "auto" and is_new
        self.is_sentence_encoder = (self.pooling == "mean" or is_free) and self.pretrained.pools_by_mean()
        self.by_mean = self.pooling == "mean" or self.is_sentence_encoder
        self.is_started = self.head_start == "features" or (
            self.head_start == "auto" and is_new and (self.by_mean or (is_small and len(self.labels) <= MANY_CLASSES))
        )
        # Pairs and marked spans ask about a relation, which a mean would blur. Other model types cannot export it.
        if is_free and self.is_started and not (self.paired or self.mark_spans):
            self.by_mean |= config.model_type in PLAIN_LAYERS and are_long(train, self.pretrained.tokenizer, self.limit)
        if earlier:
            for key, done, yes in (
                ("pooling", earlier.by_mean, "mean"),
                ("head_start", earlier.is_started, "features"),
            ):
                if getattr(self, key) != "auto" and (getattr(self, key) == yes) != done:
                    raise ConfigError(f"task.{key} differs from that of init_from. Drop it.")
            self.by_mean, self.is_started = earlier.by_mean, earlier.is_started
            self.is_sentence_encoder = earlier.is_sentence_encoder

    def _make_encoder(self) -> None:
        masked, tokenizer = self.head == "label_words", self.pretrained.tokenizer
        self.source = "{text}{text_pair}" if self.paired else "{text}"
        if masked:
            self.source = self.template or ("{text}{sep} {mask}, {text_pair}" if self.paired else "{mask}: {text}")
        template = Template(self.source, tokenizer, pair=self.paired, masked=masked)
        self.encoder = TextEncoder(tokenizer, template, self.limit, self.long_inputs, self.pretrained.linker)

    def search(self, backbone: Backbone, train: Examples) -> dict[str, list[int]]:
        collate, kept = partial(self.collate, batch_rng=None), self.kept_words()
        return search(backbone, self.pretrained.tokenizer, train, self.labels, collate, self.words_per_label, kept)

    def state(self) -> dict[str, Any]:
        return super().state() | {
            "problem": self.kind,
            "paired": self.paired,
            "spellings": list(self.spellings.values()),
            "label_form": asdict(self.form),
            "mean_pooling": self.by_mean,
            "head_from_features": self.is_started,
            "sentence_encoder": self.is_sentence_encoder,
            "temperature": self.temperature,
            "floor": self.floor,
            "thresholds": self.thresholds,
        }

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.kind, self.paired = state["problem"], state["paired"]
        self.form = LabelForm(**state.get("label_form", {}))
        self.spellings = dict(zip(self.labels, state["spellings"], strict=True))
        self.by_mean, self.is_started = state.get("mean_pooling", False), state.get("head_from_features", False)
        self.is_sentence_encoder = state.get("sentence_encoder", self.by_mean)
        self.temperature, self.thresholds = state.get("temperature", 1.0), state.get("thresholds")
        self.floor = state.get("floor")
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
        keys = ["threshold"] * (self.kind != "multi_label") + ["classes", "calibrated"] * (self.kind == "regression")
        keys += ["positive_label", "submission", "abstain_below", "margin"] * (self.kind != "single_label")
        idle = super().idle_keys() | dict.fromkeys(keys, f"the problem is {self.kind}")
        if not self.calibrated or self.kind != "single_label":
            idle["unknown_share"] = "it is for the calibration of single labels"
        idle |= {} if self.mark_spans else {"dataset.columns.spans": "it is for task.mark_spans=true"}
        idle |= dict.fromkeys(["pooling", "head_start"] * (self.head != "linear"), "it is for task.head=linear")
        idle |= {} if self.is_sentence_encoder else {"learn_names": "it is for a sentence encoder"}
        return idle | ({"template": "it is for task.head=label_words"} if self.head == "linear" else {})

    def describe(self) -> dict[str, Any]:
        labels = [] if self.kind == "regression" else list(self.spellings.values())
        return {"labels": labels, "problem": self.kind} | super().describe()

    def encode(self, records: Sequence[Text], findings: Findings) -> Iterator[Example]:
        index_of = {label: index for index, label in enumerate(self.labels)}
        for start in range(0, len(records), ENCODE_BATCH):
            for offset, example in self.encoder.encode(records[start : start + ENCODE_BATCH], findings, self.names):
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

    def collate(self, examples: Sequence[Example], batch_rng: BatchRng | None) -> Batch:
        tokens = Tokens.of(examples)
        inputs: dict[str, Any] = {"tokens": tokens}
        if self.head == "label_words":
            inputs["masks"] = (tokens.ids == self.pretrained.tokenizer.mask_token_id).nonzero().squeeze(1)
        if batch_rng is None:
            return Batch(inputs)
        targets = torch.from_numpy(np.stack([example["target"] for example in examples]))
        return Batch(
            inputs | {"targets": targets},
            dict.fromkeys(["label", *["margin"] * bool(self._loss().margin)], targets.numel()),
        )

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

    def make_backbone(self, model: Any, missing: set[str]) -> Backbone:
        backbone = super().make_backbone(model, missing)
        backbone.pools_by_mean = self.by_mean
        if self.is_started and not self.pretrained.is_export:
            clear_the_way(backbone)
        return backbone

    def _loss(self) -> Loss:
        usual = MARGIN * (self.is_sentence_encoder and self.is_started)
        margin = (usual if self.margin == "auto" else self.margin) * (self.kind == "single_label")
        return Loss(self.kind, self.weights, margin)

    def rate_factor(self) -> float:
        is_narrow = self.is_sentence_encoder and self.is_started and self.pretrained.config.hidden_size <= NARROW
        return NARROW_RATE if is_narrow else 1.0

    def length_factor(self, rows: int) -> float:
        return FEW_SHOT_LENGTH if self._loss().margin and rows <= SMALL_PER_CLASS * len(self.labels) else 1.0

    def term_weights(self) -> dict[str, float]:
        return {"label": 0.0} if self._loss().margin else {}

    def build(self, backbone: Backbone) -> TaskModel:
        self._model_temperature = self.temperature
        if self.words is None:
            return LinearClassifier(backbone, self._loss(), self.temperature)
        options = {"whole_vocabulary": self.objective == "vocabulary", "train_rows": self.train_label_words}
        words = [self.words[label] for label in self.labels]
        return LabelWordClassifier(backbone, self._loss(), self.temperature, words, **options)

    def start(self, model: Any, train: Examples) -> dict[str, Tensor]:
        kept = len(self.earlier.labels) if self.earlier else 0
        if not self.is_started or kept == len(self.labels):
            return {}
        log.info("The head starts from the untuned model's features%s", ", pooled by their mean" * self.by_mean)
        return fit_head(model, train, partial(self.collate, batch_rng=None), kept, self.is_sentence_encoder)

    def baselines(self, train: Sequence[Text]) -> dict[str, Baseline]:
        return baselines(train, self.kind)

    def chance(self, train: Sequence[Text], batch_size: int) -> dict[str, float]:
        if self.kind == "regression":
            return {"label": float(np.var(list(map(number_of, train))))}
        counts = np.array(list(self._counts(train).values()))
        weighed = counts * (self.weights or 1)
        if self.kind == "single_label":
            return {"label": entropy(weighed.tolist())}
        sides = zip(weighed.tolist(), (len(train) - counts).tolist(), strict=True)
        return {"label": float(np.mean([entropy(pair) * sum(pair) / len(train) for pair in sides]))}

    # Export

    def check_export(self, format: str) -> None:
        super().check_export(format)
        if format == "hf" and self.by_mean and self.pretrained.config.model_type not in PLAIN_LAYERS:
            raise ConfigError(
                f"The classifier that transformers has for {self.pretrained.config.model_type} cannot pool by the "
                "mean. Use format=onnx, or train with task.pooling=head."
            )

    def read_plain(self, model: Any, folder: Path) -> None:
        super().read_plain(model, folder)
        if not self.words:  # both are in its weights
            model.temperature, model.backbone.pools_by_mean = 1.0, False

    def write_plain(self, model: Any, folder: Path) -> None:
        if not self.words:
            plain = model.backbone.plain()
            for weight in plain.get_submodule(head_layers(plain)[1]).parameters():
                weight.data /= self.temperature
            if self.by_mean:
                append_averaging_layer(plain)
        super().write_plain(model, folder)
        if self.words:
            write_text(folder / "template.txt", self.source + "\n")

    def graph(self, model: Any) -> Graph:
        """Gives [batch, labels]."""
        mask_id = self.pretrained.tokenizer.mask_token_id

        def at_mask(ids: Tensor, mask: Tensor, types: Tensor) -> Tensor:
            cells = torch.arange(ids.shape[0]) * ids.shape[1] + (ids == mask_id).int().argmax(1)
            return model.head.class_logits(model.backbone.run_padded(ids, mask, types, cells))

        logits = at_mask if self.words else model.backbone.run_padded
        graph = Graph.of_tokens(lambda *inputs: logits(*inputs) / self.temperature, mask_id or 1)
        return self.with_lexicon(graph, model.backbone)

    def run_graph(self, run: Callable[[dict[str, Tensor]], Tensor], batch: Batch) -> Tensor:
        return run(self.graph_inputs(batch))
