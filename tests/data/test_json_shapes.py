"""JSON that has no object for each row, or an item for each word."""

import json

import pandas as pd
import pytest

from tests.support.commands import write
from tests.support.reading import TWO, sentences, texts

ROWS = [(f"This is what the customer {n} wrote", "ab"[n % 2]) for n in range(6)]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "values", "records"])
@pytest.mark.parametrize("indent", [0, 2])
def test_each_way_that_pandas_writes_a_frame(orient, indent):
    assert texts(write("a.json", FRAME.to_json(orient=orient, indent=indent))) == ROWS


@pytest.mark.parametrize(
    "whole",
    [FRAME.to_dict("list"), [["text", "label"], *ROWS], {"version": 2, "tickets": FRAME.to_dict("records")}],
    ids=["by column", "with a header", "wrapped"],
)
def test_other_tables(whole):
    assert texts(write("a.json", json.dumps(whole))) == ROWS


def test_one_row_is_no_table():
    assert sentences(write("a.json", json.dumps({"tokens": TWO[0][0], "tags": TWO[0][1]}))) == TWO[:1]


@pytest.mark.parametrize(
    "shape",
    [
        lambda words, tags: [words, tags],
        lambda words, tags: list(zip(words, tags, strict=True)),
        lambda words, tags: {"tokens": [{"text": word, "tag": tag} for word, tag in zip(words, tags, strict=True)]},
        lambda words, tags: {"sentence": words, "ner": [{"index": [0], "type": tags[0][2:]}]},
    ],
    ids=["two lists", "pairs", "objects", "word numbers"],
)
def test_words_with_their_tags(shape):
    assert sentences(write("a.json", json.dumps([shape(*own) for own in TWO]))) == TWO
