"""CoNLL-U files."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from nlpexp.data.formats.sentences import Block, sentence_of
from nlpexp.data.profile import Profile
from nlpexp.data.rows import Reading, Row, Table
from nlpexp.data.text import read_lines

CONLLU_COLUMNS = ["index", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]


def _features(cell: str) -> dict[str, str]:
    """From `name=B-PER|SpaceAfter=No`. A value may stand without a key."""
    return {key: value for key, _, value in (part.rpartition("=") for part in cell.split("|")) if value != "_"}


def _entity_keys(path: Path, encoding: str | None) -> list[str]:
    """Those under which MISC has tags of a scheme. They may be rare, so the whole file is seen."""
    values = defaultdict(list)
    for cell in {line.rstrip().rpartition("\t")[2] for _, line in read_lines(path, encoding) if line[:1].isdigit()}:
        for key, value in _features(cell).items():
            values[key].append(value)
    return sorted(key for key, some in values.items() if Profile([some]).is_marked)


def read_conllu(path: Path, reading: Reading) -> Table:
    """Universal Dependencies. Multiword ranges (`3-4`) and empty nodes (`8.1`) are not words.

    Where MISC has entities, the column `misc` is their tags. Several layers of them are `misc.<key>`.
    """
    keys = _entity_keys(path, reading.encoding)
    layers = {"misc" if len(keys) == 1 else f"misc.{key}": key for key in keys}

    def rows() -> Iterator[Row]:
        block: Block = []
        sent_id, document = None, 0

        def close() -> Iterator[Row]:
            for row in sentence_of(block, CONLLU_COLUMNS, path, document):
                misc = list(map(_features, row.values["misc"])) if layers else []
                row.values |= {name: [word.get(key, "O") for word in misc] for name, key in layers.items()}
                row.values["sent_id"] = sent_id
                yield row

        for number, line in read_lines(path, reading.encoding):
            cells = line.rstrip(" \t").split("\t")
            if not line.strip():
                yield from close()
                block, sent_id = [], None
            elif line.startswith("#"):
                key, _, value = line[1:].partition("=")
                sent_id = value.strip() if key.strip() == "sent_id" else sent_id
                document += key.split()[:1] == ["newdoc"]
            elif len(cells) != len(CONLLU_COLUMNS) or not re.fullmatch(r"\d+([-.]\d+)?", cells[0]):
                problem = "a CoNLL-U word line has a number and nine more columns, separated by tabs"
                block.append((number, f"{problem}; this one has {len(cells)}: {line[:80]!r}."))
            elif cells[0].isdigit():
                block.append((number, cells))
        yield from close()

    columns = list(dict.fromkeys([*CONLLU_COLUMNS, "sent_id", *layers]))
    rivals = {"tags": [*layers, "upos"]} if layers else {}
    return Table(str(path), columns, rows(), {"tokens": "form", "tags": "upos"}, rivals=rivals)
