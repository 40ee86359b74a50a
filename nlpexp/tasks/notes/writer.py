"""A causal language model, which writes a note's category and tags after its marker."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from nlpexp.data.cache import Example
from nlpexp.errors import ConfigError
from nlpexp.models.tokens import Tokens
from nlpexp.tasks.base import Batch, TaskModel
from nlpexp.tasks.notes import batches, export
from nlpexp.tasks.notes.method import Method
from nlpexp.tasks.notes.models import NoteModel, Outputs
from nlpexp.tasks.notes.prompts import MARKER, WORDINGS, Prompts
from nlpexp.tasks.notes.records import Content
from nlpexp.tasks.notes.start import features_of, fit_projection
from nlpexp.tasks.shapes import BatchRng, Prediction


class Writer(Method):
    term = "generation"

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        keys, state = self.settings, self.state
        own = {"category": keys.category_template, "tags": keys.tags_template}
        wording = replace(WORDINGS[state["language"]], **{key: text for key, text in own.items() if text})
        sizes = (self.limit, keys.title_tokens, keys.body_tokens, keys.max_new_tokens)
        prompts = Prompts(self.pretrained.tokenizer, wording, state["vocabulary"], *sizes)
        for category in state["categories"]:
            if (size := len(prompts.answer([category]))) > keys.max_new_tokens:
                raise ConfigError(f"The category {category!r:.60} takes {size} tokens. Raise task.max_new_tokens.")
        if keys.constrain_tags is True and "tags" not in state:
            raise ConfigError("task.constrain_tags=true needs train's tags, which this run did not keep. Train again.")
        is_closed = state.get("tags_recur") if keys.constrain_tags == "auto" else keys.constrain_tags
        names = ["max_new_tokens", "num_beams", "do_sample", "repetition_penalty"]
        names += ["temperature", "top_k", "top_p"] * keys.do_sample
        self.asker = batches.Asker(
            prompts,
            state["categories"],
            keys.constrain_categories,
            self.tag_count,
            {name: getattr(keys, name) for name in names},
            keys.sample_seed,
            by_mean=state.get("pooling") in ("mean", "mean_and_input"),
            known_tags=state["tags"] if is_closed else (),
            shifts=state.get("shifts", {}) if keys.correct_prior else {},
        )

    @property
    def prompts(self) -> Prompts:
        return self.asker.prompts

    def length(self, note: Content, *, asked: bool) -> int:
        return len(self.prompts.build(note)[0]) + (len(self.prompts.answer([note.category])) if note.category else 0)

    def show(self, note: Content) -> str:
        ids, position = self.prompts.build(note)
        return MARKER.join(
            self.pretrained.tokenizer.decode(part) for part in (ids[: position + 1], ids[position + 2 :])
        )

    def training_batch(self, examples: Sequence[Example], batch_rng: BatchRng) -> Batch:
        keys = self.settings
        return batches.training_batch(
            examples, batch_rng, self.prompts, keys.tag_rate, keys.max_tags, self.asker.by_mean
        )

    def asking_batch(self, examples: Sequence[Example]) -> Batch:
        return self.asker.batch(examples)

    def answers(self, examples: Sequence[Example], outputs: Outputs) -> Iterator[Prediction]:
        categories, tags = map(self.asker.category, outputs.categories), map(self.asker.tags, outputs.tags)
        return ({"category": next(categories, None), "tags": next(tags, [])} for own in examples if own["asked"])

    def build(self, backbone: Any) -> TaskModel:
        with_input = self.state.get("pooling") == "mean_and_input"
        return NoteModel(backbone, self.prompts.marker_id, *self.head_settings(backbone.width), with_input)

    def start(
        self, model: Any, notes: Sequence[Content], known: Collection[frozenset[str]], earlier: dict[str, Any]
    ) -> dict[str, Tensor]:
        if earlier or model.head.centre is None:
            return {}

        def run(some: Sequence[list[int]]) -> Tensor:
            inputs = batches.embedding_inputs(Tokens.join(some), [len(ids) - 1 for ids in some], self.asker.by_mean)
            return model.states(**Batch(inputs).on(model.backbone.workplace))

        built = (self.prompts.build(self.prompts.shorten(note)[0]) for note in notes)
        features = features_of([ids[: position + 1] for ids, position in built], run)
        return fit_projection(features, notes, known, len(model.head.projection), whiten=True, parts=model.parts)

    def write_plain(self, model: Any, folder: Path) -> None:
        export.write_plain(model, self.pretrained, self.prompts, self.state.get("pooling", "last"), folder)
