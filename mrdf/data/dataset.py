"""The checked cases as training sees them: keys into the image store, class numbers and words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mrdf.config.params import ImageParams, ReportParams
from mrdf.core.files import Record
from mrdf.data.images.image_store import ImageStore
from mrdf.data.names import class_key, patient_key
from mrdf.data.schema import Schema
from mrdf.data.sheets.join import CheckedCases, SheetCase, class_names
from mrdf.data.text.identifiers import without_identifiers
from mrdf.data.text.segment import sentences_of


@dataclass(slots=True)
class Case:
    id: str
    patient_id: str
    images: dict[str, list[str | None]]
    pixel_hashes: list[str]
    labels: list[int]
    report: str
    sentences: list[list[str]]
    split: str

    @property
    def patient(self) -> str:
        return patient_key(self.patient_id)


class Dataset(Record):
    synthetic: bool
    layout: Schema
    images: ImageParams
    cases: list[Case]


def label_matrix(cases: Sequence[Case], classes: int) -> np.ndarray:
    """[cases, classes], true where a case has the class."""
    matrix = np.zeros((len(cases), classes), bool)
    for row, case in enumerate(cases):
        matrix[row, case.labels] = True
    return matrix


def clean_report(case: SheetCase, params: ReportParams) -> str:
    return case.report and without_identifiers(case.report, params.remove, (case.id, case.patient_id))


def build_dataset(checked: CheckedCases, store: ImageStore, reports: ReportParams, synthetic: bool) -> Dataset:
    names = class_names(checked.cases)
    numbers = {key: number for number, key in enumerate(names)}
    facts = store.known_facts()
    modalities = {picture.modality for case in checked.cases for picture in case.pictures}
    views = {name: len(slots) for name, slots in checked.cases[0].views.items() if name in modalities}
    cases = []
    for case in checked.cases:
        report = clean_report(case, reports)
        cases.append(
            Case(
                case.id,
                case.patient_id,
                {name: [store.key(picture) if picture else None for picture in case.views[name]] for name in views},
                sorted({facts[store.key(picture)].pixels for picture in case.pictures}),
                sorted({numbers[class_key(label)] for label in case.labels or ()}),
                report,
                sentences_of(report, reports.max_words),
                case.split,
            )
        )
    layout = Schema(
        views=views,
        classes=list(names.values()),
        multi_label=bool(checked.columns.labels),
        reports=any(case.sentences for case in cases),
    )
    return Dataset(synthetic=synthetic, layout=layout, images=store.params, cases=cases)
