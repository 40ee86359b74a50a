import numpy as np
import pytest

from nlpexp.tasks import frame
from tests.support.tiny import SAMPLES, byte_pairs, word_pieces


@pytest.mark.parametrize("tokenizer", [byte_pairs, word_pieces])
def test_long_text_in_parts_gives_the_pieces_of_the_whole(tokenizer, monkeypatch):
    texts = ["", (SAMPLES / "classification/train.tsv").read_text().replace("e ", "e   "), "Short."]
    whole = frame.pieces_with_offsets(tokenizer(), texts)
    monkeypatch.setattr(frame, "PART_CHARACTERS", 100)
    monkeypatch.setattr(frame, "CALL_CHARACTERS", 300)
    assert frame.pieces_of(tokenizer(), texts) == [ids.tolist() for ids, _ in whole]
    np.testing.assert_equal(frame.pieces_with_offsets(tokenizer(), texts), whole)
