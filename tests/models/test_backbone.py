"""The padding-free path against the padded one, and both against plain transformers."""

from itertools import product

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from nlpexp.errors import ConfigError
from nlpexp.models.backbone import Backbone
from nlpexp.models.fast.fused_lora import FusedLoRA
from nlpexp.models.pretrained import Pretrained
from nlpexp.models.tokens import Tokens
from tests.support.adapters import ADAPTERS
from tests.support.cases import selection
from tests.support.tiny import PACKED, PADDED, tiny

HEADS = ["masked_lm", "token_classifier", "sequence_classifier"]
LENGTHS = [3, 41, 1, 18, 40, 9]  # several attention blocks, and longer than ModernBERT's local window


def batch():
    rng = np.random.default_rng(0)
    return Tokens.join([rng.integers(5, 200, n) for n in LENGTHS], [np.arange(n) > n // 2 for n in LENGTHS])


def build(architecture, head, adapter=None, **options):
    torch.manual_seed(0)
    pretrained = Pretrained(name=tiny(architecture), **{"dropout": 0} | options)
    model, missing = pretrained.load(head)
    backbone = Backbone(model, pretrained, head, missing)
    if adapter:
        adapter = ADAPTERS[adapter]()
        adapter.check(backbone)
        adapter.attach(backbone)
        with torch.no_grad():  # adapters start as the identity, which would hide half their gradients
            for weight in backbone.parameters():
                weight += 0.05 * torch.randn_like(weight) * weight.requires_grad
    return backbone.train()


def outputs(backbone):
    tokens = batch()
    return backbone(tokens, None if backbone.head == "sequence_classifier" else torch.arange(0, len(tokens.ids), 2))


def loss_and_gradients(backbone):
    torch.manual_seed(1)
    logits = outputs(backbone)
    loss = torch.nn.functional.cross_entropy(logits, torch.arange(len(logits)) % 2)
    loss.backward()
    return loss, {name: weight.grad for name, weight in backbone.named_parameters() if weight.requires_grad}


@pytest.mark.parametrize(
    ("architecture", "adapter"),
    selection(product(PACKED, ADAPTERS), [*product(["bert", "modernbert"], ADAPTERS), *product(PACKED, ["prefix"])]),
)
def test_packed_equals_padded_in_loss_and_gradients(architecture, adapter):
    for head in HEADS:
        packed, padded = (build(architecture, head, adapter, padding_free=flag) for flag in (True, False))
        assert (packed.packed, padded.packed) == (True, False)
        found, expected = loss_and_gradients(packed), loss_and_gradients(padded)
        assert all(gradient is not None for gradient in expected[1].values())
        assert all(gradient.any() for name, gradient in expected[1].items() if not name.endswith("key.bias"))
        torch.testing.assert_close(found, expected, atol=3e-5, rtol=1e-3)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
def test_fused_lora_equals_peft(dtype, tolerance):
    fused, plain = (build("roberta", "token_classifier", "lora-all", fast_paths=fast) for fast in (True, False))
    counts = [sum(isinstance(module, FusedLoRA) for module in side.modules()) for side in (fused, plain)]
    assert counts == [6 * plain.model.config.num_hidden_layers, 0]
    results = []
    for backbone in (fused, plain):
        with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
            logits = outputs(backbone).float()
        weights = [weight for weight in backbone.parameters() if weight.requires_grad]
        results.append([logits, *torch.autograd.grad(logits.square().sum(), weights)])
    assert max((a - b).norm() / b.norm() for a, b in zip(*results, strict=True)) < tolerance


@pytest.mark.parametrize("architecture", PACKED)
def test_last_layer_runs_only_where_it_is_read(architecture):
    narrow, whole = (build(architecture, "token_classifier", "lora-all") for _ in range(2))
    whole.last_layer = None
    results, products = [], []
    for backbone in (narrow, whole):
        with FlopCounterMode(display=False) as counter:
            logits = backbone(batch(), torch.tensor([50, 3, 3, 111]))  # out of order, and one twice
        weights = [weight for weight in backbone.parameters() if weight.requires_grad]
        results.append([logits, *torch.autograd.grad(logits.square().sum(), weights)])
        products.append(counter.get_total_flops())
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)
    assert products[0] < 0.85 * products[1]


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("architecture", [*PACKED, *PADDED])
def test_batch_equals_plain_transformers_one_sequence_at_a_time(architecture, head):
    backbone, tokens = build(architecture, head), batch()
    assert backbone.packed == (architecture in PACKED)
    found = outputs(backbone)
    plain, expected = backbone.plain(), []
    for ids, types in zip(tokens.ids.split(LENGTHS), tokens.types.split(LENGTHS), strict=True):
        expected.append(plain(ids[None], **{"token_type_ids": types[None]} if backbone.uses_types else {}).logits)
    expected = torch.cat(expected) if head == "sequence_classifier" else torch.cat(expected, 1)[0, ::2]
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_packed_batch_sends_only_real_tokens_through_the_layers():
    backbone, shapes = build("bert", "masked_lm"), []
    for module in (backbone.model.bert.encoder.layer[0].intermediate.dense, backbone.model.get_output_embeddings()):
        module.register_forward_hook(lambda _, inputs, output: shapes.append(inputs[0].shape[:2]))
    backbone(batch(), torch.tensor([0, 5, 9]))
    assert shapes == [(1, sum(LENGTHS)), (1, 3)]


@pytest.mark.parametrize("adapter", ["lora", "prefix", "prompt"])
@pytest.mark.parametrize("architecture", ["roberta", "modernbert", "distilbert"])
def test_gradient_checkpointing_gives_the_same_gradients_even_with_dropout(architecture, adapter):
    saving, plain = (build(architecture, "token_classifier", adapter, dropout=0.1) for _ in range(2))
    saving.checkpoint_layers()
    assert saving.sharding_units()[0].gradient_checkpointing
    torch.testing.assert_close(loss_and_gradients(saving), loss_and_gradients(plain))


@pytest.mark.parametrize("adapter", ["lora", "dora", "adalora", "ia3", "prompt", "bottleneck"])
@pytest.mark.parametrize("architecture", [*PADDED, "gpt2"])
def test_targets_are_found_on_other_architectures(architecture, adapter):
    _, gradients = loss_and_gradients(build(architecture, "token_classifier", adapter))
    of_adapter = [gradient for name, gradient in gradients.items() if "classifier" not in name]
    assert of_adapter
    assert all(gradient is not None and gradient.any() for gradient in of_adapter)


@pytest.mark.parametrize("adapter", ["lora", "dora", "adalora", "ia3"])
def test_merging_changes_no_output(adapter):
    backbone = build("bert", "token_classifier", adapter)
    before = outputs(backbone)
    ADAPTERS[adapter]().merge(backbone)
    assert set(backbone.model.state_dict()) == set(build("bert", "token_classifier").model.state_dict())
    torch.testing.assert_close(outputs(backbone), before, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("architecture", ["deberta-v2", "albert"])
def test_prefix_is_refused_by_name_where_it_cannot_work(architecture):
    with pytest.raises(ConfigError, match=f"adapter=prefix does not work with .*{architecture}"):
        build(architecture, "token_classifier", "prefix")
