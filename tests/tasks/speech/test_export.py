"""An exported recogniser answers as its run does, without nlpexp."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import nlpexp
from nlpexp.inference.export import example
from tests.support.cases import first_quick
from tests.support.commands import write
from tests.support.examples import assert_example_equals_predict, readme_code
from tests.support.sounds import rising_tone
from tests.support.speech import CLIPS, train
from tests.support.tiny import tiny_ctc

TUNE = ("optimizer.lr=1e-2", "trainer.select=last", "dataset.limit=4", "dataset.test=null", "export.output=out")
CHUNKS = "task.max_seconds=3 task.chunk_seconds=3 task.context_seconds=0.5"


def recordings():
    shutil.copy(CLIPS / "dev-01.ogg", Path(write("in/names.txt", "a.ogg\n\nlong.wav\n")).with_name("a.ogg"))
    samples = soundfile.read("in/a.ogg")[0]
    soundfile.write("in/long.wav", np.resize(samples, (2, 7 * 8000)).T, 8000)
    rising_tone("in/tone.m4a", "aac", 4)
    return [
        {"audio": "a.ogg"},
        {"audio": "tone.m4a", "offset": 3},
        {"audio": "long.wav", "duration": 7},
        {"audio": "long.wav", "duration": 1.5},
        {"audio": "long.wav", "offset": 2.5, "duration": 1},
        {"audio": "long.wav", "offset": 1, "duration": 0.01},
        {"audio": {"array": samples[:8000].tolist(), "sampling_rate": 16000}},
    ]


@pytest.mark.parametrize(
    ("kind", "format", "keys"),
    first_quick(
        [
            ("wav2vec2", "peft", f"{CHUNKS} task.language_model=train task.hotwords=[gate]"),
            ("wav2vec2", "hf", "task.beam_size=4 task.vocabulary=train"),
            ("wavlm", "peft", "task.vocabulary=train task.train_convolutions=true"),
            ("w2v-bert", "hf", CHUNKS),
            ("hubert", "onnx", "task.hotwords=[gate]"),
            ("wav2vec2-layer-norm", "onnx", f"{CHUNKS} adapter=prefix"),
        ]
    ),
)
def test_the_example_gives_the_rows_of_predict(kind, format, keys):
    train(f"model.name={tiny_ctc(kind)}", *TUNE, *keys.split(), f"export={format}")
    rows = recordings() + [{"audio": "a.ogg", "hotwords": ["go on"]}] * ("hotwords" in keys)
    for file in (write("in/rows.jsonl", rows), "in/names.txt"):
        assert any(row["words"] for row in assert_example_equals_predict("out", file, "run"))
    assert ("runs of a few words" in Path("out/README.md").read_text()) == ("language_model" in keys)


@pytest.mark.exhaustive
def test_the_readmes_pipeline_gives_the_runs_text_and_the_example_ignores_no_hotword():
    train(*TUNE, "export=hf")
    variables = readme_code("out")
    assert variables["text"] == nlpexp.load("run").predict([(variables["samples"], 16000)])[0]["text"]
    with pytest.raises(SystemExit, match="without a language model or hotwords"):
        example.run_script(
            "out/example.py", write("a.jsonl", [{"audio": str(CLIPS / "dev-01.ogg"), "hotwords": ["go"]}])
        )
