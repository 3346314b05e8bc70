"""The reading room's routes: the worklist, its cases, and decisions."""

import time
from dataclasses import replace
from typing import Any

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from mrdf.core.files import digest_of
from mrdf.data.case import View
from mrdf.data.records import Conflict
from mrdf.data.review import Decision
from mrdf.service.answers import ListedAnswer
from mrdf.service.guard import Refusal
from mrdf.service.observability import Metrics
from mrdf.service.pictures import ExplanationAnswer, explain, full_picture, named_views
from mrdf.service.recorder import DecisionRequest, Recorder
from mrdf.service.worklist import Entry, Scored, Worklist, as_scored

# A page that has not polled for so long has been closed.
PRESENCE_SECONDS = 12


def worklist_routes(worklist: Worklist, recorder: Recorder, workers: CapacityLimiter) -> APIRouter:
    router = APIRouter()
    open_cases: dict[str, tuple[str, float]] = {}

    @router.get("/worklist", response_model=None)
    def cases(revision: str = "", page: str = "", opened: str = "") -> Response | dict[str, Any]:
        """The cases, most urgent first; or 204, if they are as at `revision`. A page says which it has `opened`."""
        open_cases[page] = opened, time.monotonic()
        for other, (_, seen) in list(open_cases.items()):
            if time.monotonic() - seen > PRESENCE_SECONDS:
                open_cases.pop(other, None)
        elsewhere = {key for other, (key, _) in list(open_cases.items()) if other != page}
        entries = sorted(worklist.entries.values(), key=lambda entry: entry.scored.urgency if entry.scored else (4, 0))
        # A case that the source lists twice is shown once.
        distinct = {entry.scored.key if entry.scored else id(entry): entry for entry in entries}
        rows = [_row(entry, worklist, elsewhere) for entry in distinct.values()]
        current = digest_of(rows, worklist.problem)
        if current == revision:
            return Response(status_code=204)
        return {"revision": current, "problem": worklist.problem, "cases": rows}

    @router.get("/cases/{key}")
    def case(key: str) -> ListedAnswer:
        scored = worklist.require(key)
        decision = worklist.decisions[key] = recorder.store_for(scored.case).decision(key)
        patient = scored.case.patient_id if scored.case.patient_id != scored.case.id else None
        views = named_views(scored.predictor.manifest, scored.case)
        return ListedAnswer.of(
            scored.result,
            scored.predictor.manifest,
            patient_id=patient,
            key=key,
            recorded=recorder.keeps(scored.case),
            decision=decision,
            files={name: _file_name(view) for name, view in views.items()},
        )

    @router.get("/cases/{key}/picture")
    def picture(key: str, view: str) -> Response:
        """A view at its full size, as JPEG or PNG."""
        scored = worklist.require(key)
        if not (wanted := named_views(scored.predictor.manifest, scored.case).get(view)):
            raise Refusal(404, "This case has no such view.")
        (loaded,) = as_scored(replace(scored.case, views={view: [wanted]})).images
        content, media_type = full_picture(loaded, scored.predictor.manifest)
        return Response(content, media_type=media_type)

    @router.get("/cases/{key}/evidence")
    async def evidence(key: str, model: str, class_name: str = "") -> ExplanationAnswer:
        """Heatmaps of the answer that `model` gave."""
        scored = worklist.require(key)
        if scored.result.model != model:
            raise Refusal(409, f"This case has been scored again, by {scored.result.model}.")
        return await to_thread.run_sync(explain_listed, scored, class_name, limiter=workers)

    def explain_listed(scored: Scored, class_name: str) -> ExplanationAnswer:
        # The open files of an encoded case are for one thread at a time.
        with scored.lock:
            return explain(scored.predictor, worklist.encoded(scored), scored.result, class_name)

    return router


def decision_routes(worklist: Worklist | None, recorder: Recorder, metrics: Metrics) -> APIRouter:
    router = APIRouter()

    @router.post("/cases/{key}/decision", response_model=Decision)
    def decide(key: str, sent: DecisionRequest, request: Request) -> Decision | Response:
        """Accept or correct an answer. If someone else has decided since, 409 gives their `decision`."""
        recorder.remember(request.state.predictor)
        scored = worklist.find(key) if worklist else None
        if not scored and not recorder.has_images(key):
            if not worklist:
                raise Refusal(404, "There is no such case in the records.")
            scored = worklist.require(key)
        if scored:
            # A case that could not be read has not been kept yet.
            recorder.keep_answer(scored.case, scored.answer)
        try:
            review = recorder.decide(key, sent, scored.case if scored else None)
        except Conflict as conflict:
            body = {"error": "Someone else has decided this case.", "decision": conflict.theirs.model_dump(mode="json")}
            return JSONResponse(body | {"model": request.state.predictor.version}, 409)
        if worklist and scored:
            worklist.decisions[key] = review.decision
        metrics.decisions.labels(sent.model, review.outcome).inc()
        return review.decision

    return router


def _file_name(view: View) -> str:
    return view.cell if view.frame is None or "#" in view.cell else f"{view.cell}#{view.frame}"


def _row(entry: Entry, worklist: Worklist, open_elsewhere: set[str]) -> dict[str, Any]:
    row = {"case_id": entry.case.id, "eye": entry.case.groups.get("eye") or entry.case.eye}
    if not (scored := entry.scored):
        return row | {"key": None, "status": "waiting"}
    decision = worklist.decisions.get(scored.key)
    shown = ("model", "diagnoses", "gradable", "refer", "needs_review", "error")
    return (
        row
        | {name: getattr(scored.result, name) for name in shown}
        | {
            "key": scored.key,
            "status": "reviewed" if decision else "scored",
            "decision": decision and decision.model_dump(mode="json", exclude={"report"}),
            "open_elsewhere": scored.key in open_elsewhere,
        }
    )
