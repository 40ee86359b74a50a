"""Writes SNIPS as text to JSON: python -m experiments.generation.snips FOLDER

An output is {"intent": …, "slots": {type: words}}. A type that occurs twice has a list. The rows of each split are
shuffled, so its first lines are a sample of it.
"""

import json
import os
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def rows_of(split: str) -> Iterator[dict[str, Any]]:
    folder = Path(os.environ["NLPEXP_DATA"], "snips", split)
    files = ((folder / name).read_text().splitlines() for name in ("seq.in", "seq.out", "label"))
    for text, tags, intent in zip(*files, strict=True):
        found: dict[str, list[str]] = {}
        for word, tag in zip(text.split(), tags.split(), strict=True):
            if tag.startswith("B-"):
                found.setdefault(tag[2:], []).append(word)
            elif tag.startswith("I-"):
                found[tag[2:]][-1] += f" {word}"
        slots = {kind: values if values[1:] else values[0] for kind, values in found.items()}
        yield {"input": " ".join(text.split()), "output": {"intent": intent.strip(), "slots": slots}}


def write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for split in ("train", "dev", "test"):
        lines = [json.dumps(row) + "\n" for row in rows_of(split)]
        random.Random(0).shuffle(lines)
        (folder / f"{split}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
