"""Graphs in RDF, and in whatever else the shared readers take."""

import gzip
import json
from pathlib import Path

import pytest

from nlpexp.data.findings import Findings
from nlpexp.data.graph.files import read_graph, read_scores
from nlpexp.errors import DataError
from tests.support.commands import write

TURTLE = """\
# Dishes
@prefix : <http://example.org/r/> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix xsd: <http://www.w3.org/2001/XMLSchema#> .

:Dish a owl:Class .
:Q1 a :Dish, owl:NamedIndividual ; rdfs:label "rice pudding"@en, "Milchreis"@de ; rdfs:comment "Sweet." ;
    :origin :S%C3%A3o_Paulo ; :taste "sweet"@en, "süß"@de ; :minutes 40 ; :since "long ago"^^xsd:date ; :step [ :n 1 ] .
"""


def graph_of(*triples, types=(), findings=None):
    graph = read_graph(list(map(Path, triples)), list(map(Path, types)), findings or Findings())
    kinds = {name: graph.type_names[kind] for name, kind in zip(graph.entities, graph.types, strict=True)}
    return {(graph.entities[h], graph.relations[r], graph.entities[t]) for h, r, t in graph.triples}, kinds


def test_turtle_gives_names_and_types(caplog):
    triples, kinds = graph_of(write("graph", TURTLE), findings=(findings := Findings()))
    assert triples == {("rice pudding", "origin", "São Paulo"), ("rice pudding", "taste", "sweet")}
    assert kinds["rice pudding"] == "Dish"
    assert (findings.count("unread_statements"), findings.count("graph_names")) == (8, 1)
    assert not caplog.records


def test_labels_and_types_may_be_in_other_files_and_packed():
    Path("links.gz").write_bytes(gzip.compress(b"<urn:x:Q1> <urn:x:origin> <urn:x:Italy> .\n"))
    write("labels.nt", '<urn:x:Q1> <http://www.w3.org/2000/01/rdf-schema#label> "Rag\\u00F9" .\n')
    write("types.nt", "<urn:x:Q1> <http://www.w3.org/1999/02/22-rdf-syntax-ns#type> <urn:x:Dish> .\n")
    expected = {("Ragù", "origin", "Italy")}, {"Italy": "untyped", "Ragù": "Dish"}
    assert graph_of("links.gz", "labels.nt", types=["types.nt"]) == expected


def test_a_broken_statement_is_named():
    with pytest.raises(DataError, match=r"a\.ttl:10: not valid Turtle"):
        graph_of(write("a.ttl", TURTLE + ":a :b missing:c .\n"))


ROWS = [{"head": "a", "relation": "likes", "tail": "b"}, {"head": "b", "relation": "likes", "tail": "a"}]


@pytest.mark.parametrize(
    "content", [ROWS, json.dumps(ROWS), json.dumps({"a": [["likes", "b"]], "b": [["likes", "a"]]}, indent=1)]
)
def test_json_is_known_by_its_content(content):
    write("types.json", json.dumps([{"entity": "a", "type": "x"}, {"entity": "b", "type": "y"}]))
    expected = {tuple(row.values()) for row in ROWS}, {"a": "x", "b": "y"}
    assert graph_of(write("GRAPH.JSON", content), types=["types.json"]) == expected


def test_scores_and_ids_as_plain_tables():
    ids = Path(write("ids.txt", "b 0\na 1\n"))
    graph = read_graph([Path(write("a.jsonl", ROWS))], [], Findings(), entity_ids=ids)
    assert read_scores(Path(write("scores.csv", "entity,score\na,0.25\nb,0.75\n")), graph).tolist() == [0.75, 0.25]
