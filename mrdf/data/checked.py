"""The cases that passed the checks."""

from mrdf.config.data_params import Columns
from mrdf.data.case import CaseList
from mrdf.data.schema import Schema


class CheckedCases(CaseList):
    """Arranged in the layout's slots, with their paths, digests, groups and cleaned reports."""

    columns: Columns
    layout: Schema
