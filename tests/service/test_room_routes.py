"""The worklist, and what is recorded of it."""

import copy
import io
import shutil
import stat
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from mrdf.core import paths
from mrdf.data.forgotten import Forgotten
from mrdf.data.records import Records
from tests.data.sheets.test_dicom_folder import EXPORT, save
from tests.helpers import environment, read_rows, run, write_rows
from tests.service.tools import http, metric, post_case, running, scored_rows, wait_until


def decide(service, row, classes, reviewer="Dr A", **fields):
    sent = {"reviewer": reviewer, "model": row["model"], "labels": {"labels": classes}} | fields
    return http.post(f"{service}/cases/{row['key']}/decision", json=sent)


def test_referrals_come_first_then_ungradable_then_flagged(room_app, served, predictor, sheet):
    findings = {
        "plain": {},
        "doubted": {"review_reasons": ["x"], "risk": 0.2},
        "most doubted": {"review_reasons": ["x"], "risk": 0.4},
        "ungradable": {"gradable": False, "refer": True, "review_reasons": ["x"]},
        "referred": {"refer": True, "p_refer": 0.6},
        "surely referred": {"refer": True, "p_refer": 0.9},
    }
    first = read_rows(sheet)[0]
    write_rows(sheet, [first, *((first | {"case_id": name}).values() for name in findings)])
    served.predictor = copy.copy(predictor)
    served.predictor.diagnose = lambda encoded: replace(
        predictor.diagnose(encoded), **{"review_reasons": []} | findings[encoded.case.id]
    )
    with running(room_app(record=False)) as room:
        assert list(scored_rows(room)) == list(findings)[::-1]


def test_a_listed_case_is_answered_as_in_python_and_shown_in_its_own_pixels(room, predictor, case_files):
    key = scored_rows(room)["B"]["key"]
    answer = http.get(f"{room}/cases/{key}").json()
    assert answer["probabilities"] == predictor.predict(case_files(2)).probabilities
    assert (answer["patient_id"], answer["files"]["cfp"]) == ("patient-B", "B-cfp.jpg")
    assert http.get(f"{room}/cases/{key}/picture?view=cfp").content == case_files(2)["cfp"].read_bytes()


def test_a_file_that_is_overwritten_is_never_shown_or_recorded_with_the_old_answer(room, predictor, case_files):
    old = scored_rows(room)["A"]
    shutil.copy(case_files(7)["cfp"], "A-cfp.jpg")
    refused = [http.get(f"{room}/cases/{old['key']}/picture?view=cfp"), decide(room, old, ["drusen"])]
    assert all(each.status_code == 422 and "has changed" in each.json()["error"] for each in refused)
    new = scored_rows(room, lambda rows: rows["A"]["key"] != old["key"])["A"]
    expected = predictor.predict(case_files(1) | {"cfp": case_files(7)["cfp"]})
    assert http.get(f"{room}/cases/{new['key']}").json()["probabilities"] == expected.probabilities
    assert Records.of_workspace().reviews() == []


def test_the_list_follows_its_sheet_and_outlives_a_broken_one(room, sheet):
    rows = read_rows(sheet)
    scored_rows(room)
    write_rows(sheet, [rows[0], *(row.values() for row in [*rows, rows[0] | {"case_id": "D", "cfp": "absent.jpg"}])])
    late = scored_rows(room, lambda rows: "D" in rows)["D"]
    assert "absent.jpg" in late["error"] and not late["gradable"] and late["needs_review"]
    sheet.unlink()
    assert "no sheet" in wait_until(lambda: http.get(f"{room}/worklist").json()["problem"])
    assert set(scored_rows(room)) == set("ABCD")


def test_a_folder_of_dicom_files_may_start_empty(room_app, case_files):
    EXPORT.mkdir()
    with running(room_app(source=EXPORT)) as room:
        assert http.get(f"{room}/worklist").json()["cases"] == []
        photograph = np.asarray(Image.open(case_files(1)["cfp"]))
        save("1.dcm", photograph, AccessionNumber="N7")
        (row,) = scored_rows(room).values()
        answer = http.get(f"{room}/cases/{row['key']}").json()
        assert (answer["patient_id"], answer["eye"], answer["accession_number"]) == ("P1", "right", "N7")
        shown = http.get(f"{room}/cases/{row['key']}/picture?view=cfp").content
    assert np.array_equal(Image.open(io.BytesIO(shown)), photograph) and b"Planted" not in shown


def test_a_second_doctor_does_not_overwrite_the_first_unseen(room):
    row = scored_rows(room)["A"]
    first = decide(room, row, ["drusen"]).json()
    assert decide(room, row, ["drusen"]).json() == first, "the same decision, sent again"
    refused = decide(room, row, [], "Dr B")
    assert (refused.status_code, refused.json()["decision"]) == (409, first)
    assert decide(room, row, [], "Dr B", replaces=first["number"]).is_success
    assert [review.decision.reviewer for review in Records.of_workspace().reviews()] == ["Dr B"]


def test_a_bad_decision_is_refused_with_its_cause(room):
    row = scored_rows(room)["A"]
    causes = {
        "no class 'druse'": decide(room, row, ["druse"]),
        "must name who": decide(room, row, [], " "),
        "takes no labels": decide(room, row, ["drusen"], ungradable=True),
        "or mark the case ungradable": decide(room, row, [], labels={}),
        "no answer of other/1": decide(room, row | {"model": "other/1"}, []),
        "no longer in the worklist": decide(room, row | {"key": "absent"}, []),
    }
    assert [cause for cause, answer in causes.items() if cause not in answer.json()["error"]] == []
    assert Records.of_workspace().last_decision_number() == 0


def test_a_decision_belongs_to_the_answer_that_the_doctor_saw(room_app, served, predictor):
    with running(room_app()) as room:
        seen = scored_rows(room)
        served.predictor = promoted = copy.copy(predictor)
        promoted.version, promoted.manifest = "promoted/2", predictor.manifest.model_copy(update={"id": "2"})
        scored_rows(room, lambda rows: {row["model"] for row in rows.values()} == {"promoted/2"})
        assert decide(room, seen["A"], ["drusen"]).is_success
        assert metric(room, "mrdf_cases_total", model="promoted/2") == 0, "a case counts once"
    with running(room_app()) as room:
        assert scored_rows(room)["A"]["decision"]["labels"] == {"labels": ["drusen"]}
        assert decide(room, seen["B"], []).is_success
    assert [review.answer.model for review in Records.of_workspace().reviews()] == [predictor.version] * 2


@pytest.mark.parametrize("withdrawn", [False, True])
def test_nothing_is_kept_without_the_flag_or_of_a_patient_who_withdrew(room_app, case_files, withdrawn):
    if withdrawn:
        (forgotten := Forgotten()).add(["patient-A", "patient-B", "patient-C"], [])
        forgotten.save(paths.FORGOTTEN)
    with running(room_app(record=withdrawn)) as room:
        row = scored_rows(room)["A"]
        assert decide(room, row, ["drusen"]).is_success and decide(room, row, [], "Dr B").status_code == 409
        assert not http.get(f"{room}/cases/{row['key']}").json()["recorded"]
        assert not post_case(room, case_files(5), patient_id="Patient-A").json()["recorded"]
    assert Records.of_workspace().cases() == [] and not (paths.RECORDS / "images").exists()
    assert paths.RECORDS.exists() == withdrawn


def test_what_was_answered_survives_a_kill_privately_and_is_monitored(bundle, sheet, case_files, tmp_path):
    assert "mrdf serve --record" in run(tmp_path, "mrdf", "monitor", status=2).stderr
    command = ["mrdf", "serve", "--port", "0", "--model", bundle, "--record", "--worklist", sheet]
    with subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE, text=True) as server:
        try:
            room = next(line for line in server.stderr if line.startswith("Serving")).split()[-1]
            assert decide(room, scored_rows(room)["B"], ["drusen"], report="Seen.").is_success
            upload = post_case(room, case_files(5), case_id="Upload", patient_id="patient-U").json()
            assert decide(room, upload, [], labels={}, ungradable=True).is_success
        finally:
            server.kill()
    listed, uploaded = Records.of_workspace().reviews()
    assert (listed.case.patient_id, listed.case.report, listed.decision.reviewer) == ("patient-B", "Seen.", "Dr A")
    assert uploaded.outcome == "ungradable" and uploaded.answer.time <= uploaded.decision.time
    for review, number in ((listed, 2), (uploaded, 5)):
        copies = [view.source.read_bytes() for view in review.case.images]
        assert copies == [path.read_bytes() for path in case_files(number).values()]
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [paths.RECORDS, *paths.RECORDS.rglob("*")])
    assert run(tmp_path, "mrdf", "monitor").stdout.startswith("4 cases were served")
    assert not any(name in paths.MONITOR_PAGE.read_text() for name in ("patient-", "Upload", "Dr A", "Seen."))
