"""Classification's plan as a table, with no model loaded."""

from dataclasses import asdict

import pytest

from nlpexp.config.compose import compose
from nlpexp.config.plan import Plan
from nlpexp.errors import ConfigError
from nlpexp.models.profile import ModelProfile
from nlpexp.models.sentence_encoders.recipe import Recipe, Stage
from nlpexp.tasks.classification import Classification
from nlpexp.tasks.classification.planning import DataProfile, HeadSetup, plan_classification

BERT, DECODER = ModelProfile(), ModelProfile(model_type="llama", is_text_encoder=False)
MINI, WIDE = ModelProfile(sentence_encoder=Recipe(), width=384), ModelProfile(sentence_encoder=Recipe())
BY_FIRST = ModelProfile(sentence_encoder=Recipe(pooling="first"))
DENSE = ModelProfile(sentence_encoder=Recipe(stages=(Stage("2_Dense", 768, 512),)))
EMBEDDING_DECODER = ModelProfile(model_type="qwen3", is_text_encoder=False, sentence_encoder=Recipe(pooling="last"))
TRAINED = ModelProfile(is_classifier=True)
LONG = {"median_tokens": 64}


def named(count):
    return {"labels": tuple(f"kind of {n}" for n in range(count))}


def planned(settings=None, data=None, model=BERT, earlier=None):
    profile = DataProfile(**{"rows": 72, "median_tokens": 10} | named(3) | (data or {}))
    decisions = plan_classification(Classification(**settings or {}), profile, model, earlier)
    assert all(decision.reason and decision.value != "auto" for decision in decisions)
    assert not {decision.key for decision in decisions} & {f"task.{key}" for key in settings or ()}
    return Plan(tuple(decisions))


@pytest.mark.parametrize(
    ("settings", "data", "model", "pooling", "head_start"),
    [
        ({}, {}, BERT, "head", "features"),
        ({}, {"rows": 128, "labels": ("a", "b")}, BERT, "head", "features"),
        ({}, {"rows": 129, "labels": ("a", "b")}, BERT, "head", "random"),
        ({}, {"rows": 4000}, ModelProfile(is_frozen=True), "head", "features"),
        ({"start_rows": 4000}, {"rows": 4000}, BERT, "head", "features"),
        ({"start_rows": 4000}, {"rows": 4001}, BERT, "head", "random"),
        ({}, {"rows": 6400} | named(100), BERT, "head", "features"),
        ({}, {"rows": 2000} | named(1001), BERT, "head", "random"),
        ({}, LONG, BERT, "mean", "features"),
        ({}, LONG | {"rows": 4001}, BERT, "head", "random"),
        ({}, LONG | {"paired": True}, BERT, "head", "features"),
        ({"mark_spans": True}, LONG, BERT, "head", "features"),
        ({}, LONG, ModelProfile(model_type="distilbert"), "head", "features"),
        ({"head_start": "random"}, LONG, BERT, "head", None),
        ({"pooling": "mean"}, {"rows": 10**5}, BERT, None, "features"),
        ({}, {"rows": 10**5}, MINI, "mean", "features"),
        ({"pooling": "head"}, {"rows": 10**5}, MINI, None, "random"),
        ({}, LONG | {"rows": 10**5}, BY_FIRST, "head", "features"),
        ({}, {"rows": 10**5}, DENSE, "encoder", "features"),
        ({}, {}, EMBEDDING_DECODER, "encoder", "features"),
        ({"pooling": "head"}, {}, EMBEDDING_DECODER, None, "random"),
        ({}, {}, TRAINED, "head", "random"),
        ({}, {}, DECODER, "head", "random"),
        ({"head": "label_words"}, {}, MINI, None, None),
    ],
)
def test_the_linear_head(settings, data, model, pooling, head_start):
    plan = planned(settings, data, model)
    assert (plan.get("task.pooling"), plan.get("task.head_start")) == (pooling, head_start)


@pytest.mark.parametrize(
    ("settings", "data", "model", "key", "value"),
    [
        ({}, {}, BERT, "task.problem", "single_label"),
        ({}, {"separator": "|", "problem": "multi_label"}, BERT, "task.label_separator", "|"),
        ({}, {"problem": "multi_label"}, BERT, "task.empty_lists", "negative"),
        ({}, {"has_lists": True}, BERT, "task.empty_lists", "unlabelled"),
        ({}, {}, BERT, "task.empty_lists", None),
        ({}, {"labels": ("Yes", "no")}, BERT, "task.positive_label", "Yes"),
        ({}, {"labels": ("ham", "spam")}, BERT, "task.positive_label", "spam"),
        ({}, {"has_graph": True}, BERT, "task.lexicon", "graph"),
        ({"head": "label_words"}, {}, BERT, "task.template", "{mask}: {text}"),
        ({"head": "label_words"}, {"paired": True}, BERT, "task.template", "{text}{sep} {mask}, {text_pair}"),
        ({}, {}, BERT, "task.template", None),
        ({}, {}, BERT, "task.margin", 0),
        ({}, {}, MINI, "task.margin", 4),
        ({}, {}, ModelProfile(sentence_encoder=Recipe(), is_frozen=True), "task.margin", 0),
        ({"head_start": "random"}, {}, MINI, "task.margin", 0),
        ({}, {"problem": "multi_label"}, MINI, "task.margin", None),
        ({}, {}, MINI, "rate_factor", 2),
        ({}, {}, WIDE, "rate_factor", None),
        ({}, {"rows": 192}, MINI, "length_factor", 5 / 3),
        ({}, {"rows": 193}, MINI, "length_factor", None),
        ({"margin": 0}, {}, MINI, "length_factor", None),
        ({}, {"has_long_texts": True}, MINI, "length_factor", 1 / 3),
        ({}, {"has_long_texts": True}, BERT, "length_factor", None),
        ({"margin": 1}, {}, BERT, "length_factor", 5 / 3),
        ({}, named(9), MINI, "task.unknown_share", 0),
        ({}, named(10), MINI, "task.unknown_share", 0.03),
        ({}, named(10), BERT, "task.unknown_share", 0),
        ({"calibrated": False}, named(10), MINI, "task.unknown_share", None),
        ({}, {}, MINI, "label_names_as_examples", True),
        ({}, {"rows": 193}, MINI, "label_names_as_examples", False),
        ({}, {"paired": True}, MINI, "label_names_as_examples", False),
        ({}, {"labels": ("104", "sport")}, MINI, "label_names_as_examples", False),
        ({"learn_names": False}, {}, MINI, "label_names_as_examples", None),
        ({}, {}, BERT, "label_names_as_examples", None),
    ],
)
def test_each_other_decision(settings, data, model, key, value):
    assert planned(settings, data, model).get(key) == value


def test_init_from_keeps_its_head():
    earlier = HeadSetup(by_mean=True, from_features=True, sentence_encoder=True)
    plan = planned(data={"rows": 10**5}, earlier=earlier)
    assert [plan.get(f"task.{key}") for key in ("pooling", "head_start", "margin")] == ["mean", "features", 4]
    with pytest.raises(ConfigError, match="pooling differs"):
        planned({"pooling": "head"}, earlier=earlier)


def test_the_constructor_has_the_defaults_of_the_yaml_file():
    defaults = compose(["task=classification", "dataset=files"])["task"]
    assert asdict(Classification()) == {key: value for key, value in defaults.items() if key != "_target_"}
