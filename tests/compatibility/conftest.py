import pytest

from tests.support.stored import unpack


@pytest.fixture
def stored(in_own_folder, monkeypatch):
    index = unpack()
    monkeypatch.syspath_prepend("own")
    return index
