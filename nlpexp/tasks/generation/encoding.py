"""Records to examples.

An example has `ids` to run, with the `targets` that should follow its `positions`. A record's last example also has the
`prompt` that prediction continues.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nlpexp.data.cache import Example
from nlpexp.data.findings import Findings
from nlpexp.errors import DataError
from nlpexp.tasks.generation.prompts import Prompts, beside_answer, shortened
from nlpexp.tasks.generation.records import Exchange
from nlpexp.tasks.windows import even_parts

LEAST_PROMPT = 16  # tokens beside an answer
LONG_PROMPT = "Prompts that leave no room for their answer in task.max_length lose their middle"
LONG_ANSWER = "Answers that do not fit in task.max_length are left out of the loss, and not cut; raise it"


@dataclass
class Part:
    ids: list[int]
    positions: list[int]
    targets: list[int]


@dataclass
class Encoder:
    prompts: Prompts
    limit: int
    window: int
    """Of plain text."""
    new_tokens: int

    def fits(self, record: Exchange) -> bool:
        """Whether each of its references can be learned whole."""
        return all(self._fits(*self._pair(record, len(record.turns), answer)) for answer in record.answers)

    def encode(self, record: Exchange, findings: Findings) -> Iterator[Example]:
        """The loss is that of its first reference."""
        wishes = record.wishes
        new_tokens = wishes.options.get("max_new_tokens", self.new_tokens) if wishes else self.new_tokens
        try:
            whole = self.prompts.prompt(record.turns)
        except DataError as error:
            raise DataError(f"{record.place}: {error}") from error
        room = beside_answer(self.limit, new_tokens)
        if self.prompts.template:
            prompt, parts = shortened(whole, room), self._turns(record, findings) if record.labelled else []
            if len(whole) > room:
                findings.add("truncated", record.place, LONG_PROMPT)
        else:
            room = min(room, self.window)
            prompt, parts = whole[-room:], self._windows(whole, record, findings) if record.labelled else []
            if len(whole) > room and not parts:
                findings.add("truncated", record.place, "Of a text above task.max_length, only the end is continued")
        new_tokens = min(new_tokens, self.limit - len(prompt))
        for number, part in enumerate(parts or [Part([], [], [])], 1):
            arrays = vars(part) | {"prompt": prompt if number >= len(parts) else []}
            # What is only written has no length yet, and is counted at half its allowance.
            example = {"length": len(part.ids) or len(prompt) + new_tokens // 2, "new_tokens": new_tokens}
            example |= {name: np.array(values, np.int32) for name, values in arrays.items()}
            yield example | ({"wishes": wishes} if wishes else {})

    def _fits(self, prompt: list[int], answer: list[int]) -> bool:
        return len(answer) - 1 + min(len(prompt), LEAST_PROMPT) <= self.limit

    def _pair(self, record: Exchange, turn: int, answer: str) -> tuple[list[int], list[int]]:
        try:
            return self.prompts.pair(record.turns[:turn], answer)
        except DataError as error:
            raise DataError(f"{record.place}: {error}") from error

    def _turns(self, record: Exchange, findings: Findings) -> list[Part]:
        """Each answer follows the very prompt that would ask for it. Those that extend one another run as one."""
        answers = {at: turn["content"] for at, turn in enumerate(record.turns) if at and turn["role"] == "assistant"}
        parts: list[Part] = []
        for turn, text in (answers | {len(record.turns): record.answers[0]}).items():
            whole, answer = self._pair(record, turn, text)
            if not self._fits(whole, answer):
                findings.add("long_answers", record.place, LONG_ANSWER)
                continue
            prompt = shortened(whole, self.limit - len(answer) + 1)
            if len(prompt) < len(whole) and len(whole) <= beside_answer(self.limit, self.new_tokens):
                findings.add("truncated", record.place, LONG_PROMPT)
            part = Part(prompt + answer[:-1], list(range(len(prompt) - 1, len(prompt) + len(answer) - 1)), answer)
            if parts and prompt[: len(parts[-1].ids)] == parts[-1].ids:
                earlier = parts.pop()
                part = Part(part.ids, earlier.positions + part.positions, earlier.targets + part.targets)
            parts.append(part)
        return parts

    def _windows(self, ids: list[int], record: Exchange, findings: Findings) -> list[Part]:
        if len(ids) > self.window:
            findings.add("windowed", record.place, "Long texts are read in parts")
        following = [*ids[1:], self.prompts.end]
        spans = even_parts(len(ids), self.window, np.arange(len(ids)))
        return [Part(ids[start:stop], list(range(stop - start)), following[start:stop]) for start, stop in spans]
