"""The composer and the reader, fitted on made-up reports whose findings show plainly in the views' descriptions."""

import re
from dataclasses import replace

import numpy as np
import pytest

from mrdf.data.case import Case
from mrdf.data.phantom import DISCS, describe, plant_lesions
from mrdf.data.schema import Schema, Target
from mrdf.data.text.clauses import clauses_of
from mrdf.inference.drafting import Drafting
from mrdf.training.reports.fit import fit_drafting
from tests.helpers import view

GRADES = ["mild", "moderate", "severe"]
FINDINGS = ["normal fundus", "cataract", "drusen"]


class Fitted:
    def __init__(self, views, classes, kind, labels, reports, signals, patients=None):
        """`signals` is [cases, slots, k]. Every training case is complete."""
        self.schema = Schema(views=views, targets=[Target(name="label", kind=kind, classes=classes)], reports=True)
        slots = {name: [view(name)] * count for name, count in views.items()}
        self.cases = [
            Case(str(n), slots, patient, labels={"label": names}, report=report)
            for n, (patient, names, report) in enumerate(
                zip(patients or map(str, range(len(reports))), labels, reports, strict=True)
            )
        ]
        rng, signals = np.random.default_rng(0), np.array(signals, float)
        self.descriptions = signals @ rng.normal(size=(signals.shape[2], 16))
        self.descriptions += rng.normal(0, 0.2, self.descriptions.shape)
        self.truth = self.schema.truth(self.cases)[0]
        self.stored = fit_drafting(self.cases, self.schema, self.descriptions, 3).model_dump_json()
        self.drafting = Drafting.model_validate_json(self.stored)

    def draft(self, row, present=None, decisions=None, eye="", columns=()):
        present = np.ones(self.descriptions.shape[1], bool) if present is None else np.array(present, bool)
        decisions = self.truth[row] if decisions is None else np.array(decisions, bool)
        descriptions = self.descriptions[row] * present[:, None]
        return self.drafting.compose(self.truth[row].astype(float), decisions, descriptions, present, eye, columns)

    def faults(self, draft, decisions, present=(1,), eye=""):
        return self.drafting.reader.read(draft, np.array(decisions, bool), np.array(present, bool), eye).faults


def graded(reports, patients=None):
    """Of one view, with the three grades in turn."""
    rows = range(len(reports))
    labels, signals = [[GRADES[n % 3]] for n in rows], [[[n % 3, n // 3 % 2]] for n in rows]
    return Fitted({"cfp": 1}, GRADES, "graded", labels, reports, signals, patients)


def cataract_report(n):
    haze = ["white", "yellow"][n // 3 % 2]
    vessels = ["Small vessels are visible", "Main vessels are blurred", "No vessels can be seen"][n % 3]
    return f"There is a {haze} haze. {vessels}, suggesting {GRADES[n % 3]} cataract."


@pytest.fixture(scope="module")
def cataracts():
    return graded([cataract_report(n) for n in range(90)])


@pytest.fixture(scope="module")
def phantom():
    rng = np.random.default_rng(0)
    planted, kinds = [plant_lesions(rng) for _ in range(200)], ("drusen", "haemorrhage", "leakage", "ischemia")
    signals = [
        [[any((each.kind, each.view) == (kind, name) for each in lesions) for kind in kinds] for name in DISCS]
        for lesions in planted
    ]
    classes = ["drusen", "ischemia", "leakage", "normal", "retinopathy"]
    return Fitted({"cfp": 1, "ffa": 4}, classes, "multi-label", *zip(*map(describe, planted), strict=True), signals)


@pytest.fixture(scope="module")
def two_eyes():
    pairs = np.random.default_rng(0).choice(3, (200, 2), p=[0.5, 0.25, 0.25])
    reports = [f"Left eye: {FINDINGS[left]}. Right eye: {FINDINGS[right]}." for left, right in pairs]
    # One slip of the pen.
    pairs[0], reports[0] = (2, 0), "Left eye: drusen, normal fundus. Right eye: normal fundus."
    labels = [sorted({FINDINGS[k] for k in pair if k}) or FINDINGS[:1] for pair in pairs]
    return Fitted({"cfp": 2}, FINDINGS, "multi-label", labels, reports, np.eye(3)[pairs])


@pytest.mark.parametrize("name", ["cataracts", "phantom", "two_eyes"])
def test_the_images_choose_the_findings_that_no_label_tells(request, name):
    fitted = request.getfixturevalue(name)
    for row in range(1, 40):
        draft, reading = fitted.draft(row)
        assert (draft, reading.faults) == (fitted.cases[row].report, {})
        assert set(reading.labels) == set(fitted.cases[row].labels["label"])


def test_without_an_angiogram_nothing_is_said_of_one_though_every_training_case_had_it(phantom):
    for row in range(30):
        first_two = "".join(f"{sentence}。" for sentence in phantom.cases[row].report.split("。")[:2])
        assert phantom.draft(row, [1, 0, 0, 0, 0])[0] == f"{first_two}未检查：FFA。"
        without_photograph = phantom.draft(row, [0, 1, 1, 1, 1])[0]
        assert without_photograph.startswith("造影") and without_photograph.endswith("未检查：CFP。")
        assert "彩照" not in without_photograph and "出血" not in without_photograph


def test_a_missing_view_is_named_by_its_column(phantom):
    assert phantom.draft(0, [1, 1, 1, 0, 1], columns=list(DISCS))[0].endswith("。未检查：ffa_3。")


def test_only_the_photographed_eye_is_described(two_eyes):
    row = next(n for n, case in enumerate(two_eyes.cases) if case.report.count("cataract") == 2)
    assert two_eyes.draft(row, [0, 1])[0] == "Right eye: cataract. Not examined: left eye."
    assert two_eyes.draft(row, [1, 0])[0] == "Left eye: cataract. Not examined: right eye."
    both = two_eyes.cases[row].report
    assert two_eyes.faults(both, [0, 1, 0], [0, 1]) == {"absent": ["left eye"]}
    assert two_eyes.faults("Left eye: cataract.", [0, 1, 0], [1, 1]) == {"omitted": ["right eye"]}


def test_a_case_of_one_eye_says_nothing_of_the_other_or_of_both():
    sides = ["Left eye", "Right eye", "Both eyes", "Right eye"]
    fitted = graded([f"{sides[n % 4]}: {GRADES[n % 3]} cataract." for n in range(96)])
    assert fitted.draft(1, eye="left")[0] == "Left eye: moderate cataract."
    assert fitted.faults("Both eyes: mild cataract.", [1, 0, 0], eye="left") == {"absent": ["right eye"]}


def test_a_draft_follows_the_diagnosis_even_against_the_image(cataracts, two_eyes):
    assert cataracts.draft(0, decisions=[0, 0, 1])[0] == cataract_report(2)
    healthy = next(n for n, case in enumerate(two_eyes.cases) if case.report.count("normal") == 2)
    draft, reading = two_eyes.draft(healthy, [1, 0], decisions=[0, 0, 1])
    assert (draft, reading.faults) == ("Left eye: drusen. Not examined: right eye.", {})


def test_a_diagnosis_that_no_clause_can_state_is_flagged(phantom):
    row = next(n for n, case in enumerate(phantom.cases) if case.labels["label"] == ["leakage"])
    assert "leakage" in phantom.draft(row, [1, 0, 0, 0, 0])[1].faults["disagrees"]


def test_a_case_with_no_diagnosis_is_not_drafted_as_normal(two_eyes):
    draft, reading = two_eyes.draft(1, decisions=[0, 0, 0])
    assert (draft, reading.reasons) == ("", ["the draft is withheld: there is no diagnosis to draft from"])


def test_one_doctors_conclusion_for_another_grade_is_outvoted():
    def report(n):
        stricter = n % 3 == 0 and n // 3 % 2 == 0 and n < 24
        grade = "moderate" if stricter else GRADES[n % 3]
        opening = "We consider" if stricter or (n % 3 != 1 and n % 4 == 0) else "This suggests"
        return f"There is haze. {opening} {grade} lens opacity."

    fitted = graded([report(n) for n in range(90)])
    assert "mild lens opacity" in fitted.draft(0)[0]
    (phrase,) = (each for each in fitted.drafting.composer.phrases if each.text == "We consider moderate lens opacity")
    assert phrase.denies & 1


def test_the_reader_finds_the_faults_of_any_text(cataracts):
    assert cataracts.faults(cataract_report(2), [0, 0, 1]) == {}
    assert cataracts.faults(cataract_report(0), [0, 0, 1]) == {"disagrees": ["severe"]}
    for addition in ("Small vessels are visible.", "Also a new kind of cataract.", "There is a white haze."):
        assert "conflicts" in cataracts.faults(f"{cataract_report(2)} {addition}", [0, 0, 1])


def test_a_reader_learns_the_eyes_from_missing_views_alone(two_eyes):
    """As for the other methods, whose networks describe no view."""
    cases = [replace(case) for case in two_eyes.cases]
    for n, case in enumerate(cases[:40]):
        case.views = {"cfp": [view("cfp") if side == n % 2 else None for side in range(2)]}
        case.report = re.findall(r"\w[^.]+\.", case.report)[n % 2]
    drafting = fit_drafting(cases, two_eyes.schema, np.zeros((len(cases), 2, 1)), 3, composes=False)
    assert drafting.composer is None
    assert (drafting.reader.markers["@left"], drafting.reader.markers["@right"]) == ((0,), (1,))


def test_what_too_few_patients_have_is_not_stored():
    reports, patients = [cataract_report(n) for n in range(90)], [str(n) for n in range(90)]
    for n in range(6):
        # Six reports, but two patients; and common words in an order of their own.
        reports[n], patients[n] = f"{reports[n]} Lives on Zebra Farm. Yellow vessels are white.", str(n % 2)
    stored = graded(reports, patients).stored.lower()
    assert "zebra" not in stored and "yellow vessels" not in stored and "yellow haze" in stored


def test_clauses_are_generated_where_doctors_seldom_repeat_one():
    rng = np.random.default_rng(0)
    parts = [
        ["The fundus shows", "The photo has", "The image reveals", "The picture displays", "This eye presents"],
        ["an orange background with", "an orange background under", "an orange background and"],
        ["a white haze near", "a white haze over", "a white haze around", "a white haze beside"],
        ["the optic disc", "the main vessels", "the macular area", "the upper arcade", "the lower arcade"],
    ]
    reports = [f"{' '.join(map(rng.choice, parts))}, suggesting {GRADES[n % 3]} cataract." for n in range(90)]
    fitted = graded(reports)
    written = [clause.text for report in reports for clause in clauses_of(report)]
    counts = [written.count(phrase.text) for phrase in fitted.drafting.composer.phrases]
    assert 0 in counts and 1 not in counts and 2 not in counts
    draft, reading = fitted.draft(2)
    assert "orange background" in draft and draft.endswith(", suggesting severe cataract.") and not reading.faults


@pytest.mark.parametrize("text", ["w{0}a w{0}b.", "{1} of {2}.", "..."])
def test_with_nothing_shared_the_draft_is_withheld_with_the_reason(text):
    words = ["".join(chr(97 + int(digit)) for digit in str(n)) for n in range(30)]
    draft, reading = graded([text.format(word, f"x{word}", f"y{word}") for word in words]).draft(0)
    assert draft == "" and reading.reasons[0].startswith("the draft is withheld: too few")
