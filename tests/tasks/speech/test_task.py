import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
import torch
import transformers

import nlpexp
from nlpexp.config.stored import resolve
from nlpexp.runs.preparation.steps import prepare
from nlpexp.tasks.shapes import BatchRng
from tests.support.cases import selection
from tests.support.commands import Run, found, read_rows, refusal, succeed, write
from tests.support.processes import forked
from tests.support.speech import CLIPS, check, short, train
from tests.support.tiny import SAMPLES, SCRATCH, tiny_ctc


def noise(name, samples):
    Path(name).parent.mkdir(exist_ok=True, parents=True)
    soundfile.write(name, np.random.default_rng(samples).uniform(-0.5, 0.5, samples), 16_000)
    return name


def own(*rows):
    """Rows of (samples, text), as train and dev."""
    write("a.jsonl", [{"path": noise(f"{n}.wav", size), "sentence": text} for n, (size, text) in enumerate(rows)])
    return "dataset=files", "dataset.train=a.jsonl", "dataset.dev=a.jsonl"


@pytest.mark.parametrize(
    ("manifest", "content", "clip"),
    [
        ("a.jsonl", '{"file": "in/x.wav", "text": "Hi, you"}\n\n{}\n', "in/x.wav"),
        ("a.csv", 'path,sentence\nx.flac,"Hi, you"\n', "x.flac"),
        ("a.tsv", "x.wav\tHi, you\n", "x.wav"),
        ("metadata.csv", 'x|"Hi 2|"Hi, you\n', "wavs/x.wav"),
        ("train.tsv", 'client_id\tpath\tsentence_id\tsentence\tup_votes\nc9\tx.mp3\ts1\t"Hi, you\t2\n', "clips/x.mp3"),
    ],
)
def test_manifests_find_their_audio_from_their_own_folder(manifest, content, clip):
    noise(f"语料/{clip}", 16_000)
    write(f"语料/{manifest}", content)
    shown = succeed(
        "prepare",
        *short("dataset=files", f"dataset.train=语料/{manifest}", f"dataset.dev=语料/*.{manifest.split('.')[1]}"),
    )
    assert "1.00 s, 49 frames  ->  HI YOU" in shown.out


def test_hub_audio_column():
    import datasets
    import pyarrow.parquet

    rows = {
        "audio": [{"bytes": (CLIPS / f"dev-0{n}.ogg").read_bytes(), "path": None} for n in (1, 2)],
        "text": ["a", "b"],
    }
    schema = datasets.Features(audio=datasets.Audio(), text=datasets.Value("string")).arrow_schema
    Path("hub").mkdir()
    pyarrow.parquet.write_table(pyarrow.table(rows, schema=schema), "hub/train.parquet")
    assert [split["examples"] for split in check("dataset=hub", "dataset.name=hub")["splits"].values()] == [2]


@pytest.mark.parametrize(
    ("name", "message"), [("fake.mp3", "fake.mp3 is damaged"), ("gone.wav", "no audio file gone.wav")]
)
def test_bad_audio_is_named_before_training(name, message):
    write("fake.mp3", "This is only text.\n" * 50)
    write("a.jsonl", [{"path": noise("a.wav", 8000), "text": "a"}, {"path": name, "text": "b"}])
    text = refusal("train", *short("dataset=files", "dataset.train=a.jsonl"))
    assert "a.jsonl:2" in text
    assert message in text
    assert not Path("run").exists()


def test_unfit_clips_are_skipped_in_train_and_kept_in_dev():
    six_frames, seven_frames = 400 + 5 * 320, 400 + 6 * 320
    rows = [(seven_frames, "AABBC"), (six_frames, "AABBC"), (150, "A"), (40_000, "A"), (16_000, "ABCDEFGHIJK")]
    run = train(*own(*rows), "task.max_seconds=2", "task.max_length=10")
    assert run.report["splits"]["train"]["examples"] == 1
    kinds = {entry["kind"]: entry["places"] for entry in run.report["splits"]["train"]["findings"]}
    assert kinds == {
        "impossible_alignments": ["a.jsonl:2", "a.jsonl:3"],
        "duration": ["a.jsonl:4"],
        "long_transcripts": ["a.jsonl:5"],
    }
    assert all(loss > 0 for loss in run.column("loss"))
    assert [row["audio"] for row in run.predictions("dev")] == [f"{n}.wav" for n in range(5)]
    assert run.predictions("dev")[2]["text"] == ""
    assert run.metrics["dev"]["support/words"] == 5


def test_unknown_symbols_are_reported_and_still_scored():
    run = train(*own((16_000, "Gate 12, ok?")))
    assert run.report["unknown_symbol_rate"] == 0.2
    assert found(run.report, "train", "unknown_symbols")[0]["count"] == 2
    assert run.predictions("dev")[0]["reference"] == "GATE 12 OK"
    assert "REF: GATE" in " ".join((run.folder / "predictions/dev_worst.txt").read_text().replace("*", "").split())


def test_loss_is_that_of_transformers():
    run = train(*own((16_000, "hello you"), (9000, "no")), "model.dropout=0")
    model, processor = (
        kind.from_pretrained(tiny_ctc()) for kind in (transformers.AutoModelForCTC, transformers.AutoProcessor)
    )
    total = 0
    for name, text in (("0.wav", "HELLO YOU"), ("1.wav", "NO")):
        inputs = processor.feature_extractor(soundfile.read(name)[0], sampling_rate=16_000, return_tensors="pt")
        total += model(**inputs, labels=torch.tensor([processor.tokenizer.encode(text)])).loss.item()
    assert run.column("loss")[0] == pytest.approx(total / 11, abs=1e-4)


@pytest.mark.parametrize("head", [True, False])
def test_chinese_vocabulary_with_a_new_head(head):
    data = (*own((4000, "你好，世界。"), (3000, "再见")), f"model.name={tiny_ctc(head=head)}")
    if head:
        assert "task.vocabulary=train" in refusal("check", *short(*data))
    more = ("optimizer.lr=1e-2", "trainer.max_steps=80", "trainer.eval_every=80", "model.dropout=0", "export=hf")
    run = train(*data, *["task.vocabulary=train"] * head, *more)
    assert set(run.report["labels"]) == set(" 你好世界再见")
    assert (run.json("summary.json")["metric"], run.metrics["dev"]["cer"]) == ("cer", 0)
    plain = transformers.pipeline("automatic-speech-recognition", "run/export/hf")
    assert plain(soundfile.read("0.wav", dtype="float32")[0])["text"] == "你好世界"


def test_edited_audio_is_noticed():
    data = own((8000, "a"))
    train(*data)
    soundfile.write("0.wav", soundfile.read("0.wav")[0][::-1], 16_000)
    assert "the train data has changed" in refusal("train", *short(*data))


def test_speeds_are_drawn_for_each_clip_and_epoch_but_never_make_it_impossible():
    prepared = prepare(resolve(short(*own((32_000, "a"), (400 + 320, "ab")), "task.speeds=[0.8,1.25]")))
    examples = prepared.splits["train"].examples.take([0, 1])

    def frames(epoch):
        return prepared.task.collate(examples, BatchRng(0, epoch, 1, [0, 1])).inputs["clips"].frames

    assert {frames(epoch)[0] for epoch in range(12)} == {124, 79}
    assert min(frames(epoch)[1] for epoch in range(12)) == 2
    assert frames(3) == frames(3)


def test_stored_features_change_nothing():
    more = ("dataset.limit=4", "trainer.max_steps=6", "task.speeds=[0.9,1.1]")
    assert train(*more).history == train(*more, "task.feature_cache_gb=0", "run_dir=plain").history


@pytest.mark.parametrize(
    ("launcher", "stage"),
    [("ddp", 0), ("fsdp", 0), ("deepspeed", 2), ("deepspeed", 3)],
)
@pytest.mark.exhaustive
def test_layer_drop_and_masks_do_not_depend_on_the_processes(launcher, stage):
    quiet = [f"+model.config_overrides.{key}_dropout=0.0" for key in ("hidden", "activation", "attention", "final")]
    noisy = [f"+model.config_overrides.{key}=0.4" for key in ("layerdrop", "mask_time_prob", "mask_feature_prob")]
    more = (
        *quiet,
        "trainer.max_steps=8",
        "trainer.batch_size=3",
        "task.speeds=[0.9,1.1]",
        "dataset.limit=6",
        "dataset.test=null",
    )
    result = forked(
        "train", *short(*more, *noisy, f"launcher={launcher}", *[f"launcher.stage={stage}"] * bool(stage)), nproc=2
    )
    assert result.status == 0, result.err
    losses = pytest.approx(Run("run").column("loss"), abs=1e-4)
    assert train(*more, *noisy, "run_dir=alone").column("loss") == losses
    assert train(*more, *noisy[1:], "run_dir=undropped").column("loss") != losses


@pytest.mark.parametrize("kind", selection([("conformer",), ("data2vec",), ("w2v-bert",)], [("w2v-bert",)]))
def test_other_ctc_models_train_a_clip_at_a_time(kind):
    data = own((16_000, "hello"), (2000, "a"), (100, "b"))
    run = train(
        *data,
        f"model.name={tiny_ctc(kind)}",
        "optimizer.lr=1e-2",
        "trainer.max_steps=8",
        "trainer.eval_every=8",
        "export=hf",
    )
    assert run.column("loss")[-1] < 0.8 * run.column("loss")[0]
    assert run.history[-1]["dev"]["cer"] == run.metrics["dev"]["cer"]
    plain = transformers.pipeline("automatic-speech-recognition", "run/export/hf")
    assert (
        plain(soundfile.read("0.wav", dtype="float32")[0])["text"].split() == run.predictions("dev")[0]["text"].split()
    )


EXPORTS = [
    ("wav2vec2", "prefix", "onnx"),
    ("wavlm", "lora", "hf"),
    ("wavlm", "lora", "onnx"),
    ("hubert", "full", "onnx"),
]


@pytest.mark.parametrize(("kind", "adapter", "format"), selection(EXPORTS, EXPORTS[1:2]))
def test_export_transcribes_as_its_run(kind, adapter, format):
    run = train(f"model.name={tiny_ctc(kind)}", f"adapter={adapter}", f"export={format}", "export.output=out")
    succeed("predict", "run=out", f"input={SAMPLES}/speech/test.tsv", "output=a.jsonl")
    assert [row["text"] for row in read_rows("a.jsonl")] == [row["text"] for row in run.predictions()]


@pytest.mark.download
class TestPretrained:
    """With wav2vec2-base-960h, a group-norm model, which is downloaded."""

    TEXT = "WAIT FOR ME"

    @pytest.fixture(scope="class")
    @classmethod
    def folder(cls):
        rows = write(SCRATCH / "one.jsonl", [{"audio": str(CLIPS / "train-16.ogg"), "text": cls.TEXT}])
        data = ("dataset=files", f"dataset.train={rows}", f"dataset.dev={rows}", "trainer.max_steps=0")
        return train(*data, "model.name=facebook/wav2vec2-base-960h", f"run_dir={SCRATCH}/untuned").folder

    @pytest.fixture
    def wave(self):
        return soundfile.read(CLIPS / "train-16.ogg", dtype="float32")[0]

    @pytest.mark.exhaustive
    def test_rates_channels_and_formats(self, folder, wave):
        Path("in/deeper").mkdir(parents=True)
        for rate in (8000, 22_050, 44_100):
            soundfile.write(f"in/{rate}.wav", soxr.resample(wave, 16_000, rate), rate)
        soundfile.write("in/deeper/right.flac", np.stack([0 * wave, wave], 1), 16_000)
        soundfile.write("in/lossy.MP3", soxr.resample(wave, 16_000, 44_100), 44_100)
        shutil.copy(CLIPS / "train-16.ogg", "in")
        write("in/README.txt", "not audio")
        succeed("predict", f"run={folder}", "input=in", "output=a.jsonl")
        assert [row["text"] for row in read_rows("a.jsonl")] == [self.TEXT] * 6
        succeed("predict", f"run={folder}", "input=in/8000.wav", "output=a.jsonl", "task.beam_size=8")
        assert [row["text"] for row in read_rows("a.jsonl")] == [self.TEXT]

    def test_short_clip_beside_a_long_one(self, folder, wave):
        predictor, long = nlpexp.load(folder, precision="fp32"), np.resize(wave, 15 * 16_000)
        [alone], [beside, _] = predictor.predict([(wave, 16_000)]), predictor.predict([(wave, 16_000), (long, 16_000)])
        assert alone["text"] == beside["text"] == self.TEXT
        assert [w["confidence"] for w in alone["words"]] == pytest.approx(
            [w["confidence"] for w in beside["words"]], abs=2e-4
        )

    @pytest.mark.exhaustive
    def test_chunks_lose_and_double_no_word_and_keep_the_clock(self, folder, wave):
        period = np.pad(wave, (0, 24_000 - len(wave)))
        predictor = nlpexp.load(folder, task={"chunk_seconds": 5, "context_seconds": 1.5})
        [row] = predictor.predict([(np.tile(period, 6), 16_000)])
        assert row["text"] == " ".join([self.TEXT] * 6)
        starts = np.array([word["start"] for word in row["words"]]).reshape(6, 3)
        np.testing.assert_allclose(np.diff(starts, axis=0), 1.5, atol=0.07)
