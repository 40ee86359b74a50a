"""Classification through a masked LM's own vocabulary head: each class is read off the logit of its label word.

Zhou et al., "Making Parameter-efficient Tuning More Efficient" (COLING 2022). A class with several words is the
virtual label word of Ma et al. (NAACL 2022): its row is the mean of theirs.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from nlpexp.errors import ConfigError
from nlpexp.models.backbone import Backbone
from nlpexp.models.fast.linear import linear
from nlpexp.models.heads.vocabulary import log_partition


class VocabularyHead(nn.Module):
    """Takes over a masked LM's last matrix, so that single rows of it can be used.

    The backbone then returns the features that feed this matrix. Where an architecture computes its logits in
    another way, the backbone returns the logits themselves and this class only picks among them.
    """

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.weight: Any = None
        self.bias: Any = None
        if backbone.architecture.plain_decoder:
            decoder = backbone.model.get_output_embeddings()
            self.weight, self.bias = decoder.weight, decoder.bias
            self._place = next(name for name, module in backbone.model.named_modules() if module is decoder)
            backbone.model.set_submodule(self._place, nn.Identity())

    @classmethod
    @contextmanager
    def lent(cls, backbone: Backbone) -> Iterator["VocabularyHead"]:
        """The same module goes back, since on a visit to a device its weights are only copies."""
        decoder, head = backbone.model.get_output_embeddings(), cls(backbone)
        try:
            yield head
        finally:
            if head.weight is not None:
                backbone.model.set_submodule(head._place, decoder)

    def give_back(self, backbone: Backbone) -> None:
        """Make the masked LM whole again."""
        if self.weight is not None:
            decoder = nn.Linear(self.weight.shape[1], self.weight.shape[0], device="meta")
            decoder.weight, decoder.bias = self.weight, self.bias
            backbone.model.set_submodule(self._place, decoder)

    def all_logits(self, features: Tensor) -> Tensor:
        return features if self.weight is None else linear(features, self.weight, self.bias)

    def logits(self, features: Tensor, ids: Tensor) -> Tensor:
        """[positions, ids]: the same few tokens at every position."""
        if self.weight is None:
            return features[:, ids]
        return nn.functional.linear(features, self.weight[ids], None if self.bias is None else self.bias[ids])

    def logit_of(self, features: Tensor, ids: Tensor) -> Tensor:
        """[positions]: one token for each position."""
        if self.weight is None:
            return features.gather(1, ids[:, None]).squeeze(1)
        # Unlike indexing, embedding adds up the gradients of a repeated id in a fixed order.
        logits = (features * nn.functional.embedding(ids, self.weight)).sum(-1)
        return logits if self.bias is None else logits + self.bias.index_select(0, ids)

    def log_partition(self, features: Tensor, without: Tensor) -> Tensor:
        """[positions]: the log of the summed exponentials of all logits but those of the ids `without`."""
        if self.weight is None:
            return features.float().index_fill(1, without, -torch.inf).logsumexp(-1)
        bias = self.weight.new_zeros(self.weight.shape[0]) if self.bias is None else self.bias
        return log_partition(features, self.weight, bias.index_fill(0, without, -torch.inf))


class LabelWordHead(nn.Module):
    """`words[c]` holds the token ids of class c. With `train_rows`, a learned change is added to each class's row."""

    ids: Tensor
    means: Tensor
    real: Tensor
    single: Tensor

    def __init__(self, backbone: Backbone, words: Sequence[Sequence[int]], *, train_rows: bool) -> None:
        super().__init__()
        self.vocabulary = VocabularyHead(backbone)
        sizes = torch.tensor([len(ids) for ids in words])
        means = torch.eye(len(words)).repeat_interleave(sizes, dim=0) / sizes  # [ids, classes]
        single = torch.tensor([ids[0] if len(ids) == 1 else -1 for ids in words])  # a virtual word is no token
        self.register_buffer("ids", torch.tensor([id for ids in words for id in ids]), persistent=False)
        self.register_buffer("means", means, persistent=False)
        self.register_buffer("single", single, persistent=False)
        self.register_buffer("real", single[single >= 0], persistent=False)
        self.row_changes = None
        if train_rows:
            if self.vocabulary.weight is None:
                raise ConfigError(
                    f"task.train_label_words does not work with {backbone.model.config.model_type}, whose vocabulary "
                    "head is not a plain matrix. Turn it off, or use task.head=linear."
                )
            self.row_changes = nn.Parameter(torch.zeros(len(words), self.vocabulary.weight.shape[1]))

    def class_logits(self, features: Tensor) -> Tensor:
        """[positions, classes], in fp32: vocabulary logits reach 50, where half precision steps by 0.25."""
        with torch.autocast(features.device.type, enabled=False):
            features = features.float()
            logits = self.vocabulary.logits(features, self.ids) @ self.means
            return logits if self.row_changes is None else logits + features @ self.row_changes.T

    def is_word_of(self, ids: Tensor) -> Tensor:
        """[positions, classes]: whether the token is that class's label word."""
        return ids[:, None] == self.single

    def other_logit(self, features: Tensor) -> Tensor:
        """[positions]: all tokens that are not label words, taken together."""
        return self.vocabulary.log_partition(features, self.real)
