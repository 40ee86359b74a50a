"""Recognises NoteLLM's own files."""

from nlpexp.data.formats.base import FileFormat
from nlpexp.data.formats.delimited import are_note_rows, read_note_rows

FORMATS = (FileFormat("notes", read_note_rows, lambda file: not file.has_header and are_note_rows(file.lines)),)
