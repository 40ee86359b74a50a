"""The passes before training take no more of a device than training does, and keep no process waiting."""

from collections import Counter

import pytest
import torch

from nlpexp.config.stored import resolve
from nlpexp.inference.assembly import assemble, load_backbone
from nlpexp.models import backbone as backbones
from nlpexp.runs.preparation.steps import prepare
from nlpexp.runs.start import start
from nlpexp.training.world import World
from tests.support import second_device
from tests.support.cases import CASES
from tests.support.processes import in_own_process
from tests.support.tiny import tiny


def untrained(overrides, *, sharded=False):
    prepared = prepare(resolve(overrides))
    torch.manual_seed(0)
    return prepared, assemble(prepared.task, prepared.adapter, load_backbone(prepared.task, sharded=sharded).eval())


def test_layers_visit_in_the_runs_precision_and_the_host_keeps_its_own():
    backbone = untrained(CASES["notes"].overrides())[1].backbone
    before, backbone.workplace = dict(backbone.named_parameters()), torch.device("meta")
    with backbone.multiplying_in(torch.bfloat16), backbone.visiting():
        matrices = [weight for layer in backbone.sharding_units() for weight in layer.parameters() if weight.dim() > 1]
        assert {(weight.device.type, weight.dtype) for weight in matrices} == {("meta", torch.bfloat16)}
    assert all(weight is before[name] for name, weight in backbone.named_parameters())
    assert {(weight.device.type, weight.dtype) for weight in before.values()} == {("cpu", torch.float32)}


def test_model_stays_at_home_when_there_is_nothing_to_fit(monkeypatch):
    monkeypatch.setattr(backbones, "visiting", lambda *_, **__: pytest.fail("the model was moved"))
    for keys in (("task=classification", f"model.name={tiny('llama')}"), ("task.fitted_start=false",)):
        overrides = CASES["notes" if len(keys) == 1 else "classification"].overrides(*keys)
        assert not start(*untrained(overrides), World(torch.device("meta")), torch.bfloat16)


def start_there(overrides):
    """The fitted projection, how many layers were on the device at each layer's call, and the signs of life."""
    second_device.install()
    prepared, model = untrained(overrides, sharded=True)
    layers, held, signs = model.backbone.sharding_units(), Counter(), []

    def count(*_):
        held[sum(not next(layer.parameters()).is_cpu for layer in layers)] += 1

    for layer in layers:
        layer.mlp.register_forward_hook(count)
    World.gather = lambda _, value: signs.append(value) or [value]
    start(prepared, model, World(torch.device(f"{second_device.NAME}:0")), torch.float32)
    return model.head.projection.tolist(), held, signs


def test_model_that_will_be_sharded_runs_on_the_device_a_layer_at_a_time():
    overrides = CASES["notes"].overrides()
    projection, held, signs = in_own_process(start_there, overrides)
    assert list(held) == [1] and signs == [True] * (held[1] // 2) + [False]
    prepared, model = untrained(overrides)
    start(prepared, model, World(torch.device("cpu")), torch.float32)
    torch.testing.assert_close(torch.tensor(projection), model.head.projection.data, atol=1e-3, rtol=0)
