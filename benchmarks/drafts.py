"""Refit and score the drafts of a finished workspace, and print some to read. Nothing is trained or written.

Usage, in the workspace: python benchmarks/drafts.py [VARIANT] [--show=50] [--reports SHEET COLUMN]
With --reports, a composer learns another column of the sheet, such as a translation, from the same trained folds.
"""

import argparse
import csv
from dataclasses import replace
from pathlib import Path

import numpy as np

from mrdf.config.params import load_params
from mrdf.core import paths
from mrdf.data.dataset import Dataset
from mrdf.data.predictions import Predictions
from mrdf.data.text.reading import Reading
from mrdf.evaluation.report_metrics import ReportScorer
from mrdf.evaluation.scoring import cases_of, score
from mrdf.training.out_of_fold import predict_out_of_fold
from mrdf.workflow.stages.folds import fold_folder


def main(variant, show, other_reports):
    params, cases = load_params(), Dataset.load(paths.DATASET).cases
    variant = variant or next(iter(params.candidates))
    if other_reports:
        if not params.recipe(variant).model.composer:
            raise SystemExit("--reports needs a variant with the composer: a decoder would have to be trained again.")
        with Path(other_reports[0]).open(encoding="utf-8-sig", newline="") as file:
            texts = {row["case_id"]: row[other_reports[1]] for row in csv.DictReader(file)}
        cases = [replace(case, report=texts[case.id]) for case in cases]
    folders = [fold_folder(params, variant, fold) for fold in params.split.folds]
    predictions = Predictions.concatenate(predict_out_of_fold(folders, cases, params.evaluation).folds)
    cases, target = cases_of(predictions, cases), predictions.schema.diagnosis
    for row in np.random.default_rng(0).permutation(len(cases))[:show]:
        diagnoses = target.named(predictions.decisions[row, : len(target.classes)])
        print(f"{cases[row].id}: diagnosed {diagnoses}, labelled {cases[row].labels.get(target.name)}")
        print("  draft: ", predictions.drafts[row], *Reading.model_validate_json(predictions.readings[row]).reasons)
        print("  report:", cases[row].report)
    with ReportScorer(meteor=False) as reports:
        scores = score(predictions, cases, params.evaluation.resamples, reports)
    print(f"{variant}, {len(cases)} cases; the diagnosis has a macro F1 of {scores.metrics['f1']:.3f}")
    for name, value in scores.reports.metrics.items():
        if value is not None:
            print(f"{name:20} {value:.3f}", scores.reports.intervals.get(name, ""))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("variant", nargs="?")
    parser.add_argument("--show", type=int, default=50)
    parser.add_argument("--reports", nargs=2, metavar=("SHEET", "COLUMN"))
    given = parser.parse_args()
    main(given.variant, given.show, given.reports)
