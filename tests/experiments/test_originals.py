"""Each original script has an experiment with its settings, which runs."""

import math

import pytest

from nlpexp.config.compose import compose
from nlpexp.config.trees import flatten
from tests.support.commands import train, write
from tests.support.tiny import SAMPLES, tiny, tiny_ctc

SETTINGS = {
    "plugin_tuning": {
        "model.name": "FacebookAI/roberta-base",
        "adapter": {"rank": 8, "alpha": 8, "dropout": 0, "targets": ["query", "value"]},
        "optimizer": {"lr": 1e-3, "weight_decay": 0},
        "scheduler": {"shape": "linear", "warmup_ratio": 0.1},
        "trainer": {"epochs": 10, "batch_size": 16, "select": "best"},
        "seed": 0,
    },
    "plugin_tuning adapter=plugin": {"adapter": {"length": 5, "mlp": 300, "key_gain": 1}, "optimizer.lr": 1e-3},
    "ernie_clue dataset=clue_csl": {
        "model.name": "nghuyong/ernie-3.0-medium-zh",
        "adapter._target_": "nlpexp.models.adapters.Full",
        "task": {"max_length": 256, "long_inputs": "truncate", "calibrated": False},
        "optimizer": {"lr": 5e-5, "weight_decay": 0},
        "scheduler": {"shape": "linear", "warmup_ratio": 0},
        "trainer": {"epochs": 8, "batch_size": 64, "clip": 1},
    },
    "notellm_7b dataset=notes_vispub": {
        "model.name": "meta-llama/Llama-2-7b-hf",
        "adapter._target_": "nlpexp.models.adapters.Full",
        "task": {"repetition_penalty": 1.2, "tag_count": 5, "max_new_tokens": 2048, "log_scale": 3, "tag_rate": 0.4},
        "optimizer": {"lr": 3e-6, "weight_decay": 0.001},
        "scheduler.warmup_ratio": 0.1,
    },
    "notellm": {"model.name": "HuggingFaceTB/SmolLM2-135M", "optimizer.lr": 1e-3},
    "smedbert": {
        "task": {"neighbours": 7, "ranking": "global", "max_length": 512, "graph_width": 100, "new_lr": 6e-5},
        "optimizer": {"lr": 6e-5, "weight_decay": 0.01},
        "scheduler": {"shape": "linear", "warmup_ratio": 0.05},
        "trainer": {"epochs": 1, "batch_size": 1024},
    },
    "ctc_finetuning": {
        "model.name": "facebook/wav2vec2-base",
        "adapter": {"rank": 8, "alpha": 32, "dropout": 0.1, "targets": ["query", "value"]},
        "optimizer": {"_target_": "nlpexp.training.optimizers.Lion", "lr": 2e-5, "weight_decay": 0},
        "scheduler": {"shape": "cosine", "cycles": 40},
        "trainer": {"epochs": 20, "batch_size": 2, "clip": 1},
    },
}


@pytest.mark.parametrize("command", SETTINGS)
def test_settings_are_the_scripts(command):
    config = dict(flatten(compose(f"experiment={command}".split())))
    wanted = dict(flatten(SETTINGS[command])) | {"trainer.derive": []}
    assert {key: config[key] for key in wanted} == wanted


def trained(name, model, *more):
    run = train(f"experiment={name}", f"model.name={model}", *more)
    assert len(run.column("loss")) == 2 and all(map(math.isfinite, run.column("loss")))
    return run


@pytest.mark.exhaustive
@pytest.mark.parametrize("adapter", ["lora", "plugin"])
def test_plugin_tuning_trains_the_plugin_alone(adapter):
    # The published label words are in RoBERTa's vocabulary only.
    run = trained("plugin_tuning", tiny(), f"adapter={adapter}", "dataset=tagging_sample", "task.label_words=auto")
    assert not any("head" in name for name in run.weights)


@pytest.mark.exhaustive
def test_ernie_gives_the_raw_softmax():
    run = trained("ernie_clue", tiny("ernie"), "dataset=classification_sample")
    assert run.json("predictions/test_results.json")["confidence"]
    assert run.json("model/nlpexp.json")["task"]["state"]["temperature"] == 1


@pytest.mark.exhaustive
def test_notellm_writes_tags():
    run = trained("notellm", tiny("llama"), "task.max_new_tokens=12", "trainer.batch_size=4")
    assert "rougeL" in run.metrics["dev"]


def test_smedbert_keeps_long_chinese_lines_and_counts_their_mentions():
    lines = [
        "张三去了北京，李四在上海。" + "他是好的。" * 24,
        "张三" + "她是好的。" * 26,
        "张三去了北京。",
        "good " * 30,
    ]
    write("triples.tsv", "张三\t在\t北京\n李四\t在\t上海\n张三\t好\t李四\n北京\t和\t上海\n")
    data = (f"dataset.train={write('a.txt', chr(10).join(lines))}", f"dataset.dev={SAMPLES}/knowledge/dev.txt")
    run = trained(
        "smedbert", tiny("bert"), "dataset=files", *data, "dataset.triples=triples.tsv", "task.max_length=128"
    )
    assert run.report["splits"]["train"]["examples"] == 2
    assert run.report["graph"]["passages_by_mentions"] == [1, 1, 1, 0, 1]
    assert run.report["graph"]["mentions"] == {"张三": 3, "北京": 2, "李四": 1, "上海": 1}


@pytest.mark.exhaustive
def test_ctc_finetuning_gives_a_bare_encoder_a_head():
    assert "wer" in trained("ctc_finetuning", tiny_ctc(head=False)).metrics["dev"]
