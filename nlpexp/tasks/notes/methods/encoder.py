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
from nlpexp.errors import ConfigError
from nlpexp.io.files import write_json
from nlpexp.models.encoder import EncoderBackbone
from nlpexp.models.pretrained import Pretrained
from nlpexp.models.sentence_encoders.pooling import Pooler, Pooling
from nlpexp.models.sentence_encoders.recipe import Recipe, Stage, write_recipe
from nlpexp.models.tokens import Tokens
from nlpexp.tasks.base import Batch, TaskModel
from nlpexp.tasks.notes.examples import asks_tags, unpack, views
from nlpexp.tasks.notes.labels import log_odds
from nlpexp.tasks.notes.methods.base import HEAD_FILE, Method
from nlpexp.tasks.notes.methods.encoder_model import GAIN, KINDS, EncoderHead, EncoderModel, Scored
from nlpexp.tasks.notes.prompts import Texts
from nlpexp.tasks.notes.records import Content
from nlpexp.tasks.notes.settings import DECODING, NoteSettings
from nlpexp.tasks.notes.start import features_of, fit_labels, fit_projection
from nlpexp.tasks.notes.state import NoteState
from nlpexp.tasks.shapes import TOKEN_INPUTS, BatchRng, Graph, Prediction


def _labels_of(state: NoteState) -> dict[str, list[str]]:
    return {"categories": state.categories, "tags": state.tags or []}


class EncoderMethod(Method):
    """Tags are always chosen from the note without its own."""

    term, head, backbone_class = "labels", "encoder", EncoderBackbone

    @staticmethod
    def check(settings: NoteSettings, pretrained: Pretrained, extra_tokens: int, max_length: int | None) -> None:
        if settings.pooling == "mean_and_input":
            raise ConfigError("task.pooling=mean_and_input is for causal models. Use mean.")

    def idle_keys(self) -> dict[str, str]:
        return dict.fromkeys([*DECODING, "category_template", "tags_template"], "an encoder writes nothing")

    @cached_property
    def prompts(self) -> Texts:
        return Texts(self.pretrained.tokenizer, **self._sizes(), prompt=self.fitted.prompt)

    @cached_property
    def _labels(self) -> dict[str, list[str]]:
        return _labels_of(self.fitted)

    @cached_property
    def _columns(self) -> dict[str, dict[str, int]]:
        spelt = {"categories": self._labels["categories"], "tags": map(str.casefold, self._labels["tags"])}
        return {kind: {name: index for index, name in enumerate(names)} for kind, names in spelt.items()}

    def _truth(self, kind: str, notes: Sequence[Content]) -> Tensor:
        """[notes, labels]"""
        columns, truth = self._columns[kind], torch.zeros(len(notes), len(self._labels[kind]))
        for row, note in zip(truth, notes, strict=True):
            names = map(str.casefold, note.tags) if kind == "tags" else [note.category]
            row[[columns[name] for name in names if name in columns]] = 1
        return truth

    @cached_property
    def _pooling(self) -> Pooling:
        return Pooling.from_json(self.fitted.pooling, self.fitted.skipped, self.fitted.stages)

    def _inputs(self, sequences: Sequence[list[int]]) -> dict[str, Any]:
        return self._pooling.inputs(Tokens.join(sequences))

    def _runs_twice(self, note: Content) -> bool:
        return bool(note.tags and self.tag_count)

    def length(self, note: Content, *, asked: bool) -> int:
        return self.prompts.longest(note) * (2 if asked and self._runs_twice(note) else 1)

    def show(self, note: Content) -> str:
        return self.pretrained.tokenizer.decode(self.prompts.build(note)[0])

    def training_batch(self, examples: Sequence[Example], batch_rng: BatchRng) -> Batch:
        notes, hides = list[Content](), list[bool]()
        for example, rng in zip(examples, batch_rng.per_example(), strict=True):
            notes += (members := unpack(example))
            hides += [asks_tags(note, rng, self.settings.tag_rate) for note in members]
        shown = [note.untagged() if hidden else note for note, hidden in zip(notes, hides, strict=True)]
        wanted = {kind: F.normalize(self._truth(kind, notes), p=1) for kind in KINDS}
        wanted["tags"] *= torch.tensor(hides)[:, None]
        inputs = self._inputs([self.prompts.build(note)[0] for note in shown]) | {"group": len(notes) // len(examples)}
        return Batch(inputs | wanted, {self.term: sum(int(rows.any(1).sum()) for rows in wanted.values())})

    def prediction_batch(self, examples: Sequence[Example]) -> Batch:
        notes = [note for example in examples for note in views(example)]
        asked = (unpack(example)[0] for example in examples if example["asked"])
        notes += [note.untagged() for note in asked if self._runs_twice(note)]
        return Batch(self._inputs([self.prompts.build(note)[0] for note in notes]))

    def _prior(self) -> list[float]:
        """Added to the categories' logits."""
        shifts = self.fitted.shifts if self.settings.correct_prior else {}
        return [log_odds(shifts, [name]) for name in self.fitted.categories]

    def answers(self, examples: Sequence[Example], outputs: Scored) -> Iterator[Prediction]:
        names, tags, prior = self._labels["categories"], self._labels["tags"], torch.tensor(self._prior())
        shown = list(map(views, examples))
        logits = outputs.logits.cpu()
        *parts, again = logits.split([*map(len, shown), len(logits) - sum(map(len, shown))])
        untagged = iter(again)
        for example, [note, *_], [whole, *_] in zip(examples, shown, parts, strict=True):
            if example["asked"]:
                scores = (next(untagged) if self._runs_twice(note) else whole)[len(names) :]
                yield {
                    "category": names[(whole[: len(names)] + prior).argmax()] if names else None,
                    "tags": [tags[index] for index in scores.argsort(descending=True, stable=True)[: self.tag_count]],
                }

    def probe_answers(self, examples: Sequence[Example], outputs: Any) -> list[Any]:
        raise ConfigError("engine=deepspeed is for generation, which an encoder does not do. Use nproc alone.")

    def build(self, backbone: Any) -> TaskModel:
        width = self._pooling.width(backbone.width)
        head = EncoderHead(None, width, *self.head_settings(width))
        for kind in KINDS:
            head.add_labels(kind, len(self._labels[kind]), width)
        return EncoderModel(backbone, Pooler(self._pooling, self.pretrained), head, self.settings.fitted_start)

    def start(
        self, model: Any, notes: Sequence[Content], known: Collection[frozenset[str]], earlier: NoteState | None
    ) -> dict[str, Tensor]:
        def run(sequences: Sequence[list[int]]) -> Tensor:
            return model.states(**Batch(self._inputs(sequences)).on(model.backbone.workplace))

        def features(some: Sequence[Content]) -> Tensor:
            sequences = [self.prompts.build(self.prompts.shorten(note)[0])[0] for note in some]
            return features_of(sequences, run, model.backbone.visit_tokens)

        if (model.head.centre is None or earlier) and not any(self._labels.values()):
            return {}
        found, fitted = features(notes), {}
        if model.head.centre is not None and not earlier:
            whiten = not self.fitted.sentence_encoder
            fitted = fit_projection(found, notes, known, len(model.head.projection), whiten=whiten)
        for kind in filter(self._labels.get, KINDS):
            names = features([Content("", re.sub("[-_]", " ", name), "", (), "") for name in self._labels[kind]])
            keys, kept = (f"head.{kind}_weight", f"head.{kind}_bias"), len(_labels_of(earlier)[kind]) if earlier else 0
            weight, bias = (model.get_parameter(key).detach().cpu().double()[:kept] for key in keys)
            shown = features([note.untagged() for note in notes]) if kind == "tags" else found
            weight, bias = fit_labels(shown, names, self._truth(kind, notes).double(), (GAIN * weight, bias))
            fitted |= {keys[0]: weight / GAIN, keys[1]: bias}
        return fitted

    def comparable(self, outputs: Scored) -> Tensor:
        return torch.cat([super().comparable(outputs), outputs.logits], 1)

    def example_settings(self) -> dict[str, Any]:
        return self._labels | {
            "writes": False,
            "prompts": self._sizes() | {"prompt": self.fitted.prompt},
            "pooling": {"mode": self.fitted.pooling, "skipped": self.fitted.skipped},
            "stages": self.fitted.stages,
            "gain": GAIN,
            "prior": self._prior(),
            "tag_count": self.tag_count,
        }

    def write_plain(self, model: Any, folder: Path) -> None:
        model.backbone.plain().save_pretrained(folder)
        self.pretrained.load_tokenizer().save_pretrained(folder)
        save_file(model.head.state_dict(), folder / HEAD_FILE)
        write_json(
            folder / "templates.json", {"prompt": self.fitted.prompt, "pooling": self.fitted.pooling} | self._labels
        )
        self._write_recipe(model, folder)

    def _write_recipe(self, model: Any, folder: Path) -> None:
        """For sentence-transformers, to which the projection is one more dense stage."""
        head, stages, weights = model.head, self._pooling.stages, model.pooler.weights()
        if head.projection is not None:
            matrix, path = head.projection.detach(), f"{len(stages) + 3}_Dense"
            bias = {} if head.centre is None else {"linear.bias": -matrix @ head.centre.detach()}
            weights[path] = {"linear.weight": matrix.contiguous()} | bias
            stages += (Stage(), Stage(path, matrix.shape[1], len(matrix), bool(bias)))
        recipe = Recipe(
            pooling=self.fitted.pooling,
            default_prompt=self.fitted.prompt,
            pools_prompt=not self.fitted.skipped,
            stages=stages,
            max_length=self.limit,
        )
        write_recipe(recipe, model.backbone.width, weights, folder)

    def graph(self, model: Any) -> Graph:
        """Gives `embeddings`, and `logits` for the categories and then the tags, if there are any."""
        names = ("embeddings", "logits") if any(map(self._labels.get, KINDS)) else ("embeddings",)

        def embed(ids: Tensor, mask: Tensor, types: Tensor) -> Any:
            found = model.scored(model.pooler.of_padded(model.backbone, ids, mask, types))
            return (found.vectors, found.logits) if "logits" in names else found.vectors

        graph = Graph.of_tokens(embed, self.prompts.build(Content("", "a", "", (), ""))[0][0])
        graph.outputs = names
        return graph

    def run_graph(self, run: Callable[[dict[str, Tensor]], Any], batch: Batch) -> Scored:
        found = run(dict(zip(TOKEN_INPUTS, batch.inputs["tokens"].padded(self.pretrained.pad_id), strict=True)))
        return Scored(*found) if isinstance(found, tuple) else Scored(found, found[:, :0])
