"""Finding settings that no model can be built from, before anything is decoded or trained."""

from pathlib import Path

from mrdf.config.catalogue import check_tables
from mrdf.config.params import PARAMS_FILE, Params, load_params
from mrdf.config.presets import CPU, GPU
from mrdf.config.recipe import ModelParams, Recipe
from mrdf.core.paths import TEMPLATE

BACKBONE_KEYS = {"backbone", "backbone_args", "pretrained", "depth", "fusion_width", "heads"}


def check_settings(params: Params) -> None:
    """What can be told without torch."""
    check_tables(params)
    for recipe in _recipes(params):
        if patch_size := recipe.model.patch_size:
            recipe.model.require_fit(recipe.images.size or params.images.size, patch_size)


def check_models(params: Params, weights_may_follow: bool = False) -> None:
    """Also build any backbone that is not a preset's, and ask for any device that is named. That loads torch."""
    check_settings(params)
    presets = [
        ModelParams(),
        ModelParams(**CPU["model"]),
        ModelParams(**GPU["model"]),
        load_params(TEMPLATE / PARAMS_FILE).model,
    ]
    checked = [preset.model_dump(include=BACKBONE_KEYS) for preset in presets]
    for recipe in _recipes(params):
        model, train = recipe.model, recipe.train
        if (
            weights_may_follow
            and isinstance(model.pretrained, str)
            and not Path(model.pretrained).expanduser().is_file()
        ):
            model.pretrained = False
        if train.device.startswith("cuda") or train.processes > 1:
            from mrdf.training.hardware import choose_hardware

            choose_hardware(train, train.processes - 1)
        if (backbone := model.model_dump(include=BACKBONE_KEYS)) not in checked:
            from mrdf.models.weights import check_backbone

            check_backbone(model, recipe.images.size or params.images.size)
            checked.append(backbone)


def _recipes(params: Params) -> list[Recipe]:
    return [recipe for name in params.candidates | params.ablations if not (recipe := params.recipe(name)).method]
