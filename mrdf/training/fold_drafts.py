"""A run's reader and composer, and a fold's drafts, written once the other folds have calibrated its diagnoses.

They are fitted after training, from what it stored, so that changing them retrains nothing.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mrdf.data.case import Case
from mrdf.data.predictions import Predictions
from mrdf.data.text.reading import Reading
from mrdf.evaluation.run_record import DECODER_FILE, DESCRIPTIONS_FILE, Run
from mrdf.inference.drafting import Drafting
from mrdf.training.reports.corpus import presence_of_views
from mrdf.training.reports.fit import fit_drafting


def drafting_of(run: Run, folder: Path, cases: Sequence[Case]) -> Drafting:
    """Fitted on the run's own training cases, which are among `cases`."""
    by_id = {case.id: case for case in cases}
    with np.load(folder / DESCRIPTIONS_FILE) as stored:
        train, descriptions = [by_id[case_id] for case_id in stored["case_ids"]], stored["train"]
    return fit_drafting(train, run.layout, descriptions, run.recipe.reports.min_patients, composes=not run.vocabulary)


def with_drafts(predictions: Predictions, run: Run, folder: Path, cases: Sequence[Case]) -> Predictions:
    """`predictions` are of the run's test cases. One whose draft has a fault is flagged, as a bundle would flag it."""
    if not run.layout.reports:
        return predictions
    drafting, by_id = drafting_of(run, folder, cases), {case.id: case for case in cases}
    tested = [by_id[case_id] for case_id in predictions.case_ids]
    present, drafts, decisions = presence_of_views(tested, run.layout), run.test.drafts or [], predictions.decisions
    with np.load(folder / DESCRIPTIONS_FILE) as stored:
        descriptions = stored["test"]
    if run.vocabulary and run.test.drafts is None:
        # Loading torch takes seconds.
        from mrdf.training.predicting import draft_from_saved

        drafts = draft_from_saved(run, folder / DECODER_FILE, decisions)

    def draft_of(row: int, case: Case) -> tuple[str, Reading]:
        if not predictions.gradable[row]:
            return "", Reading()
        if not drafting.composer:
            return drafts[row], drafting.reader.read(drafts[row], decisions[row], present[row], case.eye)
        return drafting.compose(
            predictions.probabilities[row], decisions[row], descriptions[row], present[row], case.eye
        )

    texts, readings = zip(*(draft_of(row, case) for row, case in enumerate(tested)), strict=True)
    return replace(
        predictions,
        schema=run.layout,
        drafts=np.array(texts, str),
        readings=np.array([reading.model_dump_json() for reading in readings], str),
        needs_review=predictions.needs_review | [bool(reading.faults) for reading in readings],
    )
