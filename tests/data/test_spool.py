import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nlpexp.data.spool import Spool


def test_threads_read_their_own_items_with_no_call_that_windows_lacks(monkeypatch):
    monkeypatch.delattr(os, "pread")
    items = [str(number) * (number % 50) for number in range(2000)]
    spool = Spool.of(items, Path("cache"))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(list, [spool, spool[::-1]] * 2)) == [items, items[::-1]] * 2
