"""Recognises NoteLLM's own files."""

from nlpexp.data.delimited import are_note_rows, read_note_rows
from nlpexp.data.recognition import FileFormat

FORMATS = (FileFormat("notes", read_note_rows, lambda file: not file.has_header and are_note_rows(file.lines)),)
