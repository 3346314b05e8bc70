import pytest

from mrdf.config.catalogue import check_tables, plan_table
from mrdf.config.params import Params
from mrdf.core.errors import InputError
from mrdf.data.schema import Schema

ABLATIONS = ["table5", "table6", "table7", "table8", "modalities"]


def trained_rows(views):
    return [
        name for table in ABLATIONS for name in plan_table(Params(), table, Schema(views=views, classes=[])).recipes
    ]


def test_variants_that_change_nothing_on_this_data_are_left_out_with_a_word():
    assert trained_rows({"cfp": 1}) == ["no_position_embedding"]
    assert trained_rows({"cfp": 2}) == ["no_mfswfm", "no_position_embedding", "no_view_embedding"]
    rates = ["r_8_4", "r_8_2", "r_4_2", "r_8", "r_4", "r_2"]
    assert trained_rows({"cfp": 1, "造影": 4})[5:] == [*rates, "cfp_only", "modality_2_only"]
    assert plan_table(Params(), "table5", Schema(views={"cfp": 2}, classes=[])).notes == [
        "no_cfft is left out: on this data it is the same as mrdf."
    ]


def test_a_misspelt_table_is_named():
    with pytest.raises(InputError, match="Did you mean 'table5'"):
        check_tables(Params(tables=["tabel5"]))
