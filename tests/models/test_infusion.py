import numpy as np
import pytest
import torch
from torch.nn import functional as F

from nlpexp.data.graph.tables import NONE, Graph, Knowledge
from nlpexp.models.inserts.infusion import Infusion, Spans
from nlpexp.tasks.knowledge.models import NeighbourQuery, relation_products

TYPES = np.array([0, 0, 1, 1, 2], np.int32)
NEIGHBOURS = np.array([[1, 2, 3, 4], [2, 3, NONE, NONE], [1, NONE, NONE, NONE], [NONE] * 4, [NONE] * 4], np.int32)
SPANS = [(1, 3, 0), (4, 1, 1), (6, 2, 2)]  # start, length, entity


def build(**switches):
    graph = Graph(list("abcde"), ["r"], list("xyz"), TYPES, np.zeros((0, 3), np.int32))
    settings = {"graph_width": 6, "layer": 1, "type_attention": True, "node_attention": True, "gate": True} | switches
    torch.manual_seed(0)
    layer = Infusion(Knowledge(graph, np.zeros(5), np.stack([0 * NEIGHBOURS, NEIGHBOURS], -1), settings), 8)
    torch.nn.init.normal_(layer.mix.weight)
    return layer


def run(layer, hidden, spans=SPANS):
    starts, lengths, entities = np.array(spans, np.int64).reshape(-1, 3).T
    return layer(hidden, Spans.of(starts, lengths), torch.tensor(entities))


def by_the_paper(layer, states, entity):
    attention, summary = layer.attention, layer.summary
    pooled = summary.score(states).squeeze(1).softmax(0) @ states
    mention = summary.norm(F.gelu(summary.map(pooled)))
    ids = [id for id in NEIGHBOURS[entity] if id != NONE]
    vectors, present = [layer.entities.weight[id] for id in ids], sorted({TYPES[id] for id in ids})
    of_type = dict.fromkeys(present, 1.0)
    if attention.by_type:
        sums = [sum(e for e, id in zip(vectors, ids, strict=True) if TYPES[id] == kind) for kind in present]
        scores = [attention.type_score((attention.type_mention(mention) + attention.type_sum(t)).tanh()) for t in sums]
        of_type = dict(zip(present, torch.cat(scores).softmax(0), strict=True))
    if attention.by_node:
        scores = [
            of_type[TYPES[id]] * attention.query(mention) @ attention.key(e) / 6**0.5
            for e, id in zip(vectors, ids, strict=True)
        ]
        shares = torch.stack(scores).softmax(0)
    elif attention.by_type:
        shares = [of_type[TYPES[id]] / sum(TYPES[other] == TYPES[id] for other in ids) for id in ids]
    else:
        shares = [1 / len(ids)] * len(ids)
    summed = sum(share * attention.value(e) for share, e in zip(shares, vectors, strict=True))
    fused = layer.fuse(torch.cat([attention.norm(summed + attention.feed(summed)), mention]))
    gates = [layer.gate(torch.cat([h, fused])).tanh() if layer.gate else 1 for h in states]
    return torch.stack([h + F.gelu(layer.mix(torch.cat([h, g * fused]))) for h, g in zip(states, gates, strict=True)])


@pytest.mark.parametrize(
    "off", [(), ("type_attention",), ("node_attention",), ("type_attention", "node_attention", "gate")]
)
def test_formulas_against_loops(off):
    layer, hidden = build(**dict.fromkeys(off, False)), torch.randn(10, 8)
    found = run(layer, hidden)
    for start, length, entity in SPANS:
        expected = by_the_paper(layer, hidden[start : start + length], entity)
        torch.testing.assert_close(found[start : start + length], expected, atol=1e-5, rtol=1e-4)


def test_padding_neighbours_and_other_tokens_are_untouched():
    layer, hidden = build(), torch.randn(10, 8)
    found = run(layer, hidden)
    assert (found != hidden).any(1).nonzero().flatten().tolist() == [1, 2, 3, 4, 6, 7]
    found.sum().backward()
    assert layer.entities.weight.grad.any(1).tolist() == [False, True, True, True, True]  # padding reads row 0
    assert torch.equal(run(layer, hidden, []), hidden)


@pytest.mark.parametrize(("kind", "sign"), [(2, 1), (3, -1)])
def test_product_matrix_scores_in_the_relations_space(kind, sign):
    maps, relations, summary, entity = torch.randn(2, 6, 4), torch.randn(2, 4), torch.randn(6), torch.randn(6)
    products = relation_products(maps, relations)
    whole = torch.cat([summary, torch.tensor([sign])]) @ products[1]
    expected = (summary @ maps[1] + sign * relations[1]) @ (entity @ maps[1])
    torch.testing.assert_close(whole @ F.pad(entity, (0, 1)), expected)
    query = NeighbourQuery(2, 6)
    query.products.data = products
    torch.testing.assert_close(
        query(summary[None], torch.tensor([0]), torch.tensor([kind]))[0] @ entity, expected / whole.norm()
    )
