"""Everything that tagging decides for the user. No weights and no records are in reach here."""

import math
from dataclasses import dataclass
from typing import Any

from nlpexp.config.plan import Decision
from nlpexp.errors import ConfigError
from nlpexp.models.profile import ModelProfile
from nlpexp.tasks.label_planning import AUTO, INHERITED, SEARCHED, Choice, Planner, lexicon_choice
from nlpexp.tasks.label_words import SEARCH
from nlpexp.tasks.tagging.cutting import CutName, Reach

FEW_SPANS, MANY_SPANS = 500, 5000
SELDOM_TOUCHING = 0.05
SELDOM_SEVERAL = 0.2  # tables and headlines in a corpus of sentences look like several
VIRTUAL_WORDS = 32
BONUS_PER_LOG_ODDS, MOST_BONUS, FULL_BONUS_SPANS = 1.4, 3.0, 100

# A finer cut leaves the model more to get right, so it must bring this share of the spans into reach.
CUT_PRICES = {"words": 0.0, "parts": 0.005, "pieces": 0.03, "characters": 0.03}
SPELLING_PRICE = 0.05  # for each further character of a piece, where the model has to read them one by one
CHANGE_PRICE = 0.05  # of leaving the words that train came in, or the cut of `init_from`

CALIBRATED = "calibrated"


@dataclass(frozen=True, kw_only=True)
class DataProfile:
    scheme: str = "BIO"
    words: int
    outside: int
    """Words that are tagged O."""
    spans: int = 0
    touches: int = 0
    """Spans that start where another of their type ends."""
    several_sentences: float = 0
    """The share of rows that hold more than one."""
    has_graph: bool = False
    is_taught: bool = False
    """By a teacher, whose spans are many, however few train has."""
    from_lexicon: bool = False
    """The spans are a lexicon's matches, and no row has tags."""

    @property
    def has_spans(self) -> bool:
        return self.scheme != "plain"


@dataclass(frozen=True, kw_only=True)
class Inherited:
    """What the task of `init_from` had."""

    head: str = "label_words"
    is_calibrated: bool = False
    implied: bool = False
    span_bonus: float = 0.0
    lexicon_input: bool | None = None
    """None if it had no lexicon."""
    cut: CutName = "words"
    by_type: bool = False


def plan_cut(reach: Reach, earlier: Inherited | None = None) -> Decision:
    """It comes first, since the other rules count units."""
    return Decision("task.cut", *_cut(reach, earlier))


def plan_tagging(
    settings: Any, data: DataProfile, model: ModelProfile, earlier: Inherited | None = None
) -> list[Decision]:
    plan = Planner(settings)
    plan.choose("scheme", _scheme(data))
    head = plan.choose("head", _head(settings, data, model, earlier))
    if data.is_taught and (obstacle := own_loss(settings, head)):
        raise ConfigError(f"A student learns word by word, and {obstacle} has a loss of its own. Drop it.")
    can_imply = head == "linear"
    if head == "linear":
        plan.choose("head_start", _head_start(model, earlier))
    if head == "label_words":
        can_imply = is_calibrated = plan.choose("objective", _objective(model, earlier)) == CALIBRATED
        if settings.label_words == SEARCH:
            plan.choose("label_words", SEARCHED)
            evidence = plan.choose("search_by", _search_by(is_calibrated))
            plan.choose("words_per_label", _words_per_label(evidence), unset=None)
    tags_words = head != "spans"
    if data.has_spans and tags_words:
        plan.choose("boundaries", _boundaries(data, earlier, can_imply=can_imply and not settings.crf))
    if data.has_spans:
        plan.choose("span_bonus", span_bonus(data, earlier))
    plan.choose("sentences", sentences(data))
    if plan.choose("lexicon", lexicon_choice(data.has_graph)):
        plan.choose("lexicon_input", _lexicon_input(data, earlier, has_prior=tags_words))
    return plan.decisions


def _cut(reach: Reach, earlier: Inherited | None) -> Choice:
    shares, usual = reach.shares, earlier.cut if earlier else None if reach.is_raw else "words"

    def worth(name: CutName) -> float:
        spelling = SPELLING_PRICE * (reach.characters_per_piece - 1) if name == "characters" else 0
        price = -CHANGE_PRICE if name == usual else CUT_PRICES[name] + spelling
        return shares.get(name, 1) - price

    names = [*shares, earlier.cut] if earlier else list(shares)
    name = max(names, key=worth)
    if earlier and name == earlier.cut:
        return name, INHERITED
    if name == "words" and reach.has_cjk_words:
        return "parts", "raw Chinese and Japanese is cut into characters, so train's words are too"
    if name == "words":
        return name, f"{shares[name]:.0%} of train's spans are whole words"
    return (
        name,
        f"{shares['words']:.0%} of train's spans are whole words in raw text, and {shares[name]:.0%} whole {name}",
    )


def _scheme(data: DataProfile) -> Choice:
    if data.has_spans:
        return data.scheme, f"this is how train's tags mark their {data.spans:,} spans"
    return data.scheme, "train's tags mark no spans, so each word is scored by itself"


def own_loss(settings: Any, head: str) -> str | None:
    """The setting, if any, under which no soft targets can be learned."""
    obstacles = {
        "task.head=spans": head == "spans",
        "task.crf=true": settings.crf,
        "task.objective=vocabulary": head == "label_words" and settings.objective == "vocabulary",
    }
    return next((obstacle for obstacle, holds in obstacles.items() if holds), None)


def _head(settings: Any, data: DataProfile, model: ModelProfile, earlier: Inherited | None) -> Choice:
    if earlier:
        return earlier.head, INHERITED
    is_asked = settings.label_words != SEARCH or settings.objective != AUTO or settings.search_by != AUTO
    if is_asked or settings.train_label_words or settings.words_per_label:
        return "label_words", "you set a key of label words"
    if data.is_taught:
        return "linear", "a teacher gives enough answers for a new layer, also of labels that train lacks"
    if model.predicts_words:
        return "label_words", "the model's own vocabulary head starts nearer to the answers than a new layer"
    if model.is_classifier:
        return "linear", "the checkpoint has a trained head, whose rows are kept by their labels"
    return "linear", "the model has no vocabulary head to read label words off"


def _head_start(model: ModelProfile, earlier: Inherited | None) -> Choice:
    if earlier:
        return "shares" if earlier.by_type else "random", INHERITED
    if model.is_classifier:
        return "random", "the checkpoint's trained rows are kept, and only those of new labels are drawn"
    return "shares", "a head that knows how common each label is leaves the first updates to tell them apart"


# Label words


def _objective(model: ModelProfile, earlier: Inherited | None) -> Choice:
    if not model.plain_decoder:
        return "restricted", f"the vocabulary head of a {model.model_type} model cannot be calibrated"
    if earlier and not earlier.is_calibrated:
        return "restricted", "the label words of init_from are not calibrated"
    return CALIBRATED, "the label words' scores are scaled to fit train first, which a short run gains from"


def _search_by(is_calibrated: bool) -> Choice:
    if is_calibrated:
        return "vocabulary", "once it is calibrated, any word of the model can stand for a label"
    return "both", "a word should be common for its label in train, and likely to the model"


def _words_per_label(evidence: str) -> Choice:
    if evidence == "vocabulary":
        return VIRTUAL_WORDS, "the mean of many words stands for a label better than one"
    return 1, "the best of train's words stands for each label"


# Decoding


def _boundaries(data: DataProfile, earlier: Inherited | None, *, can_imply: bool) -> Choice:
    """With few spans, telling B from I halves each label's examples, and pays only if two of a type often touch."""
    if not can_imply:
        return "learned", "a CRF and uncalibrated label words learn where each span starts"
    if data.is_taught:
        return "learned", "the teacher shows where each span starts"
    if data.spans > FEW_SPANS:
        return "learned", f"{data.spans:,} spans are enough to learn where each starts"
    if data.touches > SELDOM_TOUCHING * data.spans:
        return "learned", f"{data.touches} of {data.spans} spans touch another of their type, and must be told apart"
    if earlier and not earlier.implied:
        return "learned", INHERITED
    return "implied", f"{data.spans} spans are few and seldom touch, so neighbouring words of one type are one span"


def span_bonus(data: DataProfile, earlier: Inherited | None) -> Choice:
    """A tagger that has seen few spans takes most new ones for `O`, the more so the commoner `O` is."""
    if data.is_taught:
        return 0.0, "the teacher's answers have had any that it needs"
    if data.from_lexicon:
        return 0.0, "no word that looks like a name is trained as O, so a tagger does not lean towards that"
    if not data.has_spans or data.spans > FEW_SPANS:
        return 0.0, f"after {data.spans:,} spans a tagger needs no help to find new ones"
    if earlier:
        return earlier.span_bonus, INHERITED
    odds = max(1, data.outside / max(1, data.words - data.outside))
    fading = min(1, FULL_BONUS_SPANS / max(1, data.spans)) ** 0.5
    bonus = round(min(MOST_BONUS, BONUS_PER_LOG_ODDS * math.log(odds)) * fading, 2)
    seen = f"{data.spans} spans, with {data.outside / max(1, data.words):.0%} of all words outside them"
    return bonus, f"after only {seen}, a tagger " + ("would miss new ones" if bonus else "does not lean towards O")


def sentences(data: DataProfile) -> Choice:
    if data.several_sentences <= SELDOM_SEVERAL:
        return "split", "train's rows are single sentences, so raw text is read a sentence at a time"
    return "whole", f"{data.several_sentences:.0%} of train's rows hold several sentences, so raw text is not split"


# The lexicon


def _lexicon_input(data: DataProfile, earlier: Inherited | None, *, has_prior: bool) -> Choice:
    if earlier and earlier.lexicon_input is not None:
        return earlier.lexicon_input, INHERITED
    if not has_prior:
        return True, "the span head can use a lexicon only as an input"
    if data.spans >= MANY_SPANS:
        return True, f"{data.spans:,} spans are enough for the model to learn to read the matches"
    return False, f"{data.spans:,} spans are too few to learn from the matches, which only shift each tag's odds"
