import pytest

from mrdf.config.catalogue import check_tables
from mrdf.config.params import Params
from mrdf.core.errors import InputError
from mrdf.evaluation.table_plan import plan_tables
from tests.helpers import schema_of

ABLATIONS = Params(tables=["table5", "table6", "table7", "table8", "modalities"])


def trained_rows(views):
    return [name for plan in plan_tables(ABLATIONS, schema_of(views)).values() for name in plan.recipes]


def test_identical_variants_are_trained_once():
    twin = {"photographs": {"model": {"modalities": ["cfp"], "lrcl": False}}}
    plans = plan_tables(
        Params(tables=["modalities", "table2", "table3"], ablations=twin), schema_of({"cfp": 1, "ffa": 2})
    )
    assert (plans["modalities"].same_as, list(plans["modalities"].recipes)) == (
        {"cfp_only": "photographs"},
        ["ffa_only"],
    )
    assert "mmefm1" in plans["table2"].recipes and "mmefm1" in set(plans["table3"].rows) - set(plans["table3"].recipes)


def test_variants_that_change_nothing_on_this_data_are_left_out_with_a_word():
    assert trained_rows({"cfp": 1}) == ["no_position_embedding"]
    assert trained_rows({"cfp": 2}) == ["no_mfswfm", "no_position_embedding", "no_view_embedding"]
    rates = ["r_8_4", "r_8_2", "r_4_2", "r_8", "r_4", "r_2"]
    assert trained_rows({"cfp": 1, "造影": 4})[5:] == [*rates, "cfp_only", "modality_2_only"]
    assert plan_tables(ABLATIONS, schema_of({"cfp": 2}))["table5"].notes == [
        "no_cfft is left out: on this data it is the same as mrdf."
    ]


def test_a_misspelt_table_is_named():
    with pytest.raises(InputError, match="Did you mean 'table5'"):
        check_tables(Params(tables=["tabel5"]))
