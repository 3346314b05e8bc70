"""A model goes to another site, whose camera is darker and whose patients are numbered like ours."""

from PIL import Image, ImageEnhance

from mrdf.config.data_params import PhantomParams
from mrdf.core.files import read_json
from mrdf.data.phantom import write_phantom
from tests.helpers import read_rows, run, set_params


def test_a_refit_is_a_new_version_that_the_gate_judges_on_the_sites_other_patients(workspace, tmp_path):
    sheet, out = write_phantom(tmp_path / "site", PhantomParams(cases=120, seed=1)), tmp_path / "out"
    for path in sheet.parent.glob("images/*"):
        ImageEnhance.Brightness(Image.open(path)).enhance(0.8).save(path, quality=92)
    said = run(workspace, "mrdf", "evaluate", sheet, "--out", out, "--other-patients", "--refit").stdout
    assert "mrdf promote 2" in said and read_json(out / "metrics.json")["seen_in_training"] == 0
    scored, fitted = (read_rows(out / name) for name in ("predictions.csv", "left_out.csv"))
    assert {row["patient_id"] for row in scored}.isdisjoint(row["patient_id"] for row in fitted)
    # A model that gave a class to everyone there loses recall once it is calibrated, which the guards refuse.
    set_params(workspace, gate={"recall_drop": 0.9, "report_drop": 0.5})
    assert f"Against version 1, on {len(scored)} " in run(workspace, "mrdf", "promote", "2").stdout

    # The new champion knows the patients that it was fitted on.
    run(workspace, "mrdf", "evaluate", sheet, "--out", out, "--other-patients")
    metrics = read_json(out / "metrics.json")
    assert (metrics["model"], metrics["seen_in_training"]) == ("mrdf-synthetic/2", len(fitted))
