"""Each fast path beside the plain one."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from torch.nn import functional as F

from nlpexp.models.attention import varlen
from nlpexp.models.attention.packed import Layout, packed_attention, padded_attention
from nlpexp.models.fast import llama_parts, swaps
from nlpexp.models.fast.dropout import dropout
from nlpexp.models.fast.linear import OneDnnLinear
from nlpexp.models.heads import vocabulary


def value_and_gradients(function, *shapes):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    result = function(*inputs)
    return result, torch.autograd.grad((result * torch.randn(result.shape)).sum(), inputs)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("rows", [(7,), (1, 7), (3, 5)])
def test_onednn_linear(rows):
    shapes = ((*rows, 24), (40, 24), (40,))
    found, expected = (value_and_gradients(function, *shapes) for function in (OneDnnLinear.apply, F.linear))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", llama_parts.FAMILIES)
def test_llama_parts_give_the_gradients_of_transformers_and_keep_less(family):
    sizes = {"hidden_size": 32, "intermediate_size": 96, "num_attention_heads": 2, "num_key_value_heads": 1}
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(vocab_size=20, num_hidden_layers=2, head_dim=16, **sizes)
    plain = transformers.AutoModel.from_config(config)
    for weight in plain.parameters():  # a norm's weight starts at one, which would hide its part
        weight.data += 0.3 * torch.randn_like(weight)
    swaps.speed_up(fast := copy.deepcopy(plain))
    ids, direction, results, kept = torch.randint(20, (2, 9)), torch.randn(2, 9, 32), [], []
    for model in (fast, plain):
        kept.append(0)

        def count(tensor):
            kept[-1] += tensor.numel()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            states = model(ids).last_hidden_state
        results.append((states, torch.autograd.grad((states * direction).sum(), list(model.parameters()))))
    torch.testing.assert_close(*results, atol=5e-4, rtol=1e-4)  # the gradients reach 100
    assert kept[0] <= kept[1] - 2 * ids.numel() * sizes["intermediate_size"]


def test_log_partition_in_chunks(monkeypatch):
    monkeypatch.setattr(vocabulary, "CHUNK_LOGITS", 150)
    left_out = torch.tensor([3, 17])

    def fast(features, weight, bias):
        return vocabulary.log_partition(features, weight, bias.index_fill(0, left_out, -torch.inf))

    def plain(features, weight, bias):
        return F.linear(features, weight, bias).index_fill(1, left_out, -torch.inf).logsumexp(1)

    torch.testing.assert_close(*(value_and_gradients(f, (11, 8), (50, 8), (50,)) for f in (fast, plain)))


def test_dropout_has_its_rate_keeps_the_mean_and_follows_the_seed():
    def draw(seed):
        torch.manual_seed(seed)
        return dropout(torch.ones(400, 501), 0.1)

    assert (draw(0) == 0).float().mean().item() == pytest.approx(0.1, abs=0.003)
    assert draw(0).mean().item() == pytest.approx(1, abs=0.003)
    assert torch.equal(draw(0), draw(0))
    assert not torch.equal(draw(0), draw(1))


def documented_varlen(query, key, value, bounds, _key_bounds, longest, _longest_key, *, scale, window_size):
    """What torch's documentation says of its kernel, which has no CPU build."""
    sizes = bounds.diff().tolist()
    assert (bounds.dtype, longest, key.shape) == (torch.int32, max(sizes), query.shape)
    parts = zip(*(x.transpose(0, 1).split(sizes, dim=1) for x in (query, key, value)), strict=True)
    options = {"scale": scale, "is_causal": window_size == (-1, 0)}
    return torch.cat([F.scaled_dot_product_attention(*part, **options) for part in parts], 1).transpose(0, 1)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_variable_length_attention_equals_the_blocks(causal, on_gpu, monkeypatch):
    device, dtype = (torch.device("cuda"), torch.bfloat16) if on_gpu else (torch.device("cpu"), torch.float32)
    if not on_gpu:
        monkeypatch.setattr(varlen.varlen, "varlen_attn", documented_varlen)
    assert varlen.agrees.__wrapped__(device, dtype, 16, causal)
    layout, module = Layout.plan(np.array([3, 40, 1, 20]), device), SimpleNamespace(is_causal=causal)

    def attention(*inputs):
        inputs = (x.to(device, dtype) for x in inputs)
        return packed_attention(module, *inputs, None, layout=layout, scaling=0.3)[0].float().cpu()

    results = []
    for fits in (True, False):
        monkeypatch.setattr(varlen, "fits", lambda *_, fits=fits: fits)
        results.append(value_and_gradients(attention, (1, 4, 64, 16), (1, 2, 64, 16), (1, 2, 64, 16)))
    torch.testing.assert_close(*results, atol=0.1 if on_gpu else 1e-5, rtol=1e-2)


@pytest.mark.parametrize(("dtype", "rate"), [(torch.float32, 0.3), (torch.bfloat16, 0.3), (torch.bfloat16, 0.0)])
def test_fused_blocks_equal_the_plain_ones_with_the_same_dropout(dtype, rate):
    results = []
    for fused in (True, False):
        layout = Layout.plan(np.array([3, 40, 1, 20, 30, 7]), torch.device("cpu"), fused=fused)

        def attention(*inputs, layout=layout):
            inputs = (x.to(dtype) for x in inputs)
            output, _ = packed_attention(SimpleNamespace(), *inputs, None, layout=layout, dropout=rate, scaling=0.3)
            assert (output.grad_fn.next_functions[0][0].name() == "_AttentionBackward") == layout.fused
            return output.float()

        results.append(value_and_gradients(attention, *[(1, 4, 101, 16)] * 3))
    torch.testing.assert_close(*results, atol=1e-5 if dtype == torch.float32 else 0.08, rtol=1e-4)


def test_variable_length_attention_is_left_out_where_it_fails_or_differs(monkeypatch):
    assert not varlen.agrees.__wrapped__(torch.device("cpu"), torch.bfloat16, 16, False)
    monkeypatch.setattr(varlen.varlen, "varlen_attn", lambda query, *_, **__: query)
    assert not varlen.agrees.__wrapped__(torch.device("cpu"), torch.bfloat16, 16, False)


@pytest.mark.parametrize("fault", ["long rows", "backward"])
def test_trial_of_variable_length_attention_meets_a_kernels_limits(fault, monkeypatch):
    def faulty(query, key, value, bounds, key_bounds, longest, *rest, **named):
        if fault == "long rows" and longest > 512:
            raise RuntimeError("no such kernel")
        key = key.detach() + 0 * key if fault == "backward" else key
        return documented_varlen(query, key, value, bounds, key_bounds, longest, *rest, **named)

    monkeypatch.setattr(varlen.varlen, "varlen_attn", faulty)
    assert not varlen.agrees.__wrapped__(torch.device("cpu"), torch.float32, 16, False)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_in_bf16_equals_torchs(causal):
    mask = (torch.arange(20) < torch.tensor([[20], [7]]))[:, None, None]
    mask = mask & torch.ones(20, 20, dtype=torch.bool).tril() if causal else mask

    def ours(*inputs):
        return padded_attention(None, *(x.bfloat16() for x in inputs), mask)[0].float()

    def plain(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2)

    torch.testing.assert_close(
        *(value_and_gradients(f, *[(2, 3, 20, 16)] * 3) for f in (ours, plain)), atol=0.05, rtol=0.02
    )
