"""A linear-chain conditional random field (Lafferty et al., 2001). Each window is a chain of its own."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence


def chain_loss(logits: Tensor, transitions: Tensor, labels: Tensor, lengths: Sequence[int]) -> Tensor:
    """The summed negative log-likelihood. `logits` is [words, labels], and `transitions` [from, to]."""
    chains, chosen = pad_sequence(list(logits.split(lengths))), F.one_hot(labels, len(transitions)).float()
    totals = [chains[0]]  # for each step, [chains, labels]: of all paths that end there
    for step in chains[1:]:
        totals.append((totals[-1][:, :, None] + transitions).logsumexp(1) + step)
    ends = torch.stack([totals[length - 1][chain] for chain, length in enumerate(lengths)])
    with torch.autocast(logits.device.type, enabled=False):
        padded = pad_sequence(list(chosen.split(lengths)))
        pairs = padded[:-1].flatten(0, 1).T @ padded[1:].flatten(0, 1)
    return ends.logsumexp(1).sum() - (logits * chosen).sum() - (transitions * pairs).sum()
