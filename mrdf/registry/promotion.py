"""Scoring registered versions on the hold-out, through their bundles, and acting on the gate's verdict."""

import time
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from pycocoevalcap.rouge.rouge import Rouge

from mrdf.config.params import GateParams
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.terminal import progress
from mrdf.data.dataset import Dataset
from mrdf.data.names import class_key
from mrdf.data.sheets.join import rows_by_case
from mrdf.data.sheets.reader import Sheet
from mrdf.data.splits import Splits
from mrdf.data.text.segment import scoring_words
from mrdf.evaluation.metrics import Scored
from mrdf.inference.inputs import case_from_entries
from mrdf.inference.predictor import Predictor
from mrdf.registry.cohort import Cohort, cohort_path
from mrdf.registry.gate import Answers, Duel, Verdict, contest, duel
from mrdf.registry.versions import BUNDLE_TAG, GATE_TAG, Registry


@dataclass
class Entrant:
    answers: Answers
    unseen: np.ndarray
    """Which hold-out cases it has not trained on."""


class Trial:
    def __init__(self, registry: Registry) -> None:
        if not all(path.exists() for path in (paths.SHEET, paths.DATASET, paths.SPLITS)):
            raise InputError("The gate needs the hold-out. Run `dvc repro split` first.")
        self.registry, self.dataset = registry, Dataset.load(paths.DATASET)
        self.cases = Splits.load(paths.SPLITS).parts(self.dataset, None).scored
        self.rows = rows_by_case(Sheet.load(paths.SHEET).entries)
        self.entrant = cache(self._entrant)

    def duel(self, new: str, old: str, guards: bool, params: GateParams) -> Duel:
        first, second = self.entrant(new), self.entrant(old)
        fair = np.flatnonzero(first.unseen & second.unseen)
        answers = [own.answers.on(fair, own.answers.classes) for own in (first, second)]
        return duel(answers[0], answers[1], old, np.array([self.cases[i].patient for i in fair]), params, guards)

    def _entrant(self, version: str) -> Entrant:
        path = cohort_path(self.registry.versions()[version].tags[BUNDLE_TAG])
        if not path.exists():
            raise InputError(f"{path} is missing, so whom version {version} trained on is unknown. Restore it.")
        cohort, predictor = Cohort.load(path), Predictor(self.registry.bundle(version))
        patients, pixels = set(cohort.patients), set(cohort.pixel_hashes)
        unseen = [case.patient not in patients and pixels.isdisjoint(case.pixel_hashes) for case in self.cases]
        classes, shape = [class_key(name) for name in predictor.classes], (len(self.cases), len(predictor.classes))
        scored = Scored(
            np.zeros(shape, bool), np.zeros(shape, bool), np.zeros(shape), predictor.manifest.layout.multi_label
        )
        answers = Answers(
            classes, scored, np.full(shape[0], np.nan), np.zeros(shape[0]), predictor.manifest.layout.reports
        )
        for i, case in enumerate(progress(self.cases, f"Scoring version {version}")):
            rows = [replace(row, pictures=[each for each in row.pictures if each.path]) for row in self.rows[case.id]]
            started = time.perf_counter()
            # A case that a model cannot take counts against it, as an empty answer.
            ((prediction, _),) = predictor.predict_cases([case_from_entries(predictor.manifest, rows)])
            answers.seconds[i] = time.perf_counter() - started
            truth = {class_key(self.dataset.layout.classes[k]) for k in case.labels}
            scored.truth[i] = [name in truth for name in classes]
            scored.predicted[i] = [name in prediction.diagnoses for name in predictor.classes]
            scored.probabilities[i] = [prediction.probabilities.get(name, 0) for name in predictor.classes]
            if reference := " ".join(scoring_words(case.report)):
                answers.rouge[i] = Rouge().calc_score([" ".join(scoring_words(prediction.report))], [reference])
        return Entrant(answers, np.array(unseen, bool))


def run_gate(registry: Registry, version: str, params: GateParams) -> Verdict:
    """Judge `version`, record the verdict on it, and make it the champion if it passes."""
    champion = registry.aliases().get("champion")
    if champion is None:
        beats = registry.versions()[version].tags["beats_trivial"] == "true"
        duels = [] if beats else [Duel(against="", refusals=["in cross-validation it did not clearly beat guessing"])]
    else:
        earlier = [number for number in registry.past_champions() if number not in (champion, version)]
        duels = contest(partial(Trial(registry).duel, version, params=params), champion, earlier, params.metric)
    verdict = Verdict(version=version, metric=params.metric, duels=duels)
    registry.note(version, GATE_TAG, "passed" if verdict.passed else "refused")
    registry.record(version, "gate", verdict.model_dump_json(), "\n".join(verdict.lines()))
    if verdict.passed:
        registry.crown(version, "Passed the gate.")
    return verdict
