"""A tagger as a plain Hugging Face model, and as a graph."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from nlpexp.io.files import write_json
from nlpexp.tasks.base import Batch
from nlpexp.tasks.shapes import Graph
from nlpexp.tasks.tagging.calibration import Calibration, add_label_tokens
from nlpexp.tasks.tagging.encoding import WindowEncoder
from nlpexp.tasks.tagging.lexicon_prior import Listed
from nlpexp.tasks.tagging.models import TRANSITIONS


class TaggerExport(Listed):
    crf: bool
    calibration: Calibration | None
    encoder: WindowEncoder

    def write_plain(self, model: Any, folder: Path) -> None:
        if self.words and self.calibration:
            model.head.vocabulary.give_back(model.backbone)
            plain, tokenizer = model.backbone.plain(), self.pretrained.load_tokenizer()
            write_json(
                folder / "label_words.json",
                add_label_tokens(plain, tokenizer, self.labels, self.words, self.calibration),
            )
            for part in (plain, tokenizer):
                part.save_pretrained(folder)
            self.write_lexicon(model, folder)
        else:
            super().write_plain(model, folder)
        if self.crf:
            save_file({TRANSITIONS: model.transitions.detach()}, folder / f"{TRANSITIONS}.safetensors")

    def read_plain(self, model: Any, folder: Path) -> None:
        super().read_plain(model, folder)
        if self.crf:
            model.transitions.data = load_file(folder / f"{TRANSITIONS}.safetensors")[TRANSITIONS]

    def comparable(self, outputs: Any) -> Tensor:
        return torch.cat(outputs) if self.crf else outputs

    def graph(self, model: Any) -> Graph:
        """Gives [batch, length, outputs], and a CRF's transitions."""

        def all_positions(ids: Tensor, mask: Tensor, types: Tensor) -> Any:
            outputs = model.backbone.run_padded(ids, mask, types, torch.arange(ids.shape[0] * ids.shape[1]))
            logits = model.label_logits(outputs, ids.flatten())
            return model.with_transitions(logits.view(ids.shape[0], ids.shape[1], -1))

        graph = self.with_lexicon(Graph.of_tokens(all_positions, self.encoder.unknown), model.backbone)
        return replace(graph, outputs=(*graph.outputs, TRANSITIONS)) if self.crf else graph

    def run_graph(self, run: Callable[[dict[str, Tensor]], Any], batch: Batch) -> Any:
        outputs = run(inputs := self.graph_inputs(batch))
        logits = (outputs[0] if self.crf else outputs)[inputs["attention_mask"].bool()][batch.inputs["positions"]]
        return (logits, outputs[1]) if self.crf else logits
