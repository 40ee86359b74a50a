import pytest
import torch

from tests.support.cases import CASES
from tests.support.commands import refusal, train

masked_lm = CASES["masked_lm"].overrides


@pytest.mark.exhaustive
def test_it_is_knowledge_without_a_graph_and_the_base_of_another_run():
    run = train(*masked_lm("optimizer.lr=1e-2", "baselines=true"))
    plain = ("task.knowledge=false", "task.sentence_order=false", "optimizer.lr=1e-2", "run_dir=plain")
    torch.testing.assert_close(run.weights, train(*CASES["knowledge"].overrides(*plain)).weights, atol=0, rtol=0)
    assert run.json("baselines.json")["untuned"]["dev"]["loss"] != run.metrics["dev"]["loss"]
    on_run, on_base = (
        train(*CASES["classification"].overrides(*more, f"run_dir=next{len(more)}"))
        for more in (["model.name=run"], [])
    )
    assert on_run.json("model/nlpexp.json")["base"]["is_run"] and on_run.column("loss") != on_base.column("loss")


@pytest.mark.parametrize(
    ("key", "message"), [("+task.knowledge=true", "use task=knowledge"), ("+dataset.triples=a", "no use for")]
)
def test_a_graph_is_refused(key, message):
    assert message in refusal("check", *masked_lm(key))
