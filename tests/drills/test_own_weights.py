"""From a checkpoint in RETFound's layout to a version, and on from that version with candidates of two sizes."""

from argparse import Namespace

import timm
import torch

from mrdf import Predictor
from mrdf.core import paths
from mrdf.core.files import read_json
from mrdf.evaluation.run_record import RUN_FILE, Run
from mrdf.registry.cohort import Cohort
from tests.helpers import read_rows, run, run_stages, save_fundus, set_params, write_rows

SHAPE = {"embed_dim": 16, "num_heads": 2}
COLOURS = {"none": (200, 90, 40), "mild": (200, 140, 40)}


def write_sheet(folder, cases):
    labels = [list(COLOURS)[n % 2] for n in range(cases)]
    rows = [[n, n, save_fundus(folder / f"{n}.png", n, colour=COLOURS[name]), name] for n, name in enumerate(labels)]
    write_rows(folder / "cases.csv", [["case_id", "patient_id", "cfp", "label"], *rows])


def test_retfound_trains_and_the_next_version_continues_from_it(tmp_path, monkeypatch, capsys):
    state = timm.create_model("vit_large_patch16_224.mae", depth=3, **SHAPE).state_dict()
    torch.save({"model": state | {"decoder_embed.weight": torch.ones(1)}, "args": Namespace()}, tmp_path / "mae.pth")
    write_sheet(tmp_path, 60)
    settings = [f"model.backbone_args={SHAPE}", "model.depth=3", "model.frozen_blocks=3", "images.size=64"]
    options = (f"--set={setting}" for setting in (*settings, "split.folds=2", "train.epochs=4"))
    run(tmp_path, "mrdf", "init", "study", "--sheet=cases.csv", "--preset=retfound", "--weights=mae.pth", *options)
    run_stages(study := tmp_path / "study", monkeypatch, "mrdf 0", "mrdf 1")
    first, seen = Predictor().manifest.id, {row["case_id"] for row in read_rows(paths.CROSS_VALIDATED)}

    write_sheet(tmp_path, 100)
    larger = {"images": {"size": 96}, "model": {"token_pool": 3}}
    set_params(study, train={"start_from": "champion"}, model={"token_pool": 2}, candidates={"larger": larger})
    run_stages(study, monkeypatch, "mrdf 0", "mrdf 1", "larger 0", "larger 1")
    assert capsys.readouterr().err.count("Continuing from train.start_from champion") == 5
    sizes = {name: Run.load(paths.CANDIDATE_FOLDS / name / "0" / RUN_FILE).images.size for name in ("mrdf", "larger")}
    second = Predictor("models:/mrdf/2").manifest
    assert sizes == {"mrdf": 64, "larger": 96} and second.images.size == sizes[read_json(paths.CHOICE)]
    assert seen.isdisjoint(row["case_id"] for row in read_rows(paths.CROSS_VALIDATED))
    assert Cohort.load(paths.cohort_path(second.id)).parent == first
