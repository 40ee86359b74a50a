"""A long query is read beyond a title's length, and whatever is cut is told of."""

import numpy as np
import pytest

import nlpexp
from nlpexp.data.findings import Findings
from nlpexp.serving.batching import Batcher
from tests.support.commands import train
from tests.support.notes import encoder
from tests.support.tiny import SCRATCH

QUERY, TOO_LONG = "good " * 60, {"title": "good", "body": "bad " * 300}


@pytest.fixture(scope="module")
def model():
    return nlpexp.load(train(*encoder("trainer.max_steps=0", f"run_dir={SCRATCH}/long-notes")).folder)


def test_query_is_read_to_its_end(model):
    records, findings = list(model.read(model.tables_of([QUERY + "good", QUERY + "bad"]), Findings())), Findings()
    vectors = model.vectors_of(model.queries(records), findings)
    assert not np.allclose(*vectors, atol=1e-4) and not findings.entries()
    np.testing.assert_allclose(vectors[1], model.embed([{"title": "", "body": QUERY + "bad"}])[0], atol=1e-5)
    assert records[0].content.title == QUERY + "good"


def test_embedding_tells_of_what_it_cuts(model, caplog):
    model.embed([TOO_LONG])
    assert "Notes are shortened" in caplog.text


def test_served_request_hears_of_its_own_cuts_alone(model):
    batcher = Batcher({"notes": model}, 8)
    with batcher._changed:  # so that they run together
        requests = [batcher.submit("notes", inputs) for inputs in (["good"], ["bad", TOO_LONG])]
        requests.append(batcher.submit("notes", [QUERY], embeds_only=True))
    short, long, query = (request.result(60).warnings for request in requests)
    batcher.close()
    assert not short and not query and "Notes are shortened" in long[0] and "input:1" in long[0]
