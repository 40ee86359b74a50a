"""Each task and head trains as it did when `curves.json` was recorded.

After a change that is meant to alter training, record again: pytest tests/compatibility/test_curves.py --record-curves
"""

import json
from pathlib import Path

import pytest

from tests.support.commands import train
from tests.support.tiny import SAMPLES, as_sentence_encoder

FILE = Path(__file__).with_name("curves.json")


def files(task, ending):
    return [f"task={task}", *(f"dataset.{split}=data/{task}/{split}.{ending}" for split in ("train", "dev", "test"))]


def sample(task, ending):
    return [f"dataset.{split}={SAMPLES / task / split}.{ending}" for split in ("train", "dev")]


TAGGING = [*files("tagging", "txt"), "model.name=models/roberta-0"]
LINEAR = [*TAGGING, "task.head=linear", "task.head_start=random"]
CLASSIFICATION = [*files("classification", "tsv"), "model.name=models/bert-0"]
RANDOM_HEAD = [*CLASSIFICATION, "adapter.targets=[query,value]", "task.head_start=random"]
KNOWLEDGE = [*files("knowledge", "txt"), "model.name=models/bert-0", "task.graph_width=16", "task.transr_epochs=5"]
KNOWLEDGE += ["dataset.triples=data/knowledge/triples.tsv", "dataset.types=data/knowledge/types.tsv"]
ON_A_RUN = ["model.name=runs/graph", "task.lexicon=null"]
NOTES = ["task=notes", "model.name=models/llama-0", "dataset.train=data/notes/notes.tsv", "task.max_new_tokens=12"]
MARKER_ALONE = ["task.pooling=last", "task.dimensions=128", "task.fitted_start=false", "task.generation_weight=0.01"]
MARKER_ALONE += ["adapter.targets=[query,value]", "task.keep_popularity=false"]
SPEECH = [*files("speech", "tsv"), "model.name=models/wav2vec2-True"]

WORKS = {
    "tagging, label words": [*TAGGING, "task.objective=restricted"],
    "tagging, calibrated label words": TAGGING,
    "tagging, CRF": [*LINEAR, "task.crf=true"],
    "tagging, spans": [*TAGGING, "task.head=spans"],
    "tagging, whole vocabulary": [
        *TAGGING,
        "task.objective=vocabulary",
        "adapter=prefix",
        "adapter.length=16",
        "adapter.key_gain=1",
    ],
    "tagging, linear": [*LINEAR, "task.boundaries=learned"],
    "tagging, implied boundaries": [*LINEAR, "task.boundaries=implied"],
    "tagging, on a knowledge run": [*LINEAR, "task.boundaries=learned", *ON_A_RUN],
    "classification, linear": RANDOM_HEAD,
    "classification, from features": CLASSIFICATION,
    "classification, from prototypes": [*CLASSIFICATION, "model.name=encoder", "task.learn_names=false"],
    "classification, label words": [*RANDOM_HEAD, "task.head=label_words"],
    "knowledge": [*KNOWLEDGE, "task.tag_weight=0"],
    "knowledge, with tagged mentions": KNOWLEDGE,
    "notes": [*NOTES, "dataset.pairs=data/notes/pairs.tsv", *MARKER_ALONE],
    "notes, fitted, with their own pairs": NOTES,
    "notes, encoder": ["task=notes", "model.name=models/bert-0", NOTES[2], "dataset.pairs=data/notes/pairs.tsv"],
    "speech": SPEECH,
    "generation": [
        "task=generation",
        "model.name=models/llama-0",
        *sample("generation", "jsonl"),
        "task.max_new_tokens=4",
    ],
    "masked LM": ["task=masked_lm", "model.name=models/bert-0", *files("knowledge", "txt")[1:]],
}
# Stock dropout draws other masks, so these hold with the fast paths only.
NOISY = {
    "tagging, with dropout": [*TAGGING, "task.objective=restricted", "model.dropout=0.1", "adapter.dropout=0.1"],
    "speech, with dropout": [*SPEECH, "model.dropout=null"],
}
# What the defaults were, so that a new default moves no curve.
SHORT = ["dataset=files", "model.dropout=0", "trainer.max_steps=8", "trainer.batch_size=4", "optimizer.lr=5e-3"]
SHORT += ["scheduler.warmup_ratio=0.1", "trainer.eval_every=8", "dataset.draw_by=position"]


@pytest.mark.parametrize(
    ("work", "fast_paths"),
    [
        *((work, True) for work in WORKS | NOISY),
        *(pytest.param(work, False, marks=pytest.mark.exhaustive) for work in WORKS),
    ],
)
def test_curve_is_unchanged(work, fast_paths, stored, request):
    as_sentence_encoder("models/bert-0")
    run = train(*SHORT, *(WORKS | NOISY)[work], f"model.fast_paths={fast_paths}")
    curve = {name: [round(value, 6) for value in run.column(name)] for name in ("loss", "grad_norm")}
    recorded = json.loads(FILE.read_text())
    if request.config.getoption("--record-curves") and fast_paths:
        FILE.write_text(json.dumps(recorded | {work: curve}, indent=1) + "\n")
        pytest.skip("recorded")
    assert curve["loss"] == pytest.approx(recorded[work]["loss"], abs=1e-4)
    assert curve["grad_norm"] == pytest.approx(recorded[work]["grad_norm"], rel=1e-3)
