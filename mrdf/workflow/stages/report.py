"""Write the study's page, tables and figures, and give MLflow the ablations and a copy without any case."""

from collections import Counter

import numpy as np

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.files import read_json, write_csv, write_text
from mrdf.core.terminal import say
from mrdf.data.checked import CheckedCases
from mrdf.data.checks.findings import Summary
from mrdf.data.dataset import Dataset
from mrdf.data.predictions import Predictions
from mrdf.data.splits import Splits
from mrdf.evaluation.scoring import cases_of
from mrdf.evaluation.summary import Ablation, Baselines, BundleFigures, Evaluation
from mrdf.inference.bundle import FIGURES
from mrdf.registry.run_log import RunLog
from mrdf.study.assessment import guessing
from mrdf.study.sections import Study, arrivals_of, baselines_of
from mrdf.study.single_cases import SUSPECT_COLUMNS, suspect_labels, write_predictions
from mrdf.study.study_page import aggregate_page, full_page, write_files


def run(params: Params) -> None:
    dataset, evaluation = Dataset.load(paths.DATASET), Evaluation.load(paths.EVALUATION)
    # The dataset has the labels as the model spells them, and the checked cases have the paths and the groups.
    checked = {case.id: case for case in CheckedCases.load(paths.CHECKED).cases}
    for case in dataset.cases:
        case.views, case.groups = checked[case.id].views, checked[case.id].groups
    predictions = Predictions.load(paths.OUT_OF_FOLD / f"{evaluation.best}.npz")
    registration, data = read_json(paths.REGISTRATION), Summary.load(paths.DATA_SUMMARY)
    sides = dict(sorted(Counter(Splits.load(paths.SPLITS).sides.values()).items()))
    baselines, metric, resamples = Baselines.load(paths.BASELINES), evaluation.metric, params.evaluation.resamples
    study = Study(
        model=f"{registration['name']}, version {registration['version']} ({evaluation.best})",
        synthetic=data.synthetic,
        predictions=predictions,
        cases=cases_of(predictions, dataset.cases),
        scores=evaluation.variants[evaluation.best].pooled,
        group_columns=list(dict.fromkeys(name for case in dataset.cases for name in case.groups)),
        resamples=resamples,
        metric=metric,
        baselines=guessing(predictions, dataset.cases, metric, resamples) + baselines_of(baselines, metric),
        arrivals=arrivals_of(data, sides),
        data=data,
        sides=sides,
        evaluation=evaluation,
        ablation=Ablation.load(paths.ABLATION),
        cheap=baselines,
        holdout=BundleFigures.load(paths.BUNDLE / FIGURES).holdout,
    )
    write_text(paths.STUDY_PAGE, full_page(study, dataset.images))
    write_files(study, paths.TABLES, paths.FIGURE_FILES)
    holdout = Predictions.load(paths.HOLDOUT_PREDICTIONS)
    write_predictions(paths.HOLDOUT_TABLE, holdout, dataset.cases)
    # With the sheet's own split, the hold-out is the one fold.
    unseen = Predictions.concatenate([predictions, holdout[~np.isin(holdout.case_ids, predictions.case_ids)]])
    write_csv(paths.SUSPECT_LABELS, SUSPECT_COLUMNS, suspect_labels(unseen, dataset.cases))
    log = RunLog.open(params)
    for name, summary in study.ablation.variants.items():
        log.variant(name, summary)
    log.client.log_text(registration["runs"][evaluation.best], aggregate_page(study), "report.html")
    for line in (*study.opening(), *study.alerts(), f"The study is in {paths.STUDY_PAGE}."):
        say(line)
