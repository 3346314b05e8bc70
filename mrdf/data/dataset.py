"""The checked cases as training sees them."""

from mrdf.config.preparation_params import ImageParams
from mrdf.data.case import CaseList
from mrdf.data.schema import Schema


class Dataset(CaseList):
    """Its cases do not say where they came from, so that moving files or reordering rows retrains nothing."""

    synthetic: bool
    layout: Schema
    images: ImageParams
