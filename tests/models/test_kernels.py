"""Each fast path beside the plain one."""

import pytest
import torch
from torch.nn import functional as F

from nlpexp.models import vocabulary
from nlpexp.models.dropout import dropout
from nlpexp.models.linear import OneDnnLinear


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
