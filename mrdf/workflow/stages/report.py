"""Write the study's page and tables, and give MLflow the ablations and a copy without any case."""

from collections import Counter

import numpy as np
from natsort import natsorted

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.files import read_json, write_csv, write_text
from mrdf.core.terminal import say
from mrdf.data.checks.findings import Summary
from mrdf.data.dataset import Dataset
from mrdf.data.splits import Splits
from mrdf.evaluation.comparison import Ablation, Baselines
from mrdf.evaluation.report_metrics import ReportScorer
from mrdf.evaluation.summary import Evaluation, Figures, Holdout, Judge, Outcome
from mrdf.registry.run_log import RunLog
from mrdf.study.sections import Study
from mrdf.study.study_page import aggregate_page, full_page
from mrdf.workflow.stages.folds import load_folds
from mrdf.workflow.stages.preprocess import load_images

# A smaller group's figures mean nothing, and its name might point to a patient.
LEAST_GROUP = 5


def run(params: Params) -> None:
    dataset, evaluation = Dataset.load(paths.DATASET), Evaluation.load(paths.EVALUATION)
    outcome = Outcome.of([fold.scored for fold in load_folds(params, evaluation.best)], dataset)
    study = Study(
        Summary.load(paths.DATA_SUMMARY),
        dict(sorted(Counter(Splits.load(paths.SPLITS).sides.values()).items())),
        evaluation,
        Ablation.load(paths.ABLATION),
        Baselines.load(paths.BASELINES),
        Holdout.load(paths.HOLDOUT),
        _by_group(Judge(dataset, params.evaluation, ReportScorer()), outcome, read_json(paths.GROUPS)),
        graded=bool(params.evaluation.grades),
    )
    write_text(paths.STUDY_PAGE, full_page(study, outcome, load_images(dataset)))
    for section in study.sections():
        write_csv(paths.TABLES / f"{section.name}.csv", section.table.header, section.table.rows)
        write_text(paths.TABLES / f"{section.name}.tex", section.table.latex())
    log = RunLog.open(params)
    for name, summary in study.ablation.variants.items():
        log.variant(name, summary)
    log.client.log_text(read_json(paths.REGISTRATION)["runs"][evaluation.best], aggregate_page(study), "report.html")
    for line in (*study.alerts(), study.headline(), f"The study is in {paths.STUDY_PAGE}."):
        say(line)


def _by_group(judge: Judge, outcome: Outcome, groups: dict[str, dict[str, str]]) -> dict[str, dict[str, Figures]]:
    results: dict[str, dict[str, Figures]] = {}
    for column in next(iter(groups.values()), ()):
        values = [groups[case.id][column] or "(blank)" for case in outcome.cases]
        patients = Counter(value for value, _ in set(zip(values, outcome.patients, strict=True)))
        names = np.array([value if patients[value] >= LEAST_GROUP else "(smaller groups)" for value in values])
        results[column] = {}
        for name in natsorted(set(names.tolist())):
            own = np.flatnonzero(names == name)
            results[column][name] = judge.figures(Outcome([outcome.cases[i] for i in own], outcome.scored[own], []))
    return results
