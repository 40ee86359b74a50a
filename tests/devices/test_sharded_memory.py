"""What each of two processes holds for a weight. Run with `-s` to see the figures.

It is the peak of the resident set, mapped files included, of a deep model less that of a shallow one.
"""

import json
import os
import re
import sys
from functools import cache
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

from nlpexp.models.lazy_weights import Stored, stored_weights
from nlpexp.runs import training
from nlpexp.training.loop import Loop
from tests.support.commands import short, write
from tests.support.processes import forked
from tests.support.tiny import SIZES, byte_pairs, save, tiny

WIDTH, SHALLOW, DEEP = 1024, 4, 10
ADDED = (DEEP - SHALLOW) * 12 * WIDTH**2
PHASES = ("loading", "training", "scoring")


@cache
def wide(layers):
    sizes = {"hidden_size": WIDTH, "intermediate_size": 4 * WIDTH, "num_hidden_layers": layers}
    settings = SIZES | sizes | {"vocab_size": len(byte_pairs()), "initializer_range": 0.02}
    return save(transformers.AutoModelForMaskedLM, "roberta", settings, f"wide-{layers}", 0, byte_pairs())


def watch_memory():
    peaks, run, score = [], Loop.run, training.score_saved_model

    def note():
        peaks.append(1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]))
        Path("/proc/self/clear_refs").write_text("5")  # starts the peak anew
        Path(f"peaks-{os.environ['RANK']}.json").write_text(json.dumps(peaks))

    Loop.run = lambda loop: (note(), run(loop), note())[1]
    training.score_saved_model = lambda *given: (score(*given), note())[0]


def bytes_a_weight(precision, *launcher):
    """For each phase, on the process that holds most."""
    peaks, rows = [], write("rows.txt", "Oslo B-LOC\nsleeps O\n\nBergen B-LOC\nwakes O\n")
    for layers in (SHALLOW, DEEP):
        keys = (f"model.name={wide(layers)}", f"trainer.precision={precision}", "task.head=linear", "adapter.rank=2")
        keys += ("dataset=files", f"dataset.train={rows}", f"dataset.dev={rows}", f"run_dir={launcher[0][9:]}{layers}")
        result = forked("train", *short(*keys, *launcher), nproc=2, before=watch_memory)
        assert result.status == 0, result.err
        peaks.append([json.loads(Path(f"peaks-{rank}.json").read_text()) for rank in (0, 1)])
    found = ((torch.tensor(peaks[1]) - torch.tensor(peaks[0])) / ADDED).amax(0).tolist()
    print(precision, *launcher, *(f"{phase} {x:.2f}" for phase, x in zip(PHASES, found, strict=True)))
    return found


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.exhaustive
@pytest.mark.parametrize("precision", ["bf16", "fp32"])
def test_sharding_holds_little_more_than_half(precision):
    # In half precision DDP also has its fp32 file mapped, which a GPU would not hold.
    whole = bytes_a_weight(precision, "launcher=ddp")[PHASES.index("training")] - 4 * (precision != "fp32")
    found = [
        bytes_a_weight(precision, *keys) for keys in (["launcher=fsdp"], ["launcher=deepspeed", "launcher.stage=3"])
    ]
    assert max(map(max, found)) <= 0.6 * whole


def test_stored_weight_reads_as_its_file_does_and_keeps_what_is_written_to_it():
    name, before = "roberta.encoder.layer.0.intermediate.dense.weight", Path(tiny(), "model.safetensors").read_bytes()
    stored, plain = stored_weights(tiny(), None)[name], load_file(Path(tiny(), "model.safetensors"))[name]
    assert isinstance(stored.t()[3:9], Stored)
    assert torch.equal(stored.t()[3:9] * 2, plain.t()[3:9] * 2)
    for x in (stored, plain := plain.clone()):
        x[2:5].zero_()
    assert torch.equal(stored + 0, plain)
    assert Path(tiny(), "model.safetensors").read_bytes() == before
