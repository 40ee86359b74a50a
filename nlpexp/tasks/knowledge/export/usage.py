"""What a pre-trained encoder's example is told, and what its README says."""

from typing import Any

import torch
from torch import Tensor

from nlpexp.models.tokens import Tokens
from nlpexp.tasks.frame import Frame, pieces_of
from nlpexp.tasks.protocols import Usage
from nlpexp.tasks.shapes import Prediction

ROWS = (
    "The rows of `nlpexp predict` tell how well pre-training's own questions are answered, which takes layers that "
    "transformers lacks. So the example prints what the encoder is for: each `text` with its `embedding`, the mean of "
    "the last hidden states over its first {limit} tokens."
)
PIPELINE = """```python
from transformers import pipeline

fill = pipeline("fill-mask", model=".")
guesses = fill(f"A {fill.tokenizer.mask_token} text.")
```"""
INFUSION = (
    "The run also feeds each mention its neighbours in the graph, which transformers cannot. To keep that, train on "
    "with the run folder as `model.name`."
)


def usage_of(task: Any) -> Usage:
    tokenizer = task.pretrained.tokenizer
    frame = Frame.of(tokenizer, pair=False)
    room = task.limit - len(frame)

    @torch.no_grad()
    def row_of(model: Any, given: dict[str, Any]) -> Prediction:
        [pieces], states = pieces_of(tokenizer, [given["text"]]), list[Tensor]()

        def keep(hidden: Tensor) -> Tensor:
            states.append(hidden[0])
            return hidden[:, :1]

        tokens = Tokens.join([frame.wrap([pieces[:room]])[0]])
        model.backbone(tokens, torch.arange(len(tokens.ids)), keep)
        return {"text": given["text"], "embedding": states[0].mean(0).tolist()}

    readme = [ROWS.format(limit=task.limit), "## In other libraries", "It is a masked LM like any other.", PIPELINE]
    return Usage(
        script="nlpexp.tasks.knowledge.export.example",
        settings={"specials": frame.specials, "room": room},
        readme=readme + [INFUSION] * task.injects,
        from_train=["the graph's names and triples, and how often each entity is mentioned"] * bool(task.tables),
        own_row=row_of,
    )
