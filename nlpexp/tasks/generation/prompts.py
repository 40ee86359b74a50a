"""Turns to tokens, through a chat template, and tokens back to an answer. An export's example carries this along."""

import re
from collections.abc import Sequence
from datetime import date
from typing import Any

from nlpexp.errors import ConfigError, DataError
from nlpexp.tasks.frame import pieces_of
from nlpexp.tasks.generation.records import Turn

PLAIN = (
    "{% for turn in messages %}{{ turn.role | capitalize }}: {{ turn.content }}{{ '\\n\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
NEXT_TURN = "\nUser:"  # where a model that has not learned its end token goes on, under the plain template
QUOTE = "\ufdd0"  # Unicode keeps this code for a program's own use
SOME_DAY = date(2024, 7, 26)  # for templates that tell the date: a prompt must not change overnight


def opening_of(tokenizer: Any) -> list[int]:
    """The token that starts a text, if the tokenizer adds one."""
    return [id for id in tokenizer("a")["input_ids"][:1] if id == tokenizer.bos_token_id]


def plain_template(tokenizer: Any) -> str:
    return "{{ bos_token }}" * len(opening_of(tokenizer)) + PLAIN


def shortened(ids: list[int], room: int) -> list[int]:
    """The middle gives way: the template's marks, the instruction and the question lie at the ends."""
    return ids if len(ids) <= room else ids[: room // 2] + ids[len(ids) - (room - room // 2) :]


def beside_answer(limit: int, new_tokens: int) -> int:
    """The tokens that a prompt may keep. Against a long one, the answer keeps up to half of all."""
    return limit - min(new_tokens, limit // 2)


class Prompts:
    """Without a template, an input is a text to continue."""

    def __init__(self, tokenizer: Any, template: str | None) -> None:
        self.tokenizer, self.template = tokenizer, template
        specials = {token.content: id for id, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._special = re.compile("|".join(map(re.escape, sorted(specials, key=len, reverse=True))) or "(?!)")
        self.end, self._lead = tokenizer.eos_token_id, ""
        if template:
            asked = [{"role": "user", "content": "?"}]
            prompt = self._render(asked, opens_answer=True)
            before, found, after = self._render([*asked, {"role": "assistant", "content": QUOTE}]).partition(QUOTE)
            if not found:
                raise ConfigError("The chat template leaves out the assistant's turns. Set task.template=plain.")
            self._lead = before[len(prompt) :] if before.startswith(prompt) else ""
            if closing := self._special.match(after.lstrip()):
                self.end = specials[closing[0]]
        if self.end is None:
            raise ConfigError("The tokenizer has no token to end an answer with. Choose another model.")
        self.ends: list[int] = sorted({self.end, tokenizer.eos_token_id} - {None})
        self._opening = opening_of(tokenizer) or [self.end]

    def _render(self, turns: Sequence[Turn], *, opens_answer: bool = False) -> str:
        """transformers runs the template in Jinja's sandbox."""
        options = {"add_generation_prompt": opens_answer, "enable_thinking": False, "strftime_now": SOME_DAY.strftime}
        try:
            return self.tokenizer.apply_chat_template(turns, chat_template=self.template, tokenize=False, **options)
        except Exception as error:  # a template may raise anything
            raise DataError(
                f"the chat template fails ({error!s:.200}). Mend that, or set task.template=plain."
            ) from error

    def _quoted(self, text: str) -> str:
        return self._special.sub(rf"{QUOTE}\g<0>{QUOTE}", text.replace(QUOTE, ""))

    def _ids(self, text: str) -> list[int]:
        """The template's special tokens count as such. Those that a turn spells are quoted, and stay text."""
        ids = []
        for number, part in enumerate(text.split(QUOTE)):
            options = {"add_special_tokens": False, "split_special_tokens": bool(number % 2), "verbose": False}
            ids += self.tokenizer(part, **options)["input_ids"]
        return ids

    def _prompt_text(self, turns: Sequence[Turn]) -> str:
        quoted = [turn | {"content": self._quoted(turn["content"])} for turn in turns]
        return self._render(quoted, opens_answer=True) + self._lead.rstrip(" ")

    def prompt(self, turns: Sequence[Turn]) -> list[int]:
        if not self.template:
            return self._opening + pieces_of(self.tokenizer, [turns[-1]["content"]])[0]
        return self._ids(self._prompt_text(turns))

    def pair(self, turns: Sequence[Turn], answer: str) -> tuple[list[int], list[int]]:
        """The prompt, and the answer with its end token. A space between them goes with the answer's first word."""
        before, after = self._prompt_text(turns), " " * self._lead.endswith(" ") + self._quoted(answer)
        prompt, whole = self._ids(before), self._ids(before + after)
        return prompt, [*(whole[len(prompt) :] if whole[: len(prompt)] == prompt else self._ids(after)), self.end]

    def read(self, ids: Sequence[int], stop: Sequence[str] = ()) -> tuple[str, int, bool]:
        """What was written, in how many tokens, and whether it came to an end."""
        count = next((place for place, id in enumerate(ids) if id in self.ends), len(ids))
        text = self.tokenizer.decode(ids[:count], skip_special_tokens=True, clean_up_tokenization_spaces=False)
        cuts = [text.index(mark) for mark in stop if mark in text]
        text = text[: min(cuts, default=len(text))]
        return text.strip() if self.template else text, count + (count < len(ids)), bool(cuts) or count < len(ids)
