"""Running registered versions on the hold-out, through their bundles, and acting on the gate's verdict."""

import time
from collections.abc import Sequence
from functools import partial

import numpy as np

from mrdf.config.operation_params import GateParams
from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.terminal import progress
from mrdf.data.checked import CheckedCases
from mrdf.data.images.image_store import ImageStore
from mrdf.data.predictions import Predictions
from mrdf.data.sheets.eyes import with_linked_patients
from mrdf.data.splits import Splits
from mrdf.inference.inputs import arrange_for
from mrdf.inference.predictor import BundlePredictor
from mrdf.inference.results import Prediction, tabulate
from mrdf.registry.cohort import Cohort
from mrdf.registry.gate import Comparison, Verdict, compare, compare_with_champions
from mrdf.registry.history import GATE_TAG
from mrdf.registry.versions import Registry


class Holdout:
    """The held-out cases as they were last checked, and each version's predictions for them."""

    def __init__(self, registry: Registry, params: Params) -> None:
        if not (paths.CHECKED.exists() and paths.SPLITS.exists()):
            raise InputError(
                "The gate needs the hold-out, and the data has not passed its checks. Run `dvc repro split`."
            )
        checked = CheckedCases.load(paths.CHECKED)
        self.registry, self.diagnosis = registry, checked.layout.diagnosis.name
        self.all_cases, self.eye_pattern = checked.cases, checked.columns.eye_pattern
        self.cases, self.store = (
            Splits.load(paths.SPLITS).holdout(checked.cases),
            ImageStore(paths.CACHE, params.images),
        )
        views = [view for case in self.cases for view in case.images]
        if self.store.add(views) or not all(view.source.is_file() for view in views):
            raise InputError("Some hold-out images can no longer be read. Run `dvc repro split`, which says which.")
        self.predictions: dict[str, Predictions] = {}
        self.unseen: dict[str, np.ndarray] = {}

    def compare(self, new: str, old: str, guards: bool, params: GateParams) -> Comparison:
        seconds = self._predict([version for version in (new, old) if guards or version not in self.predictions])
        rows = np.flatnonzero(self.unseen[new] & self.unseen[old])
        slowdown = (seconds[0] / seconds[1])[rows] if guards else None
        result = compare(
            self.predictions[new][rows],
            self.predictions[old][rows],
            [self.cases[row] for row in rows],
            params,
            slowdown,
        )
        return result.model_copy(update={"against": old})

    def _predict(self, versions: Sequence[str]) -> np.ndarray:
        """Returns the seconds [versions, cases]. They take each case in turn, so that other load slows them alike."""
        predictors = [BundlePredictor(self.registry.bundle(version)) for version in versions]
        self.unseen |= {
            version: self._unseen(version, predictor) for version, predictor in zip(versions, predictors, strict=True)
        }
        results: list[list[Prediction]] = [[] for _ in versions]
        seconds = np.zeros((len(versions), len(self.cases)))
        for row, case in enumerate(progress(self.cases, f"Scoring version {' and '.join(versions)}")):
            for number in np.roll(range(len(versions)), row):
                started = time.perf_counter()
                results[number].append(
                    predictors[number].try_predict(arrange_for(predictors[number].manifest, case))[0]
                )
                seconds[number, row] = time.perf_counter() - started
        for version, predictor, answers in zip(versions, predictors, results, strict=True):
            predictions = self.predictions[version] = tabulate(answers, predictor.schema.model_copy(deep=True))
            # The first target is the diagnosis, whatever its column was called then.
            predictions.schema.diagnosis.name = self.diagnosis
        return seconds

    def _unseen(self, version: str, predictor: BundlePredictor) -> np.ndarray:
        if not (path := paths.cohort_path(predictor.manifest.id)).exists():
            raise InputError(f"{path} is missing, so whom version {version} trained on is unknown. Restore it.")
        cohort = Cohort.load(path)
        patients = with_linked_patients(cohort.patients, self.all_cases, self.eye_pattern)
        same_patient = np.isin([case.patient for case in self.cases], list(patients))
        return ~(same_patient | cohort.shares_images(self.cases, self.store, predictor.manifest.images))


def run_gate(registry: Registry, version: str, params: Params) -> Verdict:
    """Judge `version`, record the verdict on it, and make it the champion if it passes."""
    champion = registry.aliases().get("champion")
    if champion is None:
        beats = registry.versions()[version].tags["beats_trivial"] == "true"
        comparisons = [] if beats else [Comparison(refusals=["in cross-validation it did not clearly beat guessing"])]
    else:
        earlier = [number for number in registry.past_champions() if number not in (champion, version)]
        compare_to = partial(Holdout(registry, params).compare, version, params=params.gate)
        comparisons = compare_with_champions(compare_to, champion, earlier, params.gate.metric)
    verdict = Verdict(version=version, metric=params.gate.metric, comparisons=comparisons)
    registry.set_tag(version, GATE_TAG, verdict.outcome)
    registry.log_decision(version, "gate", verdict.model_dump_json(), "\n".join(verdict.lines()))
    if verdict.passed:
        registry.set_champion(version, "Passed the gate.")
    return verdict
