"""The HTTP interface. It takes uploads, holds them in memory unless it records, and names the model in every answer."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException

from mrdf.core.errors import InputError
from mrdf.registry.registered_predictor import Predictor
from mrdf.service import guard, pictures, uploads
from mrdf.service.answers import Answer
from mrdf.service.guard import Refusal
from mrdf.service.observability import AccessLog, Metrics
from mrdf.service.recorder import Recorder
from mrdf.service.room_routes import decision_routes, worklist_routes
from mrdf.service.worklist import Worklist

WORKERS = 2
PAGE = Path(__file__).with_name("page")
HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data: blob:; "
    "style-src 'self'; frame-ancestors 'none'",
}


def create_app(
    get_predictor: Callable[[], Predictor],
    token: str | None = None,
    recorder: Recorder | None = None,
    worklist: Worklist | None = None,
    access_log: AccessLog | None = None,
) -> FastAPI:
    """`get_predictor` gives the model to serve. A request keeps the one that it started with."""
    recorder, workers, inbox, metrics = recorder or Recorder(), CapacityLimiter(WORKERS), uploads.Uploads(), Metrics()
    metrics.arriving.set_function(lambda: len(inbox.arriving))
    metrics.waiting.set_function(lambda: inbox.waiting)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with worklist.scoring(metrics.count_case) if worklist else nullcontext():
            yield

    # FastAPI's own documentation pages load scripts from elsewhere.
    app = FastAPI(title="MRDF", version=version("mrdf"), docs_url=None, redoc_url=None, lifespan=lifespan)
    app.include_router(decision_routes(worklist, recorder, metrics))
    if worklist:
        app.include_router(worklist_routes(worklist, recorder, workers))

    @app.middleware("http")
    async def check_request(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        request.state.predictor, started, status = get_predictor(), time.monotonic(), 500
        try:
            response = await _guarded(request, token, call_next)
            response.headers.update(HEADERS | {"X-Model-Version": request.state.predictor.version})
            status = response.status_code
            return response
        finally:
            metrics.count_request(request, status, time.monotonic() - started)
            # An open page asks every few seconds whether the worklist has changed.
            if access_log and status != 204:
                access_log.add(request, status, time.monotonic() - started)

    @app.exception_handler(HTTPException)
    async def http_error(request: Request, error: HTTPException) -> Response:
        return _error_response(request, error.status_code, error.detail)

    @app.exception_handler(RequestValidationError)
    async def invalid_request(request: Request, error: RequestValidationError) -> Response:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        return _error_response(request, 422, "; ".join(faults))

    @app.get("/", include_in_schema=False)
    @app.get("/static/{name}", include_in_schema=False)
    async def page(name: str = "index.html") -> FileResponse:
        if PAGE / name not in PAGE.iterdir():
            raise HTTPException(404)
        return FileResponse(PAGE / name)

    @app.get("/health")
    async def health(request: Request) -> dict[str, str]:
        return {"status": "ok", "model": request.state.predictor.version}

    @app.get("/metrics")
    async def prometheus() -> Response:
        """Counters, in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/model")
    async def model(request: Request) -> dict[str, Any]:
        """The classes, and the names of the fields that /predict takes."""
        return _describe(request.state.predictor) | {"recording": bool(recorder.records), "worklist": bool(worklist)}

    @app.post(
        "/predict", openapi_extra={"requestBody": {"content": {"multipart/form-data": {"schema": uploads.SCHEMA}}}}
    )
    async def predict(request: Request) -> Answer:
        """Diagnose one case and draft its report."""
        async with inbox.receive(request) as form:
            return await to_thread.run_sync(_answer, request, form, recorder, metrics, limiter=workers)

    @app.post("/thumbnail", include_in_schema=False)
    async def thumbnail(request: Request) -> dict[str, str]:
        async with inbox.receive(request) as form:
            (view, *_), *_ = uploads.uploaded_files(form).values()
            return {"picture": await to_thread.run_sync(pictures.thumbnail, view, limiter=workers)}

    return app


async def _guarded(request: Request, token: str | None, answer: Callable[[Request], Awaitable[Response]]) -> Response:
    try:
        guard.require_same_site(request, token)
        guard.require_token(request, token)
        if request.method == "POST" and request.scope["path"].startswith("/cases/"):
            guard.require_size_limit(request, guard.MAX_JSON_BYTES)
        return await answer(request)
    except Refusal as refusal:
        return _error_response(request, refusal.status, str(refusal))
    except InputError as error:
        return _error_response(request, 422, str(error))
    except OSError as error:
        return _error_response(request, 507, f"Nothing was recorded. {error.strerror or error}")


def _error_response(request: Request, status: int, message: str) -> Response:
    body = {"error": message, "model": request.state.predictor.version}
    return JSONResponse(body, status, {"Retry-After": "1"} if status == 503 else None)


def _describe(predictor: Predictor) -> dict[str, Any]:
    manifest, layout = predictor.manifest, predictor.manifest.layout
    return {
        "model": predictor.version,
        "synthetic": manifest.synthetic,
        "task": layout.task,
        "classes": layout.diagnosis.classes,
        "other_targets": {target.name: target.classes for target in layout.targets[1:]},
        "modalities": {
            name: {"sequence": manifest.is_sequence(name), "views": manifest.view_names(name)} for name in layout.views
        },
    }


def _answer(request: Request, form: FormData, recorder: Recorder, metrics: Metrics) -> Answer:
    predictor: Predictor = request.state.predictor
    encoded = predictor.encode(case := uploads.uploaded_case(predictor.manifest, form))
    result = predictor.diagnose(encoded)
    answer = Answer.of(result, predictor.manifest, patient_id=case.patient_id or None)
    if "explain" in form and result.gradable:
        answer.explanation = pictures.explain(predictor, encoded, result, str(form["explain"]))
    if "pictures" in form:
        views = pictures.named_views(predictor.manifest, case).items()
        answer.pictures = {name: pictures.as_uri(*pictures.full_picture(v, predictor.manifest)) for name, v in views}
    client = request.client.host if request.client else ""
    answer.key, answer.decision = recorder.keep_upload(predictor, result, encoded, client)
    answer.recorded = answer.key is not None
    if "again" not in form:
        metrics.count_case(result)
    return answer
