"""Files with a word on each line: which column has the tags, and which lines are no words."""

import pytest

from nlpexp.errors import DataError
from nlpexp.tasks.tagging import Tagging
from tests.support.commands import write
from tests.support.reading import read, sentences

WORDS = [["Nuria", "Falk", "drove", "to", "Lugano", "."], ["Snow", "closed", "Tromso", "."]]
TAGS = [["B-PER", "I-PER", "O", "O", "B-LOC", "O"], ["O", "O", "B-LOC", "O"]]
POS = [["PROPN", "PROPN", "VERB", "ADP", "PROPN", "PUNCT"], ["NOUN", "VERB", "PROPN", "PUNCT"]]
CLEAN = list(zip(WORDS, TAGS, strict=True))


def lines(template, before=""):
    def sentence(*columns):
        for n, (word, tag, pos) in enumerate(zip(*columns, strict=True), 1):
            more = {"who": "-" if tag == "O" else "coder1", "gap": "+-"[word == "."], "fine": tag + ".x" * (tag != "O")}
            yield template.format(n=n, end=n + 4, word=word, tag=tag, pos=pos, **more) + "\n"

    return "\n".join(before + "".join(sentence(*columns)) for columns in zip(WORDS, TAGS, POS, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        lines("{n}\t{word}\t{tag}\t-\t{who}", "# sent_id = s0\n"),
        lines("{word} {tag} {gap}"),
        lines("{tag}\t{n}\t{end}\t{word}"),
        lines("{pos} {word} {tag}"),
        lines("{word}\t{tag}", "## sample-0\tWhat it says.\n"),
        lines("{word} {tag}", "#begin document\n%% one more\n"),
        lines("{word} {tag}").replace("drove", "# checked twice\n## sure\ndrove"),
        lines("{word} {tag}", "# sent_id = 1\n").replace("\n\n", "\n"),
        "TOKEN\tNE-COARSE\tMISC\n" + lines("{word}\t{tag}\t_", "# corpus:document_id = d0\n"),
        "word\ttag\n" + lines("{word}\t{tag}", "# doc = d0\n"),
        lines("{word}\t{tag}", '<s id="1">\n').replace("\n\n", "\n</s>\n"),
        lines("d0 0 {n} {word} {pos} {tag}", "#begin document (d0)\n"),
        lines("{n}\t{word}\t{tag}").replace("\n\n", "\n"),
        lines("{word} {pos} {tag}")
        .replace("B-PER", "(PER*")
        .replace("I-PER", "*)")
        .replace("B-LOC", "(LOC)")
        .replace(" O\n", " *\n"),
    ],
    ids=range(14),
)
def test_words_and_tags_are_found_wherever_they_stand(content):
    assert sentences(write("a.txt", content)) == CLEAN


@pytest.mark.parametrize("template", ["{word} {tag} {pos}", "{word} {tag} {fine}"])
def test_two_columns_of_tags_are_the_users_choice(template):
    with pytest.raises(DataError, match=r"dataset\.columns\.tags=1 .*dataset\.columns\.tags=2"):
        sentences(path := write("a.txt", lines(template)))
    assert sentences(path, columns={"tags": 1}) == CLEAN


def test_plain_tags_are_told_from_marks_and_numbers():
    assert sentences(write("a.txt", lines("{n} {word} {pos} {end} {gap}"))) == list(zip(WORDS, POS, strict=True))


def test_a_header_without_a_usual_name_is_asked_about():
    with pytest.raises(DataError, match=r"dataset\.header=true"):
        sentences(path := write("a.txt", "Wort Art\n" + lines("{word} {tag}")))
    assert sentences(path, header=True, columns={"tags": "Art"}) == CLEAN


def test_words_and_types_with_spaces():
    content = lines("{word} _ {tag}").replace("Lugano _ B-LOC", "St. Gallen _ B-Home Town").replace("Snow", "3 May")
    found, said = read(Tagging(), write("a.txt", content))
    assert (found[0].tokens[4], found[0].tags[4], found[1].tokens[0]) == ("St. Gallen", "B-Home Town", "3 May")
    assert "'St. Gallen'" in said


@pytest.mark.parametrize("broken", ["drove O to O", "drove B-LOC x", "#"])
def test_a_broken_line_is_no_word_with_a_space_and_no_comment(broken):
    with pytest.raises(DataError, match=r"a\.txt:3: \d column"):
        sentences(write("a.txt", lines("{word} {tag}").replace("drove O", broken)))


@pytest.mark.parametrize("misc", ["name={tag}", "SpaceAfter=No|NER={tag}", "{tag}"])
def test_entities_in_the_misc_of_conllu(misc):
    content = lines("{n}\t{word}\t_\t{pos}\t_\t_\t0\tdep\t_\t" + misc).replace("|NER=O", "")
    with pytest.raises(DataError, match=r"dataset\.columns\.tags=misc .*dataset\.columns\.tags=upos"):
        sentences(path := write("a.conllu", content))
    assert sentences(path, columns={"tags": "misc"}) == CLEAN
    assert [tags for _, tags in sentences(path, columns={"tags": "upos"})] == POS


@pytest.mark.parametrize(("name", "header"), [("a.txt", ""), ("a.csv", "at\tword\ttag\n")])
def test_numbers_part_sentences_where_no_blank_line_does(name, header):
    rows = [f"s{n}\t{word}\t{tag}\n" for n, own in enumerate(30 * CLEAN) for word, tag in zip(*own, strict=True)]
    assert sentences(write(name, header + "".join(rows))) == 30 * CLEAN


def test_files_of_one_width_may_differ_in_their_order():
    assert sentences([write("1.txt", lines("{word} {tag}")), write("2.txt", lines("{tag} {word}"))]) == 2 * CLEAN
