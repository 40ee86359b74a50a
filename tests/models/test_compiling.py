import pytest
import torch

from tests.support.commands import refusal, short, train
from tests.support.tiny import tiny


@pytest.mark.exhaustive
def test_compiled_layers_give_the_plain_losses_with_one_set_of_kernels():
    keys = ("model.dropout=0", "trainer.max_steps=8", "trainer.eval_every=100", "task.head=linear")
    counted = torch._dynamo.utils.counters["stats"]
    train(*keys, "trainer.compile=true", "trainer.max_steps=1", "run_dir=first")
    graphs = counted["unique_graphs"]
    compiled = train(*keys, "trainer.compile=true")
    assert len(set(compiled.column("tokens"))) > 3
    assert 0 < graphs == counted["unique_graphs"]
    assert compiled.column("loss") == pytest.approx(train(*keys, "run_dir=plain").column("loss"), rel=1e-4)


def test_refusals(monkeypatch):
    assert "runs padded" in refusal("train", *short("trainer.compile=true", f"model.name={tiny('distilbert')}"))
    monkeypatch.setattr("torch._inductor.config.cpp.cxx", ("no-such-compiler",))
    assert "needs a C++ compiler" in refusal("train", *short("trainer.compile=true", "run_dir=other"))
