"""Whether an export's example.py gives the rows of predict on real data, where nlpexp cannot be imported.

NLPEXP_DATA=DIR python experiments/exports.py FOLDER [TASK ...] [FORMAT ...]
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import transformers

import nlpexp
from nlpexp.inference.export.checked import export
from nlpexp.inference.export.example import difference, run_script
from nlpexp.inference.export.request import Export

Rows = list[dict[str, Any]]

FORMATS = ("hf", "peft", "onnx", "onnx_int8")
DEV_ROWS = 8
KEYS = {
    "classification": ("model=all_minilm_l6_v2", "trainer.max_steps=4"),
    "tagging": ("model=distilroberta_base", "trainer.max_steps=20", "trainer.batch_size=8"),
    "notes": ("model=all_minilm_l6_v2", "trainer.max_steps=1", "task.body_tokens=48", "task.lexical_weight=0.5"),
    "speech": ("model=wav2vec2_base_960h", "trainer.max_steps=1"),
}


def read(name: str) -> Rows:
    file = Path(os.environ["NLPEXP_DATA"], name)
    if file.suffix == ".jsonl":
        return list(map(json.loads, file.read_text(encoding="utf-8").splitlines()))
    blocks = ([line.split() for line in block.splitlines()] for block in file.read_text().strip().split("\n\n"))
    rows = ({"tokens": [cells[0] for cells in block], "tags": [cells[-1] for cells in block]} for block in blocks)
    return [row for row in rows if row["tokens"] != ["-DOCSTART-"]]


def data(task: str) -> tuple[Rows, Rows]:
    """Labelled rows, and inputs that are none of them."""
    if task == "classification":
        inputs = [{"text": row["text"]} for row in read("tweet_emotion/test.jsonl")[:200]]
        return read("tweet_emotion/train.jsonl")[:72], inputs
    if task == "tagging":
        inputs = [{"text": " ".join(row["tokens"])} for row in read("conll2003/dev.txt")[::16][:200]]
        return read("conll2003_few/50shot-1.txt"), inputs
    if task == "notes":
        notes = read("notes_stackexchange/notes.jsonl")
        return notes[1::27], [{key: row[key] for key in ("id", "title", "body", "tags")} for row in notes[::9][:200]]
    train, test = (
        [{"audio": str(Path(os.environ["NLPEXP_DATA"], "fsdd", row["path"])), "text": row["sentence"]} for row in rows]
        for rows in (read("fsdd/train.jsonl")[::45], read("fsdd/test.jsonl")[::5])
    )
    return train, [{"audio": row["audio"]} for row in test]


def written(file: Path, rows: Rows) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return file


def compare_pipeline(folder: Path, decoded: dict[str, Rows]) -> None:
    """With the run's rows under each way of decoding."""
    expected = next(iter(decoded.values()))
    tag = transformers.pipeline("ner", model=str(folder), aggregation_strategy="first")
    theirs = set()
    for row, found in zip(expected, tag([row["tokens"] for row in expected], is_split_into_words=True), strict=True):
        text = " ".join(row["tokens"])
        theirs |= {
            (row["id"], x["entity_group"], text.count(" ", 0, x["start"]), text.count(" ", 0, x["end"]) + 1)
            for x in found
        }
    for name, rows in decoded.items():
        ours = {(row["id"], entity["type"], *entity["words"]) for row in rows for entity in row["entities"]}
        print(
            f"  a pipeline finds {len(theirs)} entities, and {len(ours & theirs)} of {name}'s {len(ours)}", flush=True
        )


def measure(task: str, formats: list[str], home: Path) -> None:
    labelled, inputs = data(task)
    parts = {"train": labelled[DEV_ROWS:], "dev": labelled[:DEV_ROWS]}
    files = [f"dataset.{split}={written(home / f'{split}.jsonl', rows)}" for split, rows in parts.items()]
    keys = (f"task={task}", *KEYS[task], *files, "trainer.select=last", "baselines=false", f"run_dir={home / 'run'}")
    run, file = nlpexp.train(*keys), written(home / "inputs.jsonl", inputs)
    of_run = [] if formats == ["onnx_int8"] else run.predict(file)
    for name in formats:
        format, _, quantize = name.partition("_")
        request = Export(format=format, quantize=quantize or None, output=str(folder := home / name))  # type: ignore[arg-type]
        export(Path(run.folder), request)
        expected = json.loads(json.dumps(nlpexp.load(folder).predict(file) if quantize else of_run))
        found = map(json.loads, run_script(folder / "example.py", file).splitlines())
        unequal = [reason for pair in zip(expected, found, strict=True) if (reason := difference(*pair))]
        print(f"{task}, {name}: {len(inputs) - len(unequal)} of {len(inputs)} equal", *unequal[:3], flush=True)
        if (task, name) == ("tagging", "hf"):
            by_word = nlpexp.load(run.folder, task={"decoding": "argmax"}).predict(file)
            compare_pipeline(folder, {"the run": expected, "argmax": by_word})


if __name__ == "__main__":
    folder, *chosen = sys.argv[1:]
    for task in [name for name in chosen if name in KEYS] or KEYS:
        measure(task, [name for name in chosen if name in FORMATS] or list(FORMATS), Path(folder, task).resolve())
