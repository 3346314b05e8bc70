"""Write the study's page and tables, and give MLflow the ablations and a copy without any case."""

from collections import Counter

import numpy as np
from natsort import natsorted

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.files import read_json, write_csv, write_json, write_text
from mrdf.core.terminal import say
from mrdf.data.case import Case
from mrdf.data.checks.findings import Summary
from mrdf.data.dataset import Dataset
from mrdf.data.predictions import Predictions
from mrdf.data.splits import Splits
from mrdf.evaluation.scoring import Scores, score
from mrdf.evaluation.summary import Ablation, Baselines, BundleFigures, Evaluation
from mrdf.inference.bundle import FIGURES
from mrdf.registry.run_log import RunLog
from mrdf.study.sections import Section, Study
from mrdf.study.study_page import aggregate_page, full_page
from mrdf.workflow.stages.image_cache import load_images

# A smaller group's figures mean nothing, and its name might point to a patient.
MIN_GROUP_PATIENTS = 5


def run(params: Params) -> None:
    dataset, evaluation = Dataset.load(paths.DATASET), Evaluation.load(paths.EVALUATION)
    predictions, by_id = (
        Predictions.load(paths.OUT_OF_FOLD / f"{evaluation.best}.npz"),
        {case.id: case for case in dataset.cases},
    )
    cases = [by_id[case_id] for case_id in predictions.case_ids]
    study = Study(
        Summary.load(paths.DATA_SUMMARY),
        dataset.layout,
        dict(sorted(Counter(Splits.load(paths.SPLITS).sides.values()).items())),
        evaluation,
        Ablation.load(paths.ABLATION),
        Baselines.load(paths.BASELINES),
        BundleFigures.load(paths.BUNDLE / FIGURES).holdout,
        _score_groups(predictions, cases, read_json(paths.GROUPS), params.evaluation.resamples),
    )
    write_text(paths.STUDY_PAGE, full_page(study, predictions, cases, load_images(dataset)))
    _write_tables(study.sections())
    log = RunLog.open(params)
    for name, summary in study.ablation.variants.items():
        log.variant(name, summary)
    log.client.log_text(read_json(paths.REGISTRATION)["runs"][evaluation.best], aggregate_page(study), "report.html")
    for line in (*study.alerts(), study.headline(), f"The study is in {paths.STUDY_PAGE}."):
        say(line)


def _write_tables(sections: list[Section]) -> None:
    """People keep their own files in this folder, so only tables that this stage wrote are ever deleted."""
    index, names = paths.TABLES / ".written.json", [section.name for section in sections]
    for stale in set(read_json(index) if index.exists() else ()) - set(names):
        for suffix in ("csv", "tex"):
            (paths.TABLES / f"{stale}.{suffix}").unlink(missing_ok=True)
    write_json(index, names)
    for section in sections:
        write_csv(paths.TABLES / f"{section.name}.csv", section.table.header, section.table.rows)
        write_text(paths.TABLES / f"{section.name}.tex", section.table.latex())


def _score_groups(
    predictions: Predictions, cases: list[Case], groups: dict[str, dict[str, str]], resamples: int
) -> dict[str, dict[str, Scores]]:
    results = {}
    for column in next(iter(groups.values()), ()):
        values = [groups[case.id].get(column) or "(blank)" for case in cases]
        patients = Counter(
            value for value, _ in {(value, case.patient) for value, case in zip(values, cases, strict=True)}
        )
        names = np.array([value if patients[value] >= MIN_GROUP_PATIENTS else "(smaller groups)" for value in values])
        results[column] = {
            name: score(predictions[names == name], cases, resamples) for name in natsorted(set(names.tolist()))
        }
    return results
