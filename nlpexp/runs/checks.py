"""What can be wrong with any task's data: repeats, leaks into dev and test, and labels that are rare or look alike."""

import unicodedata
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xxhash

from nlpexp.data.findings import Findings
from nlpexp.data.rows import Record
from nlpexp.tasks.base import Task

RARE = 0.05  # of a label's even share
DOMINANT = 0.9
MIN_ROWS = 20  # fewer say nothing of balance


def _hash(value: Any) -> int:
    return xxhash.xxh3_64_intdigest(repr(value).encode(errors="replace"))


def _note(findings: Findings, records: Sequence[Record], flagged: np.ndarray, kind: str, message: str) -> None:
    indices = np.flatnonzero(flagged)
    for index in indices[:5].tolist():
        findings.add(kind, records[index].place, message, len(indices) if index == indices[0] else 0)


def _later(keys: np.ndarray) -> np.ndarray:
    """True where the key has occurred before."""
    seen = np.ones(len(keys), bool)
    seen[np.unique(keys, return_index=True)[1]] = False
    return seen


def check_repeats(task: Task, splits: Mapping[str, tuple[Sequence[Record], Findings]]) -> None:
    trained, content_of = np.empty(0, np.uint64), task.content_of
    for name, (records, findings) in splits.items():
        hashes = (_hash(part) for record in records for part in content_of(record))
        inputs, answers = np.fromiter(hashes, np.uint64, 2 * len(records)).reshape(-1, 2).T
        counted = np.fromiter((not record.context for record in records), bool, len(records))
        exact = _later(inputs ^ answers) & counted
        _note(
            findings,
            records,
            exact,
            "duplicates",
            "Rows repeat earlier ones, and so weigh more; drop them unless that is meant",
        )
        message = "Rows repeat an earlier input with another answer; choose one"
        _note(findings, records, _later(inputs) & counted & ~exact, "conflicts", message)
        message = "Rows are in train too, which flatters the score; remove them from train"
        _note(findings, records, np.isin(inputs, trained) & counted, "leaks", message)
        trained = inputs if name == "train" else trained


def check_groups(splits: Mapping[str, tuple[Sequence[Record], Findings]]) -> None:
    trained = {record.group for record in splits["train"][0]} - {None}
    for records, findings in (split for name, split in splits.items() if trained and name != "train"):
        shared = np.fromiter((record.group in trained and not record.context for record in records), bool)
        message = "Rows share their dataset.group_by with training rows, which flatters the score; move one side"
        _note(findings, records, shared, "shared_groups", message)


def count_labels(task: Task, records: Sequence[Record]) -> dict[Hashable, tuple[int, str]]:
    """How often each label occurs, the commonest first, and the place of its first."""
    counts, places = Counter[Hashable](), dict[Hashable, str]()
    labels_in = task.counted_in
    for record in (record for record in records if record.labelled):
        for label in labels_in(record):
            if label not in (None, ""):
                counts[label] += 1
                places.setdefault(label, record.place)
    return {label: (count, places[label]) for label, count in sorted(counts.items(), key=lambda x: (-x[1], str(x[0])))}


def _bare(label: Hashable) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split()).removesuffix(".") or str(label)


def check_labels(labels: Mapping[str, Mapping[Hashable, tuple[int, str]]], findings: Mapping[str, Findings]) -> None:
    spellings: dict[str, Hashable] = {}
    for name, counts in labels.items():
        for label, (count, place) in counts.items():
            if (usual := spellings.setdefault(_bare(label), label)) != label:
                message = f"The labels '{usual}' and '{label}' count as two; spell them alike"
                findings[name].add("label_spellings", place, message, count)
    train = labels["train"]
    total = sum(count for count, _ in train.values())
    share = total / max(1, len(train))
    rare = dict.fromkeys(
        label for label, (count, _) in train.items() if count < RARE * share or (count == 1 and share >= 5)
    )
    named = f"The labels {', '.join(map(repr, list(rare)[:5]))}" + (" and more" if len(rare) > 5 else "")
    if total < MIN_ROWS or len(train) < 2:
        return
    for label, (count, place) in train.items():
        if count > DOMINANT * total:
            message = f"The label '{label}' is {count / total:.0%} of all; select on an F1, with trainer.metric"
            findings["train"].add("imbalance", place, message, count)
        elif label in rare:
            findings["train"].add("rare_labels", place, f"{named} are very rare; mend, merge or add to them", count)
