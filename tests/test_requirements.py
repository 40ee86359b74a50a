"""On a public index the name nlpexp is someone else's, so no advice may lead there."""

import re

import pytest

from nlpexp.errors import ConfigError, import_extra
from nlpexp.requirements import requirements
from tests.support.processes import ROOT

SOURCES = sorted(ROOT.glob("nlpexp/**/*.py"))


def test_missing_extra_is_named_by_its_packages():
    with pytest.raises(ConfigError, match=r'Serving needs absent.*: pip install "fastapi>=[\d.]+" "uvicorn>=[\d.]+"$'):
        import_extra("absent", extra="serve", needed_by="Serving")


def test_each_extra_that_is_asked_for_exists():
    asked = {name for file in SOURCES for name in re.findall(r'import_extra\(.*extra="(\w+)"', file.read_text("utf-8"))}
    assert asked and asked <= requirements().keys()


def test_no_message_or_page_installs_nlpexp_by_its_name():
    others = (
        file for pattern in ("*.md", "docs/*.md", "conf/**/*.yaml", "examples/**/*.*") for file in ROOT.glob(pattern)
    )
    advice = re.compile(
        rb"""install [^\n]{0,12}?["' ]?(?<![\w/.-])nlpexp\[|pip3? install (-\S+ )*["']?nlpexp(?![\w/.-])"""
    )
    assert [str(file) for file in (*SOURCES, *others) if advice.search(file.read_bytes())] == []
