"""What the notes task decides for the user."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nlpexp.config.plan import Decision
from nlpexp.data.language import HAN, is_written_in
from nlpexp.errors import ConfigError
from nlpexp.models.profile import ModelProfile
from nlpexp.models.sentence_encoders.recipe import Recipe
from nlpexp.tasks.notes import labels, mining
from nlpexp.tasks.notes.records import Note, distinct_notes
from nlpexp.tasks.notes.settings import NoteSettings
from nlpexp.tasks.notes.state import NoteState

MOST_DIMENSIONS = 768  # unless more are asked for
MOSTLY_KNOWN = 0.75


@dataclass(frozen=True, kw_only=True)
class NoteProfile:
    is_chinese: bool = False
    pairs: int = 0
    can_make_pairs: bool = False
    """None are given, but titles will seek their bodies, or some notes share tags."""
    median_tags: int = 0
    """Of the notes that have any."""
    recurring_tags: float = 0.0
    """The share of tags that occur on several notes."""

    @classmethod
    def of(cls, train: Sequence[Note]) -> "NoteProfile":
        notes, pairs = distinct_notes(train), sum(record.partner is not None for record in train)
        counts = [len(note.tags) for note in notes if note.tags]
        return cls(
            is_chinese=is_written_in(HAN, (note.title + note.body[:100] for note in notes)),
            pairs=pairs,
            can_make_pairs=not pairs and (any(note.seeks_body for note in train) or any(mining.tag_partners(notes))),
            median_tags=int(np.median(counts)) if counts else 0,
            recurring_tags=labels.recurring_share(notes),
        )

    @property
    def tags_recur(self) -> bool:
        return self.recurring_tags > MOSTLY_KNOWN


def plan_notes(
    settings: NoteSettings,
    data: NoteProfile,
    model: ModelProfile,
    encoder: Recipe | None = None,
    earlier: NoteState | None = None,
) -> Iterator[Decision]:
    """`encoder` is given for a model of the sentence-transformers library, and `earlier` under `init_from`."""
    writes = not (model.is_text_encoder or encoder)
    if not writes:
        kind = "sentence encoder" if encoder else "encoder"
        yield Decision("method", kind, "such a model chooses the category and tags among train's")
    else:
        yield Decision("method", "causal model", "such a model writes the category and tags")
    if settings.language == "auto":
        yield Decision("task.language", *_language(data, earlier))
    pairs, reason = _pairs(settings, data)
    yield Decision("pairs", pairs, reason)
    contrasts = settings.contrastive and pairs != "none"
    if settings.pooling == "auto":
        is_fitted = bool(contrasts and settings.fitted_start and settings.dimensions)
        yield Decision("task.pooling", *_pooling(model, encoder, earlier, is_fitted=is_fitted))
    if settings.encoder_prompt is None and not writes:
        prompt = encoder.document_prompt if encoder else ""
        reason = "the model's files name this prompt for documents" if prompt else "the model's files name no prompt"
        yield Decision("task.encoder_prompt", prompt, reason)
    if settings.dimensions == "auto" and contrasts:
        reason = f"the model is {model.width:,} wide, and an embedding keeps up to {MOST_DIMENSIONS}"
        yield Decision("task.dimensions", usual_dimensions(model.width), reason)
    yield from _tags(settings, data, earlier, writes=writes)
    if settings.lexical_weight or settings.link_weight:
        if data.is_chinese:
            yield Decision("word_pairs", True, "the notes are Chinese, so the ranking also matches pairs of characters")
        else:
            yield Decision("word_pairs", False, "the notes are not Chinese, so the ranking matches single words")


def usual_dimensions(width: int) -> int:
    return min(width, MOST_DIMENSIONS)


def usual_tag_count(settings: NoteSettings, data: NoteProfile, earlier: NoteState | None) -> int:
    return min(settings.max_tags, data.median_tags) or (earlier.usual_tags if earlier else 0)


def _language(data: NoteProfile, earlier: NoteState | None) -> tuple[str, str]:
    if earlier:
        return earlier.language, "as in init_from"
    return ("zh", "the notes are Chinese") if data.is_chinese else ("en", "the notes are not Chinese")


def _pairs(settings: NoteSettings, data: NoteProfile) -> tuple[str, str]:
    if data.pairs:
        return "given", f"train has {data.pairs:,} pairs of related notes"
    if not (settings.own_pairs and settings.contrastive):
        return "none", f"none are given, and task.{'own_pairs' if settings.contrastive else 'contrastive'} is false"
    if data.can_make_pairs:
        return "made", "none are given, so a title pairs with its body, or a note with one that shares its tags"
    return "none", "none are given, no note has both a title and a body, and none share tags"


def _pooling(
    model: ModelProfile, encoder: Recipe | None, earlier: NoteState | None, *, is_fitted: bool
) -> tuple[str, str]:
    if earlier and earlier.pooling:
        return earlier.pooling, "as in init_from"
    if encoder:
        if encoder.pooling is None:
            raise ConfigError(f"{model.name} pools in a way that nlpexp lacks. Set task.pooling=mean.")
        return encoder.pooling, "the sentence encoder was trained that way"
    if is_fitted and not model.is_text_encoder:
        return "mean_and_input", "the last layer has lost many words, so the fitted projection also reads the input"
    return "mean", "the usual way for a model that was not trained to embed"


def _tags(settings: NoteSettings, data: NoteProfile, earlier: NoteState | None, *, writes: bool) -> Iterator[Decision]:
    count = settings.tag_count
    if count is None:
        count = usual_tag_count(settings, data, earlier)
        reason = "as in init_from" if count else "the notes have no tags"
        if data.median_tags:
            reason = f"the median note has {data.median_tags}, and task.max_tags is {settings.max_tags}"
        yield Decision("task.tag_count", count, reason)
    if settings.constrain_tags == "auto" and count and writes:
        effect = "only those can be written" if data.tags_recur else "new ones may be written"
        reason = f"{data.recurring_tags:.0%} of train's tags recur, so {effect}"
        yield Decision("task.constrain_tags", data.tags_recur, reason)
