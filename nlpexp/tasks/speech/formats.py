"""Recognises audio files, folders of them, and manifests."""

import re
from pathlib import Path

from nlpexp.data.audio import SUFFIXES
from nlpexp.data.rows import Formats, Glimpse


def _audio(path: Path) -> str | None:
    return "audio" if path.is_dir() or path.suffix.lower() in SUFFIXES else None


def _manifest(file: Glimpse) -> str:
    return "ljspeech" if re.match(r"[^\t,;]+\|", file.filled[0]) and not file.has_header else "delimited"


FORMATS = Formats(by_path=_audio, by_content=_manifest)
