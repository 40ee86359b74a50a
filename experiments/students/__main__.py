"""Score against speed: `python -m experiments.students [--only NAME ...]`, on an idle machine.

The same command resumes its runs, and times them all anew. With model2vec installed, its classifier takes part.
"""

import argparse
import importlib.util
import json
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import nlpexp
from experiments.defaults.works import PLAIN, Rows, columns, table
from nlpexp.config.compose import slug
from nlpexp.config.plan import Plan
from nlpexp.inference.export.checked import export
from nlpexp.inference.export.request import Export
from nlpexp.io.escaping import markdown_table

HOME = Path("sweeps/students")
WARMING_ROWS, TIMED_ROWS, LEAST_SECONDS = 50, 2000, 3
WIDTH, HEIGHT, MARGIN, NAMES_WIDTH = 640, 220, 40, 170

Predict = Callable[[list[str]], Any]


def sentiments(file: Path) -> Rows:
    """Labelled as the ready-made teacher spells it."""
    rows = table("sentence", "label")(file)
    return [{"text": row["text"].strip(), "label": ("NEGATIVE", "POSITIVE")[int(row["label"])]} for row in rows]


@dataclass(frozen=True)
class Work:
    name: str
    files: dict[str, str]
    """By split, under `$NLPEXP_DATA/<name>`."""
    read: Callable[[Path], Rows]
    student: tuple[str, ...] = ("model=static",)
    task: str = "classification"
    metric: str = "accuracy"
    teacher: str | None = None
    """A ready-made one, in place of the default run."""
    teacher_keys: tuple[str, ...] = ()
    timed_on: str = "train"
    """A static model is through a test set in a hundredth of a second."""


WORKS = [
    Work("clinc150", {split: f"{split}.jsonl" for split in ("train", "dev", "test")}, PLAIN),
    Work(
        "sst2",
        {"train": "train.tsv", "test": "dev.tsv"},  # dev is what is usually reported
        sentiments,
        teacher="distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    ),
    Work(
        "conll2003",
        {split: f"{split}.txt" for split in ("train", "dev", "test")},
        columns,
        ("model.layers=4",),
        task="tagging",
        metric="f1",
        teacher_keys=("trainer.epochs=1",),
        timed_on="test",
    ),
]


@dataclass
class System:
    name: str
    score: float
    megabytes: float
    load: Callable[[], Predict]
    speed: float = 0

    def timed(self, texts: list[str]) -> "System":
        """A model meets each text once, since a repeat would flatter one that remembers words."""
        seconds, done = 0.0, 0
        while seconds < LEAST_SECONDS:
            predict = self.load()
            predict(texts[-WARMING_ROWS:])
            for start in range(0, len(texts) - WARMING_ROWS, TIMED_ROWS):
                some, started = texts[:-WARMING_ROWS][start : start + TIMED_ROWS], time.perf_counter()
                predict(some)
                seconds, done = seconds + time.perf_counter() - started, done + len(some)
                if seconds >= LEAST_SECONDS:
                    break
        return replace(self, speed=done / seconds)


def ours(name: str, folder: Path | str, work: Work, test: Rows) -> System:
    model = nlpexp.load(folder)
    if (graph := Path(folder, "model.onnx")).exists():
        size = graph.stat().st_size
    else:
        size = 4 * sum(weight.numel() for weight in model.model.parameters())
    options = {"probabilities": False} if work.task == "classification" else {}  # model2vec gives labels alone too
    score = model.evaluate(test)[work.metric]
    return System(name, score, size / 1e6, lambda: partial(nlpexp.load(folder).predict, **options))


def model2vec(encoder: str, splits: dict[str, Rows], home: Path) -> System:
    """With its own defaults."""
    from model2vec.distill import distill
    from model2vec.inference import StaticModelPipeline
    from model2vec.train import StaticModelForClassification

    (texts, labels), test = zip(*((row["text"], row["label"]) for row in splits["train"]), strict=True), splits["test"]
    if not (folder := home / "model2vec").exists():
        classifier = StaticModelForClassification.from_static_model(model=distill(encoder))
        classifier.fit(list(texts), list(labels)).to_pipeline().save_pretrained(str(folder))
    pipeline = StaticModelPipeline.from_pretrained(folder)
    found = pipeline.predict([row["text"] for row in test])
    score = sum(label == row["label"] for label, row in zip(found, test, strict=True)) / len(test)
    size = sum(file.stat().st_size for file in folder.glob("*"))
    return System("model2vec", score, size / 1e6, lambda: StaticModelPipeline.from_pretrained(folder).predict)


def in_a_pipeline(teacher: System, run: Path) -> System:
    """Only its speed is its own."""
    import transformers

    if not (folder := run / "export/hf").exists():
        export(run, Export(format="hf"))
    pipeline = transformers.pipeline("ner", model=str(folder), aggregation_strategy="first", device="cpu")
    return replace(teacher, name="teacher in a pipeline", load=lambda: partial(pipeline, batch_size=32))


def systems(work: Work, splits: dict[str, Rows]) -> Iterator[System]:
    home, test = HOME / work.name, splits["test"]
    home.mkdir(parents=True, exist_ok=True)
    for split, rows in splits.items():
        (home / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")

    def trained(name: str, *overrides: str) -> Path:
        if not ((folder := home / slug(name)) / "metrics.json").exists():
            files = (f"dataset.{split}={home / split}.jsonl" for split in splits)
            nlpexp.train(f"task={work.task}", *files, *overrides, f"run_dir={folder}")
        return folder

    teacher = work.teacher or trained("teacher", *work.teacher_keys)
    yield (whole := ours("teacher", teacher, work, test))
    yield ours("student", student := trained("student", f"teacher={teacher}", *work.student), work, test)
    yield ours("without a teacher", trained("alone", *work.student), work, test)
    if work.task == "tagging":
        yield in_a_pipeline(whole, Path(teacher))
        if not (int8 := student / "export/onnx-int8").exists():
            export(student, Export(format="onnx", quantize="int8"))
        yield ours("student in int8", int8, work, test)
    elif importlib.util.find_spec("model2vec"):
        yield model2vec(Plan.read(student).get("model.name"), splits, home)


def picture(results: dict[str, Sequence[System]]) -> str:
    """A panel for each work, with speed on a log scale from 10 to a million."""
    parts = []
    for number, (name, found) in enumerate(results.items()):
        top, low, high = number * HEIGHT, min(one.score for one in found), max(one.score for one in found)
        parts.append(f'<text x="{MARGIN}" y="{top + 20}" font-weight="bold">{name}: score, by texts a second</text>')
        for power in range(1, 7):
            x = MARGIN + (power - 1) / 5 * (WIDTH - 2 * MARGIN)
            parts.append(f'<path d="M{x} {top + 30}v{HEIGHT - 55}" stroke="#ddd"/>')
            parts.append(f'<text x="{x}" y="{top + HEIGHT - 10}" text-anchor="middle">{10**power:,}</text>')
        for rank, one in enumerate(sorted(found, key=lambda one: -one.score)):
            x = MARGIN + (math.log10(one.speed) - 1) / 5 * (WIDTH - 2 * MARGIN)
            y = top + HEIGHT - MARGIN - (one.score - low) / (high - low or 1) * (HEIGHT - 2 * MARGIN)
            parts.append(f'<circle cx="{x:.0f}" cy="{y:.0f}" r="4" fill="#1f6fb2"/>')
            level = top + MARGIN + rank * (HEIGHT - 2 * MARGIN) / (len(found) - 1)  # near points keep their names apart
            parts.append(f'<path d="M{x:.0f} {y:.0f}L{WIDTH - 4} {level:.0f}" stroke="#9bc" stroke-dasharray="2"/>')
            parts.append(f'<text x="{WIDTH}" y="{level + 4:.0f}">{one.name} {one.score:.3f}</text>')
    size = f'width="{WIDTH + NAMES_WIDTH}" height="{HEIGHT * len(results)}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def publish(results: dict[str, Sequence[System]]) -> None:
    lines = [["Work", "System", "Score", "MB", "Texts a second", "Times the teacher"]]
    for name, found in results.items():
        for one in found:
            figures = f"{one.score:.3f}|{one.megabytes:.1f}|{one.speed:,.0f}|{one.speed / found[0].speed:,.1f}"
            lines.append([name, one.name, *figures.split("|")])
    print(text := f"# Students\n\n{markdown_table(lines)}\n\n![Score against speed](results.svg)\n")
    Path(__file__).with_name("results.md").write_text(text, encoding="utf-8")
    Path(__file__).with_name("results.svg").write_text(picture(results), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[work.name for work in WORKS])
    only, results = parser.parse_args().only, dict[str, Sequence[System]]()
    for work in (work for work in WORKS if not only or work.name in only):
        splits = {key: work.read(Path(os.environ["NLPEXP_DATA"], work.name, file)) for key, file in work.files.items()}
        texts = [row.get("text") or " ".join(row["tokens"]) for row in splits[work.timed_on]]
        results[work.name] = [system.timed(texts) for system in list(systems(work, splits))]
    publish(results)


if __name__ == "__main__":
    main()
