from mrdf.evaluation.ablations import TABLES, add_tables
from mrdf.params import Params, load_params
from tests.helpers import run


def added(views):
    params = Params()
    add_tables(params, [*TABLES, "modalities"], views)
    return list(params.ablations)


def test_variants_that_change_nothing_on_this_data_are_left_out():
    assert added({"cfp": 1}) == ["no_position_embedding"]
    assert added({"cfp": 2}) == ["no_mfswfm", "no_position_embedding", "no_view_embedding"]
    rates = ["r_8_4", "r_8_2", "r_4_2", "r_8", "r_4", "r_2"]
    assert added({"cfp": 1, "造影": 4})[5:] == [*rates, "cfp_only", "modality_2_only"]


def test_the_command_adds_stages_and_counts_the_runs(workspace):
    said = run(workspace, "mrdf", "ablate", "table5", "modalities").stdout
    assert "cfp_only: already there" in said and "6 ablation runs" in said and "minutes" in said
    assert load_params(workspace / "params.yaml").recipe("no_cfft").model.cfft is False
    assert "train_ablation@no_cfft-1" in run(workspace, "dvc", "stage", "list", "--name-only").stdout
