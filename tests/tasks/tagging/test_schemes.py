from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics.sequence_labeling import get_entities

from nlpexp.tasks.tagging.decoding import Viterbi, best_types
from nlpexp.tasks.tagging.records import Sentence, segment
from nlpexp.tasks.tagging.schemes import BIO, Scheme, detect
from nlpexp.tasks.tagging.scoring import score_tags
from nlpexp.tasks.tagging.spans import Span
from nlpexp.tasks.windows import windows_with_context

LABELS = ["O", "B-X", "I-X", "B-Y", "I-Y"]


def detected(tags):
    return detect([Sentence(id=0, place="a:1", labelled=True, tokens=tags, tags=tags)], "auto")


@pytest.mark.parametrize(
    ("name", "tags"),
    [
        ("BIO", "B-ORG I-ORG I-ORG O B-PER"),
        ("BIO", "B_ORG I_ORG I_ORG O B_PER"),
        ("BIO", "ORG-B ORG-I ORG-I O PER-B"),
        ("IO", "I-ORG I-ORG I-ORG O I-PER"),
        ("IO", "T-ORG T-ORG T-ORG O T-PER"),
        ("IO", "ORG ORG ORG O PER O O O O"),
        ("BIOES", "B-ORG I-ORG E-ORG O S-PER"),
        ("BMES", "B-ORG M-ORG E-ORG O S-PER"),
        ("BILOU", "B-ORG I-ORG L-ORG O U-PER"),
    ],
)
def test_scheme_is_found_read_and_spelt_back(name, tags):
    tags = tags.split()
    scheme, spans = detected(tags), [Span("ORG", 0, 3), Span("PER", 4, 5)]
    assert (scheme.name, scheme.spans(tags), scheme.tags(spans, len(tags))) == (name, spans, tags)


def test_iob1_has_b_only_between_touching_spans():
    tags = ["I-LOC", "B-LOC", "O", "I-PER"]
    scheme = detected(tags)
    assert (scheme.name, len(scheme.spans(tags)), scheme.tags(scheme.spans(tags), 4)) == ("IOB1", 3, tags)


def test_parts_of_speech_are_not_spans():
    assert not detected(["PRON", "VERB", "NOUN", "INTJ", "SYM"]).has_spans


@given(st.lists(st.sampled_from(LABELS)), st.sampled_from(["BIO", "IOB1", "BIOES", "BMES", "BILOU"]))
def test_spans_match_seqeval_and_survive_every_scheme(tags, name):
    spans, scheme = BIO.spans(tags), Scheme(name)
    assert [(kind, start, end - 1) for kind, start, end in spans] == get_entities(tags)
    assert scheme.spans(scheme.tags(spans, len(tags))) == spans


def test_scores_by_hand():
    gold, guess = [["B-X", "M-X", "E-X", "S-Y", "O"]], [["B-X", "E-X", "O", "S-Y", "S-Y"]]
    scores = score_tags(Scheme("BMES"), gold, guess)
    expected = {"precision": 1 / 3, "recall": 1 / 2, "f1": 0.4, "accuracy": 0.4, "f1/X": 0, "f1/Y": 2 / 3}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


@given(st.integers(0, 1000), st.integers(1, 4))
def test_viterbi_is_the_best_of_all_valid_sequences(seed, length):
    scores = np.random.default_rng(seed).normal(size=(length, len(LABELS)))

    def is_valid(path):
        tags = [LABELS[index] for index in path]
        return BIO.tags(BIO.spans(tags), length) == tags

    paths = filter(is_valid, product(range(len(LABELS)), repeat=length))
    assert tuple(Viterbi(LABELS)(scores)) == max(paths, key=lambda path: scores[range(length), path].sum())


@given(st.lists(st.integers(1, 4), max_size=60), st.integers(4, 20), st.floats(0, 0.75))
def test_windows_fit_and_own_each_word_once(sizes, room, overlap):
    windows = list(windows_with_context(sizes, room, overlap))
    assert [word for window in windows for word in window.owned] == list(range(len(sizes)))
    for seen, owned in windows:
        assert set(owned) <= set(seen)
        assert sum(sizes[word] for word in seen) <= room


def test_raw_text_is_cut_as_treebanks_cut_it():
    assert segment("Mira's U.S. trip didn't cost 3.50, 在北京", False) == [
        *["Mira", "'s", "U.S.", "trip", "did", "n't", "cost", "3.50", ","],
        *"在北京",
    ]


@given(st.text(), st.booleans())
def test_raw_text_loses_only_spaces(text, by_character):
    assert "".join("".join(segment(text, by_character)).split()) == "".join(text.split())


def test_a_wavering_type_joins_its_span_and_a_sure_one_does_not():
    for doubt, path in ((0.3, [0, 1, 1]), (1e-4, [0, 1, 2])):
        chances = np.array([[1, 1e-6, 1e-6], [1e-6, 1, 1e-6], [1e-6, doubt, 1 - doubt]])
        assert best_types(np.log(chances), np.eye(3, dtype=bool)) == path
