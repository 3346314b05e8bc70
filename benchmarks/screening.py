"""The referral threshold, the grades' cut points and the review flag, in a workspace that has run `evaluate`.

Usage: python benchmarks/screening.py
Each fold is decided by a rule that was fitted on the other folds. The hold-out is the bundle's own.
"""

from functools import partial

import numpy as np

from mrdf.config.params import load_params
from mrdf.core import paths
from mrdf.core.files import read_json
from mrdf.data.checked import CheckedCases
from mrdf.data.predictions import Predictions
from mrdf.evaluation.intervals import bootstrap
from mrdf.evaluation.metrics import ratio
from mrdf.evaluation.scoring import cases_of, score, target_outcomes

RESAMPLES = 2000


def sensitivity(referable, referred, weights):
    return {"sensitivity": ratio(weights @ (referable & referred), weights @ referable)}


def show(title, predictions):
    cases = cases_of(predictions, all_cases)
    (outcomes, known), metrics = next(target_outcomes(predictions, cases)), score(predictions, cases).metrics
    target, flagged, wrong = outcomes.target, predictions.needs_review, known & ~outcomes.right
    print(f"{title}, {len(cases)} cases:", {name: metrics[name] for name in ("kappa", "f1", "accuracy")})
    errors = {"errors": wrong}
    if target.kind == "graded":
        errors["errors of two grades or more"] = known & (
            np.abs(outcomes.truth.argmax(1) - outcomes.predicted.argmax(1)) > 1
        )
        ranks = np.eye(len(target.classes), dtype=bool)
        plain = predictions[np.arange(len(cases))]
        plain.decisions[:, : len(ranks)] = ranks[outcomes.probabilities.argmax(1)]
        figures = score(plain, cases).metrics
        print("  by the most probable grade:", {name: figures[name] for name in ("kappa", "f1", "accuracy")})
    if target.referable:
        referable, patients = target.needs_referral(outcomes.truth), [case.patient for case in cases]
        measure = partial(sensitivity, referable, predictions.refer)
        draws = bootstrap(measure, np.unique(patients, return_inverse=True)[1], RESAMPLES)["sensitivity"][1:]
        print(
            f"  {referable.sum()} referable: sensitivity {metrics['refer_sensitivity']:.1%}, specificity "
            f"{metrics['refer_specificity']:.1%}, AUROC {metrics['refer_auroc']:.3f}; the target is reached in "
            f"{np.mean(draws >= settings.sensitivity):.1%} of resamples"
        )
        errors["missed referrals"] = referable & ~predictions.refer
    print(f"  flagged {flagged.mean():.1%}, ungradable {1 - predictions.gradable.mean():.1%}")
    for name, cases_with in errors.items():
        if cases_with.any() and flagged.any():
            caught = flagged[cases_with].mean()
            print(f"  of {cases_with.sum()} {name}, {caught:.1%} flagged: {caught / flagged.mean():.2f} times chance")
    for other in predictions.schema.targets[1:]:
        print(f"  {other.name}: AUROC {metrics.get(f'{other.name}/auroc')}")


settings, all_cases = load_params().evaluation, CheckedCases.load(paths.CHECKED).cases
show("Out of fold", Predictions.load(paths.OUT_OF_FOLD / f"{read_json(paths.CHOICE)}.npz"))
if paths.HOLDOUT_PREDICTIONS.exists() and len(holdout := Predictions.load(paths.HOLDOUT_PREDICTIONS)):
    show("Hold-out", holdout)
