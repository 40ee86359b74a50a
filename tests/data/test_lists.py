"""Lexicons and hotwords, as people save them."""

import gzip
from pathlib import Path
from string import ascii_lowercase

import openpyxl
import pytest

from nlpexp.data.lexicon import read_names
from nlpexp.errors import DataError
from nlpexp.tasks.speech.hotwords import read_hotwords
from tests.support.commands import write

FOOD = {"food": ["rye", "salt, fine"]}


def saved(name, content):
    if name.endswith(".xlsx"):
        book = openpyxl.Workbook()
        for row in content:
            book.active.append(row)
        book.save(name)
    elif name.endswith(".gz"):
        Path(name).write_bytes(gzip.compress(content.encode()))
    else:
        write(name, content)
    return name


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.tsv", '"rye"\t"food"\n"salt, fine"\t"food"\n', FOOD),
        ("LEX.CSV", 'rye,food\n"salt, fine",food\n', FOOD),
        ("lex.csv.gz", 'name,type\nrye,food\n"salt, fine",food\n', FOOD),
        ("a.csv", "rye;food\nsalt, fine;food\n", FOOD),
        ("a.txt", "rye|food\nsalt, fine|food\n", FOOD),
        ("a.csv", "Our foods\n\nid;Type;Name\n1;food;rye\n2;food;salt, fine\n", FOOD),
        ("a.csv", 'name,Gruppe\nrye,food\n"salt, fine",food\n', FOOD),
        ("a.JSONL", [{"label": "food", "pattern": name} for name in FOOD["food"]], FOOD),
        ("a.xlsx", [[name, "food"] for name in FOOD["food"]], FOOD),
        ("a.xlsx", [["Name"], ["rye"], ["salt"]], {"": ["rye", "salt"]}),
        ("a.csv", 'name\n"rye"\n"salt, fine"\n', {"": ["rye", "salt, fine"]}),
        ("a.csv", "rye,food\nOslo\nsalt,\n", {"": ["Oslo", "salt"], "food": ["rye"]}),
        ("a.tsv", "Our foods\n\t\nrye\tfood\nsalt, fine\tfood\n", FOOD),
        ("a.tsv", "# Exported: today\nrye\tfood\nsalt, fine\tfood\n", FOOD),
        ("a.tsv", "".join(f"food\t{name}\n" for name in "abcde"), {"food": list("abcde")}),
        ("a.txt", "Zu\u0308rich\n#news\n", {"": ["#news", "Zu\u0308rich", "Z\u00fcrich"]}),
        ("a.txt", "Paris, Texas\nAustin, Texas\n", {"": ["Austin, Texas", "Paris, Texas"]}),
        ("a.txt", '"Weird Al" Yankovic\nname\n12" single\n', {"": ['"Weird Al" Yankovic', '12" single', "name"]}),
    ],
)
def test_lexicon(name, content, expected):
    assert read_names(saved(name, content)) == expected


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.json", '{"rye": "food"}', "no column named name"),
        ("a.csv", 'rye,food\n"salt,food\n', "a.csv:2: broken quoting"),
        ("a.csv", "rye,food\nsalt, fine,food\n", "a.csv:2: task.lexicon takes one name"),
    ],
)
def test_a_lexicon_that_could_be_misread_is_refused(name, content, said):
    with pytest.raises(DataError, match=said):
        read_names(saved(name, content))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("HOT.CSV", '"Oslo"\r\n"Okafor, Mira"\r\n'),
        ("hot.txt.gz", "Oslo\nOkafor, Mira\n"),
        ("hot.csv", 'id,hotword\n1,Oslo\n2,"Okafor, Mira"\n'),
        ("hot.xlsx", [["Oslo"], ["Okafor, Mira"]]),
    ],
)
def test_hotwords(name, content):
    assert read_hotwords(saved(name, content)) == ["Oslo", "Okafor, Mira"]


def test_a_title_notes_and_a_misspelt_type_are_told_of(caplog):
    rows = [(f"name {letter}", "food" if number % 3 else "place") for number, letter in enumerate(ascii_lowercase)]
    clean = "".join(f"{name}\t{kind}\n" for name, kind in rows)
    expected = read_names(saved("clean.tsv", clean))
    assert not caplog.text
    assert read_names(saved("title.tsv", f"Values\t\n{clean}")) == expected
    assert "title.tsv:1: 'Values' is the only row without a type" in caplog.text
    assert read_names(saved("notes.tsv", clean.replace("\n", "\tchecked\n"))) == expected
    assert "the others are not" in caplog.text
    assert read_names(saved("case.tsv", f"{clean}rye\tFood.\n")) == expected | {"Food.": ["rye"]}
    assert "'food' and 'Food.'" in caplog.text
