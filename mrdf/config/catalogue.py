"""The paper's tables as named variants."""

import re
from itertools import combinations
from pathlib import Path

from mrdf.config.params import Params, Variant
from mrdf.core.errors import InputError, did_you_mean
from mrdf.data.schema import Schema
from mrdf.evaluation.plan import Plan

RATE_SETS = {"r_" + "_".join(map(str, own)): list(own) for n in (3, 2, 1) for own in combinations((8, 4, 2), n)}
ABLATED = ("mfswfm", "cfft", "lrcl", "position_embedding", "view_embedding")
VARIANTS = {f"no_{part}": Variant(model={part: False}) for part in ABLATED}
VARIANTS |= {name: Variant(model={"rates": rates}) for name, rates in RATE_SETS.items()}

SINGLE_IMAGE = ["alexnet", "vgg11", "resnet18", "resnet34", "densenet121", "vit6", "vit12"]
SINGLE_IMAGE += ["nat_b", "shunted_b", "swin_b", "vig_b"]
MERGED_INPUT = [f"{name}_{level}" for level in ("pl", "cl") for name in SINGLE_IMAGE]
MULTI_IMAGE = ["p3d", "resnet3d", "su", "mvmff_152", "mvmff_101", "mvdrnet", "mmefm1", "mmefm2", "wang", "transmed"]
CAPTIONERS = [name + fused for name in ("cnn_rnn", "lrcn", "soft_att", "tienet", "co_att") for fused in ("", "_m")]
METHODS = [*SINGLE_IMAGE, *MULTI_IMAGE, "mil_vt", "xiao", "resnet152_m", *CAPTIONERS, *MERGED_INPUT]
VARIANTS |= {name: Variant(method=name) for name in METHODS}

TABLES = {
    "table2": ("Table 2: diagnosis by other methods", [*SINGLE_IMAGE, *MULTI_IMAGE, "mil_vt", "xiao"]),
    "table3": ("Table 3: diagnosis by report methods", ["resnet152_m", *CAPTIONERS[-4:], "mmefm1", "mmefm2"]),
    "table4": ("Table 4: reports by other methods", [*CAPTIONERS, "mvmff_152", "mmefm1", "mmefm2"]),
    "fig6": ("Figure 6: images added (pl) or stacked as channels (cl)", MERGED_INPUT),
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
    for name, variant in params.ablations.items():
        method = variant.method
        if method and method not in METHODS and not (method.endswith(".py") and Path(method).is_file()):
            raise InputError(
                f"params.yaml: ablations.{name}.method is {method!r}, which is neither a method nor a Python file. "
                + did_you_mean(method, METHODS)
            )


def _unfit(name: str, layout: Schema) -> str | None:
    if name in CAPTIONERS and not layout.reports:
        return "the data has no reports"
    if name in (*MERGED_INPUT, "wang", "xiao") and sum(layout.views.values()) == 1:
        return "a case has only one image"
    return None


def _each_modality(views: dict[str, int]) -> dict[str, Variant]:
    """The names reach paths, so the user's text is used only where it is plain."""
    names = (own if re.fullmatch("[a-z][a-z0-9_]*", own) else f"modality_{n}" for n, own in enumerate(views, start=1))
    return {f"{name}_only": Variant(model={"modalities": [own]}) for name, own in zip(names, views, strict=True)}


def plan_table(params: Params, table: str, layout: Schema) -> Plan:
    views = layout.views
    title, names = TABLES.get(table, (table, [table]))
    variants = _each_modality(views) if table == "modalities" else {name: VARIANTS[name] for name in names}
    plan = Plan(title=title)
    candidates = {name: params.recipe(name).effective(views) for name in params.candidates}
    for name, variant in variants.items():
        recipe = params.varied(variant)
        effective = recipe.effective(views)
        twins = (f"on this data it is the same as {other}" for other, own in candidates.items() if own == effective)
        if reason := _unfit(name, layout) or next(twins, None):
            plan.notes.append(f"{name} is left out: {reason}.")
            continue
        plan.rows.append(name)
        # The user's own variant of that name takes its place.
        if name not in params.candidates | params.ablations:
            plan.recipes[name] = recipe
    return plan
