"""The paper's ablation tables as named variants."""

import re
from itertools import combinations
from typing import Any

from mrdf.errors import InputError, did_you_mean
from mrdf.params import Params, Variant

RATES = (8, 4, 2)
TABLES: dict[str, dict[str, dict[str, Any]]] = {
    "table5": {"no_mfswfm": {"mfswfm": False}, "no_cfft": {"cfft": False}},
    "table6": {"no_lrcl": {"lrcl": False}},
    "table7": {"no_position_embedding": {"position_embedding": False}, "no_view_embedding": {"view_embedding": False}},
    "table8": {
        "r_" + "_".join(map(str, rates)): {"rates": list(rates)} for n in (3, 2, 1) for rates in combinations(RATES, n)
    },
}


def _table(name: str, views: dict[str, int]) -> dict[str, dict[str, Any]]:
    if name == "modalities":
        return {
            f"{own if re.fullmatch('[a-z][a-z0-9_]*', own) else f'modality_{number}'}_only": {"modalities": [own]}
            for number, own in enumerate(views, start=1)
        }
    if name not in TABLES:
        raise InputError(f"There is no ablation table {name!r}. {did_you_mean(name, [*TABLES, 'modalities'])}")
    return TABLES[name]


def _what_is_trained(params: Params, variant: str, views: dict[str, int]) -> dict[str, Any]:
    """A variant's recipe without the settings that have no effect on this data."""
    recipe = params.recipe(variant).model_dump()
    model = recipe["model"]
    model["modalities"] = [name for name in views if name in (model["modalities"] or views)]
    if not (model["cfft"] and len(model["modalities"]) > 1):
        model.update(cfft=False, rates=None, lrcl=None)
    if not (model["mfswfm"] and any(views[name] > 1 for name in model["modalities"])):
        model.update(mfswfm=False, view_embedding=None, window=None)
    return recipe


def add_tables(params: Params, tables: list[str], views: dict[str, int]) -> list[str]:
    """Add the tables' variants to `params.ablations`. Returns a word on each."""
    notes = []
    for name, changes in (item for table in tables for item in _table(table, views).items()):
        known = {other: _what_is_trained(params, other, views) for other in params.candidates | params.ablations}
        if name in known:
            notes.append(f"{name}: already there")
            continue
        params.ablations[name] = Variant(model=changes)
        if twin := next((other for other in known if known[other] == _what_is_trained(params, name, views)), None):
            del params.ablations[name]
        notes.append(f"{name}: left out, since on this data it is the same as {twin}" if twin else f"{name}: added")
    return notes
