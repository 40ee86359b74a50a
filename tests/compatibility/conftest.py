import pytest

from tests.support.stored import unpack


@pytest.fixture
def release():
    """A test chooses another by a parameter of this name."""
    return "release_1"


@pytest.fixture
def stored(release, in_own_folder, monkeypatch):
    index = unpack(release)
    monkeypatch.syspath_prepend("own")
    return index
