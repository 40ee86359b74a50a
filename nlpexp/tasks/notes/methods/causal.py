"""A causal language model, which writes a note's category and tags after its marker."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor

from nlpexp.data.cache import Example
from nlpexp.errors import ConfigError
from nlpexp.io.files import write_json
from nlpexp.models.causal import CausalBackbone
from nlpexp.models.pretrained import Pretrained
from nlpexp.models.tokens import Tokens, concatenate
from nlpexp.tasks.base import Batch, TaskModel
from nlpexp.tasks.decoding import decoding_options
from nlpexp.tasks.notes.examples import asks_tags, unpack, views
from nlpexp.tasks.notes.methods.base import HEAD_FILE, Method
from nlpexp.tasks.notes.methods.causal_model import CausalModel, Outputs, Request
from nlpexp.tasks.notes.methods.decoding import AnswerDecoder
from nlpexp.tasks.notes.models import Head, pooling_shares
from nlpexp.tasks.notes.prompts import MARKER, WORDINGS, Prompts
from nlpexp.tasks.notes.records import Content
from nlpexp.tasks.notes.settings import NoteSettings
from nlpexp.tasks.notes.start import features_of, fit_projection
from nlpexp.tasks.notes.state import NoteState
from nlpexp.tasks.shapes import BatchRng, Prediction


class CausalMethod(Method):
    term, head, backbone_class = "generation", "causal_lm", CausalBackbone

    def __init__(self, settings: NoteSettings, pretrained: Pretrained, limit: int, fitted: NoteState) -> None:
        super().__init__(settings, pretrained, limit, fitted)
        templates = {"category": settings.category_template, "tags": settings.tags_template}
        wording = replace(WORDINGS[fitted.language], **{key: text for key, text in templates.items() if text})
        if settings.constrain_tags is True and fitted.tags is None:
            raise ConfigError("task.constrain_tags=true needs train's tags, which this run did not keep. Train again.")
        prompts = Prompts(pretrained.tokenizer, wording=wording, **self._sizes())
        self.decoder = AnswerDecoder(prompts, **self._decoder_settings())

    def _sizes(self) -> dict[str, Any]:
        return super()._sizes() | {"marker_id": self.fitted.vocabulary, "answer_tokens": self.settings.max_new_tokens}

    def _decoder_settings(self) -> dict[str, Any]:
        settings, fitted = self.settings, self.fitted
        is_closed = fitted.tags_recur if settings.constrain_tags == "auto" else settings.constrain_tags
        return {
            "options": decoding_options(settings) | {"max_new_tokens": settings.max_new_tokens},
            "categories": fitted.categories,
            "constrains_categories": settings.constrain_categories,
            "shifts": fitted.shifts if settings.correct_prior else {},
            "known_tags": fitted.tags if is_closed and fitted.tags else [],
            "tag_count": self.tag_count,
        }

    @staticmethod
    def check(settings: NoteSettings, pretrained: Pretrained, extra_tokens: int, max_length: int | None) -> None:
        pretrained.require("causal_lm")
        if settings.pooling == "first":
            raise ConfigError("task.pooling=first: a causal model's first token sees no text. Use mean.")
        if settings.pooling in ("max", "weighted_mean", "root_mean"):
            raise ConfigError(f"task.pooling={settings.pooling} is for encoders. Use mean.")
        if (pretrained.max_length or np.inf) - extra_tokens - settings.max_new_tokens < (max_length or 1):
            raise ConfigError(
                f"A prompt and its answer do not fit in the {pretrained.max_length} positions of "
                f"{pretrained.name}. Lower task.max_length or task.max_new_tokens."
            )

    @staticmethod
    def answer_tokens(settings: NoteSettings) -> int:
        return settings.max_new_tokens

    @staticmethod
    def width(pretrained: Pretrained) -> int:
        """Some models, such as OPT, narrow their last layer's states."""
        return CausalBackbone(pretrained.skeleton("causal_lm"), pretrained, set()).width

    @property
    def prompts(self) -> Prompts:
        return self.decoder.prompts

    def idle_keys(self) -> dict[str, str]:
        idle = {"encoder_prompt": "the model is no encoder"}
        return idle if self.fitted.contrasts else idle | {"fitted_start": "there is no contrastive loss"}

    def length(self, note: Content, *, asked: bool) -> int:
        return len(self.prompts.build(note)[0]) + (len(self.prompts.answer([note.category])) if note.category else 0)

    def show(self, note: Content) -> str:
        ids, position = self.prompts.build(note)
        return MARKER.join(map(self.pretrained.tokenizer.decode, (ids[: position + 1], ids[position + 2 :])))

    def _inputs(self, tokens: Tokens, places: Sequence[int]) -> dict[str, Any]:
        """`places` come before the markers. A mean leaves out the first token, whose state dwarfs all others."""
        if self.fitted.pooling not in ("mean", "mean_and_input"):
            return {"tokens": tokens, "embeds": tokens.flat_positions([[place] for place in places]), "shares": None}
        embeds, shares = pooling_shares(tokens, [range(min(1, place), place + 1) for place in places])
        return {"tokens": tokens, "embeds": embeds, "shares": shares}

    def training_batch(self, examples: Sequence[Example], batch_rng: BatchRng) -> Batch:
        prompts = self.prompts
        sequences, embeds, answers, targets = [], [], [], []
        for example, rng in zip(examples, batch_rng.per_example(), strict=True):
            for note in unpack(example):
                tags: Sequence[str] = ()
                if asks_tags(note, rng, self.settings.tag_rate):
                    count = rng.integers(1, min(self.settings.max_tags, len(note.tags)) + 1)
                    tags = prompts.fitting([note.tags[index] for index in rng.permutation(len(note.tags))[:count]])
                prompt, position = prompts.build(note, len(tags) or None)
                answer = prompts.answer(tags or [note.category]) if tags or note.category else []
                sequences.append(prompt + answer[:-1] if answer else prompt[: position + 1])
                embeds.append(position)
                answers.append(np.arange(len(answer)) + len(prompt) - 1)
                targets.append(answer)
        tokens = Tokens.join(sequences)
        inputs = self._inputs(tokens, embeds) | {"answers": tokens.flat_positions(answers)}
        counts = {"generation": sum(map(len, targets))}
        return Batch(inputs | {"targets": concatenate(targets), "group": len(sequences) // len(examples)}, counts)

    def prediction_batch(self, examples: Sequence[Example]) -> Batch:
        """Notes that only fill the pool are embedded, and asked nothing."""
        built = [self.prompts.build(note) for example in examples for note in views(example)]
        tokens = Tokens.join([ids[: position + 1] for ids, position in built])
        asked = [unpack(example)[0] for example in examples if example["asked"]]
        return Batch(self._inputs(tokens, [position for _, position in built]) | self._requests(asked))

    def _requests(self, notes: Sequence[Content]) -> dict[str, Request | None]:
        def request(count: int | None, options: dict[str, Any]) -> Request:
            tokens = Tokens.join([self.prompts.build(note, count)[0] for note in notes])
            return Request(tokens, options, self.settings.sample_seed)

        decoder = self.decoder
        return {
            "categories": request(None, decoder.category_options()) if notes and decoder.categories else None,
            "tags": request(decoder.tag_count, decoder.tag_options()) if notes and decoder.tag_count else None,
        }

    def answers(self, examples: Sequence[Example], outputs: Outputs) -> Iterator[Prediction]:
        categories, tags = map(self.decoder.category, outputs.categories), map(self.decoder.tags, outputs.tags)
        return (
            {"category": next(categories, None), "tags": next(tags, [])} for example in examples if example["asked"]
        )

    def build(self, backbone: Any) -> TaskModel:
        marker_id = self.prompts.marker_id
        parts = 2 if self.fitted.pooling == "mean_and_input" else 1
        mean = backbone.model.get_input_embeddings().weight[:marker_id].detach().float().mean(0)
        head = Head(mean, parts * backbone.width, *self.head_settings(backbone.width))
        return CausalModel(backbone, head, marker_id, parts)

    def start(
        self, model: Any, notes: Sequence[Content], known: Collection[frozenset[str]], earlier: NoteState | None
    ) -> dict[str, Tensor]:
        if earlier or model.head.centre is None:
            return {}

        def run(some: Sequence[list[int]]) -> Tensor:
            inputs = self._inputs(Tokens.join(some), [len(ids) - 1 for ids in some])
            return model.states(**Batch(inputs).on(model.backbone.workplace))

        built = (self.prompts.build(self.prompts.shorten(note)[0]) for note in notes)
        features = features_of([ids[: position + 1] for ids, position in built], run, model.backbone.visit_tokens)
        return fit_projection(features, notes, known, len(model.head.projection), whiten=True, parts=model.parts)

    def example_settings(self) -> dict[str, Any]:
        return {
            "writes": True,
            "prompts": self._sizes(),
            "wording": asdict(self.prompts.wording),
            "decoder": self._decoder_settings(),
            "averages": self.fitted.pooling in ("mean", "mean_and_input"),
            "joins_input": self.fitted.pooling == "mean_and_input",
            "samples": self.settings.do_sample,
            "sample_seed": self.settings.sample_seed,
        }

    @torch.no_grad()
    def write_plain(self, model: Any, folder: Path) -> None:
        """The marker becomes a real token, and the projection and templates get their own files."""
        plain, tokenizer, id = model.backbone.plain(), self.pretrained.load_tokenizer(), self.prompts.marker_id
        tokenizer.add_tokens([MARKER], special_tokens=True)
        if tokenizer.encode(MARKER, add_special_tokens=False) != [id]:
            raise ConfigError(f"The tokenizer of {self.pretrained.name} cannot take {MARKER} as its token {id}.")
        if id >= plain.config.vocab_size:
            plain.resize_token_embeddings(id + 1, mean_resizing=False)
        head = plain.get_output_embeddings().weight
        head[id] = head[:id].mean(0)
        plain.get_input_embeddings().weight[id] = model.head.marker
        settings, end = plain.generation_config, tokenizer.eos_token_id
        settings.suppress_tokens = list(range(id, plain.config.vocab_size))
        settings.eos_token_id = settings.pad_token_id = end
        plain.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        save_file(model.head.state_dict(), folder / HEAD_FILE)
        wording, pooling = self.prompts.wording, self.fitted.pooling or "last"
        write_json(folder / "templates.json", {"category": wording.category, "tags": wording.tags, "pooling": pooling})
