"""The keys of the notes task."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from annotated_types import Len, MinLen
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from nlpexp.tasks.decoding import DECODING_KEYS, check_decoding
from nlpexp.tasks.notes.prompts import check_template
from nlpexp.tasks.shapes import Share

DECODING = ("constrain_categories", "constrain_tags", *DECODING_KEYS)


@dataclass(kw_only=True)
class NoteSettings:
    language: Literal["auto", "zh", "en"] = "auto"
    category_template: str | None = None
    tags_template: str | None = None
    encoder_prompt: str | None = None
    """Goes before each note. By default it is the sentence encoder's own."""
    title_tokens: NonNegativeInt = 32
    body_tokens: NonNegativeInt = 200
    tag_separator: str | None = None
    category_levels: PositiveInt = 2
    pair_scores: Annotated[list[NonNegativeFloat], Len(2, 2)] = field(default_factory=lambda: [0.01, 30.0])
    partners_per_note: PositiveInt = 10
    own_pairs: bool = True
    """Where no pairs are given, they are made of titles and bodies, and of notes that share tags."""
    hard_negatives: NonNegativeInt = 0

    contrastive: bool = True
    pooling: Literal["auto", "mean", "mean_and_input", "first", "last", "max", "weighted_mean", "root_mean"] = "auto"
    """`mean_and_input` joins the mean of the input embeddings to that of the last layer, which has lost many words."""
    dimensions: Literal["auto"] | PositiveInt | None = "auto"
    fitted_start: bool = True
    """The projection, and an encoder's heads, are fitted to the untuned model before the first update."""
    keep_popularity: bool = True
    """A note in many pairs is often a negative too, which would cancel what its many partners say of it."""
    log_scale: float = 3.0
    generation_weight: NonNegativeFloat = 1.0
    tag_rate: Share = 0.4
    max_tags: PositiveInt = 5

    constrain_categories: bool = True
    constrain_tags: Literal["auto"] | bool = "auto"
    correct_prior: bool = True
    """Categories follow dev's frequencies, where those differ widely from train's."""
    lexical_weight: Literal["auto"] | NonNegativeFloat = "auto"
    link_weight: Literal["auto"] | NonNegativeFloat = "auto"
    tag_count: NonNegativeInt | None = None
    max_new_tokens: PositiveInt = 64
    num_beams: PositiveInt = 1
    do_sample: bool = False
    temperature: PositiveFloat = 1.0
    top_k: NonNegativeInt = 0
    top_p: Share = 1.0
    repetition_penalty: PositiveFloat = 1.0
    sample_seed: NonNegativeInt = 0
    neighbours: NonNegativeInt = 10
    recall_at: Annotated[list[PositiveInt], MinLen(1)] = field(default_factory=lambda: [1, 10, 100, 1000])

    def __post_init__(self) -> None:
        check_template("category_template", self.category_template)
        check_template("tags_template", self.tags_template)
        check_decoding(self)
