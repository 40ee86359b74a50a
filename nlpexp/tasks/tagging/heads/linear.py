"""`task.head=linear`"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nlpexp.data.cache import Examples
from nlpexp.data.splits import sample
from nlpexp.models.backbone import Backbone
from nlpexp.models.heads.pooling import head_layers
from nlpexp.models.tokens import concatenate
from nlpexp.tasks.tagging.decoding import same_type
from nlpexp.tasks.tagging.heads.base import TaggerHead
from nlpexp.tasks.tagging.models import LinearTagger, Tagger, TypeTagger
from nlpexp.tasks.tagging.schemes import BIO

IMPLIED_TAG_WEIGHT = 0.02  # keeps B and I apart for readers of an export, who take the best tag
EXAMPLES_COUNTED = 10_000
UNREAD_LAG = 10.0  # in logits


class LinearHead(TaggerHead):
    """The architecture's own classifier of tokens."""

    kind = "token_classifier"

    def idle_keys(self) -> dict[str, str]:
        return {key: why for key, why in super().idle_keys().items() if key != "head_start"}

    def fit(self) -> None:
        task = self.task
        may_share = task.setting("head_start") == "shares"
        self.by_type = may_share and task.tagset.has_spans and task.setting("boundaries") == "implied"

    def state(self) -> dict[str, Any]:
        return super().state() | ({"by_type": True} if self.by_type else {})

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.by_type = state.get("by_type", False)

    def shared_types(self) -> list[str]:
        return [kind for kind in self.task.types if self.by_type and BIO.spell("I", kind) in self.task.labels]

    def _rows(self, mark: str, kinds: Iterable[str]) -> list[int]:
        return [self.task.labels.index(BIO.spell(mark, kind)) for kind in kinds]

    def _output_of(self) -> list[int]:
        """For each label."""
        shared = dict(zip(*(self._rows(mark, self.shared_types()) for mark in "BI"), strict=True))
        return [shared.get(label, label) for label in range(len(self.task.labels))]

    def terms(self) -> dict[str, float]:
        has_both = self.task.rules.implied and not self.by_type
        return {"tags": IMPLIED_TAG_WEIGHT, "types": 1.0} if has_both else super().terms()

    def build(self, backbone: Backbone) -> Tagger:
        task = self.task
        if self.by_type:
            return TypeTagger(backbone, task.loss, self._output_of())
        return LinearTagger(backbone, task.loss, same_type(task.labels) if task.rules.implied else None)

    def start(self, model: Any, train: Examples) -> dict[str, Tensor]:
        """The biases say how common each label is.

        A head that has to learn that first gets it from the encoder, by making all words' features alike. Where nearly
        all are `O`, a short run may never undo that.
        """
        name = f"backbone.model.{head_layers(model.backbone.model)[1]}"
        rows = {f"{name}.{part}": x.detach().cpu().clone() for part, x in model.get_submodule(name).named_parameters()}
        if self.task.earlier:
            return self._with_earlier_rows(rows)
        if self.task.setting("head_start") != "shares" or f"{name}.bias" not in rows:
            return {}
        examples = train.take(sample(range(len(train)), size=EXAMPLES_COUNTED, seed=0))
        outputs = torch.tensor(self._output_of())[concatenate([example["labels"] for example in examples])]
        counts = outputs.bincount(minlength=len(self.task.labels)) + 1
        return {f"{name}.bias": (counts / counts.max()).log()}

    def _with_earlier_rows(self, rows: dict[str, Tensor]) -> dict[str, Tensor]:
        """What `init_from` learned of a type lies in one output, and both of this run's start from it."""
        earlier = self.task.earlier
        shared = earlier.output_head.shared_types()
        grown = [kind for kind in self.shared_types() if kind in earlier.types and kind not in shared]
        for weight in rows.values():
            weight[self._rows("B", shared)] = weight[self._rows("I", shared)]
            weight[self._rows("I", grown)] = weight[self._rows("B", grown)]
        return rows if shared or grown else {}

    def plain_columns(self, format: str) -> list[int] | None:
        return None if format == "onnx" else self._output_of()

    def fold(self, model: Any) -> None:
        """An output that is never read has not been trained, so it must not win elsewhere."""
        unread, read = (self._rows(mark, self.shared_types()) for mark in "BI")
        layer = self._output_layer(model)
        if unread:
            layer.weight.data[unread] = layer.weight.data[read]
            layer.bias.data[unread] = layer.bias.data[read] - UNREAD_LAG
        model.backbone.model.config.span_bonus = bonus = self.decoder_settings()["bonus"]
        self._favour_spans(model, bonus)

    def read_plain(self, model: Any, folder: Path) -> None:
        self._favour_spans(model, -getattr(self.task.pretrained.config, "span_bonus", 0.0))  # decoding adds it

    def _favour_spans(self, model: Any, bonus: float) -> None:
        if bonus:
            self._output_layer(model).bias.data[0] -= bonus

    def _output_layer(self, model: Any) -> Any:
        return model.backbone.model.get_submodule(head_layers(model.backbone.model)[1])
