"""Classification's scores, each record's part in them, and the files that show its errors."""

from collections.abc import Callable, Iterator, Sequence
from operator import eq
from typing import TYPE_CHECKING, Any

from nlpexp.data.formats.tools.marked import Marked
from nlpexp.errors import ConfigError
from nlpexp.tasks.classification import answers, confidence, layouts, mistakes, scoring
from nlpexp.tasks.classification.labels import (
    MANY_CLASSES,
    labels_of,
    number_of,
)
from nlpexp.tasks.classification.records import Label, Text, meant, name_of
from nlpexp.tasks.shapes import Prediction, Review, Scores, labelled

POSITIVE_NAMES = ("1", "true", "yes", "positive", "pos")


class Judging:
    if TYPE_CHECKING:  # the task's
        kind: str
        labels: list[str]
        paired: bool
        positive_label: Label | None
        abstain_below: float | None
        submission: str | None

    def _sides(self, records: Sequence[Text], predictions: Sequence[Prediction]) -> tuple[list[Any], list[Any]]:
        """References and predictions: numbers, names, or lists of names."""
        guesses = list(map(answers.guess_of, predictions))
        if self.kind == "regression":
            return [number_of(record) for record in records], guesses
        gold = [[name_of(label) for label in labels_of(record)] for record in records]
        if self.kind == "multi_label":
            return gold, [[name_of(label) for label in guess] for guess in guesses]
        return [names[0] for names in gold], [name_of(guess) for guess in guesses]

    def _positive(self) -> str | None:
        if self.positive_label is not None:
            return meant(self.positive_label, self.labels)
        usual = (label for label in self.labels if label.lower() in POSITIVE_NAMES)
        return next(usual, self.labels[-1]) if len(self.labels) == 2 else None

    def score(self, records: Sequence[Text], predictions: Sequence[Prediction]) -> Scores:
        sides = self._sides(records, predictions)
        if self.kind == "regression":
            return scoring.score_regression(*sides)
        is_single = self.kind == "single_label"
        scores = scoring.score_single(*sides, self._positive()) if is_single else scoring.score_multiple(*sides)
        if not all("confidence" in row for row in predictions):  # a baseline's rows have none
            return scores
        given = [row["confidence"] for row in predictions]
        if is_single:
            return scores | confidence.score_confidences(given, list(map(eq, *sides)), self.abstain_below)
        right = [label in gold for gold, guesses in zip(*sides, strict=True) for label in guesses]
        return scores | {"calibration_error": confidence.calibration_error([x for some in given for x in some], right)}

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

    def marked(self, record: Text, prediction: Prediction) -> Marked:
        if self.kind == "regression":
            raise ConfigError("Annotation tools take labels, and this run predicts numbers. Drop layout.")
        label, confidence = prediction["label"], prediction["confidence"]
        labels = [name_of(own) for own in (label if isinstance(label, list) else [label]) if own is not None]
        score = min(confidence, default=None) if isinstance(confidence, list) else confidence
        return Marked(record.id, record.text, labels=labels, pair=record.pair, score=score)

    def reports(self, split: str, records: Sequence[Text], predictions: Sequence[Prediction]) -> dict[str, str]:
        files = {"test_results.json": layouts.lists(predictions)} if split == "test" else {}
        if self.kind == "single_label" and split == "test" and self.submission:
            files[self.submission] = layouts.clue(predictions)
        records, predictions = labelled(records, predictions)
        if not records:
            return files
        sides = self._sides(records, predictions)
        errors = mistakes.gravest_first(records, *sides, [row.get("confidence") for row in predictions])
        files[f"{split}_errors.csv"] = mistakes.table(errors, paired=self.paired)
        if self.kind == "single_label":
            files[f"{split}_confusion.csv"] = layouts.confusion(*sides, self.labels)
            files[f"{split}_mistakes.txt"] = mistakes.commonest_confusions(errors)
        return files
