"""Guided decoding and alignment, through runs, exports, the server and Python."""

import base64
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

import nlpexp
from nlpexp.serving.app import create_app
from tests.support.cases import first_quick
from tests.support.commands import read_rows, refusal, succeed, write
from tests.support.speech import CLIPS, check, train
from tests.support.tiny import tiny_ctc

CLIP = str(CLIPS / "dev-01.ogg")


@pytest.mark.parametrize("format", first_quick(["hf", "onnx"]))
def test_language_model_and_its_weights_stay_with_the_run_and_its_export(format):
    write("a.txt", "gate\n" * 50)
    succeed("lm", "input=a.txt", "output=a.arpa", f"run={tiny_ctc()}")
    run = train("task.language_model=a.arpa", "task.language_weight=3", "trainer.max_steps=0", f"export={format}")
    Path("a.arpa").unlink()
    assert run.json("model/nlpexp.json")["task"]["state"]["decoding_weights"][0] == 3
    for folder in (run.folder, run.folder / "export" / format):
        assert set(nlpexp.load(folder).predict([CLIP])[0]["text"].split()) == {"GATE"}
    assert "GATE" not in nlpexp.load(run.folder, task={"language_model": None}).predict([CLIP])[0]["text"]


def test_model_of_train_is_tuned_on_dev_and_the_report_has_speakers_and_confusions():
    rows = [{"audio": CLIP, "text": text, "speaker": name} for name, text in (("<ann>", "gate"), ("bo", "go on"))]
    data = ("dataset=files", f"dataset.train={write('a.jsonl', rows)}", "dataset.dev=a.jsonl")
    run = train(*data, "task.language_model=train", "trainer.max_steps=0")
    assert run.history[-1]["dev"]["wer"] == (dev := run.metrics["dev"])["wer"]
    assert dev["wer"] == pytest.approx((dev["wer_by_speaker/<ann>"] + 2 * dev["wer_by_speaker/bo"]) / 3)
    assert sum(count for name, count in dev.items() if name.startswith("confusions/")) == pytest.approx(3 * dev["wer"])
    succeed("report", "sweep=run")
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert "&lt;ann&gt;" in page and "Commonest confusions" in page


def test_hotwords_and_alignment_on_a_model_that_is_no_run():
    model, settings = tiny_ctc(), ("task.hotwords=[gate,'two words']", "task.hotword_weight=5")
    succeed("predict", f"run={model}", f"input={CLIP}", "output=a.srt", *settings)
    assert "GATE" in (text := Path("a.srt").read_text()) or "TWO WORDS" in text
    write("a.jsonl", [{"audio": CLIP, "text": "Gate, one."}])
    succeed("align", f"run={model}", "input=a.jsonl", "output=b.jsonl")
    [row] = read_rows("b.jsonl")
    assert [own["word"] for own in row["words"]] == ["Gate,", "one."] and [row] == nlpexp.load(model).align("a.jsonl")
    assert (
        "marked doubtful" in succeed("align", f"run={model}", "input=a.jsonl", "output=c/d.jsonl", "segments=true").err
    )
    assert check("dataset=files", "dataset.train=c/d.jsonl")["splits"]["train"]

    assert list(nlpexp.load_many([model])) == [Path(model).name]
    upload = {"audio": {"base64": base64.b64encode(Path(CLIP).read_bytes()).decode()}, "text": "Gate, one."}
    with TestClient(create_app({"asr": nlpexp.load(model, task={"hotword_weight": 5})}, local=False)) as client:

        def ask(route, **more):
            return client.post(f"/runs/asr/{route}", json={"inputs": [upload]} | more).json()

        assert "GATE" in ask("predict", hotwords=["gate"])["predictions"][0]["text"]
        assert "GATE" not in ask("predict")["predictions"][0]["text"]
        assert "no symbols" in ask("predict", hotwords=["门"])["detail"]
        assert [own["word"] for own in ask("align")["predictions"][0]["words"]] == ["Gate,", "one."]


def test_what_cannot_work_is_named():
    same = (f"run={tiny_ctc()}", f"input={CLIP}", "output=a.jsonl")
    assert "no text to align" in refusal("align", *same)
    assert "no part in aligning" in refusal("align", *same, "task.beam_size=4")
    assert "nlpexp lm" in refusal("predict", *same, "task.language_model=train")
    assert "no file" in refusal("predict", *same, "task.hotwords=words.txt")


def test_an_empty_file_of_hotwords_is_refused():
    with pytest.raises(nlpexp.UserError, match=r"hot\.txt is empty"):
        nlpexp.load(tiny_ctc(), task={"hotwords": write("hot.txt", " \n")})
