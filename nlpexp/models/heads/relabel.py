"""A checkpoint's trained classifier, for other labels: each row goes with its label's name, never its position."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

NAMES_SHOWN = 10


def trained_labels(config: Any) -> list[str] | None:
    """None unless the checkpoint is a classifier."""
    if not any(re.search("For(Sequence|Token)Classification", name) for name in config.architectures or ()):
        return None
    return [str(label) for _, label in sorted(config.id2label.items())]


def _rows(old: Sequence[str], new: Sequence[str]) -> dict[str, int]:
    """The same name; or else the only one that differs by letter case, or that is transformers' `LABEL_3` for `3`."""

    def loose(name: str) -> str:
        return re.sub(r"^LABEL_(?=\d+$)", "", name).casefold()

    olds, news, exact = Counter(map(loose, old)), Counter(map(loose, new)), Counter(old)
    rows = {loose(name): row for row, name in enumerate(old) if olds[loose(name)] == news[loose(name)] == 1}
    found = {name: rows[loose(name)] for name in new if loose(name) in rows}
    wanted = set(new)
    return found | {name: row for row, name in enumerate(old) if name in wanted and exact[name] == 1}


@torch.no_grad()
def relabel(model: Any, old: Sequence[str], new: Sequence[str], missing: set[str]) -> str | None:
    """Give a model that was loaded with its `old` labels the `new` ones. Returns what was kept, if it had a head."""
    inside = set(model.base_model.modules())
    name, head = [(n, m) for n, m in model.named_modules() if isinstance(m, nn.Linear) and m not in inside][-1]
    is_trained = f"{name}.weight" not in missing
    rows = _rows(old, new) if is_trained else {}
    layer = nn.Linear(head.in_features, len(new), head.bias is not None, head.weight.device, head.weight.dtype)
    layer.weight.normal_(std=getattr(model.config, "initializer_range", 0.02))
    if layer.bias is not None:
        layer.bias.zero_()
    places = [place for place, label in enumerate(new) if label in rows]
    for part, weight in layer.named_parameters():
        weight[places] = getattr(head, part)[[rows[new[place]] for place in places]]
    model.set_submodule(name, layer)
    model.config.id2label = dict(enumerate(new))
    model.config.label2id, model.num_labels = {label: place for place, label in enumerate(new)}, len(new)
    if not is_trained:
        return None
    used = set(rows.values())
    groups = {
        "Kept": [label for label in new if label in rows],
        "New and untrained": [label for label in new if label not in rows],
        "Dropped": [label for row, label in enumerate(old) if row not in used],
    }
    return " ".join(f"{fate}: {_some(labels)}." for fate, labels in groups.items() if labels)


def _some(labels: Sequence[str]) -> str:
    more = len(labels) - NAMES_SHOWN
    return ", ".join(labels[:NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
