"""What generation decides for the user, from the training answers and the model."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from nlpexp.config.plan import Decision
from nlpexp.data.language import HAN, is_unspaced, is_written_in
from nlpexp.models.profile import ModelProfile
from nlpexp.tasks.frame import pieces_of
from nlpexp.tasks.generation.records import Exchange
from nlpexp.tasks.shapes import Share

JSON_SHARE = 0.9
SHORT_ANSWER = 4  # tokens
LEAST_NEW_TOKENS, CONTINUATION = 16, 64
USUAL_WIDTH = 1024  # wider models get a rate that is lower in proportion


@dataclass(kw_only=True)
class GenerationSettings:
    template: str = "auto"
    """`auto` is the model's own chat template if it has one, and else `plain`. Or a template in Jinja."""
    max_new_tokens: PositiveInt | None = None
    """By default a quarter more than the longest answer of train."""
    main_score: Literal["auto", "exact_match", "chrf", "bleu", "rougeL", "field_f1", "valid_json", "loss"] = "auto"
    """What reports and paired tests compare."""
    shots: NonNegativeInt = 3
    """The examples in the untuned model's prompt, for the baseline."""
    num_beams: PositiveInt = 1
    do_sample: bool = False
    temperature: PositiveFloat = 1.0
    top_k: NonNegativeInt = 0
    top_p: Share = 1.0
    repetition_penalty: PositiveFloat = 1.0
    sample_seed: NonNegativeInt = 0


def parsed(text: str) -> Any:
    """An object or an array, or None if the text is not one in strict JSON."""
    try:
        value = json.loads(text, parse_constant=int)  # which refuses NaN
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict | list) else None


@dataclass(frozen=True, kw_only=True)
class AnswerProfile:
    is_plain_text: bool = False
    is_json: bool = False
    usual_tokens: float = 20
    most_tokens: int = 40
    bleu_tokenizer: str = "13a"

    @classmethod
    def of(cls, train: Sequence[Exchange], tokenizer: Any) -> "AnswerProfile":
        if not (answers := [answer for record in train for answer in record.answers]):
            return cls(is_plain_text=True)
        lengths = [len(ids) for ids in pieces_of(tokenizer, answers)]
        return cls(
            is_json=sum(parsed(answer) is not None for answer in answers) >= JSON_SHARE * len(answers),
            usual_tokens=median(lengths),
            most_tokens=max(lengths),
            bleu_tokenizer="zh" if is_written_in(HAN, answers) else "char" if is_unspaced(answers) else "13a",
        )


def plan_generation(
    settings: GenerationSettings, answers: AnswerProfile, model: ModelProfile, *, has_template: bool, continues: bool
) -> Iterator[Decision]:
    """It `continues` a run, whose template and room for answers stand."""
    if answers.is_plain_text:
        yield Decision("answers", "none", "the rows are plain text, which the model learns to continue")
    elif answers.is_json:
        yield Decision("answers", "JSON", "nearly all parse as it, so they are scored by their fields too")
    else:
        yield Decision("answers", "text", f"BLEU splits them with sacrebleu's {answers.bleu_tokenizer} tokenizer")
    if settings.template == "auto" and not answers.is_plain_text:
        if continues:
            yield Decision("task.template", "earlier", "as in init_from")
        elif has_template:
            yield Decision("task.template", "own", "the model has a chat template")
        else:
            yield Decision("task.template", "plain", "the model has no chat template")
    if settings.max_new_tokens is None and answers.is_plain_text:
        yield Decision("task.max_new_tokens", CONTINUATION, "the usual length of a continuation")
    elif settings.max_new_tokens is None:
        tokens = max(LEAST_NEW_TOKENS, answers.most_tokens * 5 // 4 + 2)
        yield Decision("task.max_new_tokens", tokens, f"the longest answer of train has {answers.most_tokens} tokens")
    if settings.main_score == "auto":
        yield _main_score(answers)
    if model.width > USUAL_WIDTH:
        reason = f"the rates suit a width of up to {USUAL_WIDTH}, and this model's is {model.width}"
        yield Decision("rate_factor", round(USUAL_WIDTH / model.width, 3), reason)


def _main_score(answers: AnswerProfile) -> Decision:
    if answers.is_plain_text:
        return Decision("task.main_score", "loss", "plain text has no answers to compare")
    if answers.is_json or answers.usual_tokens <= SHORT_ANSWER:
        return Decision("task.main_score", "exact_match", "JSON and short answers are right or wrong")
    return Decision("task.main_score", "chrf", "a longer answer can be partly right")
