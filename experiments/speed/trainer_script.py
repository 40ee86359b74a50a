"""What a practised user of the Hugging Face Trainer would write. It imports nothing of nlpexp.

python -m experiments.speed.trainer_script DATASET MODEL PRECISION UPDATES SEED RATE...

It has peft's LoRA on all linear layers, length grouping, and a dev set sorted by length, which it scores once. Several
rates share one process and one tokenisation. It prints the dev scores as a JSON list.
"""

import csv
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import peft
import torch
import transformers
from seqeval.metrics import f1_score

IGNORED = -100
BATCH, EVAL_BATCH = 16, 64
LINEAR_LAYERS = r".*\.layer\..*\.(query|key|value|dense)"  # peft's "all-linear" fails on a tagger's head


def read_columns(file: Path) -> list[dict[str, Any]]:
    blocks = [[line.split() for line in block.splitlines()] for block in file.read_text().strip().split("\n\n")]
    kept = [block for block in blocks if block[0][0] != "-DOCSTART-"]
    return [{"words": [row[0] for row in block], "tags": [row[-1] for row in block]} for block in kept]


def tagging(folder: Path, tokenizer: Any) -> tuple[list[Any], list[str]]:
    splits = [read_columns(folder / f"{name}.txt") for name in ("train", "dev")]
    labels = sorted({tag for row in splits[0] for tag in row["tags"]})

    def encode(rows: dict[str, Any]) -> dict[str, Any]:
        encoded, targets = tokenizer(rows["words"], is_split_into_words=True), []
        for index, tags in enumerate(rows["tags"]):
            words = encoded.word_ids(index)
            firsts = [word if word != before else None for word, before in zip(words, [None, *words], strict=False)]
            targets.append([IGNORED if word is None else labels.index(tags[word]) for word in firsts])
        return {"input_ids": encoded["input_ids"], "labels": targets}

    tables = map(datasets.Dataset.from_list, splits)
    return [table.map(encode, batched=True, remove_columns=table.column_names) for table in tables], labels


def classification(folder: Path, tokenizer: Any) -> tuple[list[Any], list[str]]:
    def read(name: str) -> Any:
        rows = list(csv.DictReader((folder / name).read_text().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE))
        ids = tokenizer([row["sentence"] for row in rows])["input_ids"]
        return datasets.Dataset.from_dict({"input_ids": ids, "labels": [int(row["label"]) for row in rows]})

    return [read("train.tsv"), read("dev.tsv")], ["0", "1"]


def score(output: Any, labels: list[str]) -> float:
    guesses, truth = output.predictions.argmax(-1), output.label_ids
    if truth.ndim == 1:
        return float(np.mean(guesses == truth))
    named = (
        [[labels[i] for i in row[gold != IGNORED]] for row, gold in zip(x, truth, strict=True)]
        for x in (truth, guesses)
    )
    return float(f1_score(*named))


def main(dataset: str, name: str, precision: str, updates: str, seed: str, *rates: str) -> None:
    tags = dataset == "conll2003"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, add_prefix_space=tags)
    splits, labels = (tagging if tags else classification)(Path(os.environ["NLPEXP_DATA"], dataset), tokenizer)
    train, dev = (own.add_column("length", list(map(len, own["input_ids"][:]))) for own in splits)
    auto = transformers.AutoModelForTokenClassification if tags else transformers.AutoModelForSequenceClassification
    pad = (transformers.DataCollatorForTokenClassification if tags else transformers.DataCollatorWithPadding)(tokenizer)
    scores = []
    for rate in rates:
        transformers.set_seed(int(seed))
        lora = peft.LoraConfig(task_type="TOKEN_CLS" if tags else "SEQ_CLS", target_modules=LINEAR_LAYERS)
        model = peft.get_peft_model(auto.from_pretrained(name, num_labels=len(labels)), lora)
        with tempfile.TemporaryDirectory() as folder:
            arguments = transformers.TrainingArguments(
                folder,
                per_device_train_batch_size=BATCH,
                per_device_eval_batch_size=EVAL_BATCH,
                max_steps=int(updates),
                learning_rate=float(rate),
                warmup_steps=int(updates) // 10,
                train_sampling_strategy="group_by_length",
                remove_unused_columns=False,
                use_cpu=not torch.cuda.is_available(),
                bf16=precision == "bf16",
                fp16=precision == "fp16",
                seed=int(seed),
                save_strategy="no",
                logging_strategy="no",
                report_to=[],
                disable_tqdm=True,
            )
            trainer = transformers.Trainer(
                model,
                arguments,
                train_dataset=train,
                data_collator=lambda rows: pad([{key: row[key] for key in ("input_ids", "labels")} for row in rows]),
            )
            trainer.train()
            trainer.save_model()
            trainer.args.train_sampling_strategy = "sequential"
            scores.append(score(trainer.predict(dev.sort("length")), labels))
    print(json.dumps(scores))


if __name__ == "__main__":
    main(*sys.argv[1:])
