"""The models that tag each word. `positions` are among all tokens of the batch, and `labels` holds one for each."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from nlpexp.models.backbone import Backbone
from nlpexp.models.heads.label_words import LabelWordHead
from nlpexp.models.tokens import Tokens
from nlpexp.tasks.base import TaskModel
from nlpexp.tasks.guesses import GUESS, MixedTargets
from nlpexp.tasks.tagging.label_words import Calibration, Words

TRANSITIONS = "transitions"

Loss = Callable[[Tensor, Tensor], Tensor]


def chain_loss(logits: Tensor, transitions: Tensor, labels: Tensor, lengths: Sequence[int]) -> Tensor:
    """The summed negative log-likelihood of a linear-chain CRF (Lafferty et al., 2001). Each window is one chain.

    `logits` is [words, labels], and `transitions` [from, to].
    """
    chains, chosen = pad_sequence(list(logits.split(lengths))), F.one_hot(labels, len(transitions)).float()
    totals = [chains[0]]  # for each step, [chains, labels]: of all paths that end there
    for step in chains[1:]:
        totals.append((totals[-1][:, :, None] + transitions).logsumexp(1) + step)
    ends = torch.stack([totals[length - 1][chain] for chain, length in enumerate(lengths)])
    with torch.autocast(logits.device.type, enabled=False):
        padded = pad_sequence(list(chosen.split(lengths)))
        pairs = padded[:-1].flatten(0, 1).T @ padded[1:].flatten(0, 1)
    return ends.logsumexp(1).sum() - (logits * chosen).sum() - (transitions * pairs).sum()


class Tagger(TaskModel):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        self.transitions: nn.Parameter | None = None

    def learn_transitions(self, labels: int) -> None:
        self.transitions = nn.Parameter(torch.zeros(labels, labels))

    def group_of(self, name: str) -> str:
        return name if name == TRANSITIONS else super().group_of(name)

    def label_logits(self, features: Tensor, ids: Tensor) -> Tensor:
        """From the backbone's outputs, and the tokens at their positions."""
        return features

    def logits(self, tokens: Tokens, positions: Tensor) -> Tensor:
        return self.label_logits(self.backbone(tokens, positions), tokens.ids[positions])

    def outputs(self, tokens: Tokens, positions: Tensor) -> Any:
        return self.with_transitions(self.logits(tokens, positions))

    def with_transitions(self, logits: Tensor) -> Any:
        return logits if self.transitions is None else (logits, self.transitions.clone())

    def losses(
        self,
        tokens: Tokens,
        positions: Tensor,
        labels: Tensor | MixedTargets,
        first: Tensor,
        lengths: Sequence[int] = (),
        choices: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """`lengths` counts each example's words, and `first` marks their first pieces. Guesses are among `choices`."""
        features, ids = self.backbone(tokens, positions), tokens.ids[positions]
        if isinstance(labels, MixedTargets):
            real = slice(len(labels.answers))
            guesses = {GUESS: labels.loss(self.label_logits(features, ids).float()[:, choices])}
            return self.word_losses(features[real], ids[real], labels.answers, first) | guesses
        if self.transitions is None:
            return self.word_losses(features, ids, labels, first)
        return {"tags": chain_loss(self.label_logits(features, ids).float(), self.transitions, labels, lengths)}

    def word_losses(self, features: Tensor, ids: Tensor, labels: Tensor, first: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError


class LinearTagger(Tagger):
    members: Tensor | None
    type_of: Tensor

    def __init__(self, backbone: Backbone, loss: Loss, same_type: np.ndarray | None = None) -> None:
        """With [labels, labels] `same_type` there is a second term, for which any label of the right type will do."""
        super().__init__(backbone)
        self.loss, members = loss, None
        if same_type is not None:
            members, type_of = torch.from_numpy(same_type).unique(dim=0, return_inverse=True)
            self.register_buffer("type_of", type_of, persistent=False)
        self.register_buffer("members", members, persistent=False)  # [types, labels]

    def word_losses(self, features: Tensor, ids: Tensor, labels: Tensor, first: Tensor) -> dict[str, Tensor]:
        logits = features.float()
        terms = {"tags": self.loss(logits, labels)}
        if self.members is not None:  # each type has a label, so no -inf reaches the loss
            by_type = torch.where(self.members, logits[:, None], -torch.inf).logsumexp(2)
            terms["types"] = self.loss(by_type, self.type_of[labels])
        return terms


class TypeTagger(Tagger):
    """A linear head whose labels may share an output. The other outputs are not read."""

    outputs_read: Tensor
    columns: Tensor

    def __init__(self, backbone: Backbone, loss: Loss, output_of: Sequence[int]) -> None:
        super().__init__(backbone)
        read, columns = torch.tensor(output_of).unique(return_inverse=True)
        self.register_buffer("outputs_read", read, persistent=False)
        self.register_buffer("columns", columns, persistent=False)
        self.loss = loss

    def word_losses(self, features: Tensor, ids: Tensor, labels: Tensor, first: Tensor) -> dict[str, Tensor]:
        options = features.float().index_select(1, self.outputs_read)
        return {"tags": self.loss(options, self.columns[labels])}

    def label_logits(self, features: Tensor, ids: Tensor) -> Tensor:
        return features.index_select(1, self.outputs_read).index_select(1, self.columns)


class LabelWordTagger(Tagger):
    """A word with a label should turn into that label's word, and an `O` word should stay itself.

    The choices at a position are the label words and then `O`. Under the restricted objective `O` is the position's own
    token. Under the vocabulary objective it is every other token, and the loss still asks for the own one.
    """

    columns: Tensor

    def __init__(
        self,
        backbone: Backbone,
        loss: Loss,
        words: Sequence[Sequence[int] | None],
        *,
        whole_vocabulary: bool,
        train_rows: bool,
        stand_in: int,
    ) -> None:
        """`words` has the token ids of each label, and None for `O`. `stand_in` is a token that is no label word."""
        super().__init__(backbone)
        distinct = list(dict.fromkeys(tuple(ids) for ids in words if ids))  # B-X and I-X may share a word
        columns = [distinct.index(tuple(ids)) if ids else len(distinct) for ids in words]
        self.head = LabelWordHead(backbone, distinct, train_rows=train_rows)
        self.register_buffer("columns", torch.tensor(columns), persistent=False)
        self.outside = len(distinct)
        self.has_outside = None in words
        self.whole_vocabulary = whole_vocabulary
        self.loss, self.stand_in = loss, stand_in

    def word_losses(self, features: Tensor, ids: Tensor, labels: Tensor, first: Tensor) -> dict[str, Tensor]:
        logits, columns = self.head.class_logits(features), self.columns[labels]
        options = torch.cat([logits, self._own_logit(features, ids)], 1) if self.has_outside else logits
        if not self.whole_vocabulary:
            return {"tags": self.loss(options, columns)}
        everything = torch.cat([logits, self.head.other_logit(features)[:, None]], 1)
        # No one reads a later piece, so there an O word may stay itself even if that is a label word.
        matches = self.head.is_word_of(ids) & ((columns == self.outside) & ~first)[:, None]
        stays, wanted = (logits * matches).sum(1, keepdim=True), options.gather(1, columns[:, None])
        wanted = torch.where(matches.any(1, keepdim=True), stays, wanted)
        return {"tags": (everything.logsumexp(1, keepdim=True) - wanted).sum()}

    def label_logits(self, features: Tensor, ids: Tensor) -> Tensor:
        logits = self.head.class_logits(features)
        if self.has_outside:
            outside = (
                self.head.other_logit(features)[:, None] if self.whole_vocabulary else self._own_logit(features, ids)
            )
            logits = torch.cat([logits, outside], 1)
        return logits.index_select(1, self.columns)

    def _own_logit(self, features: Tensor, ids: Tensor) -> Tensor:
        # A word that is itself a label word could not say O by staying itself, so it says the stand-in.
        ids = ids.masked_fill(self.head.is_word_of(ids).any(1), self.stand_in)
        return self.head.vocabulary.logit_of(features.float(), ids)[:, None]


class CalibratedTagger(Tagger):
    """Each label's logit is its words', scaled and shifted, and that of `O` is zero."""

    biases: Tensor
    columns: Tensor

    def __init__(
        self, backbone: Backbone, loss: Loss, labels: Sequence[str], words: Words, fit: Calibration, *, train_rows: bool
    ) -> None:
        super().__init__(backbone)
        biases = {tuple(words[label]): fit.biases[label] for label in labels if label in words}  # B and I may share
        columns = [[*biases].index(tuple(words[label])) if label in words else len(biases) for label in labels]
        self.head = LabelWordHead(backbone, list(biases), train_rows=train_rows)
        self.register_buffer("biases", torch.tensor(list(biases.values())), persistent=False)
        self.register_buffer("columns", torch.tensor(columns), persistent=False)
        self.loss, self.scale, self.has_outside = loss, fit.scale, len(words) < len(labels)

    def _options(self, features: Tensor) -> Tensor:
        return F.pad(self.scale * self.head.class_logits(features) + self.biases, (0, int(self.has_outside)))

    def word_losses(self, features: Tensor, ids: Tensor, labels: Tensor, first: Tensor) -> dict[str, Tensor]:
        return {"tags": self.loss(self._options(features), self.columns[labels])}

    def label_logits(self, features: Tensor, ids: Tensor) -> Tensor:
        return self._options(features).index_select(1, self.columns)
