"""An exported model of notes answers as its run does, without nlpexp."""

from pathlib import Path

import numpy as np
import pytest
from torch import nn

import nlpexp
from nlpexp.inference.export import example
from tests.support.cases import first_quick
from tests.support.commands import refusal, train, write
from tests.support.examples import assert_example_equals_predict, readme_code
from tests.support.notes import ROWS
from tests.support.tiny import tiny

TUNE = ("task=notes", "optimizer.lr=1e-2", "trainer.select=last", "dataset.limit=8", "task.max_new_tokens=16")
MIXED = "task.lexical_weight=0.5 task.link_weight=0.25"
NOTES = [
    *(row | {"related": [ROWS[number + 1]["id"], "nobody"]} for number, row in enumerate(ROWS[:8])),
    {"id": "long", "title": "Rye\nloaf " * 30, "body": "<TEXT_EMB> [SEP] 北京 " * 99, "tags": ["a", "b"]},
    {"id": "empty", "title": "", "body": "", "tags": []},
]


def exported(format, *keys):
    train(*TUNE, *keys, f"export={format}", "export.output=out")
    return "out"


@pytest.mark.parametrize(
    ("architecture", "format", "keys"),
    first_quick(
        [
            ("bert", "peft", MIXED),
            ("llama", "hf", "task.repetition_penalty=1.2"),
            ("bert", "hf", "task.pooling=max task.dimensions=null task.encoder_prompt=Note"),
            ("roberta", "onnx", MIXED),
            ("bert", "onnx_int8", "task.contrastive=false"),
            ("gpt2", "peft", "task.pooling=last task.constrain_tags=true task.num_beams=2 task.tag_count=2"),
            ("gemma2", "hf", "task.pooling=mean task.constrain_categories=false task.constrain_tags=false"),
        ]
    ),
)
def test_the_example_gives_the_rows_of_predict(architecture, format, keys):
    folder = exported(format, f"model.name={tiny(architecture)}", *keys.split())
    source = folder if format == "onnx_int8" else "run"
    rows = assert_example_equals_predict(folder, write("a.jsonl", NOTES), source)
    assert all(row["category"] and len(row["nearest"]) == 9 for row in rows) and rows[0]["related"]
    assert_example_equals_predict(folder, write("a.txt", "\nRye loaf\n"), source)
    with pytest.raises(SystemExit, match=":1: give an object with the field title"):
        example.run_script("out/example.py", write("b.jsonl", [{"headline": "Rye loaf"}]))
    files = [file.read_bytes() for file in Path(folder).rglob("*.*")]
    assert not [row for row in ROWS if any(row["title"].encode() in content for content in files)]


@pytest.mark.exhaustive
def test_a_model_that_samples_exports_and_its_example_draws_alike():
    folder = exported("hf", f"model.name={tiny('llama')}", "task.do_sample=true")
    assert_example_equals_predict(folder, write("a.txt", "Rye loaf\nA long walk in the hills"))


@pytest.mark.exhaustive
@pytest.mark.parametrize("format", ["hf", "onnx"])
def test_the_readme_gives_the_runs_vector_with_prompt_and_dense_stages(format):
    from tests.support.sentence_encoders import PROMPTS, sentence_encoder

    sentence_encoder(dense=[(24, nn.Tanh())], prompts=PROMPTS, include_prompt=False)
    folder = exported(format, "model.name=encoder")
    expected = nlpexp.load("run").embed(
        [{"title": "A title", "tags": ["first tag", "second tag"], "body": "The body."}]
    )
    np.testing.assert_allclose(readme_code(folder)["vectors"], expected, atol=1e-4)
    assert_example_equals_predict(folder, write("a.jsonl", NOTES), "run")
    assert "dense stages" in refusal("export", "run=run", "format=peft")
