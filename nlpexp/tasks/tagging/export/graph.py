"""A tagger as a graph for ONNX, and the way from that graph's outputs back to words."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from nlpexp.tasks.base import Batch
from nlpexp.tasks.shapes import Graph
from nlpexp.tasks.tagging.models import TRANSITIONS


def graph_of(task: Any, model: Any) -> Graph:
    """Gives [batch, length, outputs], and a CRF's transitions."""

    def all_positions(ids: Tensor, mask: Tensor, types: Tensor) -> Any:
        outputs = model.backbone.run_padded(ids, mask, types, torch.arange(ids.shape[0] * ids.shape[1]))
        logits = model.label_logits(outputs, ids.flatten())
        return model.with_transitions(logits.view(ids.shape[0], ids.shape[1], -1))

    graph = task.lexicon_use.extend_graph(Graph.of_tokens(all_positions, task.encoder.unknown), model.backbone)
    return replace(graph, outputs=(*graph.outputs, TRANSITIONS)) if task.crf else graph


def word_outputs(task: Any, run: Callable[[dict[str, Tensor]], Any], batch: Batch) -> Any:
    outputs = run(inputs := task.graph_inputs(batch))
    logits = (outputs[0] if task.crf else outputs)[inputs["attention_mask"].bool()][batch.inputs["positions"]]
    return (logits, outputs[1]) if task.crf else logits
