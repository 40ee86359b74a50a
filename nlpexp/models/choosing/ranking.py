"""How much of the answers a linear model finds in a model's untuned features.

It runs on the CPU in fp32, so that the hardware has no say in the choice.
"""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import torch
from torch.nn import functional as F

from nlpexp.models.choosing.candidates import Probe
from nlpexp.models.encoder import EncoderBackbone
from nlpexp.models.pretrained import Pretrained
from nlpexp.models.tokens import Tokens

MAX_LENGTH = 128
BATCH = 16
MOST_SPANS = 3000
LEAST_SPREAD = 1e-3  # so that rounding errors are not blown up into features
PENALTIES = (0.03, 0.1, 0.3, 1, 3, 10)  # on features of unit spread


def explained(pretrained: Pretrained, probes: Sequence[Probe]) -> float:
    """The share of the answers' variance that ridge regression explains, leaving each out in turn."""
    from sklearn.linear_model import RidgeCV
    from sklearn.preprocessing import MultiLabelBinarizer

    inputs, answers = features(pretrained, probes)
    inputs -= inputs.mean(0)
    inputs /= max(np.linalg.norm(inputs, axis=1).mean(), LEAST_SPREAD)
    if isinstance(answers[0], float):
        targets = np.array(answers)[:, None]
    else:
        lists = (answer if isinstance(answer, list) else [answer] for answer in answers)
        targets = MultiLabelBinarizer().fit_transform(lists)
    error = -RidgeCV(PENALTIES).fit(inputs, targets).best_score_
    return float(1 - error / max(targets.var(0).mean(), 1e-9))


@torch.no_grad()
def features(pretrained: Pretrained, probes: Sequence[Probe]) -> tuple[np.ndarray, list[object]]:
    """[spans, width]: the mean of the last hidden states in each span that the model reaches. And their answers."""
    model, missing = pretrained.load("encoder")
    backbone, tokenizer = EncoderBackbone(model, pretrained, missing).eval(), pretrained.load_tokenizer()
    options = {"truncation": True, "max_length": min(MAX_LENGTH, pretrained.max_length or MAX_LENGTH)}
    encoded = [tokenizer(probe.text, probe.pair, return_offsets_mapping=True, **options) for probe in probes]
    order = sorted(range(len(probes)), key=lambda index: len(encoded[index]["input_ids"]))
    rows, answers = [], list[object]()
    for start in range(0, len(order), BATCH):
        batch = order[start : start + BATCH]
        ids = [encoded[index]["input_ids"] for index in batch]
        types = [encoded[index]["token_type_ids"] for index in batch if "token_type_ids" in encoded[index]]
        tokens = Tokens.join(ids, types)
        states = backbone(tokens, torch.arange(len(tokens.ids))).split(tokens.lengths.tolist())
        for index, hidden in zip(batch, states, strict=True):
            probe, offsets = probes[index], torch.tensor(encoded[index]["offset_mapping"])
            for span, answer in zip_longest(probe.spans or (), probe.answers):
                inside = hidden if span is None else hidden[(offsets[:, 1] > span[0]) & (offsets[:, 0] < span[1])]
                if len(inside):
                    rows.append(F.normalize(inside.mean(0), dim=0))
                    answers.append(answer)
    kept = np.random.default_rng(0).permutation(len(rows))[:MOST_SPANS].tolist()
    return torch.stack(rows)[kept].double().numpy(), [answers[index] for index in kept]
