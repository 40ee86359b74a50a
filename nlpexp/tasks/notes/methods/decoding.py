"""How a causal model writes its answers: within the known categories and tags, and under the categories' prior."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from nlpexp.errors import ConfigError
from nlpexp.tasks.frame import pieces_of
from nlpexp.tasks.notes.labels import log_odds
from nlpexp.tasks.notes.prompts import Prompts

Ids = tuple[int, ...]


class Trie:
    def __init__(self, names: Mapping[Ids, str]) -> None:
        self.names = names
        self.next: dict[Ids, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        """After some tokens: each that may follow, with the names that it leads to."""
        for ids, name in names.items():
            for index, id in enumerate(ids):
                self.next[ids[:index]][id].add(name)


class TagList:
    """Answers of `count` known tags, none of them twice."""

    def __init__(self, prompts: Prompts, tags: Sequence[str], count: int) -> None:
        wording, self._end = prompts.wording, prompts.tokenizer.eos_token_id
        *spelt, joint, stop = pieces_of(
            prompts.tokenizer, [*(wording.lead + tag for tag in tags), wording.joint.strip(), wording.stop]
        )
        self._inner, self._last = (
            Trie({(*ids, *ending): tag for ids, tag in zip(spelt, tags, strict=True)})
            for ending in (joint, [*stop, self._end])
        )
        self._count = min(count, len(self._inner.names))

    def _trie(self, written: int) -> Trie:
        return self._last if written + 1 >= self._count else self._inner

    def read(self, ids: Sequence[int]) -> tuple[list[str], Ids]:
        """The whole tags, and the tokens after them."""
        tags, rest = list[str](), tuple[int, ...]()
        for id in ids:
            rest += (id,)
            if len(tags) < self._count and (tag := self._trie(len(tags)).names.get(rest)):
                tags, rest = [*tags, tag], ()
        return tags, rest

    def allowed(self, _row: int, so_far: Tensor) -> list[int]:
        tags, rest = self.read(so_far.tolist())
        ways, used = self._trie(len(tags)).next.get(rest, {}) if len(tags) < self._count else {}, set(tags)
        return [id for id, reached in ways.items() if not reached <= used] or [self._end]


class CategoryPrior:
    """A logits processor for transformers. Over a whole answer, its additions come to that category's log-odds."""

    def __init__(self, answers: Mapping[Ids, str], shifts: Mapping[str, Sequence[float]]) -> None:
        self._added = {}
        for before, ways in Trie(answers).next.items():
            so_far = log_odds(shifts, sorted(set().union(*ways.values())))
            self._added[before] = {id: log_odds(shifts, sorted(names)) - so_far for id, names in ways.items()}

    def __call__(self, written: Tensor, logits: Tensor) -> Tensor:
        logits = logits.clone()
        for row, ids in zip(logits, written.tolist(), strict=True):
            if added := self._added.get(tuple(ids)):
                row[list(added)] += row.new_tensor(list(added.values()))
        return logits


@dataclass
class AnswerDecoder:
    """Its fields but the first are JSON."""

    prompts: Prompts
    options: dict[str, Any]
    """Of transformers' `generate`."""
    categories: Sequence[str]
    constrains_categories: bool
    shifts: Mapping[str, Sequence[float]]
    known_tags: Sequence[str]
    """Without any, tags are written freely."""
    tag_count: int

    def __post_init__(self) -> None:
        self._end = self.prompts.tokenizer.eos_token_id
        self._options = self.options | {"eos_token_id": self._end, "pad_token_id": self._end}
        self._categories = Trie({self._answer(name): name for name in self.categories})
        self._prior = CategoryPrior(self._categories.names, self.shifts) if self.shifts else None
        self._tag_list = TagList(self.prompts, self.known_tags, self.tag_count) if self.known_tags else None

    def _answer(self, category: str) -> Ids:
        if len(ids := self.prompts.answer([category])) > self.prompts.answer_tokens:
            raise ConfigError(f"The category {category!r:.60} takes {len(ids)} tokens. Raise task.max_new_tokens.")
        return tuple(ids)

    def category_options(self) -> dict[str, Any]:
        rule: dict[str, Any] = {"logits_processor": [self._prior]} if self._prior else {}
        if self.constrains_categories:
            rule["prefix_allowed_tokens_fn"] = self._allowed
        return self._options | rule

    def tag_options(self) -> dict[str, Any]:
        return self._options | ({"prefix_allowed_tokens_fn": self._tag_list.allowed} if self._tag_list else {})

    def _allowed(self, _row: int, so_far: Tensor) -> list[int]:
        return sorted(self._categories.next.get(tuple(so_far.tolist()), {self._end}))

    def _ended(self, ids: list[int]) -> list[int]:
        return ids[: ids.index(self._end) + 1] if self._end in ids else ids

    def category(self, ids: list[int]) -> str:
        return self._categories.names.get(tuple(self._ended(ids))) or self.prompts.read_answer(self._ended(ids))

    def tags(self, ids: list[int]) -> list[str]:
        if self._tag_list:
            return self._tag_list.read(ids)[0]
        parts = self.prompts.read_answer(self._ended(ids)).split(self.prompts.wording.joint.strip())
        if self._end not in ids:  # max_new_tokens cut the last tag short, perhaps within a character
            parts = parts[:-1] or [parts[0].rstrip("\ufffd")]
        return list(dict.fromkeys(part.strip() for part in parts if part.strip()))
