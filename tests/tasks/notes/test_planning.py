"""The notes task's plan as a table, with no model loaded."""

from dataclasses import asdict, replace

import pytest

from nlpexp.config.plan import Plan
from nlpexp.config.stored import resolve
from nlpexp.models.profile import ModelProfile
from nlpexp.models.sentence_encoders.recipe import Recipe
from nlpexp.tasks.notes import Notes
from nlpexp.tasks.notes.planning import NoteProfile, plan_notes
from nlpexp.tasks.notes.records import Content, Note
from nlpexp.tasks.notes.state import NoteState

DATA = NoteProfile(pairs=72, median_tags=2, recurring_tags=0.8)
CAUSAL = {"model": ModelProfile(is_text_encoder=False, width=576)}
WIDE = {"model": ModelProfile(is_text_encoder=False, width=2048)}
ENCODER = {"model": ModelProfile()}
SENTENCES = ENCODER | {"encoder": Recipe(pooling="first", prompts={"passage": "passage: "})}
EARLIER = NoteState(language="zh", categories=[], usual_tags=3, contrasts=True, pool_size=0, vocabulary=9)
CONTINUED = CAUSAL | {"earlier": replace(EARLIER, pooling="last")}
UNPAIRED = {"pairs": 0, "can_make_pairs": True}


@pytest.mark.parametrize(
    ("settings", "data", "model", "key", "value"),
    [
        ({}, {}, CAUSAL, "method", "causal model"),
        ({}, {}, ENCODER, "method", "encoder"),
        ({}, {}, SENTENCES, "method", "sentence encoder"),
        ({}, {}, CAUSAL, "task.language", "en"),
        ({}, {"is_chinese": True}, CAUSAL, "task.language", "zh"),
        ({}, {}, CONTINUED, "task.language", "zh"),
        ({"language": "en"}, {}, CAUSAL, "task.language", None),
        ({}, {}, CAUSAL, "pairs", "given"),
        ({}, UNPAIRED, CAUSAL, "pairs", "made"),
        ({}, {"pairs": 0}, CAUSAL, "pairs", "none"),
        ({"own_pairs": False}, UNPAIRED, CAUSAL, "pairs", "none"),
        ({"contrastive": False}, UNPAIRED, CAUSAL, "pairs", "none"),
        ({}, {}, CAUSAL, "task.pooling", "mean_and_input"),
        ({}, {"pairs": 0}, CAUSAL, "task.pooling", "mean"),
        ({"fitted_start": False}, {}, CAUSAL, "task.pooling", "mean"),
        ({"dimensions": None}, {}, CAUSAL, "task.pooling", "mean"),
        ({}, {}, ENCODER, "task.pooling", "mean"),
        ({}, {}, SENTENCES, "task.pooling", "first"),
        ({}, {}, CONTINUED, "task.pooling", "last"),
        ({"pooling": "mean"}, {}, SENTENCES, "task.pooling", None),
        ({}, {}, SENTENCES, "task.encoder_prompt", "passage: "),
        ({}, {}, ENCODER, "task.encoder_prompt", ""),
        ({}, {}, CAUSAL, "task.encoder_prompt", None),
        ({}, {}, CAUSAL, "task.dimensions", 576),
        ({}, {}, WIDE, "task.dimensions", 768),
        ({"contrastive": False}, {}, CAUSAL, "task.dimensions", None),
        ({}, {}, CAUSAL, "task.tag_count", 2),
        ({}, {"median_tags": 9}, CAUSAL, "task.tag_count", 5),
        ({}, {"median_tags": 0}, CAUSAL, "task.tag_count", 0),
        ({}, {"median_tags": 0}, CONTINUED, "task.tag_count", 3),
        ({"tag_count": 1}, {}, CAUSAL, "task.tag_count", None),
        ({}, {}, CAUSAL, "task.constrain_tags", True),
        ({}, {"recurring_tags": 0.75}, CAUSAL, "task.constrain_tags", False),
        ({"tag_count": 0}, {}, CAUSAL, "task.constrain_tags", None),
        ({}, {}, ENCODER, "task.constrain_tags", None),
        ({}, {"is_chinese": True}, CAUSAL, "word_pairs", True),
        ({"lexical_weight": 0, "link_weight": 0}, {}, CAUSAL, "word_pairs", None),
        ({}, {}, CAUSAL, "task.lexical_weight", None),
    ],
)
def test_each_decision(settings, data, model, key, value):
    assert Plan().extended(plan_notes(Notes(**settings), replace(DATA, **data), **model)).get(key) == value


def test_profile_of_notes_that_share_tags():
    tags = [("山", "茶"), ("山", "茶"), ("海",), ()]
    train = [
        Note(id=n, place="", labelled=True, content=Content(str(n), "周末去爬山", "", some, ""))
        for n, some in enumerate(tags)
    ]
    assert NoteProfile.of(train) == NoteProfile(is_chinese=True, can_make_pairs=True, median_tags=2, recurring_tags=0.8)
    assert not NoteProfile.of(train[1:]).can_make_pairs


def test_constructor_states_the_configs_defaults():
    assert asdict(Notes()) == asdict(resolve(["task=notes"]).build("task"))
