"""An encoder, which chooses a note's category and tags among those of train."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional as F

from nlpexp.data.cache import Example
from nlpexp.io.files import write_json
from nlpexp.models.tokens import Tokens
from nlpexp.tasks.base import Batch, TaskModel
from nlpexp.tasks.notes.batches import asks_tags, unpack, views
from nlpexp.tasks.notes.encoder_model import GAIN, KINDS, EncoderHead, EncoderModel, Scored
from nlpexp.tasks.notes.export import HEAD_FILE
from nlpexp.tasks.notes.labels import log_odds
from nlpexp.tasks.notes.method import Method
from nlpexp.tasks.notes.models import pooling_shares
from nlpexp.tasks.notes.prompts import Texts
from nlpexp.tasks.notes.records import Content
from nlpexp.tasks.notes.start import features_of, fit_labels, fit_projection
from nlpexp.tasks.shapes import TOKEN_INPUTS, BatchRng, Graph, Prediction


class Chooser(Method):
    """Tags are always chosen from the note without its own."""

    term = "labels"

    @cached_property
    def prompts(self) -> Texts:
        sizes = self.limit, self.settings.title_tokens, self.settings.body_tokens
        return Texts(self.pretrained.tokenizer, self.state["prompt"], *sizes)

    @cached_property
    def _columns(self) -> dict[str, dict[str, int]]:
        spelt = {"categories": self.state["categories"], "tags": map(str.casefold, self.state["tags"])}
        return {kind: {name: index for index, name in enumerate(names)} for kind, names in spelt.items()}

    def _truth(self, kind: str, notes: Sequence[Content]) -> Tensor:
        """[notes, labels]"""
        columns, truth = self._columns[kind], torch.zeros(len(notes), len(self.state[kind]))
        for row, note in zip(truth, notes, strict=True):
            names = map(str.casefold, note.tags) if kind == "tags" else [note.category]
            row[[columns[name] for name in names if name in columns]] = 1
        return truth

    def _inputs(self, sequences: Sequence[list[int]]) -> dict[str, Any]:
        part = {"mean": slice(None), "first": slice(1), "last": slice(-1, None)}[self.state["pooling"]]
        embeds, shares = pooling_shares(tokens := Tokens.join(sequences), [range(len(ids))[part] for ids in sequences])
        return {"tokens": tokens, "embeds": embeds, "shares": shares}

    def _runs_twice(self, note: Content) -> bool:
        return bool(note.tags and self.tag_count)

    def length(self, note: Content, *, asked: bool) -> int:
        return self.prompts.longest(note) * (1 + (asked and self._runs_twice(note)))

    def show(self, note: Content) -> str:
        return self.pretrained.tokenizer.decode(self.prompts.build(note)[0])

    def training_batch(self, examples: Sequence[Example], batch_rng: BatchRng) -> Batch:
        notes, hides = list[Content](), list[bool]()
        for example, rng in zip(examples, batch_rng.per_example(), strict=True):
            notes += (own := unpack(example))
            hides += [asks_tags(note, rng, self.settings.tag_rate) for note in own]
        shown = [note.untagged() if hidden else note for note, hidden in zip(notes, hides, strict=True)]
        wanted = {kind: F.normalize(self._truth(kind, notes), p=1) for kind in KINDS}
        wanted["tags"] *= torch.tensor(hides)[:, None]
        inputs = self._inputs([self.prompts.build(note)[0] for note in shown]) | {"group": len(notes) // len(examples)}
        return Batch(inputs | wanted, {self.term: sum(int(own.any(1).sum()) for own in wanted.values())})

    def asking_batch(self, examples: Sequence[Example]) -> Batch:
        notes = [note for example in examples for note in views(example)]
        asked = (unpack(example)[0] for example in examples if example["asked"])
        notes += [note.untagged() for note in asked if self._runs_twice(note)]
        return Batch(self._inputs([self.prompts.build(note)[0] for note in notes]))

    def answers(self, examples: Sequence[Example], outputs: Scored) -> Iterator[Prediction]:
        names, tags, shifts = self.state["categories"], self.state["tags"], self.state["shifts"]
        prior = torch.tensor([log_odds(shifts, [name]) * self.settings.correct_prior for name in names])
        shown = list(map(views, examples))
        logits = outputs.logits.cpu()
        *parts, again = logits.split([*map(len, shown), len(logits) - sum(map(len, shown))])
        untagged = iter(again)
        for example, [note, *_], [whole, *_] in zip(examples, shown, parts, strict=True):
            if example["asked"]:
                own = (next(untagged) if self._runs_twice(note) else whole)[len(names) :]
                yield {
                    "category": names[(whole[: len(names)] + prior).argmax()] if names else None,
                    "tags": [tags[index] for index in own.argsort(descending=True, stable=True)[: self.tag_count]],
                }

    def build(self, backbone: Any) -> TaskModel:
        head = EncoderHead(None, backbone.width, *self.head_settings(backbone.width))
        for kind in KINDS:
            head.add_labels(kind, len(self.state[kind]), backbone.width)
        return EncoderModel(backbone, head, self.settings.fitted_start)

    def start(
        self, model: Any, notes: Sequence[Content], known: Collection[frozenset[str]], earlier: dict[str, Any]
    ) -> dict[str, Tensor]:
        def features(some: Sequence[Content]) -> Tensor:
            sequences = [self.prompts.build(self.prompts.shorten(note)[0])[0] for note in some]
            return features_of(
                sequences, lambda own: model.states(**Batch(self._inputs(own)).on(model.backbone.workplace))
            )

        found, fitted = features(notes), {}
        if model.head.centre is not None and not earlier:
            whiten = not self.state["sentence_encoder"]
            fitted = fit_projection(found, notes, known, len(model.head.projection), whiten=whiten)
        for kind in filter(self.state.get, KINDS):
            names = features([Content("", re.sub("[-_]", " ", name), "", (), "") for name in self.state[kind]])
            keys, kept = (f"head.{kind}_weight", f"head.{kind}_bias"), len(earlier.get(kind, ()))
            weight, bias = (model.get_parameter(key).detach().cpu().double()[:kept] for key in keys)
            shown = features([note.untagged() for note in notes]) if kind == "tags" else found
            weight, bias = fit_labels(shown, names, self._truth(kind, notes).double(), (GAIN * weight, bias))
            fitted |= {keys[0]: weight / GAIN, keys[1]: bias}
        return fitted

    def write_plain(self, model: Any, folder: Path) -> None:
        model.backbone.plain().save_pretrained(folder)
        self.pretrained.load_tokenizer().save_pretrained(folder)
        save_file(model.head.state_dict(), folder / HEAD_FILE)
        write_json(folder / "templates.json", {key: self.state[key] for key in ("prompt", "pooling", *KINDS)})

    def graph(self, model: Any) -> Graph:
        """Gives `embeddings`, and `logits` for the categories and then the tags, if there are any."""
        names = ("embeddings", "logits") if any(map(self.state.get, KINDS)) else ("embeddings",)

        def embed(ids: Tensor, mask: Tensor, types: Tensor) -> Any:
            hidden = model.backbone.run_padded(ids, mask, types, torch.arange(ids.shape[0] * ids.shape[1]))
            places = mask.cumsum(1) * mask
            wanted = {"mean": places > 0, "first": places == 1, "last": places == mask.sum(1, keepdim=True)}
            found = model.scored((hidden.view(*ids.shape, -1) * wanted[self.state["pooling"]][..., None]).sum(1))
            return (found.vectors, found.logits) if "logits" in names else found.vectors

        graph = Graph.of_tokens(embed, self.prompts.build(Content("", "a", "", (), ""))[0][0])
        graph.outputs = names
        return graph

    def run_graph(self, run: Callable[[dict[str, Tensor]], Any], batch: Batch) -> Scored:
        found = run(dict(zip(TOKEN_INPUTS, batch.inputs["tokens"].padded(self.pretrained.pad_id), strict=True)))
        return Scored(*found) if isinstance(found, tuple) else Scored(found, found[:, :0])
