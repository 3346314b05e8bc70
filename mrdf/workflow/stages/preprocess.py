"""Index the decoded images, number the classes, and turn the reports into sentences of words."""

from mrdf.config.params import ImageParams, Params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import write_json
from mrdf.data.dataset import Dataset, build_dataset
from mrdf.data.images.image_store import ImageStore
from mrdf.data.sheets.join import CheckedCases


def run(params: Params) -> None:
    checked = CheckedCases.load(paths.CHECKED)
    dataset = build_dataset(checked, _filled_store(checked, params.images), params.reports, params.synthetic)
    dataset.save(paths.DATASET)
    # Apart from the dataset, so that changing them retrains nothing.
    write_json(paths.COLUMNS, checked.columns.model_dump())
    write_json(paths.GROUPS, {case.id: case.groups for case in checked.cases if case.groups})


def load_images(dataset: Dataset) -> ImageStore:
    """The store lies outside DVC's cache, so whatever it lacks is decoded again."""
    return _filled_store(CheckedCases.load(paths.CHECKED), dataset.images)


def _filled_store(checked: CheckedCases, params: ImageParams) -> ImageStore:
    store = ImageStore(paths.CACHE, params)
    if faults := store.add(picture for case in checked.cases for picture in case.pictures):
        raise InputError(f"{len(faults):,} images can no longer be read. Run `mrdf check` to see which.")
    return store
