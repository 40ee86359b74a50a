"""The speech task's plan as a table, with no model loaded."""

from dataclasses import asdict

import pytest

from nlpexp.config.plan import Plan
from nlpexp.config.stored import resolve
from nlpexp.models.profile import ModelProfile
from nlpexp.tasks.speech import Speech
from nlpexp.tasks.speech.planning import SpeechProfile, plan_speech


def planned(*, head="Wav2Vec2ForCTC", unspaced=False, has_hotwords=False, names_tokenizer=False, **settings):
    task, data = Speech(**settings), SpeechProfile(unspaced=unspaced, has_hotwords=has_hotwords)
    model = ModelProfile(architectures=(head,))
    return Plan().extended(plan_speech(task, data, model, max_length=task.max_length, names_tokenizer=names_tokenizer))


@pytest.mark.parametrize(
    ("given", "key", "value"),
    [
        ({}, "task.vocabulary", "checkpoint"),
        ({"head": "Wav2Vec2ForPreTraining"}, "task.vocabulary", "train"),
        ({"head": "Wav2Vec2ForPreTraining", "names_tokenizer": True}, "task.vocabulary", "checkpoint"),
        ({"vocabulary": "train"}, "task.vocabulary", None),
        ({}, "task.max_length", 512),
        ({"max_length": 40}, "task.max_length", None),
        ({}, "beam", 1),
        ({"language_model": "train"}, "beam", 64),
        ({"hotwords": ["gate"]}, "beam", 64),
        ({"has_hotwords": True}, "beam", 64),
        ({"language_model": "train", "beam_size": 8}, "beam", None),
        ({"language_model": "train"}, "task.language_weight", None),
        ({}, "scored_units", "words"),
        ({"unspaced": True}, "scored_units", "characters"),
    ],
)
def test_each_decision(given, key, value):
    assert planned(**given).get(key) == value


def test_constructor_states_the_configs_defaults():
    assert asdict(Speech()) == asdict(resolve(["task=speech"]).build("task"))
