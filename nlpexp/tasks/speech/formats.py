"""Recognises audio files, folders of them, and manifests."""

import re

from nlpexp.data import audio
from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.formats.detection import DELIMITED
from nlpexp.data.formats.tools import kaldi, label_studio


def _is_audio(file: Glimpse) -> bool:
    return file.path.is_dir() or file.path.suffix.lower() in audio.SUFFIXES


def _is_ljspeech(file: Glimpse) -> bool:
    return bool(re.match(r"[^\t,;]+\|", file.filled[0])) and not file.has_header


FORMATS = (
    kaldi.FORMAT,
    FileFormat("audio", audio.read_audio_files, _is_audio, ("path",)),
    label_studio.FORMAT,
    FileFormat("ljspeech", audio.read_ljspeech, _is_ljspeech),
    DELIMITED,
)
