"""Reading uploads into memory. A client that stalls holds only what it has sent, and is the first to be dropped."""

import asyncio
import io
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from fastapi import Request
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from mrdf.core.errors import InputError
from mrdf.data.case import Case, View
from mrdf.data.sheets.dicom_tags import patient_and_eyes
from mrdf.data.views import natural
from mrdf.inference.bundle import Manifest
from mrdf.inference.single_case import case_from_files
from mrdf.service import guard
from mrdf.service.guard import Refusal

UPLOAD_SECONDS = 120
# Of all the uploads that are still arriving.
MAX_ARRIVING, MAX_ARRIVING_BYTES = 256, 2_000_000_000
TEXT_FIELDS = {
    "case_id": "A name for the case.",
    "patient_id": "Recorded with the case, so that it can be withdrawn. By default, from DICOM tags.",
    "explain": "Ask for heatmaps: of this class, or if empty, of the diagnosis.",
    "pictures": "Ask for each view at its full size, in a form that a browser shows.",
    "again": "Say that this case has been sent before, so that /metrics does not count it twice.",
}
SCHEMA = {
    "type": "object",
    "description": "A file for each view, in a field named after the view or its modality. See /model.",
    "properties": {name: {"type": "string", "description": text} for name, text in TEXT_FIELDS.items()},
    "additionalProperties": {"type": "string", "format": "binary"},
}
HINT = "Upload the case's images as multipart/form-data; the service reads no paths. /model lists the fields."


class InMemoryParser(MultiPartParser):
    # Starlette writes an upload to a temporary file once it is larger than this.
    spool_max_size = guard.MAX_UPLOAD_BYTES


@dataclass(eq=False)
class Arrival:
    deadline: asyncio.Timeout
    size: int = 0
    last_heard: float = field(default_factory=time.monotonic)


class Uploads:
    def __init__(self) -> None:
        self.arriving: set[Arrival] = set()
        self.waiting = 0
        """Those that have arrived whole, and are not yet answered."""

    @asynccontextmanager
    async def receive(self, request: Request) -> AsyncIterator[FormData]:
        guard.require_size_limit(request, guard.MAX_UPLOAD_BYTES)
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise InputError(HINT)
        self._require_room()
        form = await self._read(request)
        self._require_room()
        self.waiting += 1
        try:
            yield form
        finally:
            self.waiting -= 1
            await form.close()

    def _require_room(self) -> None:
        if self.waiting >= guard.MAX_WAITING:
            raise Refusal(503, f"{guard.MAX_WAITING} cases are already waiting. Try again shortly.")

    async def _read(self, request: Request) -> FormData:
        arrival = Arrival(asyncio.timeout(UPLOAD_SECONDS))
        try:
            async with arrival.deadline:
                self.arriving.add(arrival)
                return await InMemoryParser(request.headers, self._chunks(request, arrival)).parse()
        except TimeoutError:
            raise Refusal(408, f"The upload stalled, or took more than {UPLOAD_SECONDS} seconds.") from None
        except ClientDisconnect:
            raise Refusal(400, "The upload was cut short.") from None
        except MultiPartException as error:
            raise Refusal(400, error.message) from None
        finally:
            self.arriving.discard(arrival)

    async def _chunks(self, request: Request, arrival: Arrival) -> AsyncGenerator[bytes]:
        self._drop_the_stalled()
        async for chunk in request.stream():
            arrival.size, arrival.last_heard = arrival.size + len(chunk), time.monotonic()
            self._drop_the_stalled()
            yield chunk

    def _drop_the_stalled(self) -> None:
        while len(self.arriving) > MAX_ARRIVING or sum(each.size for each in self.arriving) > MAX_ARRIVING_BYTES:
            self.arriving.remove(stalled := min(self.arriving, key=lambda each: each.last_heard))
            if not stalled.deadline.expired():
                stalled.deadline.reschedule(0)


def uploaded_files(form: FormData) -> dict[str, list[View]]:
    files: dict[str, list[View]] = {}
    for name, value in form.multi_items():
        if isinstance(value, UploadFile):
            # A spooled file goes to the disk as soon as a decoder asks for its descriptor.
            with value.file as spooled:
                spooled.seek(0)
                content = io.BytesIO(spooled.read())
            files.setdefault(name, []).append(View(name, content=content, cell=value.filename or name))
        elif name not in TEXT_FIELDS:
            raise InputError(f"{name!r} must be an uploaded file. The service reads no paths.")
    if not files:
        raise InputError(HINT)
    return files


def uploaded_case(manifest: Manifest, form: FormData) -> Case:
    files = uploaded_files(form)
    for name, views in files.items():
        if manifest.is_sequence(name.lower()):
            views.sort(key=lambda view: natural(view.name))
    case = case_from_files(manifest, files, str(form.get("case_id", "")))
    case.patient_id = str(form.get("patient_id", "")).strip() or max(map(_patient_in_tags, case.images), default="")
    return case


def _patient_in_tags(view: View) -> str:
    try:
        return patient_and_eyes(view.content)[0]
    # It is not DICOM; or it is damaged, and decoding will say so.
    except Exception:
        return ""
