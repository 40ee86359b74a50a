"""The package stays easy to find one's way in."""

from collections import Counter

import pytest
from hydra.utils import get_object

from nlpexp.config.compose import compose, groups
from tests.support.processes import ROOT


def test_no_folder_has_over_20_modules():
    sizes = Counter(file.parent.relative_to(ROOT) for file in ROOT.glob("nlpexp/**/*.py") if file.stem != "__init__")
    assert sizes
    assert {str(folder): size for folder, size in sizes.items() if size > 20} == {}


@pytest.mark.parametrize("task", groups()["task"])
def test_no_task_has_over_10_ancestors(task):
    ancestors = get_object(compose([f"task={task}"])["task"]["_target_"]).__mro__[1:]
    assert len(ancestors) <= 10, ancestors
