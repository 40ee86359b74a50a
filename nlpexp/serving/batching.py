"""One thread runs the models, and shares its time fairly.

Small requests for one run that wait together go through it together, in one go. Large ones take turns, a micro-batch
each, and all small ones that have come in go between any two turns.
"""

import json
import threading
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nlpexp.data.findings import Findings
from nlpexp.data.rows import Record
from nlpexp.inference.explanations import MOST_TRIED
from nlpexp.inference.predictor import Predictor
from nlpexp.tasks.protocols import Pooled
from nlpexp.tasks.shapes import Prediction
from nlpexp.training.inference import Predicted

# For telling a request's size before it is encoded.
BYTES_A_TOKEN = 3
SAMPLES_A_FRAME = 320
TOKENS_AN_INPUT = 8

Steps = Generator[None, None, None]


class Busy(Exception):
    """The queue is full."""


@dataclass(eq=False)
class _Request:
    run: str
    inputs: Sequence[Any]
    tokens: float
    embeds_only: bool = False
    aligns: bool = False
    explains: bool = False
    answer: Future[Predicted] = field(default_factory=Future)
    """It stays pending until the end, so that its client can cancel it at any time."""
    records: list[Record] = field(default_factory=list)
    read_as: Sequence[Record] = ()
    """What the model gets of them."""

    def finish(self, result: Predicted | Exception) -> None:
        with suppress(InvalidStateError):
            self.answer.set_exception(result) if isinstance(result, Exception) else self.answer.set_result(result)


def _tokens(inputs: Sequence[Any]) -> float:
    arrays: list[Any] = []
    text = json.dumps(inputs, ensure_ascii=False, default=arrays.append).encode(errors="replace")
    samples = sum(np.size(array) for array in arrays)
    return TOKENS_AN_INPUT * len(inputs) + len(text) / BYTES_A_TOKEN + samples / SAMPLES_A_FRAME


class Batcher:
    def __init__(self, predictors: Mapping[str, Predictor], max_queue: int) -> None:
        self.predictors, self._max_queue = predictors, max_queue
        self._waiting: list[_Request] = []
        self._large: deque[tuple[_Request, Steps]] = deque()
        self._changed, self._closed = threading.Condition(), False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def __len__(self) -> int:
        with self._changed:
            return sum(not other.answer.done() for other in (*self._waiting, *(request for request, _ in self._large)))

    def submit(
        self,
        run: str,
        inputs: Sequence[Any],
        *,
        embeds_only: bool = False,
        aligns: bool = False,
        explains: bool = False,
        records: Sequence[Record] = (),
    ) -> Future[Predicted]:
        """Cancelling the result drops the work, at the end of the micro-batch at hand.

        `records` are the inputs, where the caller has read them.
        """
        request = _Request(
            run, inputs, _tokens(inputs) * (MOST_TRIED if explains else 1), embeds_only, aligns, explains
        )
        request.records = list(records)
        with self._changed:
            if len(self) >= self._max_queue:
                raise Busy
            self._waiting = [other for other in self._waiting if not other.answer.done()] + [request]
            self._changed.notify()
        return request.answer

    def close(self) -> None:
        """After the requests that wait."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._large or self._closed)
                if not self._waiting and not self._large:
                    return
                arrived = list(self._waiting)
            for group in self._groups(arrived):
                steps = _answer(self.predictors[group[0].run], group)
                with self._changed:
                    self._waiting = [other for other in self._waiting if other not in group]
                    if group[0].tokens > self._room(group[0]):
                        self._large.append((group[0], steps))
                        continue
                deque(steps, maxlen=0)
            if self._large:
                self._give_a_turn()

    def _room(self, request: _Request) -> int:
        """A CTC model that runs a clip at a time has a micro-batch of 1."""
        return max(self.predictors[request.run].inference.max_tokens, 256)

    def _groups(self, requests: Sequence[_Request]) -> list[list[_Request]]:
        """Each fits in about one micro-batch, or is one large request. No one waits for company."""
        groups: list[list[_Request]] = []
        for request in requests:
            fitting = (
                group
                for group in groups
                if (group[0].run, group[0].explains) == (request.run, request.explains)
                and request.tokens + sum(other.tokens for other in group) <= self._room(request)
            )
            if group := next(fitting, None):
                group.append(request)
            else:
                groups.append([request])
        return groups

    def _give_a_turn(self) -> None:
        request, steps = self._large[0]
        if not request.answer.done():
            next(steps, None)
        with self._changed:
            self._large.popleft() if request.answer.done() else self._large.rotate(-1)


def _read(predictor: Predictor, request: _Request) -> bool:
    try:
        if not request.records:
            tables = predictor.tables_of(request.inputs, may_name_files=False)
            request.records = list(predictor.read(tables, Findings()))
        predictor.task.inspect(request.records, Findings())
        if request.aligns:
            request.records = [predictor.aligner.to_align(record, segments=False) for record in request.records]
    except Exception as error:
        request.finish(error)
        return False
    if request.embeds_only:
        for record in request.records:
            record.context = True
    request.read_as = predictor.queries(request.records) if request.embeds_only else request.records
    if not request.records:
        request.finish(Predicted([], []))
    return bool(request.records)


def _related(predictor: Predictor, request: _Request, rows: list[Prediction]) -> Predicted:
    if request.embeds_only and isinstance(predictor.task, Pooled):
        return Predicted(request.records, [], predictor.task.relate(request.records, rows))
    return Predicted.related(predictor.task, request.records, rows)


def _warnings(predictor: Predictor, request: _Request) -> list[str]:
    deque(predictor.task.encode(request.read_as, findings := Findings()), maxlen=0)
    return list(map(str, findings.entries()))


def _answer(predictor: Predictor, group: Sequence[_Request]) -> Steps:
    """At its end every request of the group is finished."""
    group = [request for request in group if not request.answer.done() and _read(predictor, request)]
    try:
        records = [record for request in group for record in request.read_as]
        findings = Findings()
        rows = iter((yield from predictor.steps(records, findings, explain=group[0].explains)) if records else ())
        # Inputs are related within their own request only: one user's notes are not another's neighbours.
        parts: list[list[Prediction]] = [[next(rows) for _ in request.records] for request in group]
        answers = [_related(predictor, request, part) for request, part in zip(group, parts, strict=True)]
        if found := list(map(str, findings.entries())):  # a request must not hear of another's inputs
            for request, answer in zip(group, answers, strict=True):
                answer.warnings = found if len(group) == 1 else _warnings(predictor, request)
    except Exception as error:
        if len(group) == 1:
            group[0].finish(error)
        else:
            for request in group:  # alone, so that only the request at fault fails
                yield from _answer(predictor, [request])
        return
    for request, answer in zip(group, answers, strict=True):
        request.finish(answer)
