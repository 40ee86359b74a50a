"""The knowledge task's plan as a table, with no model loaded."""

from dataclasses import asdict

import pytest

from nlpexp.config.plan import Plan
from nlpexp.config.stored import resolve
from nlpexp.models.profile import ModelProfile
from nlpexp.tasks.knowledge import KnowledgePretraining
from nlpexp.tasks.knowledge.planning import GraphProfile, plan_knowledge


@pytest.mark.parametrize(
    ("settings", "layers", "has_vectors", "layer", "vectors"),
    [
        ({}, 12, False, 10, "TransR"),
        ({}, 6, True, 5, "given"),
        ({}, 1, False, 1, "TransR"),
        ({"infusion_layer": 3}, 12, False, None, "TransR"),
        ({"infusion": False}, 12, False, None, "TransR"),
        ({"infusion": False, "neighbour_weight": 0}, 12, True, None, None),
        ({"knowledge": False}, 12, False, None, None),
    ],
)
def test_each_decision(settings, layers, has_vectors, layer, vectors):
    graph, model = GraphProfile(triples=78, has_vectors=has_vectors), ModelProfile(layers=layers)
    plan = Plan().extended(plan_knowledge(KnowledgePretraining(**settings), graph, model))
    assert (plan.get("task.infusion_layer"), plan.get("entity_vectors")) == (layer, vectors)


def test_constructor_states_the_configs_defaults():
    assert asdict(KnowledgePretraining()) == asdict(resolve(["task=knowledge"]).build("task"))
