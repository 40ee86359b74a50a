"""OpenAI's chat completions: what a request may ask for, and the shapes of its answer."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from nlpexp.errors import DataError, UserError
from nlpexp.serving.inputs import Limits, parse_json
from nlpexp.training.inference import Predicted

COLDEST = 1e-4  # below it, sampling is greedy decoding

Mark = Annotated[str, Field(min_length=1)]


class StreamOptions(BaseModel, extra="forbid"):
    include_usage: bool = False


class ChatRequest(BaseModel, extra="forbid"):
    model: str
    messages: Annotated[list[dict[str, Any]], Field(min_length=1)]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    seed: int | None = None
    stop: Mark | Annotated[list[Mark], Field(max_length=4)] | None = None
    user: str | None = None
    # Clients send these unasked. They pass with the value that changes nothing.
    n: Literal[1] | None = None
    frequency_penalty: Annotated[float, Field(ge=0, le=0)] | None = None
    presence_penalty: Annotated[float, Field(ge=0, le=0)] | None = None
    logprobs: Literal[False] | None = None

    @classmethod
    def of(cls, body: bytes, limits: Limits) -> "ChatRequest":
        given, size = parse_json(body)
        if size > limits.max_characters:
            raise DataError(f"The request is above the limit of {limits.max_characters:,} characters. Send less.")
        try:
            return cls.model_validate(given)
        except ValidationError as invalid:
            first = invalid.errors()[0]
            key = str(first["loc"][0])[:100] if first["loc"] else "The body"
            problem = "this server lacks it. Leave it out" if first["type"] == "extra_forbidden" else first["msg"]
            raise DataError(f"{key}: {problem}.") from None

    @property
    def stops(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop or []

    def options(self) -> dict[str, Any]:
        """For `Chatting.chat`. What the client leaves out follows the run."""
        seed = secrets.randbits(63) if self.seed is None else self.seed % 2**63
        options = {"max_new_tokens": self.max_completion_tokens or self.max_tokens}
        sampling: dict[str, Any] = {"do_sample": True, "temperature": self.temperature, "top_p": self.top_p}
        if self.temperature is None and self.top_p in (None, 1):
            sampling = {"seed": None if self.seed is None else seed}
        elif self.temperature is not None and self.temperature < COLDEST:
            sampling = {"do_sample": False}
        else:
            sampling["seed"] = seed
        return {key: value for key, value in (options | sampling).items() if value is not None}


def _settled(text: str, stops: Sequence[str]) -> str:
    """Without the end that later tokens may change: half a character, or the start of a stop text."""
    text = text.rstrip("\ufffd")
    starts = (at for at in range(max(0, len(text) - max(map(len, stops), default=0)), len(text)))
    return text[: next((at for at in starts if any(stop.startswith(text[at:]) for stop in stops)), None)].rstrip()


class Reply:
    """One request's answer. It is made on the server's loop, and `listen` is called on the models' thread."""

    def __init__(self, request: ChatRequest) -> None:
        self.request, self._loop = request, asyncio.get_running_loop()
        self._head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": request.model}
        self._text, self._changed, self._is_wanted = "", asyncio.Event(), True
        self.started: Future[None] = Future()
        """Done once the model writes, or the work has ended. Until then a refusal can still get its status."""

    def listen(self, text: str) -> bool:
        if self._is_wanted and self.request.stream:
            self._text = _settled(text, self.request.stops)
            self._loop.call_soon_threadsafe(self._wake)
        return self._is_wanted

    def _wake(self) -> None:
        self._changed.set()
        if not self.started.done():
            self.started.set_result(None)

    def follow(self, work: Future[Predicted]) -> None:
        def ended(_: Any) -> None:
            self._is_wanted = False
            self._loop.call_soon_threadsafe(self._wake)

        work.add_done_callback(ended)

    def whole(self, found: Predicted) -> dict[str, Any]:
        message = {"role": "assistant", "content": found.rows[0]["text"]}
        choice = {"index": 0, "message": message, "finish_reason": _reason(found)}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": _usage(found)}

    async def events(self, work: Future[Predicted]) -> AsyncIterator[str]:
        """Server-sent events, whose pieces join up to the text of `whole`."""
        sent = ""
        try:
            yield self._delta({"role": "assistant", "content": ""})
            while not work.done():
                await self._changed.wait()
                self._changed.clear()
                if len(text := self._text) > len(sent):  # a batch that is split for memory starts again
                    yield self._delta({"content": text[len(sent) :]})
                    sent = text
            found = work.result()
            if rest := found.rows[0]["text"][len(sent) :]:
                yield self._delta({"content": rest})
            yield self._delta({}, _reason(found), **({"warnings": found.warnings} if found.warnings else {}))
            if self.request.stream_options and self.request.stream_options.include_usage:
                yield self._chunk(choices=[], usage=_usage(found))
        except UserError as error:
            yield f"data: {json.dumps(refusal(str(error)))}\n\n"
        finally:
            work.cancel()
        yield "data: [DONE]\n\n"

    def _delta(self, delta: dict[str, str], reason: str | None = None, **more: Any) -> str:
        return self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": reason}], **more)

    def _chunk(self, **content: Any) -> str:
        return f"data: {json.dumps(self._head | {'object': 'chat.completion.chunk'} | content)}\n\n"


def refusal(message: str) -> dict[str, Any]:
    return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": None}}


def _reason(found: Predicted) -> str:
    return "stop" if found.rows[0]["finished"] else "length"


def _usage(found: Predicted) -> dict[str, int]:
    counts = {key: found.rows[0][key] for key in ("prompt_tokens", "completion_tokens")}
    return counts | {"total_tokens": sum(counts.values())}
