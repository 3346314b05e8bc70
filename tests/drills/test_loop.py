"""Round the loop with one service that never stops: review, retrain, promote; then rename, forget and replace."""

import re

from mrdf.config.data_params import PhantomParams
from mrdf.data.dataset import Dataset
from mrdf.data.phantom import DISCS, write_phantom
from tests.drills.tools import silent
from tests.helpers import files_with, read_rows, run, serving, set_params, write_rows
from tests.service.tools import correct_in_browser, http, scored_rows

SETTINGS = ["split.folds=2", "split.holdout=0.25", "train.epochs=8", "train.batch_size=8", "train.precision=fp32"]
EDITED = "视盘边界清晰，黄斑区见玻璃膜疣。"


def write_sheet(path, rows, header):
    return write_rows(path, [header, *([row[name] for name in header] for row in rows)])


def answers_of(service, version):
    return scored_rows(service, lambda rows: {row["model"] for row in rows.values()} == {f"mrdf/{version}"})


def test_corrections_retrain_a_model_that_the_service_switches_to_and_a_withdrawal_replaces_it(tmp_path):
    rows = read_rows(write_phantom(tmp_path / "data", PhantomParams(cases=320)))
    truth, study = {row["case_id"]: row["labels"].split(";") for row in rows}, tmp_path / "study"
    first, mislabelled, served = rows[:160], rows[0], [rows[0], *rows[160:]]
    mislabelled["labels"] = "drusen" if mislabelled["labels"] == "normal" else "normal"
    write_sheet(tmp_path / "data/first.csv", first, list(rows[0]))
    morning = write_sheet(tmp_path / "data/morning.csv", served, ["case_id", "patient_id", *DISCS])
    options = [f"--set={setting}" for setting in SETTINGS]
    run(tmp_path, "mrdf", "init", study, "--sheet", "data/first.csv", "--preset", "demo", *options)
    run(study, "dvc", "repro", "register")

    with serving(study, "--record", "--worklist", morning) as service:
        answers = answers_of(service, 1)
        wrong = [name for name, row in answers.items() if set(row["diagnoses"]) != set(truth[name])]
        corrected, ungradable = sorted(wrong)[-2:]
        # A doctor who only accepts the model's answer does not overrule the sheet.
        relabelled = ["leakage"] if answers[mislabelled["case_id"]]["diagnoses"] != ["leakage"] else ["ischemia"]
        in_browser = {corrected: truth[corrected], mislabelled["case_id"]: relabelled, ungradable: None}
        correct_in_browser(service, {corrected: truth[corrected]}, report=EDITED)
        correct_in_browser(service, {name: in_browser[name] for name in in_browser.keys() - {corrected}})
        for name in answers.keys() - in_browser.keys():
            decision = {"reviewer": "R", "model": "mrdf/1", "labels": {"labels": truth[name]}}
            http.post(f"{service}/cases/{answers[name]['key']}/decision", json=decision).raise_for_status()

        summary = silent(study, "mrdf", "run").stdout
        assert "161 cases were served" in summary and (study / "results/monitor.html").exists()
        assert "159 cases that only a review has labelled do not count" in summary
        assert "Version 2 is the new champion" in summary, summary
        cases = {case.id: case for case in Dataset.load(study / "work/dataset.json").cases}
        assert cases.keys() == truth.keys() - {ungradable}
        assert (set(cases[corrected].labels["labels"]), cases[corrected].report) == (set(truth[corrected]), EDITED)
        assert cases[mislabelled["case_id"]].labels["labels"] == relabelled
        answers_of(service, 2)

        sides = read_rows(study / "results/splits.csv")
        leaving = next(row["patient_id"] for row in sides[170:] if row["fold"].isdigit())
        traces = [leaving, *(row["case_id"] for row in rows if row["patient_id"] == leaving)]
        assert {path.parts[0] for path in files_with(study, traces)} >= {".dvc", "records", "results", "work"}
        assert "forgotten patient: version 2." in run(study, "mrdf", "forget", leaving).stdout
        set_params(study, data={"rename_classes": {"drusen": "AMD"}}, train={"epochs": 6})
        summary = run(study, "mrdf", "run").stdout
        assert "Version 3 is the new champion" in summary and re.search(r"version 2.*\n +f1: ", summary), summary
        assert "AMD" in {name for row in answers_of(service, 3).values() for name in row["diagnoses"]}

    assert "is not restored" in run(study, "mrdf", "rollback", status=2).stderr
    assert "Deleted versions: 2" in run(study, "mrdf", "clean", "--versions").stdout
    assert not files_with(study, traces)
