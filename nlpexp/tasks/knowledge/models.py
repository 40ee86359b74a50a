"""The loss terms, and the ranking of neighbours."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlpexp.models.backbone import Backbone
from nlpexp.models.inserts.infusion import Spans, Summary
from nlpexp.models.tokens import Tokens
from nlpexp.tasks.base import TaskModel
from nlpexp.tasks.knowledge.batches import PLACES, Masked, Questions
from nlpexp.tasks.knowledge.neighbours import Neighbours
from nlpexp.tasks.knowledge.settings import KnowledgeSettings

NEW = "new"
BLOCK_SCORES = 2**24


def relation_products(maps: Tensor, relations: Tensor) -> Tensor:
    """`P_r = S_r S_r^T` for `S_r`, the map stacked on the vector: `[s, d] P_r [e, 0] = (s M + d v) . (e M)`."""
    stacked = torch.cat([maps, relations[:, None]], 1)
    return stacked @ stacked.transpose(1, 2)


class NeighbourQuery(nn.Module):
    def __init__(self, relations: int, width: int) -> None:
        super().__init__()
        self.products = nn.Parameter(torch.zeros(relations, width + 1, width + 1))

    def forward(self, summaries: Tensor, asking: Tensor, kinds: Tensor) -> Tensor:
        """`[s, d] P_r` at unit length, without the last number, which meets the 0 of `[e, 0]`."""
        relations, signs = kinds // 2, 1 - 2 * (kinds % 2)
        every = torch.einsum("md,rde->mre", summaries, self.products[:, :-1]).flatten(0, 1)
        queries = every.index_select(0, asking * len(self.products) + relations)
        queries = queries + signs[:, None] * self.products[:, -1].index_select(0, relations)
        return F.normalize(queries.float(), dim=-1)[:, :-1]


class MentionTarget(nn.Module):
    """`Summary`'s formula with weights that never move: a mean, and a fixed random map.

    Stopping the gradient is not enough. A target that shares the summary's weights follows it towards a constant.
    """

    map: Tensor

    def __init__(self, width: int, graph_width: int) -> None:
        super().__init__()
        drawn = np.random.RandomState(0).randn(graph_width, width)  # NumPy never changes this stream, so none is saved
        self.register_buffer("map", torch.tensor(drawn, dtype=torch.float32), persistent=False)

    def forward(self, embedded: Tensor, real: Tensor) -> Tensor:
        with torch.autocast(embedded.device.type, enabled=False):
            means = (embedded.float() * real[..., None]).sum(1) / real.sum(1, keepdim=True)
            return F.layer_norm(F.gelu(means @ self.map.float().T), (len(self.map),))


@dataclass
class Outputs:
    items: dict[str, tuple[np.ndarray, np.ndarray]]
    """For each term and accuracy, its values and the example that each comes from."""
    answers: dict[int, list[Any]]
    """For each mention of the batch, what `Neighbours.judge` says of each kind of edge."""
    losses: Tensor


class Pretrainer(TaskModel):
    def __init__(
        self, backbone: Backbone, settings: KnowledgeSettings, neighbours: Neighbours | None, types: int
    ) -> None:
        super().__init__()
        terms, graph_width = settings.terms, settings.graph_width
        self.backbone, self.terms, self.neighbours, self.scale = backbone, terms, neighbours, settings.cosine_scale
        width, self.heads = backbone.model.config.hidden_size, nn.ModuleDict()
        for insert in backbone.inserts.values():
            insert.requires_grad_(True)
        if "order" in terms:
            self.heads["order"] = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 2))
        if {"mention", "neighbour"} & set(terms):
            self.heads["summary"] = Summary(width, graph_width)
        if "mention" in terms:
            self.heads["target"] = MentionTarget(backbone.model.get_input_embeddings().embedding_dim, graph_width)
        if "neighbour" in terms and neighbours:
            self.heads["query"] = NeighbourQuery(len(neighbours.graph.relations), graph_width)
            if not backbone.inserts:
                self.heads["entities"] = nn.Embedding(len(neighbours.graph.entities), graph_width)
        if "tag" in terms:
            self.heads["tag"] = nn.Linear(width, 1 + PLACES * types)

    @property
    def entities(self) -> Any:
        return getattr(self.backbone.inserts.get("infusion", self.heads), "entities", None)

    @torch.no_grad()
    def start_from(self, vectors: Mapping[str, np.ndarray]) -> None:
        entities, relations, maps = (torch.tensor(vectors[name]) for name in ("entities", "relations", "maps"))
        self.entities.weight.copy_(entities)
        if "query" in self.heads:
            self.get_parameter("heads.query.products").copy_(relation_products(maps, relations))

    def group_of(self, name: str) -> str:
        return NEW if name.startswith(("heads.", "backbone.infusion.")) else ""

    def _run(self, tokens: Tokens, masked: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
        """Vocabulary logits at `masked` alone, and the last hidden states at `others`."""
        kept = []

        def divert(hidden: Tensor) -> Tensor:
            kept.append(hidden[0, len(masked) :])
            return hidden[:, : len(masked)]

        return self.backbone(tokens, torch.cat([masked, others]), divert), kept[0]

    def _items(self, batch: Masked) -> dict[str, Tensor]:
        """Each term's loss for each of its items, and whether the item was right."""
        others = [batch.firsts, batch.mention_positions, batch.tag_positions]
        logits, states = self._run(batch.tokens, batch.positions, torch.cat(others))
        firsts, states, tagged = states.split(list(map(len, others)))
        items, choices = {}, {"token": (logits, batch.targets)}
        if "order" in self.terms:
            choices["order"] = self.heads["order"](firsts), batch.swapped
        if "tag" in self.terms:
            choices["tag"] = self.heads["tag"](tagged), batch.tags
        if "summary" in self.heads:
            spans, count = batch.mention_spans, batch.hidden
            summaries = self.heads["summary"](spans.gather(states), spans.real)
            if "mention" in self.terms:
                wanted = self._mention_targets(batch.hidden_ids, Spans(spans.rows[:count], spans.real[:count]))
                items["mention"] = (summaries[:count].float() - wanted).square().mean(-1)
            if "neighbour" in self.terms:
                queries = self.heads["query"](summaries[count:], batch.asking, batch.kinds)
                cosines = (queries[:, None] * F.normalize(self.entities(batch.candidates), dim=-1)).sum(-1)
                choices["neighbour"] = self.scale * cosines + batch.corrections, torch.zeros_like(batch.kinds)
        for term, (scores, targets) in choices.items():
            items[term] = F.cross_entropy(scores.float(), targets, reduction="none")
            items[f"{term}_accuracy"] = (scores.argmax(1) == targets).float()
        return items

    @torch.no_grad()
    def _mention_targets(self, ids: Tensor, spans: Spans) -> Tensor:
        return self.heads["target"](spans.gather(self.backbone.model.get_input_embeddings()(ids)), spans.real)

    def losses(self, batch: Masked) -> dict[str, Tensor]:
        return {name: values.sum() for name, values in self._items(batch).items()}

    def outputs(self, batch: Masked, questions: Questions | None, plain: Masked | None = None) -> Outputs:
        """`plain` gives the terms that need no graph."""
        values, items = {}, {}
        for masked in filter(None, (batch, plain)):
            for name, found in self._items(masked).items():
                if (term := name.removesuffix("_accuracy")) in ("token", "order") or masked is batch:
                    values[name] = found.cpu()
                    items[name] = values[name].numpy(), masked.owners[term]
        return Outputs(items, self._answer(questions) if questions else {}, torch.cat([values[t] for t in self.terms]))

    def _answer(self, questions: Questions) -> dict[int, list[Any]]:
        assert self.neighbours is not None
        states = self._run(questions.tokens, questions.positions[:0], questions.positions)[1]
        summaries = self.heads["summary"](questions.spans.gather(states), questions.spans.real)
        asking, _, kinds = torch.tensor(questions.asked, dtype=torch.long, device=states.device).view(-1, 3).T
        queries = self.heads["query"](summaries, asking, kinds)
        vectors = F.normalize(self.entities(torch.arange(self.entities.num_embeddings, device=states.device)), dim=-1)
        blocks = queries.split(max(1, BLOCK_SCORES // len(vectors)))
        rows = (row for block in blocks for row in (block @ vectors.T).float().cpu().numpy())
        answers: dict[int, list[Any]] = {}
        for (mention, entity, kind), scores in zip(questions.asked, rows, strict=True):
            answers.setdefault(mention, []).append(self.neighbours.judge(entity, kind, scores))
        return answers
