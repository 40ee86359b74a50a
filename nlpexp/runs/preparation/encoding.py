"""Records to encoded examples, through the cache."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cache, partial

import numpy as np

from nlpexp.config.compose import digest
from nlpexp.data.cache import Example, cached
from nlpexp.data.code import code_digest
from nlpexp.data.findings import Findings
from nlpexp.data.rows import Record
from nlpexp.runs.experiment import Experiment
from nlpexp.runs.reading import Split
from nlpexp.tasks.base import Task


def encode_splits(experiment: Experiment, data: dict[str, Split]) -> None:
    task, parent = experiment.task, experiment.pretrained.parent
    decided = {decision.key: decision.value for decision in task.decided.decisions if decision.key.startswith("task.")}
    recipe = [asdict(task), decided, task.state(), task.limit, task.processor_digest(), code_digest(type(task))]
    recipe.append(parent and parent.extension and parent.extension.digest)
    for name, split in data.items():
        split.digest = stream_digest(map(repr, split.records))
        records = task.regrouped(split.records) if name == "train" else split.records
        places = stream_digest(record.place for record in records)
        key = digest([recipe, split.digest, places, records is split.records])  # dev may be train's file
        split.examples = cached(experiment.cache_dir, key[:32], partial(_encode, task, records), split.findings)


def _encode(task: Task, records: Sequence[Record], findings: Findings) -> Iterator[Example]:
    message = "Some text is unknown to the tokenizer; if that is much, choose a model for this language and letter case"
    unknown = cache(lambda: task.pretrained.tokenizer.unk_token_id)  # slow to ask, and speech has no tokenizer
    for example in task.encode(records, findings):
        if "ids" in example and (count := np.count_nonzero(example["ids"] == unknown())):
            findings.add("unknown_tokens", records[example["record"]].place, message, int(count))
        yield example


def stream_digest(texts: Iterable[str]) -> str:
    total = hashlib.sha256()
    for text in texts:
        total.update(text.encode(errors="backslashreplace") + b"\n")
    return total.hexdigest()
