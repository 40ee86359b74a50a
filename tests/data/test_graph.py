import json
import pickle
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlpexp.data.findings import Findings
from nlpexp.data.graph import ranking
from nlpexp.data.graph.cells import TRIPLE, read_cells
from nlpexp.data.graph.files import read_graph, read_scores, read_vectors
from nlpexp.data.graph.linking import Linker, Mention, link_tokens, spans_of
from nlpexp.data.graph.tables import NONE, Graph
from nlpexp.errors import DataError
from nlpexp.tasks.knowledge.transr import filtered_ranks, train_transr
from tests.support.commands import write

TRIPLES = "感冒\t症状\t发热\n布洛芬\t治疗\t发热\n"


def graph_of(text, *types, findings=None, **options):
    return read_graph([Path(write("t.tsv", text))], list(map(Path, types)), findings or Findings(), **options)


def spelled(graph):
    return {(graph.entities[h], graph.relations[r], graph.entities[t]) for h, r, t in graph.triples}


def random_graph(size, triples, seed=0):
    table = np.random.default_rng(seed).integers([size, 2, size], size=(triples, 3))
    table = np.unique(table[table[:, 0] != table[:, 2]], axis=0).astype(np.int32)
    return Graph([f"e{n}" for n in range(size)], ["a", "b"], ["t"], np.zeros(size, np.int32), table)


def test_ids_do_not_depend_on_the_order_of_the_lines():
    findings = Findings()
    first = graph_of(
        "head\trelation\ttail\n" + TRIPLES * 2, write("types.tsv", "感冒\t疾病\n发热\t症状\n"), findings=findings
    )
    assert first.digest == graph_of("".join(reversed(TRIPLES.splitlines(True))), "types.tsv").digest
    assert spelled(first) == {("感冒", "症状", "发热"), ("布洛芬", "治疗", "发热")}
    assert {name: first.type_names[kind] for name, kind in zip(first.entities, first.types, strict=True)}[
        "布洛芬"
    ] == "untyped"
    assert (findings.count("repeated_triples"), findings.count("untyped")) == (2, 1)


@pytest.mark.parametrize(
    "text",
    [
        '"感冒";"症状";"发热"\n"布洛芬";"治疗";"发热"\n',
        "Our graph\n\nObject,Predicate,Subject,Remark\n发热,症状,感冒,\n发热,治疗,布洛芬,sure\n",
    ],
)
def test_triples_as_spreadsheets_save_them(text):
    assert graph_of(text).digest == graph_of(TRIPLES).digest


def test_bad_triple_is_named():
    with pytest.raises(DataError, match=r"t\.tsv:3: 2 cells where the table has 3"):
        graph_of(TRIPLES + "a\tb\n")


def test_files_of_the_original():
    Path("ent2outRel.pkl").write_bytes(pickle.dumps(defaultdict(list, {"感冒": [("症状", "发热")]})))
    Path("ent2inRel.pkl").write_bytes(pickle.dumps({"发热": {("症状", "感冒"), ("治疗", "布洛芬")}}, protocol=2))
    Path("type_set.pkl").write_bytes(pickle.dumps({"感冒": 0, "发热": 1, "布洛芬": 2}))
    ids = {
        "entity_ids": Path(write("e", "3\n感冒\t0\n布洛芬\t2\n发热\t1\n")),
        "relation_ids": Path(write("r", "2\n症状\t0\n治疗\t1\n")),
    }
    graph = read_graph([Path("ent2outRel.pkl"), Path("ent2inRel.pkl")], [Path("type_set.pkl")], Findings(), **ids)
    assert (graph.triples.tolist(), graph.types.tolist()) == ([[0, 0, 1], [2, 1, 1]], [0, 1, 2])
    assert read_scores(Path(write("p.json", '{"布洛芬": 3, "感冒": 1, "发热": 2}')), graph).tolist() == [1, 2, 3]
    dump = {"ent_embeddings.weight": [[0, 1]] * 3, "rel_embeddings.weight": [[0, 0, 1]] * 2}
    path = Path(
        write("v.json", json.dumps(dump | {"transfer_matrix.weight": [[1, 2, 3, 4, 5, 6]] * 2, "pi_const": [3]}))
    )
    assert read_vectors(path, graph, 2)["maps"][1].tolist() == [[1, 2, 3], [4, 5, 6]]
    with pytest.raises(DataError, match=r"task\.graph_width"):
        read_vectors(path, graph, 100)


def test_pickle_runs_no_code():
    class Toucher:
        def __reduce__(self):
            return open, ("touched", "w")

    Path("a.pkl").write_bytes(pickle.dumps({"a": Toucher()}))
    with pytest.raises(DataError, match="only plain containers"):
        read_graph([Path("a.pkl")], [], Findings())
    assert not Path("touched").exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("小儿肺炎不是肺炎", ["小儿肺炎", "肺炎"]),
        ("小儿肺不好，做ｃｔ检查，有120痛", ["小儿", "CT检查"]),
        ("New York, new yorkers; York's CT检查", ["New York", "York", "CT检查"]),
        ("İ rice, Rice, price", ["rice", "Rice"]),
    ],
)
def test_linking(text, expected):
    names = ["肺炎", "小儿肺炎", "小儿", "CT检查", "痛", "120", "York", "New York", "rice", "Rice"]
    mentions = Linker(names).link(text)
    assert [names[mention.entity] for mention in mentions] == expected
    assert text[mentions[-1].start : mentions[-1].end] in (expected[-1], "ｃｔ检查")


@given(st.sets(st.text("甲乙丙", min_size=2, max_size=4)), st.text("甲乙丙", max_size=30))
def test_linking_is_leftmost_longest(names, text):
    names, expected, at = sorted(names), [], 0
    while at < len(text):
        name = max((name for name in names if text.startswith(name, at)), key=len, default="")
        expected += [Mention(at, at + len(name), names.index(name))] if name else []
        at += len(name) or 1
    mentions = Linker(names).link(text)
    assert mentions == expected
    links, _ = link_tokens(mentions, np.arange(len(text))[:, None] + [0, 1])
    assert spans_of(links).tolist() == [list(mention) for mention in expected]


def naive_scores(graph, counts, passages, entity):
    size = len(counts)
    linked = np.zeros((size, size))
    linked[graph.triples[:, 0], graph.triples[:, 2]] = linked[graph.triples[:, 2], graph.triples[:, 0]] = 1
    restart = np.where(np.arange(size) == entity, 1, 1 / size)
    scores = np.where(counts > 0, counts / counts.sum(), 1 / passages)
    for _ in range(ranking.ITERATIONS):
        scores = 0.85 * (linked / linked.sum(0).clip(min=1)) @ scores + 0.15 * restart / restart.sum()
    return scores


@pytest.mark.parametrize(("pushes", "least_agreement"), [(ranking.PUSHES, 1), (1e5, 0.9)])
def test_personalised_ranking_is_the_papers_iteration(monkeypatch, pushes, least_agreement):
    monkeypatch.setattr(ranking, "PUSHES", pushes)
    monkeypatch.setattr(ranking, "BLOCK_PUSHES", 5000)
    graph, counts = random_graph(60, 200), np.random.default_rng(1).integers(3, size=60)
    table, edges, same = ranking.best_neighbours(graph, 4, counts, 50), graph.edges(), []
    for entity in range(60):
        scores = naive_scores(graph, counts, 50, entity)
        own = sorted(
            edges[edges[:, 0] == entity, 1:].tolist(), key=lambda edge: (-scores[edge[1]].round(14), edge[::-1])
        )
        same.append(sorted(own[:4]) == sorted(edge for edge in table[entity].tolist() if edge[0] != NONE))
    assert np.mean(same) >= least_agreement


def test_global_ranking_uses_each_neighbours_own_score():
    graph = graph_of("a\tr\tb\na\tr\tc\nd\tr\ta\nd\tr\te\nf\tr\td\n")
    assert ranking.best_neighbours(graph, 2, np.zeros(6), 1, np.array([0, 1, 3, 2, 0, 0]))[0].tolist() == [
        [0, 2],
        [1, 3],
    ]
    assert ranking.best_neighbours(graph, 1, np.zeros(6), 1, ranking.pagerank(graph))[0].tolist() == [[1, 3]]


def test_transr_predicts_held_out_triples():
    # Each of ten groups of heads points at its own group of tails.
    lines = [f"h{g}-{i}\tr\tt{g}-{j}\n" for g in range(10) for i in range(8) for j in range(8)]
    graph = graph_of("".join(lines))
    assert (
        np.mean(train_transr(graph, 16, 150)["ranks"] <= 10)
        > 0.9
        > 0.4
        > np.mean(train_transr(graph, 16, 0)["ranks"] <= 10)
    )


def test_ranks_leave_out_other_true_answers():
    graph = graph_of("a\tr\tb\na\tr\tc\nd\tr\ta\n")
    line = {"entities": np.array([[0.0], [1], [2], [1.5]]), "relations": np.array([[1.2]]), "maps": np.ones((1, 1, 1))}
    assert filtered_ranks(graph, np.array([[0, 0, 2]]), **line).tolist() == [2, 3]


EDGES = [("a", "likes", "b"), ("b", "likes", "c"), ("c", "likes", "a")]


def edges(before="", row="{}\t{}\t{}", header="auto"):
    path = Path(write("t.tsv", before + "".join(row.format(*own, n=n) + "\n" for n, own in enumerate(EDGES))))
    return [tuple(cells) for _, cells in read_cells(path, TRIPLE, None, header, Findings())]


@pytest.mark.parametrize(
    "form",
    [
        ("entity1\trel\tentity2\n",),
        ("头实体\t关系\t尾实体\n",),
        ("My graph\n\n",),
        ("My graph\nhead\trelation\ttail\n",),
        ("head\trelation\ttail\n头实体\t关系\t尾实体\n",),
        ("Edges\t\t\nhead\trelation\ttail\n",),
        ("tail\tweight\thead\trelation\n", "{2}\t1\t{0}\t{1}"),
        ("", "{}\t{}\t{}\t0.{n}"),
        ("", "{}\t{}\t{}\twiki"),
        ("", "t{n}\t{}\t{}\t{}"),
        ("from\tlink\tto\n", "{}\t{}\t{}", True),
    ],
)
def test_triples_with_more_around_them(form):
    assert edges(*form) == EDGES


def test_a_first_triple_without_ties_may_be_a_header():
    with pytest.raises(DataError, match=r"t\.tsv:1: .*dataset\.header=true"):
        edges("from\tlink\tto\n")
    assert edges("x\thates\ty\n", header=False) == [("x", "hates", "y"), *EDGES]
