"""What `mrdf serve --record` keeps: cases, answers and decisions in SQLite, and copies of the images beside it.

A write has reached the disk when it returns. Decisions are only ever added, so a changed mind leaves both.
"""

import hashlib
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from mrdf.core import paths
from mrdf.core.access import is_shared
from mrdf.core.errors import InputError
from mrdf.core.files import digest_of, replacing, write_text
from mrdf.data.case import Case, View
from mrdf.data.images.decode import opened
from mrdf.data.review import Answer, Decision, Review, ServedModel

FORMAT = 1
DATABASE, IMAGES = "records.db", "images"
BUSY_SECONDS = 60
TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS models (bundle TEXT PRIMARY KEY, json TEXT);
CREATE TABLE IF NOT EXISTS cases (key TEXT PRIMARY KEY, json TEXT);
CREATE TABLE IF NOT EXISTS answers (
    key TEXT REFERENCES cases ON DELETE CASCADE, bundle TEXT, json TEXT, PRIMARY KEY (key, bundle));
CREATE TABLE IF NOT EXISTS decisions (
    number INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT REFERENCES cases ON DELETE CASCADE, bundle TEXT, json TEXT);
CREATE INDEX IF NOT EXISTS decisions_by_case ON decisions (key);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_CASE = TypeAdapter(Case)


class Conflict(Exception):
    """Someone decided the case after this reviewer opened it."""

    def __init__(self, theirs: Decision) -> None:
        self.theirs = theirs


def content_digest(view: View) -> str:
    """As `file_digest`, of an upload too."""
    with opened(view.source) as file:
        file.seek(0)
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]  # type: ignore[call-overload]


def case_key(case: Case) -> str:
    """Equal only for the same name, patient and images. The views need their digests."""
    return digest_of(
        case.id, case.patient, [(view.modality, view.digest, view.frame) for view in case.images if view.digest]
    )


class Records:
    """With no folder, it lasts only as long as the process, and keeps no image."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder, self._lock = folder and folder.absolute(), threading.RLock()
        if folder and not (folder / DATABASE).exists():
            folder.mkdir(mode=0o770 if is_shared() else 0o700, parents=True, exist_ok=True)
            write_text(folder / ".gitignore", "*\n")
            # SQLite would leave the group unable to write, whatever the umask.
            (folder / DATABASE).touch()
        self._name = str(self.folder / DATABASE) if self.folder else ":memory:"
        with self._clear_errors():
            self._database = sqlite3.connect(
                self._name, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            for setting in ("foreign_keys = ON", "secure_delete = ON", "synchronous = EXTRA", "temp_store = MEMORY"):
                self._database.execute(f"PRAGMA {setting}")
            (stored,) = self._database.execute("PRAGMA user_version").fetchone()
            if stored > FORMAT:
                raise InputError(f"{self._name} has format {stored}; this MRDF reads {FORMAT}. Upgrade MRDF.")
            if not stored:
                self._database.executescript(TABLES)

    @classmethod
    def of_workspace(cls) -> Self:
        """To read or erase. Where nothing was recorded, it is empty and makes no file."""
        return cls(paths.RECORDS if (paths.RECORDS / DATABASE).exists() else None)

    def add_answer(self, case: Case, answer: Answer, model: ServedModel) -> str:
        """Returns the case's key. An upload's images are kept now, and a file's only once it is decided."""
        key = case_key(case)
        with self._writing() as database:
            self._keep_images([view for view in case.images if view.content is not None])
            database.execute("INSERT OR IGNORE INTO models VALUES (?, ?)", (model.bundle, model.model_dump_json()))
            database.execute("INSERT OR IGNORE INTO cases VALUES (?, ?)", (key, _stored(case)))
            row = (key, answer.bundle, answer.model_dump_json())
            database.execute("INSERT OR IGNORE INTO answers VALUES (?, ?, ?)", row)
        return key

    def add_decision(self, key: str, bundle: str, decision: Decision, replaces: int, files: list[View]) -> Decision:
        """`replaces` is the number of the decision that the reviewer saw, or 0. `files` are those to copy now."""
        with self._writing() as database:
            if (latest := self.decision(key)) and latest.number != replaces:
                # The same decision is sent again if the reply to it was lost.
                if latest.model_copy(update={"number": decision.number, "time": decision.time}) == decision:
                    return latest
                raise Conflict(latest)
            self._keep_images(files)
            row = (key, bundle, decision.model_dump_json(exclude={"number"}))
            number = database.execute("INSERT INTO decisions (key, bundle, json) VALUES (?, ?, ?)", row).lastrowid
        return decision.model_copy(update={"number": number})

    def decision(self, key: str) -> Decision | None:
        rows = self._read("SELECT number, json FROM decisions WHERE key = ? ORDER BY number DESC LIMIT 1", key)
        return _decision(*rows[0]) if rows else None

    def answered(self, key: str, bundle: str | None = None) -> tuple[Case, Answer] | None:
        """The case and this bundle's answer to it; by default, any bundle's."""
        joined = "SELECT cases.json, answers.json FROM answers JOIN cases USING (key)"
        rows = self._read(f"{joined} WHERE key = ? AND bundle = coalesce(?, bundle)", key, bundle)
        return (self._case(rows[0][0]), Answer.model_validate_json(rows[0][1])) if rows else None

    def last_decision_number(self) -> int:
        return self._read("SELECT coalesce(max(number), 0) FROM decisions")[0][0]

    def reviews(self, up_to: int | None = None) -> list[Review]:
        """Each case's latest decision among those numbered up to `up_to`, oldest first.

        A case whose files could not be read is left out: there is nothing to train on, and no answer to judge.
        """
        rows = self._read(
            """SELECT cases.json, answers.json, number, decisions.json
            FROM decisions JOIN cases USING (key) JOIN answers USING (key, bundle)
            WHERE number IN (SELECT max(number) FROM decisions WHERE ? IS NULL OR number <= ? GROUP BY key)
            ORDER BY number""",
            up_to,
            up_to,
        )
        reviews = []
        for case, answer, *stored in rows:
            decision = _decision(*stored)
            decided = replace(self._case(case), labels=dict(decision.labels), report=decision.report)
            reviews.append(Review(decided, Answer.model_validate_json(answer), decision))
        return [review for review in reviews if not review.answer.error]

    def cases(self) -> list[Case]:
        """All that were answered. Only an upload or a decided case has a file at its views' paths."""
        return [self._case(text) for (text,) in self._read("SELECT json FROM cases ORDER BY rowid")]

    def first_answers(self) -> list[tuple[Case, Answer]]:
        """One for each case, however many models have answered it, in the order of serving."""
        rows = self._read(
            """SELECT cases.json, answers.json FROM answers JOIN cases USING (key)
            WHERE answers.rowid IN (SELECT min(rowid) FROM answers GROUP BY key) ORDER BY answers.rowid"""
        )
        return [(self._case(case), Answer.model_validate_json(answer)) for case, answer in rows]

    def models(self) -> dict[str, ServedModel]:
        rows = self._read("SELECT bundle, json FROM models ORDER BY rowid")
        return {bundle: ServedModel.model_validate_json(text) for bundle, text in rows}

    def model_named(self, version: str) -> ServedModel | None:
        named = "SELECT bundle FROM answers WHERE json_extract(answers.json, '$.model') = ? LIMIT 1"
        rows = self._read(f"SELECT json FROM models WHERE bundle = ({named})", version)
        return ServedModel.model_validate_json(rows[0][0]) if rows else None

    def erase(self, is_erased: Callable[[Case], bool]) -> int:
        """Remove these cases for good, with their answers, decisions and images. Returns how many there were."""
        with self._writing() as database:
            cases = {key: self._case(text) for key, text in database.execute("SELECT key, json FROM cases")}
            erased = {key for key, case in cases.items() if is_erased(case)}
            database.executemany("DELETE FROM cases WHERE key = ?", zip(erased))
            # This also takes what a kill left of a case that was being written.
            kept = {view.digest for key, case in cases.items() if key not in erased for view in case.images}
            for file in (self.folder / IMAGES).glob("*") if self.folder else ():
                if file.name not in kept:
                    file.unlink()
        self._read("VACUUM")
        return len(erased)

    def _case(self, text: str) -> Case:
        case = _CASE.validate_json(text)
        for view in case.images:
            view.path = str(self.folder / IMAGES / view.digest) if self.folder else ""
        return case

    def _keep_images(self, views: list[View]) -> None:
        for view in views:
            if self.folder and not (path := self.folder / IMAGES / view.digest).exists():
                with opened(view.source) as file, replacing(path) as scratch, scratch.open("wb") as copy:
                    file.seek(0)
                    copy.write(file.read())
                    copy.flush()
                    os.fsync(copy.fileno())
                    if content_digest(View("", str(scratch))) != view.digest:
                        raise InputError(f"{view.cell} has changed since it was scored.")

    def _read(self, statement: str, *values: object) -> list[tuple]:
        with self._lock, self._clear_errors():
            return self._database.execute(statement, values).fetchall()

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._clear_errors(), self._database as database:
            database.execute("BEGIN IMMEDIATE")
            yield database

    @contextmanager
    def _clear_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise OSError(f"The records in {self._name} cannot be used: {error}.") from None


def _stored(case: Case) -> str:
    def bare(view: View | None) -> View | None:
        return view and View(view.modality, frame=view.frame, column=view.column, cell=view.cell, digest=view.digest)

    views = {modality: list(map(bare, slots)) for modality, slots in case.views.items()}
    return _CASE.dump_json(Case(case.id, views, case.patient_id, case.eye), exclude_defaults=True).decode()


def _decision(number: int, text: str) -> Decision:
    return Decision.model_validate_json(text).model_copy(update={"number": number})
