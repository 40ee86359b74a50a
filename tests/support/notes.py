"""The bundled notes, and a tiny encoder for them."""

import csv

from tests.support.commands import short
from tests.support.tiny import SAMPLES, tiny

NOTES = SAMPLES / "notes/notes.tsv"

ROWS = list(csv.DictReader(NOTES.read_text().splitlines(), delimiter="\t"))


def encoder(*more):
    return short("task=notes", f"model.name={tiny('bert')}", *more)
