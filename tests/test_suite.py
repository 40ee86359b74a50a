"""The suite's own tools."""

import re
import sys
from itertools import combinations, product
from pathlib import Path

import pytest

from tests import shards
from tests.support.cases import pairwise
from tests.support.commands import write
from tests.support.processes import ROOT, in_own_process


@pytest.mark.parametrize(("sizes", "most"), [((5, 3, 5), 27), ((2, 2, 5), 10), ((2, 2, 2), 5), ((3, 3, 3, 3), 11)])
def test_pairwise_cover_holds_every_pair_in_few_cases(sizes, most):
    factors, given = [range(size) for size in sizes], (1,) * len(sizes)
    cover = pairwise(*factors, including=[given])
    for a, b in combinations(range(len(factors)), 2):
        assert {(case[a], case[b]) for case in cover} == set(product(factors[a], factors[b]))
    assert cover[0] == given
    assert len(cover) <= most


def is_warm():
    return "tests.support.warm" in sys.modules


def test_forked_commands_start_with_their_imports_done():
    assert in_own_process(is_warm), "an import in tests/support/warm.py fails"


def test_no_test_module_imports_another():
    statement = re.compile(r"^\s*(from|import) tests\b.*\btest_", re.MULTILINE)
    assert [file for file in ROOT.glob("tests/**/*.py") if statement.search(file.read_text())] == []


def test_shards_name_existing_paths_and_none_twice():
    paths = [ROOT / path for paths in shards.NAMED.values() for path in paths]
    assert all(path.exists() for path in paths)
    assert not any(a.is_relative_to(b) or b.is_relative_to(a) for a, b in combinations(paths, 2))


@pytest.fixture
def run_shards():
    """Runs shell lines as the shards of a new repository. Returns whether they are green, and which of them ran."""
    write(".gitignore", f"/{shards.RECORDS}/\n/ran\n")
    write("code.py", "a = 1\n")
    author = ["-c", "user.name=tests", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "--all"], [*author, "commit", "-qm", "Start"]):
        shards.git(".", *command)

    def run(*chosen, **lines):
        write("ran", "")
        commands = {name: ["sh", "-c", f"echo {name} >> ran; {line}"] for name, line in lines.items()}
        return shards.run(commands, chosen or list(commands), Path.cwd()), Path("ran").read_text().split()

    return run


def test_red_shard_stops_no_other_and_alone_is_run_again(run_shards, capsys):
    assert run_shards(a="false", b="true") == (False, ["a", "b"])
    assert "a red 0.0 min b green 0.0 min 1 of 2" in " ".join(capsys.readouterr().out.split())
    assert run_shards("b", a="false", b="true") == (True, [])
    assert run_shards(a="true", b="true") == (True, ["a"])


@pytest.mark.parametrize("file", ["code.py", "untracked.py"])
def test_green_holds_only_for_the_same_files(file, run_shards, capsys):
    run_shards(a="true")
    write(file, "a = 2\n")
    assert run_shards(a="true") == (True, ["a"])
    assert "with uncommitted changes" in capsys.readouterr().out
    assert shards.git(".", "diff", "--cached") == ""


def test_shard_during_which_files_changed_is_not_green(run_shards):
    assert run_shards(a="echo > code.py") == (False, ["a"])
    write("code.py", "a = 1\n")
    assert run_shards(a="true") == (True, ["a"])
