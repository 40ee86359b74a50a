"""Each data set as the default encoder's untuned vectors. They are kept on disk, so a study of them takes seconds."""

import json
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlpexp.config.compose import digest
from nlpexp.data.cache import default_cache_dir
from nlpexp.tasks.classification.labels import as_words

ENGLISH = "sentence-transformers/all-distilroberta-v1"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-mpnet-base-v2"
BATCH = 64
# TNEWS withholds its test labels, so there dev stands in. Its larger model reads a part of each file.
FILES = {
    "clinc150": ("train.jsonl", "test.jsonl"),
    "tweet_emotion": ("train.jsonl", "test.jsonl"),
    "clue_tnews": ("train.json", "dev.json"),
}
TNEWS_ROWS = (2000, 1000)


@dataclass
class Rows:
    texts: list[str]
    vectors: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, at: Any) -> "Rows":
        return Rows([self.texts[index] for index in at], self.vectors[at], self.labels[at])


@dataclass
class Embedded:
    train: Rows
    test: Rows
    names: Rows
    """Empty where the labels are codes."""
    classes: int


@cache
def _encoder(name: str) -> tuple[Any, Any]:
    from transformers import AutoModel, AutoTokenizer

    return AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name).eval()


@torch.no_grad()
def embed(texts: list[str], name: str) -> Tensor:
    file = default_cache_dir() / "study_vectors" / f"{digest([name, texts])[:32]}.npy"
    if not file.exists():
        tokenizer, model = _encoder(name)
        order = np.argsort(list(map(len, tokenizer(texts).input_ids)), kind="stable")
        vectors = torch.zeros(len(texts), model.config.hidden_size)
        for start in range(0, len(texts), BATCH):
            some = order[start : start + BATCH]
            inputs = tokenizer([texts[at] for at in some], padding=True, truncation=True, return_tensors="pt")
            mask = inputs["attention_mask"][..., None]
            vectors[some] = (model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)
        file.parent.mkdir(parents=True, exist_ok=True)
        np.save(file, vectors.numpy())
    return torch.from_numpy(np.load(file))


def lines_of(name: str) -> list[str]:
    return Path(os.environ["NLPEXP_DATA"], name).read_text(encoding="utf-8").splitlines()


@cache
def embedded(name: str) -> Embedded:
    splits = [list(map(json.loads, lines_of(f"{name}/{file}"))) for file in FILES[name]]
    model, key = (MULTILINGUAL, "sentence") if name == "clue_tnews" else (ENGLISH, "text")
    if name == "clue_tnews":
        splits = [rows[:: len(rows) // size][:size] for rows, size in zip(splits, TNEWS_ROWS, strict=True)]
    labels = sorted({row["label"] for row in splits[0]})

    def rows_of(pairs: list[tuple[str, str]]) -> Rows:
        texts = [text for text, _ in pairs]
        vectors = embed(texts, model) if texts else torch.empty(0, train.vectors.shape[1])
        return Rows(texts, vectors, torch.tensor([labels.index(label) for _, label in pairs], dtype=torch.long))

    train, test = (rows_of([(row[key], row["label"]) for row in rows]) for rows in splits)
    return Embedded(train, test, rows_of([(as_words(one), one) for one in labels if as_words(one)]), len(labels))
