"""The scoreboard's works: seeded samples of public training sets, as the plain files that a user would bring."""

import csv
import json
import os
import random
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Rows = list[dict[str, Any]]
MOST_HELD_OUT = 1500


def table(text: str, label: str, pair: str | None = None) -> Callable[[Path], Rows]:
    def read(file: Path) -> Rows:
        with file.open(encoding="utf-8") as lines:
            is_tabbed = file.suffix == ".tsv"
            rows = (
                csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE) if is_tabbed else map(json.loads, lines)
            )
            return [
                {"text": row[text], "label": row[label]} | ({"text_pair": row[pair]} if pair else {}) for row in rows
            ]

    return read


def columns(file: Path) -> Rows:
    sentences = []
    for block in file.read_text(encoding="utf-8").split("\n\n"):
        words = [line.split() for line in block.splitlines() if len(line.split()) > 1 and "-DOCSTART-" not in line]
        if words:
            sentences.append({"tokens": [cells[0] for cells in words], "tags": [cells[-1] for cells in words]})
    return sentences


@dataclass(frozen=True)
class Work:
    name: str
    files: str
    """Under `$NLPEXP_DATA`, with `{}` for the split."""
    read: Callable[[Path], Rows]
    rows: int
    rivals: tuple[str, ...]
    """Short names of the models that an expert would try."""
    task: str = "classification"
    metric: str = "accuracy"
    test: str = "test"
    """Where its labels are withheld, dev stands in."""
    by_class: bool = False
    """`rows` are drawn of each class."""
    most_held_out: int = MOST_HELD_OUT
    draw: int = 1

    def splits(self, data: Path, scored_on: str) -> dict[str, Rows]:
        """`dev` scores on the rest of train and on any dev set that is not the test, so that it can choose defaults."""
        train = self.read(data / self.files.format("train"))
        random.Random(self.draw).shuffle(train)
        groups, rest = defaultdict[Any, Rows](list), []
        for row in train:
            group = groups[row["label"] if self.by_class else None]
            (group if len(group) < self.rows else rest).append(row)
        held_out = rest
        if scored_on == "test":
            held_out = self.read(data / self.files.format(self.test))
        elif self.test != "dev" and (dev := data / self.files.format("dev")).exists():
            held_out = rest + self.read(dev)
        random.Random(1).shuffle(held_out)
        return {"train": [row for group in groups.values() for row in group], "test": held_out[: self.most_held_out]}

    def write(self, home: Path, scored_on: str) -> dict[str, Rows]:
        """Its splits, which are also left in `home` as `train.jsonl` and `test.jsonl`."""
        splits = self.splits(Path(os.environ["NLPEXP_DATA"]), scored_on)
        home.mkdir(parents=True, exist_ok=True)
        for split, rows in splits.items():
            lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
            (home / f"{split}.jsonl").write_text("".join(lines), encoding="utf-8")
        return splits


ENGLISH = ("all_distilroberta_v1", "all_minilm_l6_v2", "roberta_base")
MULTILINGUAL = ("multilingual_mpnet_base_v2", "multilingual_minilm_l12_v2")
CHINESE = ("multilingual_mpnet_base_v2", "bert_base_chinese")
TAGGER: dict[str, Any] = {"task": "tagging", "metric": "f1"}
TOPICS, PLAIN = table("text", "category"), table("text", "label")

WORKS = [
    Work("sib200 en", "sib200/en/{}.tsv", TOPICS, 150, ENGLISH),
    *(
        Work(f"sib200 {code}", f"sib200/{code}/{{}}.tsv", TOPICS, 150, MULTILINGUAL)
        for code in ("fr", "ar", "hi", "ja")
    ),
    Work("clinc150", "clinc150/{}.jsonl", PLAIN, 8, ENGLISH[:2], by_class=True, most_held_out=4500),
    Work("tweet_emotion", "tweet_emotion/{}.jsonl", PLAIN, 50, ENGLISH),
    Work("sst2", "sst2/{}.tsv", table("sentence", "label"), 1000, (*ENGLISH, MULTILINGUAL[0]), test="dev"),
    Work("clue_tnews", "clue_tnews/{}.json", table("sentence", "label_desc"), 300, CHINESE, test="dev"),
    Work(
        "stsb",
        "stsb/{}.tsv",
        table("sentence1", "score", "sentence2"),
        300,
        ("roberta_base", "all_distilroberta_v1"),
        metric="spearman",
        test="dev",
    ),
    Work(
        "crossner literature", "crossner/literature/{}.txt", columns, 100, ("roberta_base", "bert_base_cased"), **TAGGER
    ),
    Work(
        "conll2002_nl",
        "conll2002_nl/{}.txt",
        columns,
        150,
        ("bert_base_multilingual_cased", "xlm_roberta_base", "distilroberta_base"),
        **TAGGER,
    ),
    # A larger rival would take as long as the rest of the board. The CLUE study reports these dev rows too.
    Work("clue_iflytek", "clue_iflytek/{}.json", table("sentence", "label_des"), 2000, MULTILINGUAL[1:], test="dev"),
]
