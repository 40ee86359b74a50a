"""Rasa's NLU data in YAML: the examples of each intent, with their entities marked in the text."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from nlpexp.data.findings import Findings
from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.formats.corpora.markup import unbracket
from nlpexp.data.formats.tools.marked import NO_SPANS
from nlpexp.data.offsets import UNITS_COLUMN
from nlpexp.data.rows import Reading, Row, Table
from nlpexp.data.text import read_whole
from nlpexp.errors import DataError

# [words](type), [words](type:synonym), [words]{"entity": "type"}, or a list of such objects.
_ENTITY = re.compile(
    r"\[(?P<words>[^\[\]]+)\](?:\((?P<type>[^:)]+)(?::[^)]*)?\)|(?P<json>\{[^}]+\}|\[\s*\{.*?\}\s*\]))"
)


def fits(file: Glimpse) -> bool:
    return any(re.fullmatch(r"""["']?nlu["']? *: *(#.*)?""", line) for line in file.filled)


def _types(mark: re.Match[str]) -> list[str]:
    if mark["type"]:
        return [mark["type"]]
    entities = json.loads(mark["json"])
    return [entity["entity"] for entity in (entities if isinstance(entities, list) else [entities])]


def _keys(node: yaml.Node | None) -> dict[str, yaml.Node]:
    return {str(key.value): value for key, value in node.value} if isinstance(node, yaml.MappingNode) else {}


def _examples(node: yaml.Node, source: str, findings: Findings) -> Iterator[tuple[int, str]]:
    """With their lines. They are a block of text, or a list if they have metadata."""
    if not isinstance(node, yaml.ScalarNode):
        for item in node.value if isinstance(node, yaml.SequenceNode) else [node]:
            text = _keys(item).get("text", item)
            yield text.start_mark.line + 1, text.value.strip() if isinstance(text, yaml.ScalarNode) else ""
        return
    for number, line in enumerate(map(str.strip, node.value.split("\n")), node.start_mark.line + 2):
        if line.startswith("-"):
            yield number, line[1:].strip()
        elif line:
            findings.add("layout", f"{source}:{number}", "Lines among the examples have no dash, and are not read")


def _row(source: str, number: int, example: str, intent: str) -> Row:
    try:
        text, entities = unbracket(example, _ENTITY, _types)
    except (ValueError, KeyError, TypeError):
        return Row.bad(source, number, f'expected [words]{{"entity": "type"}}, found {example[:80]!r}.')
    if not text:
        return Row.bad(source, number, "the example has no text. Write it after the dash, or under `text`.")
    values = {"text": text, "intent": intent, "entities": entities or NO_SPANS, UNITS_COLUMN: "characters"}
    return Row(values, source, number)


def read(path: Path, reading: Reading) -> Table:
    source, findings = str(path), Findings()
    try:
        # Nodes know their lines, and stay text, so that the intent `no` is not False.
        nlu = _keys(yaml.compose(read_whole(path, reading.encoding), yaml.BaseLoader)).get("nlu")
    except (yaml.YAMLError, RecursionError) as error:
        line = f":{mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise DataError(f"{path}{line}: not valid YAML ({getattr(error, 'problem', error)}). Mend it.") from error
    if not isinstance(nlu, yaml.SequenceNode):
        raise DataError(f"{path} has no list of intents under `nlu:`. Name Rasa's file of NLU data.")
    rows = []
    for item in nlu.value:
        if {"intent", "examples"} <= (keys := _keys(item)).keys() and isinstance(keys["intent"], yaml.ScalarNode):
            examples = _examples(keys["examples"], source, findings)
            rows += [_row(source, number, example, keys["intent"].value) for number, example in examples]
        else:
            message = "Entries give no examples of an intent, as synonyms and lookups do not, and are not read"
            findings.add("layout", f"{path}:{item.start_mark.line + 1}", message)
    table = Table(source, ["text", "intent", "entities", UNITS_COLUMN], rows, findings=findings)
    table.offer(reading.fields, "labels", ["intent"])
    table.offer(reading.fields, "spans", ["entities"])
    return table


FORMAT = FileFormat("rasa", read, fits, ("mark",))
