from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest

from mrdf.core import paths
from mrdf.data.records import Records
from mrdf.data.review import Answer, Decision, ImageSpread, Review, ServedModel
from mrdf.study.monitor_page import write_monitor
from mrdf.study.served_changes import History, Served, changes_in
from mrdf.study.weekly_figures import weekly_figures
from mrdf.workflow.drift import monitor_and_notify
from tests.helpers import case, schema_of, view

MONDAY, CASES_A_WEEK = datetime(2024, 1, 1, 12).astimezone(), 100
MODEL = ServedModel(
    bundle="1", layout=schema_of(), training_images={"cfp": ImageSpread(mean=[0] * 8, precision=np.eye(8).tolist())}
)


def week(number, camera=0, ungradable=0, sick=20, corrected=10, model="1"):
    """Of 100 cases, all reviewed, so many are of each kind."""
    rng, reviews = np.random.default_rng(number), []
    for index, rank in enumerate(rng.permutation(CASES_A_WEEK)):
        gradable, given = rank < CASES_A_WEEK - ungradable, int(rank < sick)
        answer = Answer(
            time=MONDAY + timedelta(weeks=number, hours=index),
            model=f"mrdf/{model}",
            bundle=model,
            labels={"label": [f"class {given}"] if gradable else []},
            probabilities={"label": {"class 0": 0.9 - 0.8 * given, "class 1": 0.1 + 0.8 * given}},
            gradable=gradable,
            review_reasons=[] if gradable else ["too dark: retake"],
            images={"cfp": (rng.standard_normal(8) + camera * np.eye(8)[0]).tolist()},
        )
        decided = case(CASES_A_WEEK * number + index, labels=[given ^ (rank < corrected)])
        decision = Decision(reviewer="R", labels=decided.labels if gradable else {}, ungradable=not gradable)
        reviews.append(Review(decided, answer, decision))
    return reviews


def history_of(*weeks):
    reviews = [review for each in weeks for review in each]
    models = {bundle: MODEL.model_copy(update={"bundle": bundle}) for bundle in "12"}
    return History([Served(each.case, each.answer) for each in reviews], reviews, models)


def test_each_week_has_its_own_figures_with_intervals():
    history = history_of(week(0), week(2, camera=2, ungradable=20, sick=40))
    weeks = [MONDAY.date() + timedelta(weeks=number) for number in range(3)]
    volume, diagnoses, drift, agreement = (each.table().rows for each in weekly_figures(history, weeks))
    assert [row[:3] for row in volume] == [
        ["2024-01-15", "100", "20.0 (13.3 to 28.9)"],
        ["2024-01-08", "0", ""],
        ["2024-01-01", "100", "0.0 (0.0 to 3.7)"],
    ]
    assert diagnoses[0][1:] == ["80", "50.0 (39.3 to 60.7)", "50.0 (39.3 to 60.7)"]
    assert [cell.split()[0] for cell in agreement[0][2:]] == ["90.0", "100.0", "87.5", "20.0"]
    assert [float(row[2].split()[0]) for row in drift[::2]] == pytest.approx([2, 0], abs=0.3)


@pytest.mark.parametrize(
    ("change", "subjects"),
    [
        ({}, set()),
        ({"camera": 3}, {"cfp images", "cfp images against 1"}),
        ({"ungradable": 25}, {"ungradable cases", "flagged cases"}),
        ({"sick": 60}, {"cases diagnosed as class 0", "cases diagnosed as class 1"}),
        ({"corrected": 50}, {"unflagged cases on which the doctors agree"}),
        ({"model": "2", "sick": 60}, set()),
        ({"model": "2", "camera": 3}, {"cfp images", "cfp images against 2"}),
    ],
)
def test_a_change_is_found_in_its_week_and_named(change, subjects):
    changes = changes_in(history_of(*map(week, range(4)), week(4, **change), week(5, **change)))
    assert sorted(each.key for each in changes) == sorted(f"2024-01-29 {subject}" for subject in subjects)


def test_a_camera_that_differs_from_the_first_day_is_found():
    (change,) = changes_in(history_of(week(0, camera=3)))
    assert "mrdf/1 was trained on" in change.sentence


def test_a_case_that_arrives_an_image_at_a_time_counts_once():
    records, (first, *_) = Records(), week(0)
    for names in ("a", "ab", "abc", "d"):
        records.add_answer(replace(first.case, views={"cfp": list(map(view, names))}), first.answer, MODEL)
    assert [len(each.case.views["cfp"]) for each in History.read(records).served] == [3, 1]


def test_the_flow_tells_of_a_change_once_and_again_if_that_failed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    told = []
    assert monitor_and_notify(told.append) == [] and list(tmp_path.iterdir()) == []
    records = Records()
    monkeypatch.setattr(Records, "of_workspace", lambda: records)
    for review in [*week(0), *week(1), *week(2, camera=3)]:
        key = records.add_answer(review.case, review.answer, MODEL)
        records.add_decision(key, "1", review.decision, 0, [])
    for delivered in (False, True, True):
        lines = monitor_and_notify(lambda text, delivered=delivered: told.append(text) or delivered)
    assert len(told) == 2 and told[0] == told[1] and "Has a camera" in told[0]
    assert lines == write_monitor().lines() and "Doctors reviewed 300, and agreed on 90%" in lines[0]
    page = paths.MONITOR_PAGE.read_text()
    assert "Has a camera" in page and "mrdf/1</td>" in page and "c0001" not in page
