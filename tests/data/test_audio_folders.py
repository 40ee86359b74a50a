"""Recordings in containers, in folders with their transcripts, and in Label Studio's exports."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from nlpexp.errors import DataError
from nlpexp.tasks.speech import Speech
from tests.support.commands import write
from tests.support.reading import read, records
from tests.support.sounds import RATE, rising_tone


def clip(name, seconds=1):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(name, np.zeros(1000 * seconds), 1000)


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.webm", "libopus"), ("a.oga", "flac")])
def test_containers_are_heard_whole_and_in_parts(name, codec):
    rising_tone(name, codec, 5)
    rows = [{"audio": name, "text": "a"} | part for part in ({}, *({"offset": n, "duration": 1} for n in (1, 3)))]
    sounds = [record.sound for record in records(Speech(), write("a.jsonl", rows))]
    whole, *parts = (np.concatenate(list(sound.blocks(RATE))) for sound in sounds)
    assert len(whole) == sounds[0].samples == pytest.approx(5 * RATE, abs=1024)
    assert [(len(part), np.abs(np.fft.rfft(part)).argmax()) for part in parts] == [(RATE, 400), (RATE, 800)]
    assert len(records(Speech(), name)) == len(records(Speech(), ".")) == 1


def test_a_playlist_is_not_followed():
    rising_tone("a.m4a", "aac", 1)
    with pytest.raises(DataError, match=r"b\.m4a is damaged"):
        records(Speech(), write("b.m4a", "ffconcat version 1.0\nfile a.m4a\n"))


def said(path):
    return [(Path(record.name).stem, record.text) for record in records(Speech(), path)]


def test_transcripts_beside_their_recordings_and_every_other_file_is_named():
    for name in ("a.wav", "b.flac", "c.WAV", "d.wav", "wav/e.wav"):
        clip(f"d/{name}")
    write("d/a.txt", "Open\nthe gate\n")
    write("d/b.lab", "turn left")
    write("d/c.TXT", "0 16000 stop")
    write("d/txt/e.txt", "go")
    write("d/notes.pdf", "")
    write("d/gone.txt", "its recording is missing")
    assert said("d") == [("a", "Open the gate"), ("b", "turn left"), ("c", "stop"), ("d", ""), ("e", "go")]
    assert "are not read; name a manifest itself (2 in all; first at d/gone.txt)" in read(Speech(), "d")[1]
    assert said("d/a.*") == said("d/a.wav") == [("a", "Open the gate")]


def test_lists_of_transcripts():
    clip("d/7/31/7-31-0000.flac")
    write("d/7/31/7-31.trans.txt", "7-31-0000 OPEN THE GATE\n7-31-0001 TURN LEFT\n")
    assert said("d") == said("d/**/*.flac") == said("d/**/*.txt") == [("7-31-0000", "OPEN THE GATE")]
    rows, findings = read(Speech(), "d")
    assert rows[0].speaker == "7"
    assert "Transcripts have no recording, and are not read (1 in all" in findings
    clip("e/audio/1/x_1.wav")
    write("e/transcripts.txt", "x_1\tstop here\n")
    write("e/segments.txt", "x_1\tbook.mp3\t0\t1\n")
    assert said("e") == [("x_1", "stop here")]
    clip("e/audio/2/x_1.wav")
    with pytest.raises(DataError, match="shares its name"):
        said("e")


def export(audio, *values):
    results = [{"from_name": "labels" if "labels" in own else "words", "value": own} for own in values]
    return write("export.json", json.dumps([{"id": 5, "data": {"audio": audio}, "annotations": [{"result": results}]}]))


@pytest.mark.parametrize(
    ("url", "file"),
    [
        ("/data/upload/3/0a1b2c3d-my_talk.wav", "upload/3/0a1b2c3d-my_talk.wav"),
        ("/data/upload/3/0a1b2c3d-my_talk.wav", "my talk.wav"),
        ("/data/local-files/?d=home/clips/my%20talk.wav", "clips/my talk.wav"),
        ("s3://bucket/talk.wav", "audio/talk.wav"),
    ],
)
def test_label_studios_urls_are_files_beside_the_export(url, file):
    with pytest.raises(DataError, match="no file under the export's folder"):
        said(export(url, {"text": ["hello"]}))
    clip(file)
    assert said("export.json") == [(Path(file).stem, "hello")]


def test_label_studios_segments_are_rows():
    clip("a.wav", 4)
    regions = [{"start": start, "end": end, "labels": ["Speech"]} for start, end in ((0.5, 1.5), (2, 4))]
    words = [
        {"start": own["start"], "end": own["end"], "text": [text]} for own, text in zip(regions, "ab", strict=True)
    ]
    flat = {
        "id": 5,
        "audio": "a.wav",
        "labels": regions,
        "transcription": ["a", "b"],
        "annotator": 1,
        "annotation_id": 1,
    }
    for path in (export("a.wav", *regions, *words), write("min.json", json.dumps([flat]))):
        rows = [(row.id, row.text, row.sound.offset, row.sound.seconds) for row in records(Speech(), path)]
        assert rows == [("5-1", "a", 0.5, 1), ("5-2", "b", 2, 2)]
