"""`task.head=label_words`"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nlpexp.data.cache import Example, Examples
from nlpexp.data.findings import Findings
from nlpexp.errors import ConfigError
from nlpexp.io.files import write_json
from nlpexp.models.backbone import Backbone
from nlpexp.models.tokens import concatenate
from nlpexp.tasks.base import Batch
from nlpexp.tasks.label_heads import WORDS_FILE, WordsHead
from nlpexp.tasks.label_words import SEARCH
from nlpexp.tasks.tagging import label_words
from nlpexp.tasks.tagging.export import classifier
from nlpexp.tasks.tagging.heads.base import TaggerHead
from nlpexp.tasks.tagging.label_words import Calibration
from nlpexp.tasks.tagging.models import CalibratedTagger, LabelWordTagger, Tagger
from nlpexp.tasks.tagging.planning import CALIBRATED
from nlpexp.tasks.tagging.records import Sentence
from nlpexp.tasks.tagging.schemes import BIO, OUTSIDE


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
