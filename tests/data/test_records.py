import io
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from mrdf.core.errors import InputError
from mrdf.core.files import file_digest
from mrdf.data.case import Case, View
from mrdf.data.records import Conflict, Records, content_digest
from mrdf.data.review import Answer, Decision, ServedModel
from tests.helpers import schema_of

MODEL = ServedModel(bundle="b1", layout=schema_of())


def served(records, name, view=None, **answer):
    view = view or View("cfp", content=io.BytesIO(f"pixels of {name}".encode()), cell=f"{name}.jpg", column="cfp")
    view.digest = content_digest(view)
    values = {"model": "m/1", "bundle": "b1", "labels": {"label": ["class 0"]}, "probabilities": {}, "report": "draft"}
    return records.add_answer(Case(name, {"cfp": [view]}, f"patient-{name}"), Answer(**values | answer), MODEL)


def decide(records, key, label="class 0", replaces=0, files=(), report="draft"):
    decision = Decision(reviewer="R", labels={"label": [label]}, report=report)
    return records.add_decision(key, "b1", decision, replaces, list(files))


def test_reviewed_cases_come_back_as_cases_with_their_images(tmp_path):
    records = Records(tmp_path / "records")
    accepted, corrected, _ = (served(records, name) for name in "abc")
    decide(records, accepted)
    first = decide(records, corrected)
    decide(records, corrected, "class 1", first.number, report="edited")
    reopened = Records(tmp_path / "records")
    a, b = reopened.reviews()
    assert (a.corrected_targets, a.draft_edited, b.corrected_targets, b.draft_edited) == ([], False, ["label"], True)
    assert (b.case.id, b.case.patient_id, b.case.labels) == ("b", "patient-b", {"label": ["class 1"]})
    (view,) = b.case.images
    assert Path(view.path).read_bytes() == b"pixels of b" and view.digest == file_digest(Path(view.path))
    assert reopened.reviews(up_to=first.number)[1].corrected_targets == [] and reopened.reviews(up_to=0) == []
    assert (tmp_path / "records").stat().st_mode & 0o077 == 0


def test_a_case_counts_once_however_often_it_is_answered():
    records = Records()
    assert served(records, "a") == served(records, "a") == served(records, "a", bundle="b2") != served(records, "b")
    assert [(case.id, answer.bundle) for case, answer in records.first_answers()] == [("a", "b1"), ("b", "b1")]


def test_a_decision_does_not_replace_one_that_its_reviewer_never_saw(tmp_path):
    one, other = Records(tmp_path), Records(tmp_path)
    first = decide(one, key := served(one, "a"))
    with pytest.raises(Conflict) as conflict:
        decide(other, key, "class 1")
    assert conflict.value.theirs == first == other.decision(key)


def test_a_file_that_changed_since_it_was_scored_is_not_kept(tmp_path):
    (path := tmp_path / "a.jpg").write_text("one patient")
    records, view = Records(tmp_path / "records"), View("cfp", str(path), cell="a.jpg")
    key = served(records, "a", view)
    path.write_text("the next patient")
    with pytest.raises(InputError, match="has changed"):
        decide(records, key, files=[view])
    assert records.reviews() == [] and list((tmp_path / "records/images").iterdir()) == []


def test_erasing_leaves_no_byte_of_the_case_while_the_service_holds_the_store(tmp_path):
    service = Records(tmp_path)
    for name in ("withdrawn", "stays"):
        decide(service, served(service, name), report=f"the report of {name} " * 1000)
    assert [Records(tmp_path).erase(lambda case: case.patient_id == "patient-withdrawn") for _ in range(2)] == [1, 0]
    everything = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"withdrawn" not in everything and b"pixels of stays" in everything
    assert [review.case.id for review in service.reviews()] == ["stays"]


def test_reading_makes_no_file_and_a_later_format_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Records.of_workspace().reviews() == [] and list(tmp_path.iterdir()) == []
    Records(Path("records"))
    with closing(sqlite3.connect("records/records.db")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="Upgrade MRDF"):
        Records.of_workspace()
