"""A study of made-up predictions, which needs no model."""

import numpy as np
from scipy.special import softmax

from mrdf.data.case import Case
from mrdf.data.predictions import Predictions
from mrdf.data.schema import Schema, Target
from mrdf.evaluation.scoring import score
from mrdf.study.assessment import Step
from mrdf.study.validation import Validation


def predicted(classes, truth, probabilities, **target):
    schema = Schema(views={"cfp": 1}, targets=[Target(name="label", classes=classes, **target)])
    cases = [Case(f"case-{n}", patient_id=f"p{n}", labels={"label": [classes[k]]}) for n, k in enumerate(truth)]
    decisions = np.eye(len(classes), dtype=bool)[probabilities.argmax(1)]
    predictions = Predictions.of(schema, [case.id for case in cases], probabilities, decisions)
    predictions.risk = 1 - probabilities.max(1)
    return predictions, cases


def drawn(classes, cases=600, sharpening=1, shift=0, spread=2, **target):
    """The labels are drawn from the probabilities, which are calibrated unless sharpened or shifted."""
    rng = np.random.default_rng(0)
    logits = spread * rng.normal(size=(cases, len(classes)))
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return predicted(classes, truth, softmax(sharpening * logits + shift, axis=1), **target)


def study_of(predictions, cases, **changes):
    values = {"model": "made-up/1", "synthetic": False, "group_columns": [], "resamples": 100, "metric": "f1"}
    values |= {"baselines": [], "arrivals": [Step("cases in the sheet", len(cases))], "seen_in_training": 0}
    values |= {"sensitivity": None, "at_home": None, "before_refit": None, "notes": [], "warnings": []}
    return Validation(predictions=predictions, cases=cases, scores=score(predictions, cases, 100), **values | changes)
