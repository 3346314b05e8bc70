"""The prepared images of the checked cases. They lie outside DVC's cache, so any that are lost are decoded again."""

from pathlib import Path

from mrdf.config.preparation_params import ImageParams
from mrdf.config.recipe import Recipe
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import file_digest
from mrdf.data.checked import CheckedCases
from mrdf.data.dataset import Dataset
from mrdf.data.images.image_store import ImageStore


def load_images(dataset: Dataset, recipe: Recipe) -> ImageStore:
    return filled_store(CheckedCases.load(paths.CHECKED), recipe.image_params(dataset.images))


def filled_store(checked: CheckedCases, params: ImageParams) -> ImageStore:
    store = ImageStore(paths.CACHE, params)
    store.add([])
    lost = [view for case in checked.cases for view in case.images if store.key(view) not in store.rows]
    # A file that has changed must not be stored under its old digest.
    changed = [view for view in lost if not (path := Path(view.path)).is_file() or file_digest(path) != view.digest]
    if faults := changed or store.add(lost):
        raise InputError(f"{len(faults):,} images have changed or gone since they were checked. Run `dvc repro`.")
    return store
