"""Identify copies of images, spell each class one way, and turn the reports into sentences of words."""

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.files import write_json
from mrdf.data.case import Case, View
from mrdf.data.checked import CheckedCases
from mrdf.data.dataset import Dataset
from mrdf.data.names import class_key
from mrdf.data.text.segment import sentences_of
from mrdf.workflow.stages.image_cache import filled_store


def run(params: Params) -> None:
    checked = CheckedCases.load(paths.CHECKED)
    filled_store(checked, params.images).identify([view for case in checked.cases for view in case.images])
    build_dataset(checked, params).save(paths.DATASET)
    # Apart from the dataset, so that changing them retrains nothing.
    write_json(paths.COLUMNS, checked.columns.model_dump())
    write_json(paths.GROUPS, {case.id: case.groups for case in checked.cases if case.groups})


def build_dataset(checked: CheckedCases, params: Params) -> Dataset:
    """Of cases whose views have their identities. Nothing is kept of where they came from."""
    classes = {target.name: {class_key(name): name for name in target.classes} for target in checked.layout.targets}

    def canonical(target: str, labels: list[str]) -> list[str]:
        keys = set(map(class_key, labels))
        return [name for key, name in classes[target].items() if key in keys]

    def content(view: View | None) -> View | None:
        return view and View(view.modality, frame=view.frame, digest=view.digest, identity=view.identity)

    cases = [
        Case(
            case.id,
            {modality: list(map(content, slots)) for modality, slots in case.views.items()},
            patient_id=case.patient_id,
            eye=case.eye,
            labels={target: canonical(target, case.labels[target]) for target in classes if target in case.labels},
            report=case.report,
            sentences=sentences_of(case.report, params.reports.max_words),
            split=case.split,
            from_review=case.from_review,
        )
        for case in checked.cases
    ]
    layout = checked.layout.model_copy(update={"reports": any(case.sentences for case in cases)})
    return Dataset(synthetic=params.synthetic, layout=layout, images=params.images, cases=cases)
