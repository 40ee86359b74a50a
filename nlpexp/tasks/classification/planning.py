"""Everything that classification decides for the user. No weights and no records are in reach here."""

from dataclasses import dataclass
from typing import Any

from nlpexp.config.plan import Decision
from nlpexp.errors import ConfigError
from nlpexp.models.heads.pooling import PLAIN_LAYERS
from nlpexp.models.profile import ModelProfile
from nlpexp.models.sentence_encoders.pooling import Pooling
from nlpexp.tasks.classification.head_start import PROTOTYPE_SCALE
from nlpexp.tasks.classification.labels import MANY_CLASSES, as_words
from nlpexp.tasks.label_planning import AUTO, INHERITED, SEARCHED, Choice, Planner, lexicon_choice

SMALL_PER_CLASS = 64
GUESSING_PER_CLASS = 12  # with 16, a pool adds nothing, and more than doubles the time
FROZEN_ROWS = 4000  # as many as the start reads
LONG_TEXT = 64  # tokens; from here on an untuned first token tells far less of a text than the mean does
MARGIN = 0.2 * PROTOTYPE_SCALE
NARROW, NARROW_RATE = 384, 2.0  # a sentence encoder up to this width gains from so many times the usual rate
FEW_SHOT_LENGTH, LONG_TEXTS_LENGTH = 5 / 3, 1 / 3
FEW_CLASSES = 20
UNKNOWN_SHARE, MOST_UNKNOWN, OPEN_CLASSES = 0.03, 0.5, 10
POSITIVE_NAMES = ("1", "true", "yes", "positive", "pos")

OWN_POOLINGS = {
    "mean": "this sentence encoder was trained to average a text's tokens",
    "head": "this sentence encoder was trained to sum a text up in its first token",
    "encoder": "this sentence encoder's files say how it makes a vector of a text",
}

SENTENCE_ENCODER, NAMES_AS_EXAMPLES = "sentence_encoder", "label_names_as_examples"
SOFTENING, LESSON_WEIGHT = "teacher_temperature", "teacher_weight"


@dataclass(frozen=True, kw_only=True)
class DataProfile:
    rows: int
    labels: tuple[str, ...]
    """With those of `init_from`."""
    problem: str = "single_label"
    paired: bool = False
    median_tokens: float = 0
    """Of the first text, as far as the model reads it. Far above `LONG_TEXT` it is too low."""
    has_long_texts: bool = False
    """By `task.long_text_bytes`, in over `FEW_CLASSES` classes."""
    separator: str | None = None
    lone_share: float = 0
    """Of the rows, those that are alone in their class. 0 where the user has listed the classes."""
    has_lists: bool = False
    has_graph: bool = False
    has_teacher: bool = False
    descriptions: tuple[str, ...] = ()
    """Of those labels that have one."""

    @property
    def is_few_shot(self) -> bool:
        return self.rows <= SMALL_PER_CLASS * len(self.labels)


@dataclass(frozen=True)
class HeadSetup:
    """How the linear head meets the model. A saved model keeps it, and hands it on to `init_from`."""

    by_mean: bool = False
    from_features: bool = False
    sentence_encoder: bool = False
    prompt: str = ""
    own_pooling: Pooling | None = None
    """A sentence encoder's, where the architecture's classifier cannot give it."""
    keeps_pooling: bool = False
    """The checkpoint's classifier is trained, so it goes on reading what its config says."""
    reads_types: bool = False
    """Up to release 2, a model got token types only if its config counted them."""

    @property
    def pooling(self) -> str:
        return "encoder" if self.own_pooling else "mean" if self.by_mean else "head"

    @property
    def has_prototypes(self) -> bool:
        """The last layer starts as the classes' mean vectors, so its logits are cosines."""
        return self.sentence_encoder and self.from_features


def plan_classification(
    settings: Any, data: DataProfile, model: ModelProfile, earlier: HeadSetup | None = None
) -> list[Decision]:
    plan = Planner(settings)
    plan.choose("problem", (data.problem, INHERITED) if earlier else _problem(data))
    is_single = data.problem == "single_label"
    if data.problem != "regression":
        plan.choose("label_separator", _separator(data))
    if data.problem == "multi_label" or (is_single and data.has_lists):
        plan.choose("empty_lists", _empty_lists(data))
    if is_single and len(data.labels) == 2:
        plan.choose("positive_label", positive_label(data.labels), unset=None)
    plan.choose("lexicon", lexicon_choice(data.has_graph))

    if model.is_static and (data.paired or settings.mark_spans):
        raise ConfigError("model=static adds up a text's words, and cannot see a relation. Use model.layers instead.")
    if model.is_static and settings.lexicon not in (None, AUTO):
        raise ConfigError("model=static has no input for task.lexicon. Drop one.")
    setup = HeadSetup()
    if settings.head == "linear":
        _require_encoder(settings, model)
        setup = _inherit_setup(plan, earlier) if earlier else _choose_setup(plan, data, model)
    else:
        plan.choose("template", template(data.paired), unset=None)
        plan.choose("label_words", SEARCHED)

    if setup.sentence_encoder:
        plan.note(SENTENCE_ENCODER, (True, "the model was trained to give like texts like vectors"))
        if settings.learn_names and is_single:
            plan.note(NAMES_AS_EXAMPLES, _names_as_examples(settings, data))
    if setup.has_prototypes and model.width <= NARROW:
        plan.note("rate_factor", (NARROW_RATE, f"a sentence encoder only {model.width} wide gains from a higher rate"))
    margin = is_single and plan.choose("margin", _margin(settings, setup, model))
    if is_single and setup.has_prototypes and data.has_long_texts:
        reason = f"on long texts of over {FEW_CLASSES} classes, the fitted head and word counts do most of the work"
        plan.note("length_factor", (LONG_TEXTS_LENGTH, reason))
    elif margin and data.is_few_shot:
        reason = f"with a margin and at most {SMALL_PER_CLASS} rows a class, more epochs pay"
        plan.note("length_factor", (FEW_SHOT_LENGTH, reason))
    if is_single and model.is_static and data.has_teacher:
        plan.note(SOFTENING, (3, "the teacher's small chances tell a table how much each word weighs"))
        plan.note(LESSON_WEIGHT, (3, "times that of the labels, which a table soon knows by heart"))
    if is_single and settings.calibrated:
        plan.choose("unknown_share", _unknown_share(data, setup))
    plan.choose("word_counts", _word_counts(data, model))
    return plan.decisions


# The labels


def _problem(data: DataProfile) -> Choice:
    reasons = {
        "single_label": f"each row has one of {len(data.labels):,} labels",
        "multi_label": f"rows have lists of labels, {len(data.labels):,} in all",
        "regression": "the labels are numbers with fractions",
    }
    return data.problem, reasons[data.problem]


def _separator(data: DataProfile) -> Choice:
    return data.separator, "it stands between labels in train" if data.separator else "no cell joins several labels"


def _empty_lists(data: DataProfile) -> Choice:
    if data.problem == "multi_label":
        return "negative", "a row may have any number of labels, so an empty list says that none applies"
    return "unlabelled", "every row needs one label, so one with an empty list is not labelled yet"


def positive_label(labels: tuple[str, ...]) -> Choice:
    for label in labels:
        if label.lower() in POSITIVE_NAMES:
            return label, "F1 is of this label, by its name"
    return labels[-1], "F1 is of this label, the second of the two"


def template(paired: bool) -> Choice:
    if paired:
        return "{text}{sep} {mask}, {text_pair}", "the label's word goes between the two texts"
    return "{mask}: {text}", "the label's word goes before the text"


# The linear head


def _require_encoder(settings: Any, model: ModelProfile) -> None:
    if settings.pooling == "encoder" and not _own_pooling(model, ""):
        raise ConfigError(f"task.pooling=encoder: {model.name} is no sentence encoder that nlpexp can follow. Drop it.")
    by_own = _own_pooling(model, "") and settings.pooling in (AUTO, "encoder")
    if not (model.is_text_encoder or by_own) and (settings.pooling == "mean" or settings.head_start == "features"):
        raise ConfigError(
            f"task.pooling=mean and task.head_start=features are for encoders, which {model.name} is not. Drop them."
        )


def _inherit_setup(plan: Planner, earlier: HeadSetup) -> HeadSetup:
    if earlier.prompt:
        plan.choose("encoder_prompt", (earlier.prompt, INHERITED), unset=None)
    start = "features" if earlier.from_features else "random"
    for key, value in (("pooling", earlier.pooling), ("head_start", start)):
        if plan.choose(key, (value, INHERITED)) != value:
            raise ConfigError(f"task.{key} differs from that of init_from. Drop it.")
    return earlier


def _own_pooling(model: ModelProfile, prompt: str) -> str | None:
    """The value of `task.pooling` that gives a sentence encoder's vector."""
    if not (encoder := model.sentence_encoder) or not encoder.pooling:
        return None
    is_plain = model.is_text_encoder and not encoder.stages and (encoder.pools_prompt or not prompt)
    return (
        {"mean": "mean", "root_mean": "mean", "first": "head"}.get(encoder.pooling, "encoder")
        if is_plain
        else "encoder"
    )


def _choose_setup(plan: Planner, data: DataProfile, model: ModelProfile) -> HeadSetup:
    """`LinearHead.fit` fills in the details from the plan."""
    settings, prompt = plan.settings, plan.settings.encoder_prompt
    if model.sentence_encoder and (named := model.sentence_encoder.classification_prompt):
        prompt = plan.choose("encoder_prompt", (named, "the model's files name this prompt"), unset=None)
    own = _own_pooling(model, prompt)
    if own and settings.pooling in (AUTO, "encoder", own):
        reason = "a sentence encoder's vector tells much already, so the head is fitted to it before training"
        start = plan.choose("head_start", ("features", reason))
        return HeadSetup(plan.choose("pooling", (own, OWN_POOLINGS[own])) == "mean", start == "features", True)
    start = plan.choose("head_start", _head_start(settings, data, model))
    return HeadSetup(plan.choose("pooling", _pooling(settings, data, model, start)) == "mean", start == "features")


def _why_head_stays(model: ModelProfile) -> str | None:
    if model.is_static:
        return "a static model has a small head of its own"
    if not model.is_text_encoder:
        return "the model is no encoder, so its classifier is used as it comes"
    return "the checkpoint has a trained classifier, which is kept" if model.is_classifier else None


def _head_start(settings: Any, data: DataProfile, model: ModelProfile) -> Choice:
    if reason := _why_head_stays(model):
        return "random", reason
    if settings.pooling == "mean":
        return "features", "the mean of the tokens tells much already, so the head is fitted to it before training"
    if len(data.labels) > MANY_CLASSES:
        return "random", f"{len(data.labels):,} labels are too many to fit the head beforehand"
    if model.is_frozen and data.rows <= FROZEN_ROWS:
        return "features", "only the head trains, so it starts from its best fit to the model's features"
    if data.is_few_shot or data.rows <= settings.start_rows:
        return "features", f"{data.rows:,} rows are few, so the head starts from the untuned model's features"
    # A fitted head has large weights, through which each update of the model throws the logits about.
    return "random", f"with over {SMALL_PER_CLASS} rows a class, the model tunes better under a new head"


def _pooling(settings: Any, data: DataProfile, model: ModelProfile, start: str) -> Choice:
    if reason := _why_head_stays(model):
        return "head", reason
    if start != "features":
        return "head", "a head that starts at random reads the first token, as usual"
    if data.paired or settings.mark_spans:
        return "head", "the label is about a relation, which a mean of all tokens would blur"
    if data.median_tokens < LONG_TEXT:
        return "head", f"the usual text has {data.median_tokens:.0f} tokens, few enough for the first to sum it up"
    if model.model_type not in PLAIN_LAYERS:
        return "head", f"with a mean of all tokens, a {model.model_type} model could not be exported to transformers"
    return "mean", f"the usual text has {LONG_TEXT} tokens or more, and their mean tells more of it than the first"


# Training and calibration


def _names_as_examples(settings: Any, data: DataProfile) -> Choice:
    """To a sentence encoder a label's name is one more example, and a central one."""
    names = [*data.descriptions, *filter(None, map(as_words, data.labels))]
    if data.paired or settings.mark_spans:
        return False, "a label's name is no example of a relation"
    if not data.is_few_shot:
        return False, f"there are over {SMALL_PER_CLASS} rows a class"
    if 2 * len(names) <= len(data.labels):
        return False, "the labels are codes, and no words"
    return True, f"rows are few, so each label's name is one more, such as '{names[0]}' (task.learn_names)"


def use_unlabelled(settings: Any, data: DataProfile, setup: HeadSetup, *, is_asked: bool, goes_on: bool) -> Choice:
    """`is_asked`: the user has named unlabelled texts. `goes_on`: from `init_from`."""
    given = settings.use_unlabelled
    if not data.rows and not (setup.has_prototypes or given is True):
        raise ConfigError(
            "No row has a label, and only a sentence encoder under the usual head can start from the classes' names. "
            "Drop the model and the head's settings, or label some rows."
        )
    if given is False:
        return False, "you turned it off"
    obstacles = {
        f"the problem is {data.problem}": data.problem != "single_label",
        "the label is about a relation": data.paired or settings.mark_spans,
        f"there are over {MANY_CLASSES:,} classes": len(data.labels) > MANY_CLASSES,
        "the run goes on from init_from": goes_on,
        "task.head is label_words": settings.head != "linear",
        "the head starts at random": given is True and not setup.from_features,
    }
    for obstacle in (obstacle for obstacle, holds in obstacles.items() if holds):
        if is_asked or given is True:
            raise ConfigError(
                f"Unlabelled texts help where each text has one class and a new linear head starts from the model's "
                f"features, but {obstacle}. Drop dataset.unlabelled, or add task.use_unlabelled=false."
            )
        return False, f"unlabelled texts cannot be used where {obstacle}"
    if given is True:
        return True, "you asked for it"
    if data.rows > GUESSING_PER_CLASS * len(data.labels):
        return False, f"with over {GUESSING_PER_CLASS} rows a class, guesses would add nothing"
    if not setup.has_prototypes:
        return False, "guesses are known to help only where the head starts from a sentence encoder's features"
    return True, "labels are few, so they spread to the unlabelled texts near them, if those cluster by class"


def _word_counts(data: DataProfile, model: ModelProfile) -> Choice:
    if model.is_static:
        return False, "a static model counts words itself, and much faster"
    if len(data.labels) > MANY_CLASSES:
        return False, f"{len(data.labels):,} labels are too many for a second model"
    return True, "a linear model on TF-IDF joins the answer, if it clearly helps on held-out rows"


def _margin(settings: Any, setup: HeadSetup, model: ModelProfile) -> Choice:
    if setup.has_prototypes and model.is_frozen:
        return settings.frozen_margin, "frozen features cannot give a wide lead, and a head that seeks one drifts"
    if setup.has_prototypes:
        return MARGIN, "this head soon has all of train right, and learns on if the right class must lead by so much"
    return 0, "only a head that starts from a sentence encoder's features gains from one"


def _unknown_share(data: DataProfile, setup: HeadSetup) -> Choice:
    if not setup.has_prototypes:
        return 0, "this head's scores cannot tell a text that fits no class"
    if not OPEN_CLASSES <= len(data.labels) <= MANY_CLASSES:
        return 0, f"it takes {OPEN_CLASSES} to {MANY_CLASSES:,} classes to learn what a text of none looks like"
    if UNKNOWN_SHARE < data.lone_share < 1:  # a row for each class is a list of the classes, and no sample
        reason = f"{data.lone_share:.0%} of the rows are alone in their class, so many texts will fit none"
        return round(min(data.lone_share, MOST_UNKNOWN), 2), reason
    return UNKNOWN_SHARE, "confidences allow for so many texts that fit no class"
