"""What steers a causal model as it writes: the list of known tags, and the categories' prior."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from torch import Tensor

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
