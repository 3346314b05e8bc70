"""The HTTP interface. It takes uploads, holds them in memory only, and names the model in every answer."""

import asyncio
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from mrdf.core.errors import InputError
from mrdf.core.html import data_uri, render
from mrdf.data.case import View
from mrdf.data.views import natural
from mrdf.inference.results import TargetAnswer
from mrdf.inference.single_case import case_from_files
from mrdf.registry.registered_predictor import Predictor
from mrdf.service import guard
from mrdf.service.guard import Refusal

WORKERS = 2
UPLOAD_SECONDS = 120
HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; "
    "style-src 'unsafe-inline'; frame-ancestors 'none'",
}
UPLOAD_SCHEMA = {
    "type": "object",
    "description": "A file for each view, in a field named after the view or its modality. See /model.",
    "properties": {
        "case_id": {"type": "string"},
        "explain": {
            "type": "string",
            "description": "Ask for heatmaps: of this class, or if empty, of the diagnosis.",
        },
    },
    "additionalProperties": {"type": "string", "format": "binary"},
}
UPLOAD_HINT = "Upload the case's images as multipart/form-data; the service reads no paths. /model lists the fields."


class InMemoryParser(MultiPartParser):
    # Starlette writes an upload to a temporary file once it is larger than this.
    spool_max_size = guard.MAX_UPLOAD_BYTES


class ViewAnswer(BaseModel):
    name: str
    share: float
    heatmap: str


class ExplanationAnswer(BaseModel):
    class_name: str
    views: list[ViewAnswer]
    modality_shares: dict[str, float]


class Answer(BaseModel):
    model: str
    case_id: str
    eye: str | None
    diagnoses: list[str]
    probabilities: dict[str, float]
    other_targets: dict[str, TargetAnswer]
    report: str
    views_used: list[str]
    needs_review: bool
    review_reasons: list[str]
    explanation: ExplanationAnswer | None = None


def create_app(get_predictor: Callable[[], Predictor], token: str | None = None) -> FastAPI:
    """`get_predictor` gives the model to serve. A request keeps the one that it started with."""
    # FastAPI's own documentation pages load scripts from elsewhere.
    app = FastAPI(title="MRDF", version=version("mrdf"), docs_url=None, redoc_url=None)
    workers, queue = CapacityLimiter(WORKERS), asyncio.Semaphore(guard.MAX_WAITING)

    def error_response(request: Request, status: int, message: str) -> Response:
        body = {"error": message, "model": request.state.predictor.version}
        return JSONResponse(body, status, {"Retry-After": "1"} if status == 503 else None)

    @app.middleware("http")
    async def check_request(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        request.state.predictor = get_predictor()
        try:
            guard.require_same_site(request, token)
            response = await call_next(request)
        except Refusal as refusal:
            response = error_response(request, refusal.status, str(refusal))
        except InputError as error:
            response = error_response(request, 422, str(error))
        response.headers.update(HEADERS | {"X-Model-Version": request.state.predictor.version})
        return response

    @app.exception_handler(HTTPException)
    async def http_error(request: Request, error: HTTPException) -> Response:
        return error_response(request, error.status_code, error.detail)

    @app.get("/", include_in_schema=False)
    async def page(request: Request) -> HTMLResponse:
        return HTMLResponse(render("review.html", synthetic=request.state.predictor.manifest.synthetic))

    @app.get("/review.js", include_in_schema=False)
    async def script() -> Response:
        return Response(render("review.js"), media_type="text/javascript")

    @app.get("/health")
    async def health(request: Request) -> dict[str, str]:
        return {"status": "ok", "model": request.state.predictor.version}

    @app.get("/model")
    async def model(request: Request) -> dict[str, Any]:
        """The classes, and the names of the fields that /predict takes."""
        guard.require_token(request, token)
        manifest = request.state.predictor.manifest
        modalities = {
            name: {"sequence": manifest.is_sequence(name), "views": manifest.view_names(name)}
            for name in manifest.layout.views
        }
        return {
            "model": request.state.predictor.version,
            "synthetic": manifest.synthetic,
            "task": manifest.layout.task,
            "classes": manifest.layout.diagnosis.classes,
            "other_targets": {target.name: target.classes for target in manifest.layout.targets[1:]},
            "modalities": modalities,
        }

    @app.post(
        "/predict",
        openapi_extra={"requestBody": {"content": {"multipart/form-data": {"schema": UPLOAD_SCHEMA}}}},
    )
    async def predict(request: Request) -> Answer:
        """Diagnose one case and draft its report."""
        guard.require_token(request, token)
        guard.require_size_limit(request)
        if queue.locked():
            raise Refusal(503, f"{guard.MAX_WAITING} cases are already waiting. Try again shortly.")
        async with queue:
            form = await _read_upload(request)
            try:
                return await to_thread.run_sync(_answer, request.state.predictor, form, limiter=workers)
            finally:
                await form.close()

    return app


async def _read_upload(request: Request) -> FormData:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise InputError(UPLOAD_HINT)
    try:
        return await asyncio.wait_for(InMemoryParser(request.headers, request.stream()).parse(), UPLOAD_SECONDS)
    except TimeoutError:
        raise Refusal(408, f"The upload took more than {UPLOAD_SECONDS} seconds.") from None
    except ClientDisconnect:
        raise Refusal(400, "The upload was cut short.") from None
    except MultiPartException as error:
        raise Refusal(400, error.message) from None


def _answer(predictor: Predictor, form: FormData) -> Answer:
    files: dict[str, list[View]] = {}
    for field, value in form.multi_items():
        if isinstance(value, UploadFile):
            files.setdefault(field, []).append(View(field, content=value.file, cell=value.filename or field))
        elif field not in UPLOAD_SCHEMA["properties"]:
            raise InputError(f"{field!r} must be an uploaded file. The service reads no paths.")
    if not files:
        raise InputError(UPLOAD_HINT)
    for field, views in files.items():
        if predictor.manifest.is_sequence(field.lower()):
            views.sort(key=lambda view: natural(view.name))
    encoded = predictor.encode(case_from_files(predictor.manifest, files, str(form.get("case_id", ""))))
    prediction = predictor.diagnose(encoded)
    answer = Answer(**vars(prediction), needs_review=prediction.needs_review)
    if "explain" in form:
        evidence = predictor.evidence(encoded, str(form["explain"]))
        answer.explanation = ExplanationAnswer(
            class_name=evidence.class_name,
            views=[ViewAnswer(name=v.name, share=v.share, heatmap=data_uri(v.overlay())) for v in evidence.views],
            modality_shares=evidence.modality_shares,
        )
    return answer
