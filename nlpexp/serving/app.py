"""The HTTP routes."""

import asyncio
import hmac
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect

import nlpexp
from nlpexp.errors import UserError, suggest
from nlpexp.runs.predictor import Predictor
from nlpexp.serving.batching import Batcher, Busy
from nlpexp.serving.inputs import Limits, parse_inputs
from nlpexp.tasks.protocols import Checking
from nlpexp.training.inference import Predicted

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


class Answer(BaseModel):
    predictions: list[dict[str, Any]]
    embeddings: list[list[float]] | None = None


def _describe(name: str, predictor: Predictor) -> dict[str, Any]:
    task = predictor.task
    return {
        "name": name,
        "task": task.name,
        "model": Path(predictor.saved.manifest["base"]["name"]).name,
        "adapter": predictor.saved.adapter.name,
        "fields": [field.name for field in task.fields if not field.target],
        "paired": getattr(task, "paired", False),
        "labels": Checking.of(task).describe().get("labels", []),
    }


async def _body(request: Request, limit: float) -> bytes:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit * 1e6:
                raise HTTPException(413, f"The body is above the limit of {limit:g} MB. Send less at once.")
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut short.") from None
    return bytes(body)


async def _unless_abandoned(request: Request, work: Future[Predicted]) -> Predicted:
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
    runs = [_describe(name, predictor) for name, predictor in predictors.items()]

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
        return HTMLResponse(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return {"status": "ok", "waiting": len(batcher)}

    @app.get("/runs", dependencies=guarded)
    async def list_runs() -> list[dict[str, Any]]:
        return runs

    body = {"requestBody": {"required": True, "content": {"application/json": {"schema": Inputs.model_json_schema()}}}}

    @app.post(
        "/runs/{name}/predict", dependencies=guarded, response_model=Answer, responses=REFUSALS, openapi_extra=body
    )
    async def predict(name: str, request: Request) -> JSONResponse:
        """One prediction for each input, in order: the rows that `nlpexp predict` writes."""
        if name not in predictors:
            raise HTTPException(404, f"There is no such run. {suggest(name[:100], predictors)}")
        audio = any(field.name == "audio" for field in predictors[name].task.fields)
        try:
            inputs = await run_in_threadpool(
                parse_inputs, await _body(request, limits.max_megabytes), limits, audio=audio
            )
            found = await _unless_abandoned(request, batcher.submit(name, inputs))
        except UserError as error:
            raise HTTPException(422, str(error)) from None
        except Busy:
            raise HTTPException(
                429, f"{limits.max_queue} requests are waiting. Try again.", {"Retry-After": "1"}
            ) from None
        vectors = {} if found.vectors is None else {"embeddings": found.vectors.tolist()}
        return JSONResponse({"predictions": found.rows} | vectors)

    return app
