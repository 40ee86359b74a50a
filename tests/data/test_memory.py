"""Inputs that a Python caller holds."""

import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nlpexp
from nlpexp.errors import DataError
from tests.support.commands import short

TEXTS = [f"This is the text with number {n}" for n in range(6)]


def trained(frame):
    return nlpexp.train(*short("task=classification", "trainer.max_steps=0"), train=frame)


def test_ids_come_back_and_what_is_no_text_is_refused():
    run = trained(pd.DataFrame({"text": TEXTS, "label": np.arange(6) % 2}))
    name = uuid.uuid4()

    def ids(inputs):
        return [row["id"] for row in run.predict(inputs)]

    assert ids(pd.DataFrame({"id": [17, None, 19], "text": TEXTS[:3]})) == [17, 1, 19]
    assert ids(pd.DataFrame({"id": [1, None, 2.5], "text": TEXTS[:3]})) == [1, "row 1", "2.5"]
    assert ids([{"id": id, "text": "a"} for id in (np.int64(7), np.float32(8), name)]) == [7, 8, str(name)]
    for missing in (pd.Series(["a", np.nan]), [{"text": "a"}, {"text": float("nan")}], ["a", pd.NA]):
        with pytest.raises(DataError, match="input:1: the text is None"):
            run.predict(missing)
    for broken in (["a", "half \ud83d"], pd.DataFrame({"text": ["a", "\udc00"]}, dtype=object)):
        with pytest.raises(DataError, match="input:1: half of a character"):
            run.predict(broken)
    plain = run.evaluate([{"text": text, "label": n % 2} for n, text in enumerate(TEXTS)])
    assert run.evaluate([{"text": text, "label": np.int64(n % 2)} for n, text in enumerate(TEXTS)]) == plain
    assert run.evaluate([{"text": text, "label": [np.int8(n % 2)]} for n, text in enumerate(TEXTS)]) == plain


@pytest.mark.parametrize("columns", [["text", "label"], [0, 1]])
def test_a_frame_of_truths_scores_as_its_own_csv_does(columns):
    frame = pd.DataFrame(zip(TEXTS, [True, False] * 3, strict=True), columns=columns)
    scores = (run := trained(frame)).evaluate(frame)
    assert scores["accuracy"] > 0
    for index in (False, True):
        frame.to_csv("frame.csv", index=index)
        assert run.evaluate(Path("frame.csv")) == scores
