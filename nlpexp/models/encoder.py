"""Encoders without a head, and how those of the sentence-transformers library say that they are to be used."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from nlpexp.models.backbone import Backbone
from nlpexp.models.pretrained import POOLING, Pretrained

POOLINGS = {"mean_tokens": "mean", "mean": "mean", "cls_token": "first", "cls": "first", "lasttoken": "last"}
PLAIN_STAGES = ("Transformer", "Pooling", "Normalize")


class EncoderBackbone(Backbone):
    """Gives the last hidden states."""

    def __init__(self, model: Any, pretrained: Pretrained, missing: set[str]) -> None:
        if getattr(model, "pooler", None) is not None:  # nothing reads it, and a masked LM's checkpoint has none
            model.pooler = None
        super().__init__(model, pretrained, "encoder", missing)
        self.width: int = model.config.hidden_size

    def _call_model(self, ids: Tensor, inputs: dict[str, Any]) -> Tensor:
        return self.model(input_ids=ids, **inputs).last_hidden_state


@dataclass
class SentenceEncoder:
    pooling: str | None
    """None for a kind that nlpexp does not have."""
    prompt: str
    more_stages: list[str]

    @classmethod
    def of(cls, pretrained: Pretrained) -> "SentenceEncoder | None":
        if not (settings := pretrained.side_file(POOLING)):
            return None
        modes = [key.removeprefix("pooling_mode_") for key, on in settings.items() if on is True and "mode_" in key]
        usage = pretrained.side_file("config_sentence_transformers.json") or {}
        # Notes are compared with notes, so all get the prompt for documents.
        names, prompts = (usage.get("default_prompt_name"), "document", "passage"), usage.get("prompts") or {}
        stages = [stage["type"].rpartition(".")[2] for stage in pretrained.side_file("modules.json") or ()]
        return cls(
            POOLINGS.get(str(settings.get("pooling_mode") or "+".join(modes))),
            next((prompts[name] for name in names if prompts.get(name)), ""),
            [stage for stage in stages if stage not in PLAIN_STAGES],
        )
