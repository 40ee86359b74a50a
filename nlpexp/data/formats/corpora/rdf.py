"""RDF in N-Triples or Turtle, as the names of things, which is what a text holds of them. Nothing is fetched."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from nlpexp.data.findings import Findings
from nlpexp.data.formats.base import Glimpse
from nlpexp.data.text import read_lines
from nlpexp.errors import DataError

_IRI = r"<\w+:[^\s<>]*>"
_OPENING = re.compile(rf"\s*(@?(?i:prefix\s+\S*:|base)\s*<|({_IRI}|_:\S+)\s+({_IRI}|a)\s.*[.;,]\s*(#.*)?$)")
NAMES = ("prefLabel", "label", "name")  # of SKOS, RDFS, and FOAF or schema.org; best first
TYPE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"
INSTANCE_OF = "http://www.wikidata.org/prop/direct/P31"
_SCHEMA = re.compile(r"http://www\.w3\.org/(2002/07/owl|2000/01/rdf-schema|1999/02/22-rdf-syntax-ns)#(?!subClassOf)")
DESCRIPTIONS = {"altLabel", "hiddenLabel", "description", "definition", "abstract", "note", "scopeNote"}
LONGEST_NAME = 60  # characters

Statement = tuple[Any, Any, Any]


@dataclass
class Named:
    triples: list[tuple[str, str, str]] = field(default_factory=list)
    types: list[tuple[str, str]] = field(default_factory=list)


def fits(file: Glimpse) -> bool:
    first = next((line for line in file.filled if not line.lstrip().startswith("#")), "")
    return bool({".nt", ".ttl"} & file.suffixes or _OPENING.match(first))


def _statements(path: Path, encoding: str | None) -> list[Statement]:
    import rdflib

    graph, log = rdflib.Graph(store="SimpleMemory"), logging.getLogger("rdflib.term")
    text = "".join(line for _, line in read_lines(path, encoding, keep_ends=True))
    was_disabled, log.disabled = log.disabled, True  # a traceback for each odd date or number, which are not read
    try:
        graph.parse(data=text, format="turtle", publicID="file:///")  # N-Triples is a part of Turtle
    except Exception as error:  # the parser raises all sorts
        line = f":{error.lines + 1}" if hasattr(error, "lines") else ""
        raise DataError(
            f"{path}{line}: not valid Turtle or N-Triples ({getattr(error, '_why', error)!s:.100}). Mend the statement."
        ) from error
    finally:
        log.disabled = was_disabled
    return list(graph)


def _last_part(iri: str) -> str:
    return unquote(re.split(r"[/#]" if "/" in iri else ":", iri.rstrip("/#"))[-1])


def _language(literal: Any) -> str:
    return (literal.language or "").lower().partition("-")[0]


def _labels(naming: Iterable[Statement], language: str) -> dict[Any, str]:
    ranked = defaultdict(list)
    for thing, predicate, label in naming:
        rank = (_language(label) != language, bool(label.language), NAMES.index(_last_part(predicate)))
        ranked[thing].append((rank, " ".join(label.split())))
    return {thing: min(labels)[1] for thing, labels in ranked.items()}


def read(paths: Sequence[Path], encoding: str | None, findings: Findings) -> Named:
    """The files are one graph, since labels often come apart from the links."""
    from rdflib import XSD, BNode, Literal

    naming, others, place = list[Statement](), list[Statement](), str(paths[0])
    for statement in (statement for path in paths for statement in _statements(path, encoding)):
        is_name = isinstance(statement[2], Literal) and _last_part(statement[1]) in NAMES and statement[2].strip()
        (naming if is_name else others).append(statement)
    counts = Counter(_language(label) for _, _, label in naming)
    language = min(counts, key=lambda own: (-counts[own], own != "en", own), default="")
    if len(counts.keys() - {""}) > 1:
        message = f"Names are in several languages, and the commonest is taken ({language or 'untagged'})"
        findings.add("graph_names", place, f"{message}; for another, keep only its labels")
    labels = _labels(naming, language)

    def name(term: Any) -> str:
        """Empty for what no text would mention."""
        if not isinstance(term, Literal):
            return labels.get(term, "" if isinstance(term, BNode) else _last_part(term).replace("_", " ").strip())
        is_foreign = language and _language(term) not in ("", language)
        is_name = term.datatype in (None, XSD.string) and len(term) <= LONGEST_NAME and not is_foreign
        return " ".join(term.split()) if is_name else ""

    named, things = Named(), defaultdict(set)
    for subject, predicate, value in others:
        head, tail, is_type = name(subject), name(value), str(predicate) in (TYPE, INSTANCE_OF)
        is_schema = _SCHEMA.match(value if is_type else predicate) or _last_part(predicate) in DESCRIPTIONS
        if is_schema or not (head and tail):
            message = "Statements give a number, a date, a description, a blank node or the schema, and are not read"
            findings.add("unread_statements", place, message)
            continue
        things[head].add(subject)
        if is_type:
            named.types.append((head, tail))
        else:
            named.triples.append((head, labels.get(predicate) or _last_part(predicate) or str(predicate), tail))
    for shared in sorted(head for head, own in things.items() if len(own) > 1):
        findings.add("graph_names", repr(shared), "Things that share a name count as one")
    return Named(sorted(named.triples), sorted(named.types))
