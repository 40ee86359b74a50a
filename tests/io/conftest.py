import shutil

import pytest

from tests.support.cases import CASES
from tests.support.commands import train
from tests.support.tiny import SAMPLES, SCRATCH


@pytest.fixture(scope="session")
def trained():
    return {
        task: train(*CASES[task].overrides("dataset.limit=8", f"run_dir={SCRATCH}/files/{task}")).folder
        for task in ("classification", "notes")
    }


@pytest.fixture
def runs(trained):
    """`run` is a classifier and `notes` a notes run, and `d.tsv` is data for the first."""
    shutil.copytree(trained["classification"], "run")
    shutil.copytree(trained["notes"], "notes")
    shutil.copy(SAMPLES / "classification/dev.tsv", "d.tsv")
