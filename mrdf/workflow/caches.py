"""Removing the prepared images and the features that no setting refers to any more."""

import shutil

from mrdf.config.catalogue import table_variants
from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.data.array_store import INDEX
from mrdf.data.images.image_store import store_name


def prune_caches(params: Params) -> None:
    """A store of features is named `<images>-<encoder>-<its output>`. Of those that differ in the last, one stays."""
    variants = [*(params.candidates | params.ablations).values(), *table_variants(params)]
    wanted = {paths.CACHE / store_name(params.images)}
    for recipe in map(params.recipe_of, variants):
        wanted.add(images := paths.CACHE / store_name(recipe.image_params(params.images)))
        for model in (recipe.model, recipe.model.wholly_frozen()):
            indexes = paths.CACHE.glob(f"{images.name}-{model.encoder_name}-*/{INDEX}")
            wanted |= {index.parent for index in sorted(indexes, key=lambda index: index.stat().st_mtime)[-1:]}
    for folder in {index.parent for index in paths.CACHE.glob(f"*/{INDEX}")} - wanted:
        shutil.rmtree(folder, ignore_errors=True)
