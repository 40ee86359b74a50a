"""Tagging's plan as a table, with no model loaded."""

from dataclasses import asdict

import pytest

from nlpexp.config.compose import compose
from nlpexp.config.plan import Plan
from nlpexp.models.profile import ModelProfile
from nlpexp.tasks.tagging import Tagging
from nlpexp.tasks.tagging.planning import DataProfile, Inherited, plan_tagging

PLAIN, LISTED = {"scheme": "plain", "spans": 0}, {"lexicon": "names.tsv"}


def planned(settings, data, earlier=None, **model):
    profile = DataProfile(**{"words": 1000, "outside": 800, "spans": 100} | data)
    decisions = plan_tagging(Tagging(**settings), profile, ModelProfile(**model), earlier)
    assert all(decision.reason and decision.value != "auto" for decision in decisions)
    assert not {decision.key for decision in decisions} & {f"task.{key}" for key in settings}
    return Plan(tuple(decisions))


@pytest.mark.parametrize(
    ("settings", "plain_decoder", "earlier", "expected"),
    [
        ({}, True, None, ["calibrated", "vocabulary", 32, "implied"]),
        ({}, False, None, ["restricted", "both", 1, "learned"]),
        ({}, True, Inherited(), ["restricted", "both", 1, "learned"]),
        ({}, True, Inherited(is_calibrated=True), ["calibrated", "vocabulary", 32, "learned"]),
        ({}, True, Inherited(is_calibrated=True, implied=True), ["calibrated", "vocabulary", 32, "implied"]),
        ({"objective": "vocabulary"}, True, None, [None, "both", 1, "learned"]),
        ({"search_by": "data"}, True, None, ["calibrated", None, 1, "implied"]),
        ({"label_words": "conll2003"}, True, None, ["calibrated", None, None, "implied"]),
        ({"head": "linear"}, False, None, [None, None, None, "implied"]),
        ({"head": "linear", "crf": True}, True, None, [None, None, None, "learned"]),
        ({"head": "spans"}, True, None, [None, None, None, None]),
    ],
)
def test_the_head(settings, plain_decoder, earlier, expected):
    plan = planned(settings, {}, earlier, plain_decoder=plain_decoder)
    assert [plan.get(f"task.{key}") for key in ("objective", "search_by", "words_per_label", "boundaries")] == expected


@pytest.mark.parametrize(
    ("settings", "predicts_words", "earlier", "head"),
    [
        ({}, True, None, "label_words"),
        ({}, False, None, "linear"),
        ({"label_words": "conll2003"}, False, None, "label_words"),
        ({}, True, Inherited(head="linear"), "linear"),
    ],
)
def test_the_head_follows_the_model(settings, predicts_words, earlier, head):
    assert planned(settings, {}, earlier, predicts_words=predicts_words).get("task.head") == head


@pytest.mark.parametrize(
    ("settings", "data", "earlier", "key", "value"),
    [
        ({}, {"scheme": "BMES"}, None, "scheme", "BMES"),
        ({}, {}, None, "head_start", None),
        ({"head": "linear"}, {}, None, "head_start", "shares"),
        ({"head": "linear"}, {}, Inherited(head="linear"), "head_start", "random"),
        ({"head": "linear"}, {}, Inherited(head="linear", by_type=True), "head_start", "shares"),
        ({}, {"spans": 500}, None, "boundaries", "implied"),
        ({}, {"spans": 501}, None, "boundaries", "learned"),
        ({}, {"touches": 5}, None, "boundaries", "implied"),
        ({}, {"touches": 6}, None, "boundaries", "learned"),
        ({}, PLAIN, None, "boundaries", None),
        ({}, {}, None, "span_bonus", 1.94),
        ({}, {"spans": 400}, None, "span_bonus", 0.97),
        ({}, {"spans": 501}, None, "span_bonus", 0),
        ({}, {"outside": 990}, None, "span_bonus", 3),
        ({}, {"outside": 400}, None, "span_bonus", 0),
        ({}, {}, Inherited(span_bonus=0.5), "span_bonus", 0.5),
        ({}, PLAIN, None, "span_bonus", None),
        ({}, {"several_sentences": 0.2}, None, "sentences", "split"),
        ({}, {"several_sentences": 0.21}, None, "sentences", "whole"),
        ({}, {}, None, "lexicon_input", None),
        ({}, {"has_graph": True}, None, "lexicon_input", False),
        ({"lexicon": None}, {"has_graph": True}, None, "lexicon_input", None),
        (LISTED, {"spans": 4999}, None, "lexicon_input", False),
        (LISTED, {"spans": 5000}, None, "lexicon_input", True),
        (LISTED | {"head": "spans"}, {}, None, "lexicon_input", True),
        (LISTED, {}, Inherited(lexicon_input=True), "lexicon_input", True),
    ],
)
def test_each_other_decision(settings, data, earlier, key, value):
    assert planned(settings, data, earlier).get(f"task.{key}") == value


def test_the_constructor_has_the_defaults_of_the_yaml_file():
    defaults = compose(["task=tagging", "dataset=files"])["task"]
    assert asdict(Tagging()) == {key: value for key, value in defaults.items() if key != "_target_"}
