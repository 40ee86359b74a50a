"""One thread runs the models. Requests for one run that wait together go through it together."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from nlpexp.data.findings import Findings
from nlpexp.data.rows import Record
from nlpexp.runs.predictor import Predictor
from nlpexp.tasks.base import Prediction
from nlpexp.tasks.protocols import Checking
from nlpexp.training.inference import Predicted

BATCH_INPUTS = 256


class Busy(Exception):
    """The queue is full."""


@dataclass(eq=False)
class _Request:
    run: str
    inputs: Sequence[Any]
    answer: Future[Predicted] = field(default_factory=Future)
    records: list[Record] = field(default_factory=list)


class Batcher:
    def __init__(self, predictors: Mapping[str, Predictor], max_queue: int) -> None:
        self.predictors, self._max_queue = predictors, max_queue
        self._waiting: list[_Request] = []
        self._changed, self._closed = threading.Condition(), False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def __len__(self) -> int:
        return len(self._waiting)

    def submit(self, run: str, inputs: Sequence[Any]) -> Future[Predicted]:
        with self._changed:
            if len(self) >= self._max_queue:
                raise Busy
            self._waiting.append(request := _Request(run, inputs))
            self._changed.notify()
        return request.answer

    def close(self) -> None:
        """After the requests that wait."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while group := self._next_group():
            predictor = self.predictors[group[0].run]
            read = [own for own in group if own.answer.set_running_or_notify_cancel() and _read(predictor, own)]
            _answer(predictor, read)

    def _next_group(self) -> list[_Request]:
        """The oldest request, and those behind it for the same run. No one waits for company."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            group, size = self._waiting[:1], 0
            for request in self._waiting[1:]:
                if request.run == group[0].run and (size := size + len(request.inputs)) <= BATCH_INPUTS:
                    group.append(request)
            self._waiting = [request for request in self._waiting if request not in group]
            return group


def _read(predictor: Predictor, request: _Request) -> bool:
    try:
        request.records = list(predictor.read(predictor.tables_of(request.inputs, may_name_files=False), Findings()))
        Checking.of(predictor.task).inspect(request.records, Findings())
    except Exception as error:
        request.answer.set_exception(error)
        return False
    if not request.records:
        request.answer.set_result(Predicted([], []))
    return bool(request.records)


def _answer(predictor: Predictor, group: Sequence[_Request]) -> None:
    try:
        records = [record for request in group for record in request.records]
        rows = iter(predictor.decode(records, Findings()) if records else ())
        # Inputs are related within their own request only: one user's notes are not another's neighbours.
        parts: list[list[Prediction]] = [[next(rows) for _ in request.records] for request in group]
        answers = [Predicted.related(predictor.task, own.records, part) for own, part in zip(group, parts, strict=True)]
    except Exception as error:
        if len(group) == 1:
            group[0].answer.set_exception(error)
        for request in group if len(group) > 1 else ():  # alone, so that only the request at fault fails
            _answer(predictor, [request])
        return
    for request, answer in zip(group, answers, strict=True):
        request.answer.set_result(answer)
