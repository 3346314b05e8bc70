"""The paper's tables as named variants."""

from itertools import combinations
from pathlib import Path

from mrdf.config.method_list import METHODS
from mrdf.config.params import Params
from mrdf.config.recipe import Variant
from mrdf.core.errors import InputError, did_you_mean

RATE_SETS = {"r_" + "_".join(map(str, rates)): list(rates) for n in (3, 2, 1) for rates in combinations((8, 4, 2), n)}
ABLATED = ("mfswfm", "cfft", "lrcl", "position_embedding", "view_embedding")
VARIANTS = {f"no_{part}": Variant(model={part: False}) for part in ABLATED}
VARIANTS |= {name: Variant(model={"rates": rates}) for name, rates in RATE_SETS.items()}

VARIANTS |= {name: Variant(method=name) for name in METHODS}

_METHOD_TABLES = {
    "table2": "Table 2: diagnosis by other methods",
    "table3": "Table 3: diagnosis by report methods",
    "table4": "Table 4: reports by other methods",
    "fig6": "Figure 6: images added (pl) or stacked as channels (cl)",
}
TABLES = {
    **{
        table: (title, [name for name in METHODS if table in METHODS[name].tables])
        for table, title in _METHOD_TABLES.items()
    },
    "table5": ("Table 5: MFSWFM and CFFT", ["no_mfswfm", "no_cfft"]),
    "table6": ("Table 6: LRCL", ["no_lrcl"]),
    "table7": ("Table 7: position embeddings", ["no_position_embedding", "no_view_embedding"]),
    "table8": ("Table 8: the rates r in CFFT", list(RATE_SETS)),
    "modalities": ("Each modality alone", []),
}


def table_rows(table: str) -> tuple[str, list[str]]:
    """The title and the rows of a table, or of a single variant that `tables` lists."""
    return TABLES.get(table, (table, [table]))


def table_variants(params: Params) -> list[Variant]:
    """With MRDF as it is, which `modalities` varies."""
    return [Variant(), *(VARIANTS[name] for table in params.tables for name in table_rows(table)[1])]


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
