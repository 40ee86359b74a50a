"""Notes to examples. These hold text, since a training prompt is drawn anew in each epoch."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import astuple

import numpy as np

from nlpexp.data.cache import Example
from nlpexp.data.findings import Findings
from nlpexp.tasks.notes.methods.base import Method
from nlpexp.tasks.notes.records import Content, Note


def encode_notes(records: Sequence[Note], method: Method, findings: Findings) -> Iterator[Example]:
    done: dict[Content, tuple[Content, int]] = {}  # a note may be in many pairs
    for number, record in enumerate(records):
        if record.partner is None:
            done.clear()
        members = record.members()
        if record.seeks_body:
            members += record.content.untagged().halves()
        for note in members:
            if note not in done:
                short, lost = method.prompts.shorten(note)
                done[note] = short, method.length(short, asked=not (record.context or record.partner))
                if lost and not (record.seeks_body and note is not record.content):
                    message = "Notes are shortened to task.title_tokens, .body_tokens and .max_length"
                    findings.add("truncated", record.place, message)
        notes, lengths = zip(*(done[note] for note in members), strict=True)
        flags = {"asked": not record.context, "halves": record.seeks_body}
        yield {"record": number, "length": sum(lengths), "notes": json.dumps(list(map(astuple, notes)))} | flags


def unpack(example: Example) -> list[Content]:
    return [
        Content(key, title, body, tuple(tags), kind) for key, title, body, tags, kind in json.loads(example["notes"])
    ]


def views(example: Example) -> list[Content]:
    """What prediction embeds: the note, and perhaps its title and its body alone."""
    return unpack(example)[: 3 if example["halves"] else 1]


def asks_tags(note: Content, rng: np.random.Generator, tag_rate: float) -> bool:
    return bool(note.tags) and (rng.random() < tag_rate or not note.category)
