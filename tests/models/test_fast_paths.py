import pytest
import torch
from peft.tuners import lora
from transformers.models.llama import modeling_llama

import nlpexp
from nlpexp.models import adapters
from nlpexp.models.causal import CausalBackbone
from nlpexp.models.fast.swaps import FAST_PATHS
from nlpexp.models.pretrained import Pretrained
from tests.support.commands import train
from tests.support.tiny import tiny


def in_use(model):
    return {path.name for path in FAST_PATHS for module in model.modules() if isinstance(module, path.faster)}


def llama(**options):
    """Wide enough for oneDNN, and with a dropout layer."""
    pretrained = Pretrained(name=tiny("llama"), config_overrides={"intermediate_size": 2048}, **options)
    model = pretrained.blank("causal_lm")
    model.spare = torch.nn.Dropout()
    adapters.LoRA().attach(backbone := CausalBackbone(model, pretrained, set()))
    return backbone


def test_one_switch_gives_the_stock_modules(caplog):
    assert in_use(llama()) == {path.name for path in FAST_PATHS}
    assert not caplog.records
    stock = llama(fast_paths=False)
    assert not [module for module in stock.model.modules() if type(module).__module__.startswith("nlpexp")]
    assert not in_use(stock)
    assert stock.last_layer is None


def test_saved_model_follows_its_run():
    train("model.fast_paths=false")
    train("run_dir=fast")
    assert not in_use(nlpexp.load("run").model)
    assert in_use(nlpexp.load("fast").model)


def norm_with_an_offset(self, x):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], 1 + self.weight, self.variance_epsilon)


def lora_at_half_strength(self, x):
    return self.base_layer(x) + self.lora_B["default"](self.lora_A["default"](x)) / 2


def renaming(build):
    def renamed(self, *given, **named):
        build(self, *given, **named)
        self.eps = vars(self).pop("variance_epsilon")

    return renamed


@pytest.mark.parametrize(
    ("path", "kind", "changes", "reason"),
    [
        ("Llama's norm", modeling_llama.LlamaRMSNorm, {"forward": norm_with_an_offset}, "computes something else"),
        ("fused LoRA", lora.Linear, {"forward": lora_at_half_strength}, "computes something else"),
        (
            "Llama's norm",
            modeling_llama.LlamaRMSNorm,
            {"__init__": renaming(modeling_llama.LlamaRMSNorm.__init__), "forward": lambda self, x: x * self.weight},
            "variance_epsilon",
        ),
    ],
)
def test_path_steps_aside_from_a_changed_library(path, kind, changes, reason, monkeypatch, caplog):
    for name, value in changes.items():
        monkeypatch.setattr(kind, name, value)
    assert in_use(llama()) == {other.name for other in FAST_PATHS} - {path}
    [message] = caplog.messages
    assert path in message
    assert reason in message
