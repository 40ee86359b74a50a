"""Recognises NoteLLM's own files."""

from nlpexp.data.delimited import are_note_rows
from nlpexp.data.rows import Formats

FORMATS = Formats(by_content=lambda file: "notes" if not file.has_header and are_note_rows(file.lines) else None)
