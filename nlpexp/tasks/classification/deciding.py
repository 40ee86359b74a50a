"""Classification's way from outputs to answers, and what it settles on dev for that."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy.special import expit

from nlpexp.tasks.classification import answers, confidence
from nlpexp.tasks.classification.labels import (
    MANY_CLASSES,
    labels_of,
    number_of,
)
from nlpexp.tasks.classification.records import Label, Text, name_of
from nlpexp.tasks.protocols import Doubting
from nlpexp.tasks.shapes import Doubt, Prediction

SETTLING_LOGITS = 2**22
UNKNOWN_SHARE, OPEN_CLASSES = 0.03, 10


class Deciding(Doubting):
    if TYPE_CHECKING:  # the task's
        kind: str
        labels: list[str]
        spellings: dict[str, Label]
        calibrated: bool
        abstain_below: float | None
        threshold: float | Literal["auto"]
        unknown_share: float | Literal["auto"]
        is_sentence_encoder: bool
        is_started: bool
        temperature: float
        floor: float | None
        thresholds: list[float] | None

    _model_temperature: float | None = None
    """The one that the model was built with, and divides its outputs by."""

    def settling_rows(self) -> int:
        is_wanted = (self.calibrated and self.kind != "regression") or self._tunes_thresholds()
        return SETTLING_LOGITS // len(self.labels) if is_wanted else 0

    def _tunes_thresholds(self) -> bool:
        return self.kind == "multi_label" and self.threshold == "auto"

    def _unknown_share(self) -> float:
        """Prototypes give cosines, which are low for a stranger. With few classes, dev cannot stand in for one."""
        is_open = self.is_sentence_encoder and self.is_started and OPEN_CLASSES <= len(self.labels) <= MANY_CLASSES
        return UNKNOWN_SHARE * is_open if self.unknown_share == "auto" else self.unknown_share

    def settle(self, records: Sequence[Text], outputs: Sequence[Sequence[np.ndarray]]) -> list[Prediction]:
        logits = np.stack(list(map(answers.over_windows, outputs))) * (self._model_temperature or self.temperature)
        truth = np.stack([np.isin(self.labels, list(map(name_of, labels_of(record)))) for record in records])
        if self.calibrated:
            self.temperature = confidence.fit_temperature(logits, truth, exclusive=self.kind == "single_label")
        self.floor = None
        if self.calibrated and self.kind == "single_label" and truth.any() and (unknown := self._unknown_share()):
            self.temperature, self.floor = confidence.fit_floor(logits, truth, self.temperature, unknown)
        logits /= self.temperature
        if self._tunes_thresholds():
            self.thresholds = confidence.fit_thresholds(expit(logits), truth)
        return [{"id": record.id} | self.decode(record, own) for record, own in zip(records, outputs, strict=True)]

    def _logits(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """At the temperature that holds now."""
        logits, built = answers.over_windows(outputs), self._model_temperature or self.temperature
        return logits if built == self.temperature else logits * built / self.temperature

    def decode(self, record: Text, outputs: Sequence[np.ndarray]) -> Prediction:
        logits = self._logits(outputs)
        if self.kind == "regression":
            return {"label": round(float(logits[0]), 6)}
        if self.kind == "single_label":
            logits = confidence.with_floor(logits, self.floor)
            return answers.one_label(logits, self.labels, self.spellings, self.abstain_below)
        thresholds = (self.thresholds or 0.5) if self.threshold == "auto" else self.threshold
        return answers.several_labels(logits, self.labels, self.spellings, thresholds)

    def doubt(self, record: Text, outputs: Sequence[np.ndarray]) -> Doubt:
        logits, suggested = self._logits(outputs), answers.guess_of(self.decode(record, outputs))
        if self.kind == "regression":
            score = abs(number_of(record) - suggested)
        else:
            given = np.isin(self.labels, list(map(name_of, labels_of(record))))
            score = answers.disbelief(logits, given, exclusive=self.kind == "single_label")
        return Doubt("\n".join(filter(None, (record.text, record.pair))), record.label, suggested, round(score, 12))
