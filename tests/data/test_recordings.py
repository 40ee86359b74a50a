"""Parts of recordings, in manifests and in Kaldi's folders."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

from nlpexp.errors import DataError
from nlpexp.tasks.speech import Speech
from tests.support.commands import write
from tests.support.reading import records

RAMP = np.arange(4000, dtype=np.int16)


@pytest.fixture(autouse=True)
def recording():
    soundfile.write("ramp.flac", RAMP, 1000)


def heard(path):
    """The first sample and the number of samples, of each record."""
    sounds = [np.concatenate(list(record.sound.blocks(1000))) for record in records(Speech(), path)]
    return [(round(own[0] * 2**15), len(own)) for own in sounds]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ({"offset": 1.5, "duration": 0.25}, (1500, 250)),
        ({"offset": 3}, (3000, 1000)),
        ({"offset": 3, "duration": 1.2}, (3000, 1000)),
        ({"start": "00:01.5", "end": "0:00:02,5"}, (1500, 1000)),
        ({"duration": 3.96}, (0, 4000)),
        ({"duration": 4000}, (0, 4000)),
        ({"duration": 1.5}, (0, 1500)),
        ({"start": 61.0, "end": 65.0}, (0, 4000)),
    ],
)
def test_a_row_hears_its_own_part(times, expected):
    assert heard(write("a.jsonl", [{"audio_filepath": "ramp.flac", "text": "one"} | times])) == [expected]


def test_parts_differ_for_the_cache_and_milliseconds_are_refused():
    rows = [{"audio": "ramp.flac", "text": "one", "offset": offset, "duration": 1} for offset in (0, 1, 1500)]
    assert len({repr(record.sound) for record in records(Speech(), write("a.jsonl", rows[:2]))}) == 2
    with pytest.raises(DataError, match=r"a\.jsonl:3: .* in seconds"):
        heard(write("a.jsonl", rows))


def test_a_transcript_that_is_a_columns_name_is_no_header():
    assert len(heard(write("a.csv", "ramp.flac,start\nramp.flac,go\n"))) == 2


def test_kaldi():
    write("data/train/wav.scp", "r1 ramp.flac\n")
    write("data/train/text", "r1 all of it\n")
    assert heard("data/train") == heard("data/train/wav.scp") == [(0, 4000)]
    write("data/train/segments", "u1 r1 0.5 1.0\nu2 r1 2 -1\n")
    with pytest.raises(DataError, match="text:1: r1 is not in segments"):
        heard("data/train")
    write("data/train/text", "u2 two\nu1 one\n")
    assert heard("data/train") == [(500, 500), (2000, 2000)]
    assert [record.text for record in records(Speech(), "data/train")] == ["one", "two"]
    write("data/train/wav.scp", "r1 touch ran |\n")
    with pytest.raises(DataError, match=r"wav\.scp:1: .* is a command"):
        records(Speech(), "data/train", skip_bad_rows=True)
    assert not Path("ran").exists()
