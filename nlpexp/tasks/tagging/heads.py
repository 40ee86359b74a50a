"""The values of tagging's `task.head`."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlpexp.data.cache import Example, Examples
from nlpexp.data.findings import Findings
from nlpexp.data.splits import sample
from nlpexp.errors import ConfigError, DataError
from nlpexp.io.files import write_json
from nlpexp.models.backbone import Backbone
from nlpexp.models.heads.pooling import head_layers
from nlpexp.models.tokens import concatenate
from nlpexp.tasks.base import Batch
from nlpexp.tasks.label_heads import WORDS_FILE, TaskHead, WordsHead
from nlpexp.tasks.label_words import SEARCH
from nlpexp.tasks.tagging import label_words, span_head
from nlpexp.tasks.tagging.decoding import Item, TagDecoder, same_type
from nlpexp.tasks.tagging.export import classifier
from nlpexp.tasks.tagging.label_words import Calibration
from nlpexp.tasks.tagging.models import CalibratedTagger, LabelWordTagger, LinearTagger, Tagger, TypeTagger
from nlpexp.tasks.tagging.planning import CALIBRATED
from nlpexp.tasks.tagging.records import Sentence
from nlpexp.tasks.tagging.schemes import BIO, OUTSIDE
from nlpexp.tasks.tagging.spans import Span

IMPLIED_TAG_WEIGHT = 0.02  # keeps B and I apart for readers of an export, who take the best tag
EXAMPLES_COUNTED = 10_000
UNREAD_LAG = 10.0  # in logits


class TaggerHead(TaskHead):
    """The defaults are those of a head that gives each word a tag."""

    tags_words = True
    calibration: Calibration | None = None
    by_type = False
    """Under implied boundaries, the linear head's output for a type's I stands for its B too."""

    def span_finders(self) -> list[str]:
        """The settings that each find spans in a way of their own."""
        asked = {"task.crf=true": self.task.crf, "task.boundaries=implied": self.task.boundaries == "implied"}
        return [setting for setting, is_asked in asked.items() if is_asked]

    def idle_keys(self) -> dict[str, str]:
        idle = super().idle_keys() | {"search_by": "no label words are searched"}
        return idle | {"dataset.columns.nested": "task.head is not spans", "head_start": "task.head is not linear"}

    def state(self) -> dict[str, Any]:
        return super().state() | {"calibration": self.calibration and asdict(self.calibration)}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        for decoder in ("tag_decoder", "span_decoder"):  # they were made for the state before
            vars(self).pop(decoder, None)

    def can_continue(self, kind: str) -> bool:
        """Whether it can find a span of several words, though train has no I tag of this type."""
        return kind in self.task.rules.spans.joined

    def finish(self, examples: Iterable[Example], sentence: Sentence, findings: Findings) -> Iterable[Example]:
        """A sentence's windows, on their way to the cache."""
        return examples

    def training_batch(self, examples: Sequence[Example], inputs: dict[str, Any]) -> Batch:
        """`inputs` has those of prediction."""
        labels = concatenate([example["labels"] for example in examples])
        inputs = inputs | {"labels": labels, "first": torch.ones_like(labels, dtype=torch.bool)}
        if self.task.crf:
            inputs["lengths"] = [len(example["starts"]) for example in examples]
        return Batch(inputs, dict.fromkeys(self.terms(), len(labels)))

    def terms(self) -> dict[str, float]:
        """Of its loss, with their weights."""
        return {"tags": 1.0}

    def chance(self, sentences: Sequence[Sentence]) -> dict[str, float]:
        from scipy.stats import entropy

        labels = (label for sentence in sentences for label in self.task.tagset.model_labels(sentence))
        counts = Counter(label[1:] if self.task.rules.implied else label for label in labels)
        terms = self.terms()
        return {max(terms, key=terms.__getitem__): float(entropy(list(counts.values())))}

    @abstractmethod
    def build(self, backbone: Backbone) -> Tagger: ...

    def start(self, model: Any, train: Examples) -> dict[str, Tensor]:
        return {}

    def shared_types(self) -> list[str]:
        """Those whose B and I have one logit."""
        words = self.words
        return [label[2:] for label in words if label[0] == "B" and words[label] == words.get("I" + label[1:])]

    def decoder_settings(self) -> dict[str, Any]:
        """The arguments of its decoder, as JSON."""
        task, scheme = self.task, self.task.tagset.scheme
        return {
            "labels": task.labels,
            "has_spans": scheme.has_spans,
            "search": task.decoding == "viterbi",
            "implied": task.rules.implied,
            "shared": self.shared_types(),
            "joined": task.rules.spans.joined,
            "merging": task.types if scheme.name == "IO" else [],
            "bonus": task.bonus if scheme.has_spans else 0.0,
        }

    @cached_property
    def tag_decoder(self) -> TagDecoder:
        return TagDecoder(**self.decoder_settings())

    def plain_columns(self, format: str) -> list[int] | None:
        """For each label, its output in an export that is a token classifier, with the span bonus in its bias."""
        return None

    def spans(self, outputs: Sequence[Item]) -> dict[Span, float]:
        """With the confidence in each."""
        return self.tag_decoder.spans(outputs, self.task.tagset.scheme)

    def least_belief(self, outputs: Sequence[Item], sentence: Sentence) -> float:
        return self.tag_decoder.least_belief(outputs, self.task.tagset.model_labels(sentence))


class LinearHead(TaggerHead):
    """The architecture's own classifier of tokens."""

    kind = "token_classifier"

    def idle_keys(self) -> dict[str, str]:
        return {key: why for key, why in super().idle_keys().items() if key != "head_start"}

    def fit(self) -> None:
        task = self.task
        may_share = task.setting("head_start") == "shares"
        self.by_type = may_share and task.tagset.has_spans and task.setting("boundaries") == "implied"

    def state(self) -> dict[str, Any]:
        return super().state() | ({"by_type": True} if self.by_type else {})

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.by_type = state.get("by_type", False)

    def shared_types(self) -> list[str]:
        return [kind for kind in self.task.types if self.by_type and BIO.spell("I", kind) in self.task.labels]

    def _rows(self, mark: str, kinds: Iterable[str]) -> list[int]:
        return [self.task.labels.index(BIO.spell(mark, kind)) for kind in kinds]

    def _output_of(self) -> list[int]:
        """For each label."""
        shared = dict(zip(*(self._rows(mark, self.shared_types()) for mark in "BI"), strict=True))
        return [shared.get(label, label) for label in range(len(self.task.labels))]

    def terms(self) -> dict[str, float]:
        has_both = self.task.rules.implied and not self.by_type
        return {"tags": IMPLIED_TAG_WEIGHT, "types": 1.0} if has_both else super().terms()

    def build(self, backbone: Backbone) -> Tagger:
        task = self.task
        if self.by_type:
            return TypeTagger(backbone, task.loss, self._output_of())
        return LinearTagger(backbone, task.loss, same_type(task.labels) if task.rules.implied else None)

    def start(self, model: Any, train: Examples) -> dict[str, Tensor]:
        """The biases say how common each label is.

        A head that has to learn that first gets it from the encoder, by making all words' features alike. Where nearly
        all are `O`, a short run may never undo that.
        """
        name = f"backbone.model.{head_layers(model.backbone.model)[1]}"
        rows = {f"{name}.{part}": x.detach().cpu().clone() for part, x in model.get_submodule(name).named_parameters()}
        if self.task.earlier:
            return self._with_earlier_rows(rows)
        if self.task.setting("head_start") != "shares" or f"{name}.bias" not in rows:
            return {}
        examples = train.take(sample(range(len(train)), size=EXAMPLES_COUNTED, seed=0))
        outputs = torch.tensor(self._output_of())[concatenate([example["labels"] for example in examples])]
        counts = outputs.bincount(minlength=len(self.task.labels)) + 1
        return {f"{name}.bias": (counts / counts.max()).log()}

    def _with_earlier_rows(self, rows: dict[str, Tensor]) -> dict[str, Tensor]:
        """What `init_from` learned of a type lies in one output, and both of this run's start from it."""
        earlier = self.task.earlier
        shared = earlier.output_head.shared_types()
        grown = [kind for kind in self.shared_types() if kind in earlier.types and kind not in shared]
        for weight in rows.values():
            weight[self._rows("B", shared)] = weight[self._rows("I", shared)]
            weight[self._rows("I", grown)] = weight[self._rows("B", grown)]
        return rows if shared or grown else {}

    def plain_columns(self, format: str) -> list[int] | None:
        return None if format == "onnx" else self._output_of()

    def fold(self, model: Any) -> None:
        """An output that is never read has not been trained, so it must not win elsewhere."""
        unread, read = (self._rows(mark, self.shared_types()) for mark in "BI")
        layer = self._output_layer(model)
        if unread:
            layer.weight.data[unread] = layer.weight.data[read]
            layer.bias.data[unread] = layer.bias.data[read] - UNREAD_LAG
        model.backbone.model.config.span_bonus = bonus = self.decoder_settings()["bonus"]
        self._favour_spans(model, bonus)

    def read_plain(self, model: Any, folder: Path) -> None:
        self._favour_spans(model, -getattr(self.task.pretrained.config, "span_bonus", 0.0))  # decoding adds it

    def _favour_spans(self, model: Any, bonus: float) -> None:
        if bonus:
            self._output_layer(model).bias.data[0] -= bonus

    def _output_layer(self, model: Any) -> Any:
        return model.backbone.model.get_submodule(head_layers(model.backbone.model)[1])


class LabelWordsHead(TaggerHead, WordsHead):
    """Turns each word of a span into its label's word."""

    @property
    def is_calibrated(self) -> bool:
        return self.calibration is not None or self.task.setting("objective") == CALIBRATED

    @property
    def whole_vocabulary(self) -> bool:
        return self.task.objective == "vocabulary"

    def check_settings(self) -> None:
        if self.whole_vocabulary and self.task.crf:
            raise ConfigError(
                "task.crf=true chooses among the labels, and task.objective=vocabulary does not. Drop one."
            )
        if self.whole_vocabulary:
            self.task.refuse_another_loss("task.objective=vocabulary")

    def idle_keys(self) -> dict[str, str]:
        is_searched = self.task.label_words == SEARCH
        return {key: why for key, why in super().idle_keys().items() if key != "search_by" or not is_searched}

    def fit(self) -> None:
        task = self.task
        if task.label_words != SEARCH:
            tokenizer = task.pretrained.tokenizer
            self.words = label_words.given_words(task.label_words, task.labels, task.tagset.scheme, tokenizer)

    def search(self, backbone: Backbone, train: Examples, kept: dict[str, list[int]]) -> dict[str, list[int]]:
        task = self.task
        choosers = ["B" + label[1:] if task.rules.implied and label != OUTSIDE else label for label in task.labels]
        words = label_words.search(
            backbone,
            task.pretrained.tokenizer,
            train,
            choosers,
            outside=0 if task.tagset.has_spans else None,
            evidence=task.setting("search_by"),
            per_label=task.setting("words_per_label"),
            kept=kept,
        )
        return {label: words[chooser] for label, chooser in zip(task.labels, choosers, strict=True) if chooser in words}

    def calibrate(self, backbone: Backbone, train: Examples) -> None:
        super().calibrate(backbone, train)
        if self.is_calibrated:
            task = self.task
            earlier = task.earlier and task.earlier.output_head.calibration
            spans = task.rules.spans.count if task.tagset.has_spans else int(train.lengths.sum())
            self.calibration = label_words.fit_calibration(backbone, train, task.labels, self.words, spans, earlier)

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.calibration = Calibration(**state["calibration"]) if state.get("calibration") else None

    def finish(self, examples: Iterable[Example], sentence: Sentence, findings: Findings) -> Iterator[Example]:
        can_clash = self.task.tagset.has_spans and not self.is_calibrated  # only where O is the word's own token
        single = [ids[0] for ids in self.words.values() if len(ids) == 1] if can_clash else []
        for example in examples:
            plain = example["ids"][example["starts"][example["labels"] == 0]]
            if single and (clashes := int(np.isin(plain, single).sum())):
                message = "Some O words are label words; they are trained to give the mask token instead of themselves"
                findings.add("label_word_clashes", sentence.place, message, clashes)
            yield example

    def training_batch(self, examples: Sequence[Example], inputs: dict[str, Any]) -> Batch:
        if not self.whole_vocabulary:
            return super().training_batch(examples, inputs)
        # As published, every piece of a word has a target.
        labels, sizes = (concatenate([example[key] for example in examples]) for key in ("labels", "sizes"))
        within = torch.arange(int(sizes.sum())) - (sizes.cumsum(0) - sizes).repeat_interleave(sizes)
        positions, labels = inputs["positions"].repeat_interleave(sizes) + within, labels.repeat_interleave(sizes)
        return Batch(inputs | {"positions": positions, "labels": labels, "first": within == 0}, {"tags": len(labels)})

    def chance(self, sentences: Sequence[Sentence]) -> dict[str, float]:
        return {} if self.whole_vocabulary else super().chance(sentences)

    def build(self, backbone: Backbone) -> Tagger:
        task, train_rows = self.task, self.task.train_label_words
        if self.calibration:
            return CalibratedTagger(
                backbone, task.loss, task.labels, self.words, self.calibration, train_rows=train_rows
            )
        return LabelWordTagger(
            backbone,
            task.loss,
            [self.words.get(label) for label in task.labels],
            whole_vocabulary=self.whole_vocabulary,
            train_rows=train_rows,
            stand_in=task.pretrained.tokenizer.mask_token_id or task.encoder.unknown,
        )

    def plain_columns(self, format: str) -> list[int] | None:
        if not (format == "hf" and self.calibration and classifier.can_classify(self.task.pretrained.config)):
            return None
        names = self._plain_names()
        return list(map(list(dict.fromkeys(names)).index, names))

    def _plain_names(self) -> list[str]:
        """A pipeline joins neighbouring words that are I of one type, so a type with one logit has only that tag."""
        task = self.task
        single = [*self.shared_types(), *task.rules.spans.joined] if task.tagset.has_spans else []
        renamed = {BIO.spell("B", kind): BIO.spell("I", kind) for kind in single}
        return [renamed.get(label, label) for label in task.labels]

    def write_plain(self, model: Any, folder: Path) -> None:
        if not self.calibration:
            super().write_plain(model, folder)
            return
        model.head.vocabulary.give_back(model.backbone)
        plain, tokenizer = model.backbone.plain(), self.task.pretrained.load_tokenizer()
        weights, biases = classifier.label_rows(plain, self.task.labels, self.words, self.calibration)
        tokens = classifier.add_label_tokens(plain, tokenizer, self.task.labels, weights, biases)
        write_json(folder / WORDS_FILE, tokens)
        if self.plain_columns("hf"):
            biases[0] -= self.decoder_settings()["bonus"]
            rows = {name: row for row, name in enumerate(self._plain_names())}
            classifier.add_classifier(plain, list(rows), weights[[*rows.values()]], biases[[*rows.values()]])
        for part in (plain, tokenizer):
            part.save_pretrained(folder)


class SpanHead(TaggerHead):
    """Scores whole spans, which may overlap."""

    kind = "token_classifier"
    tags_words = False

    def check_settings(self) -> None:
        super().check_settings()
        self.task.refuse_another_loss("task.head=spans")

    def span_finders(self) -> list[str]:
        return ["task.head=spans", *super().span_finders()]

    def idle_keys(self) -> dict[str, str]:
        idle = dict.fromkeys(["decoding", "boundaries"], "task.head is spans")
        return idle | {"search_by": "no label words are searched", "head_start": "task.head is not linear"}

    def fit(self) -> None:
        if not self.task.tagset.has_spans:
            raise DataError("task.head=spans needs tags that mark spans, and these do not. Use task.head=linear.")
        if self.task.lexicon_use.names and self.task.lexicon_input is False:
            raise ConfigError("task.head=spans can use a lexicon only as an input. Drop task.lexicon_input=false.")

    def can_continue(self, kind: str) -> bool:
        return True

    def output_names(self) -> list[str]:
        return span_head.output_names(self.task.types)

    def decoder_settings(self) -> dict[str, Any]:
        task, stats = self.task, self.task.rules.spans
        widest = min(max(span_head.LEAST_WIDTH, stats.longest), task.encoder.room)
        return {"types": task.types, "widest": widest, "overlap": stats.overlap, "bonus": task.bonus}

    @cached_property
    def span_decoder(self) -> span_head.SpanDecoder:
        return span_head.SpanDecoder(**self.decoder_settings())

    def finish(self, examples: Iterable[Example], sentence: Sentence, findings: Findings) -> Iterator[Example]:
        return self.span_decoder.with_targets(examples, self.task.tagset.gold_spans(sentence), findings, sentence.place)

    def training_batch(self, examples: Sequence[Example], inputs: dict[str, Any]) -> Batch:
        targets = span_head.span_targets(examples, self.span_decoder.widest)
        return Batch(inputs | targets, {"spans": len(inputs["positions"])})

    def terms(self) -> dict[str, float]:
        return {"spans": 1.0}

    def chance(self, sentences: Sequence[Sentence]) -> dict[str, float]:
        return {}

    def build(self, backbone: Backbone) -> Tagger:
        return span_head.SpanTagger(backbone)

    def spans(self, outputs: Sequence[Item]) -> dict[Span, float]:
        return self.span_decoder.spans(outputs)

    def least_belief(self, outputs: Sequence[Item], sentence: Sentence) -> float:
        return self.span_decoder.least_belief(outputs, self.task.tagset.gold_spans(sentence))


# Until the plan has chosen, `auto` stands as the head that takes every key.
HEADS: dict[str, Any] = {"auto": LabelWordsHead, "label_words": LabelWordsHead, "linear": LinearHead, "spans": SpanHead}
