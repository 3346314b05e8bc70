"""What each of the paper's tables comes to on the user's data."""

import re

from mrdf.config.catalogue import VARIANTS, table_rows
from mrdf.config.method_list import METHODS
from mrdf.config.params import Params
from mrdf.config.recipe import Recipe, Variant
from mrdf.core.files import Record, digest_of
from mrdf.data.schema import Schema


class Plan(Record):
    title: str
    rows: list[str] = []
    recipes: dict[str, Recipe] = {}
    """Of the rows that this table trains."""
    same_as: dict[str, str] = {}
    """Rows that an ablation or an earlier table trains under another name."""
    notes: list[str] = []


def plan_tables(params: Params, layout: Schema) -> dict[str, Plan]:
    """Each distinct recipe is trained once."""
    named = params.candidates | params.ablations
    trained = {digest_of(params.recipe(name).effective(layout.views)): name for name in reversed(named)}
    plans = {}
    for table in params.tables:
        title, names = table_rows(table)
        variants = _each_modality(layout.views) if table == "modalities" else {name: VARIANTS[name] for name in names}
        plan = plans[table] = Plan(title=title)
        for name, variant in variants.items():
            recipe = params.recipe_of(variant)
            twin = trained.get(key := digest_of(recipe.effective(layout.views)))
            if reason := _unfit(name, layout) or (
                twin in params.candidates and f"on this data it is the same as {twin}"
            ):
                plan.notes.append(f"{name} is left out: {reason}.")
                continue
            plan.rows.append(name)
            # The user's own variant of that name takes its place.
            if name in named or twin == name:
                continue
            if twin:
                plan.same_as[name] = twin
            else:
                plan.recipes[name], trained[key] = recipe, name
    return plans


def _unfit(name: str, layout: Schema) -> str | None:
    needs = METHODS[name].needs if name in METHODS else ""
    if needs == "reports" and not layout.reports:
        return "the data has no reports"
    if needs == "two images" and sum(layout.views.values()) == 1:
        return "a case has only one image"
    return None


def _each_modality(views: dict[str, int]) -> dict[str, Variant]:
    """The names reach paths, so the user's text is used only where it is plain."""
    return {
        f"{name if re.fullmatch('[a-z][a-z0-9_]*', name) else f'modality_{number}'}_only": Variant(
            model={"modalities": [name]}
        )
        for number, name in enumerate(views, start=1)
    }
