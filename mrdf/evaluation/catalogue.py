"""The paper's tables as named variants."""

import re
from itertools import combinations

from mrdf.errors import InputError, did_you_mean
from mrdf.evaluation.plan import Plan
from mrdf.params import Params, Variant

RATE_SETS = {"r_" + "_".join(map(str, own)): list(own) for n in (3, 2, 1) for own in combinations((8, 4, 2), n)}
ABLATED = ("mfswfm", "cfft", "lrcl", "position_embedding", "view_embedding")
VARIANTS = {f"no_{part}": Variant(model={part: False}) for part in ABLATED}
VARIANTS |= {name: Variant(model={"rates": rates}) for name, rates in RATE_SETS.items()}

TABLES = {
    "table5": ("Table 5: MFSWFM and CFFT", ["no_mfswfm", "no_cfft"]),
    "table6": ("Table 6: LRCL", ["no_lrcl"]),
    "table7": ("Table 7: position embeddings", ["no_position_embedding", "no_view_embedding"]),
    "table8": ("Table 8: the rates r in CFFT", list(RATE_SETS)),
    "modalities": ("Each modality alone", []),
}


def check_tables(params: Params) -> None:
    for name in params.tables:
        if name not in TABLES | VARIANTS:
            raise InputError(f"params.yaml: tables lists {name!r}. {did_you_mean(name, TABLES | VARIANTS)}")


def _each_modality(views: dict[str, int]) -> dict[str, Variant]:
    """The names reach paths, so the user's text is used only where it is plain."""
    names = (own if re.fullmatch("[a-z][a-z0-9_]*", own) else f"modality_{n}" for n, own in enumerate(views, start=1))
    return {f"{name}_only": Variant(model={"modalities": [own]}) for name, own in zip(names, views, strict=True)}


def plan_table(params: Params, table: str, views: dict[str, int]) -> Plan:
    title, names = TABLES.get(table, (table, [table]))
    variants = _each_modality(views) if table == "modalities" else {name: VARIANTS[name] for name in names}
    plan = Plan(title=title)
    candidates = {name: params.recipe(name).effective(views) for name in params.candidates}
    for name, variant in variants.items():
        recipe = params.varied(variant)
        if twin := next((other for other, own in candidates.items() if own == recipe.effective(views)), None):
            plan.notes.append(f"{name} is left out: on this data it is the same as {twin}.")
            continue
        plan.rows.append(name)
        # The user's own variant of that name takes its place.
        if name not in params.candidates | params.ablations:
            plan.recipes[name] = recipe
    return plan
