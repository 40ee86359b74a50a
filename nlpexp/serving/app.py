"""The HTTP routes."""

import asyncio
import hmac
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from fastapi import Depends, FastAPI, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, JSONResponse, Response, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect

import nlpexp
from nlpexp.errors import UserError, suggest
from nlpexp.inference.explanations import explaining
from nlpexp.inference.predictor import Predictor
from nlpexp.pages.rendering import render
from nlpexp.serving.batching import Batcher, Busy
from nlpexp.serving.chat import ChatRequest, Reply, refusal
from nlpexp.serving.inputs import AUDIO_ENDINGS, Limits, parse_inputs
from nlpexp.serving.uploads import ENDINGS, read_upload
from nlpexp.tasks.protocols import Chatting, Explaining, Searchable
from nlpexp.training.inference import Predicted

if TYPE_CHECKING:
    from nlpexp.inference.index.index import Index

T = TypeVar("T")

MOST_RESULTS = 1000
BASE64_GROWTH = 4 / 3
SCRIPTS = ("api.js", "inputs.js", "answers.js", "code.js", "page.js")
LOCAL_NAMES = ["127.0.0.1", "localhost"]
REFUSALS: dict[int | str, dict[str, Any]] = {
    401: {"description": "The API key is missing or wrong."},
    404: {"description": "There is no such run."},
    413: {"description": "The body is too large."},
    422: {"description": "An input cannot be used; `detail` says which, and why."},
    429: {"description": "The queue is full."},
}


class Inputs(BaseModel):
    inputs: list[str | list[str] | dict[str, Any]]
    hotwords: list[str] | None = None


class Answer(BaseModel):
    predictions: list[dict[str, Any]]
    embeddings: list[list[float]] | None = None
    warnings: list[str] | None = None


class Found(BaseModel):
    results: list[dict[str, Any]]
    warnings: list[str] | None = None


def _response(content: dict[str, Any], found: Predicted) -> JSONResponse:
    return JSONResponse(content | ({"warnings": found.warnings} if found.warnings else {}))


def _index_of(predictor: Predictor) -> "Index | None":
    """If the model is an index's own copy."""
    if not isinstance(predictor.task, Searchable):
        return None
    from nlpexp.inference.index.index import Index, is_index

    folder = predictor.saved.folder.parent
    if predictor.saved.folder.name != "model" or not is_index(folder):
        return None
    len(index := Index(folder, predictor))  # so that the first query does not wait for the vectors
    return index


def _hears(predictor: Predictor) -> bool:
    return any(field.name == "audio" for field in predictor.task.fields)


def _describe(name: str, predictor: Predictor, searchable: bool, limits: Limits) -> dict[str, Any]:
    task = predictor.task
    return {
        "name": name,
        "task": task.name,
        "model": Path(predictor.saved.manifest["base"]["name"]).name,
        "adapter": predictor.saved.adapter.name,
        "fields": [field.name for field in task.fields if not field.target],
        "paired": getattr(task, "paired", False),
        "labels": task.describe().get("labels", []),
        "searchable": searchable,
        "explains": isinstance(task, Explaining),
        "endings": AUDIO_ENDINGS if _hears(predictor) else ENDINGS,
        "limits": asdict(limits),
    }


async def _body(request: Request, limit: float, *, in_base64: bool = False) -> bytes:
    """The limit is on the files as the user has them, so what base64 adds does not count."""
    body, most = bytearray(), limit * 1e6 * BASE64_GROWTH + 1000 if in_base64 else limit * 1e6
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > most:
                raise HTTPException(413, f"The body is above the limit of {limit:g} MB. Send less at once.")
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut short.") from None
    return bytes(body)


async def _unless_abandoned(request: Request, work: Future[T]) -> T:
    """Once the body is read, the only message left is that the client has gone."""
    answer, gone = asyncio.wrap_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answer, gone], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
        if not answer.done():
            raise HTTPException(400, "The client has hung up.")
        return answer.result()
    finally:
        gone.cancel()
        answer.cancel()  # and with it the work, unless that is done


def create_app(
    predictors: Mapping[str, Predictor], *, limits: Limits | None = None, api_key: str | None = None, local: bool = True
) -> FastAPI:
    """With `local`, other host names are refused, or a web page could get in by pointing its own name here."""
    limits = limits or Limits()
    batcher = Batcher(predictors, limits.max_queue)
    indexes = {name: index for name, one in predictors.items() if (index := _index_of(one)) is not None}
    runs = [_describe(name, predictor, name in indexes, limits) for name, predictor in predictors.items()]
    html = render(Path(__file__).with_name("page"), SCRIPTS)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await run_in_threadpool(batcher.close)

    async def require_key(
        given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    ) -> None:
        if api_key and not (given and hmac.compare_digest(given.credentials.encode(), api_key.encode())):
            raise HTTPException(
                401, "Send the API key as `Authorization: Bearer <key>`.", {"WWW-Authenticate": "Bearer"}
            )

    # FastAPI's own documentation pages load their scripts from another site.
    app = FastAPI(title="nlpexp", version=nlpexp.__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    guarded = [Depends(require_key)] if api_key else []
    if local:
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=LOCAL_NAMES)

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(html)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return {"status": "ok", "waiting": len(batcher)}

    @app.get("/runs", dependencies=guarded)
    async def list_runs() -> list[dict[str, Any]]:
        return runs

    body = {"requestBody": {"required": True, "content": {"application/json": {"schema": Inputs.model_json_schema()}}}}

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: HTTPException) -> JSONResponse:
        if request.url.path.startswith("/v1/"):
            status = 400 if error.status_code == 422 else error.status_code
            return JSONResponse(refusal(error.detail), status, error.headers)
        return JSONResponse({"detail": error.detail}, error.status_code, error.headers)

    @app.exception_handler(UserError)
    async def refuse_input(request: Request, error: UserError) -> JSONResponse:
        return await refuse(request, HTTPException(422, str(error)))

    @app.exception_handler(Busy)
    async def refuse_for_now(request: Request, _: Busy) -> JSONResponse:
        message = f"{limits.max_queue} requests are waiting. Try again."
        return await refuse(request, HTTPException(429, message, {"Retry-After": "1"}))

    def named(name: str) -> Predictor:
        if name not in predictors:
            raise HTTPException(404, f"There is no such run. {suggest(name[:100], predictors)}")
        return predictors[name]

    @asynccontextmanager
    async def answer_to(name: str, request: Request, **way: Any) -> AsyncIterator[Predicted]:
        audio = _hears(named(name))
        sent = await _body(request, limits.max_megabytes, in_base64=audio)
        inputs = await run_in_threadpool(parse_inputs, sent, limits, audio=audio)
        yield await _unless_abandoned(request, batcher.submit(name, inputs, **way))

    route: dict[str, Any] = {"dependencies": guarded, "responses": REFUSALS, "openapi_extra": body}

    @app.post("/runs/{name}/predict", response_model=Answer, **route)
    async def predict(name: str, request: Request, explain: bool = False) -> JSONResponse:
        """One prediction for each input, in order: the rows that `nlpexp predict` writes."""
        if explain:
            explaining(named(name).task)
        async with answer_to(name, request, explains=explain) as found:
            vectors = {} if found.vectors is None else {"embeddings": found.vectors.tolist()}
            return _response({"predictions": found.rows} | vectors, found)

    @app.post("/runs/{name}/align", response_model=Answer, **route)
    async def align(name: str, request: Request) -> JSONResponse:
        """For speech: the times of each input's own `text`, in the rows that `nlpexp align` writes."""
        async with answer_to(name, request, aligns=True) as found:
            return _response({"predictions": found.rows}, found)

    @app.post("/runs/{name}/search", response_model=Found, **route)
    async def search(name: str, request: Request, k: Annotated[int, Query(ge=1, le=MOST_RESULTS)] = 10) -> JSONResponse:
        """For an index: the `k` nearest notes of each input, in the rows that `nlpexp search` writes."""
        if name in predictors and name not in indexes:
            raise HTTPException(404, "This run is no index. Make one with nlpexp index, and serve its folder.")
        async with answer_to(name, request, embeds_only=True) as found:
            rows = () if found.vectors is None else indexes[name].rows_for(found.records, found.vectors, k)
            return _response({"results": await run_in_threadpool(lambda: list(rows))}, found)

    @app.post("/runs/{name}/read", dependencies=guarded, responses=REFUSALS)
    async def read(name: str, request: Request, file: Annotated[str, Query(max_length=255)]) -> JSONResponse:
        """The body is a file of texts with this name. Gives each row's `line`, and the `input` to send for it."""
        if _hears(predictor := named(name)):
            raise HTTPException(422, "This run takes recordings. Send each to predict.")
        content = await _body(request, limits.max_megabytes)
        return JSONResponse({"rows": await run_in_threadpool(read_upload, predictor, content, file, limits)})

    @app.get("/v1/models", dependencies=guarded)
    async def models() -> dict[str, Any]:
        """The runs that answer conversations, as OpenAI lists models."""
        names = [name for name, one in predictors.items() if isinstance(one.task, Chatting)]
        return {"object": "list", "data": [{"id": x, "object": "model", "created": 0, "owned_by": ""} for x in names]}

    @app.post("/v1/chat/completions", dependencies=guarded)
    async def chat(request: Request) -> Response:
        """OpenAI's chat completions, with a run's name as the `model`."""
        asked = ChatRequest.of(await _body(request, limits.max_megabytes), limits)
        if not isinstance(task := named(asked.model).task, Chatting):
            raise HTTPException(400, f"A run of task={task.name} does not chat. Choose one from /v1/models.")
        reply = Reply(asked)
        record = task.chat(asked.messages, asked.options(), asked.stops, reply.listen)
        reply.follow(work := batcher.submit(asked.model, asked.messages, records=[record]))
        if not asked.stream:
            found = await _unless_abandoned(request, work)
            return _response(reply.whole(found), found)
        try:
            await _unless_abandoned(request, reply.started)
        except HTTPException:
            work.cancel()
            raise
        if work.done():
            work.result()
        return StreamingResponse(reply.events(work), media_type="text/event-stream")

    return app
