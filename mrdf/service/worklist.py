"""The cases of a sheet or a folder, scored in the background, and read again when it or the model changes."""

import io
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from mrdf.core.errors import InputError
from mrdf.core.files import digest_of
from mrdf.data.case import Case, View
from mrdf.data.records import case_key, content_digest
from mrdf.data.review import Answer, Decision
from mrdf.inference.inputs import cases_from_sheet
from mrdf.inference.predictor import BundlePredictor, EncodedCase
from mrdf.inference.results import Prediction
from mrdf.service.guard import Refusal
from mrdf.service.recorder import Recorder

POLL_SECONDS = 3.0
ENCODED_CASES = 6


@dataclass
class Source:
    path: Path
    images: Path | None = None
    encoding: str = "utf-8"


@dataclass(frozen=True, eq=False)
class Scored:
    key: str
    case: Case
    """Its views have the digests of the very bytes that were scored."""
    predictor: BundlePredictor
    result: Prediction
    answer: Answer
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def urgency(self) -> tuple[int, float]:
        """Referrals by their probability, then what could not be graded, then flagged cases by their risk."""
        result = self.result
        if not result.gradable:
            return 1, 0
        if result.refer:
            return 0, -(result.p_refer or 0)
        return (2, -result.risk) if result.needs_review else (3, 0)


@dataclass
class Entry:
    case: Case
    scored: Scored | None = None


class Worklist:
    def __init__(self, source: Source, get_predictor: Callable[[], BundlePredictor], recorder: Recorder) -> None:
        self.source, self._get_predictor, self._recorder = source, get_predictor, recorder
        self.entries: dict[str, Entry] = {}
        self.decisions: dict[str, Decision | None] = {}
        self.problem = ""
        self._by_key: dict[str, Scored] = {}
        self._decided_earlier = {review.case.id for review in recorder.records.reviews()} if recorder.records else set()
        self.encoded = lru_cache(ENCODED_CASES)(self._encode)
        self._predictor = get_predictor()
        self._read(self._predictor)
        self._read_stamp = self._last_stamp = self._stamp()

    def find(self, key: str) -> Scored | None:
        """Also a case that has since left the source, so that a doctor who has it open can finish."""
        return self._by_key.get(key)

    def require(self, key: str) -> Scored:
        if scored := self.find(key):
            return scored
        if any(entry.scored is None for entry in self.entries.values()):
            raise Refusal(503, "The worklist is still being scored. Try again shortly.")
        raise Refusal(404, "This case is no longer in the worklist.")

    @contextmanager
    def scoring(self, count: Callable[[Prediction], None]) -> Iterator[None]:
        """In the background, for as long as the block lasts. `count` is given each case's first result."""
        stop = threading.Event()
        thread = threading.Thread(target=self._run, args=[stop, count], daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _run(self, stop: threading.Event, count: Callable[[Prediction], None]) -> None:
        while not stop.is_set():
            started, next_look = time.thread_time(), time.monotonic() + POLL_SECONDS
            try:
                self._follow_changes()
                # A folder of many files is looked at less often.
                next_look = time.monotonic() + max(POLL_SECONDS, 10 * (time.thread_time() - started))
                self._score_until(next_look, stop, count)
                self.problem = ""
            # What is listed stays, whatever is wrong with the source or the records.
            except Exception as error:
                self.problem = str(error)
            stop.wait(next_look - time.monotonic())

    def _follow_changes(self) -> None:
        predictor, stamp = self._get_predictor(), self._stamp()
        # An export that is still being written would give cases with some of their images.
        has_settled, self._last_stamp = stamp == self._last_stamp, stamp
        if predictor is not self._predictor or (stamp != self._read_stamp and has_settled):
            self._read(predictor)
            self._read_stamp = stamp

    def _stamp(self) -> str:
        views = (view for entry in self.entries.values() for view in entry.case.images if view.path)
        files = self.source.path.rglob("*") if self.source.path.is_dir() else [Path(view.path) for view in views]
        return digest_of(_versions([self.source.path, *sorted(set(files))]))

    def _read(self, predictor: BundlePredictor) -> None:
        source, entries = self.source, {}
        # A camera's folder is empty until the first patient has come.
        is_empty = source.path.is_dir() and not any(path.is_file() for path in source.path.rglob("*"))
        for case in (
            [] if is_empty else cases_from_sheet(predictor.manifest, source.path, source.images, source.encoding)
        ):
            slots = [(name, [view and view.frame for view in views]) for name, views in case.views.items()]
            files = _versions(Path(view.path) for view in case.images if view.path)
            identity = digest_of(case.id, case.patient_id, case.eye, case.fault, slots, files)
            entries[identity] = self.entries.get(identity) or Entry(case)
        self.entries, self._predictor = entries, predictor

    def _score_until(self, deadline: float, stop: threading.Event, count: Callable[[Prediction], None]) -> None:
        """New cases first, so that a patient who is waiting does not queue behind an old folder or a new model."""

        def can_wait(entry: Entry) -> tuple[bool, bool]:
            decided = self.decisions.get(entry.scored.key) if entry.scored else entry.case.id in self._decided_earlier
            return bool(decided), bool(entry.scored)

        for entry in sorted(self.entries.values(), key=can_wait):
            if not entry.scored or entry.scored.predictor is not self._predictor:
                scored = self._score(entry.case)
                if scored.key not in self._by_key:
                    count(scored.result)
                entry.scored = self._by_key[scored.key] = scored
                if stop.is_set() or time.monotonic() > deadline:
                    return
        # Otherwise the cases that have left would hold every earlier model in memory.
        self._by_key = {key: each for key, each in self._by_key.items() if each.predictor is self._predictor}

    def _score(self, listed: Case) -> Scored:
        predictor, loaded = self._predictor, _loaded(listed)
        result, encoded = predictor.try_predict(loaded)
        case = _with_views(loaded, lambda view: replace(view, content=None))
        scored = Scored(case_key(case), case, predictor, result, self._recorder.describe(predictor, result, encoded))
        # A file that cannot be read may only be late, so it counts once a doctor has decided on it.
        if not result.error:
            self._recorder.keep_answer(case, scored.answer)
        self.decisions[scored.key] = self._recorder.store_for(case).decision(scored.key)
        return scored

    def _encode(self, scored: Scored) -> EncodedCase:
        return scored.predictor.encode(as_scored(scored.case))


def as_scored(case: Case) -> Case:
    """With its files in memory. A camera may since have written the next patient's image to the same path."""
    loaded = _loaded(case)
    for view, now in zip(case.images, loaded.images, strict=True):
        if now.digest != view.digest:
            raise InputError(f"{view.cell} has changed or gone since it was scored.")
    return loaded


def _loaded(case: Case) -> Case:
    contents: dict[str, tuple[bytes, str]] = {}
    faults = [case.fault] if case.fault else []

    def load(view: View) -> View:
        try:
            if view.path and view.path not in contents:
                content = Path(view.path).read_bytes()
                contents[view.path] = content, content_digest(View("", content=io.BytesIO(content)))
        except OSError as error:
            faults.append(f"{view.name} cannot be opened ({error.strerror})")
        content, digest = contents.get(view.path, (b"", ""))
        return replace(view, content=io.BytesIO(content), digest=digest)

    return replace(_with_views(case, load), fault=faults[0] if faults else "")


def _with_views(case: Case, change: Callable[[View], View]) -> Case:
    return replace(case, views={name: [view and change(view) for view in slots] for name, slots in case.views.items()})


def _versions(files: Iterable[Path]) -> list[tuple[str, int, int]]:
    versions = []
    for file in files:
        with suppress(OSError):
            stat = file.stat()
            versions.append((str(file), stat.st_size, stat.st_ctime_ns))
    return versions
