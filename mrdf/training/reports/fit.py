"""From training cases to a reader and a composer."""

from collections.abc import Sequence

import numpy as np

from mrdf.data.case import Case
from mrdf.data.schema import Schema
from mrdf.inference.drafting import Drafting
from mrdf.training.reports.corpus import Corpus
from mrdf.training.reports.fit_composer import fit_composer
from mrdf.training.reports.fit_reader import fit_reader
from mrdf.training.reports.inventory import Inventory


def fit_drafting(
    cases: Sequence[Case], schema: Schema, descriptions: np.ndarray, min_patients: int, composes: bool = True
) -> Drafting:
    """Of cases that have a report. `descriptions` is [cases, slots, D]."""
    corpus = Corpus(cases, schema, descriptions.astype(np.float32), min_patients)
    inventory = Inventory(corpus, generates=composes)
    reader = fit_reader(corpus, inventory)
    return Drafting(reader=reader, composer=fit_composer(corpus, inventory, reader) if composes else None)
