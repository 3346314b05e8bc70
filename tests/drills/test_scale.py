import numpy as np
import pytest

from mrdf.core.files import read_json
from tests.drills.tools import processes_in, silent, wait_for
from tests.helpers import prefect_rows, run, set_params, stages_run


def logits(folder, fold):
    return np.array(read_json(folder / f"work/candidates/mrdf/{fold}/run.json")["test"]["logits"])


def test_two_ray_workers_give_the_serial_result_and_leave_dvc_lock_true(waiting, undisturbed):
    set_params(waiting, cluster={"ray": "local", "cores": 1}, tables=["table6"])
    silent(waiting, "mrdf", "run", "study")
    for fold in (0, 1):
        assert np.array_equal(logits(waiting, fold), logits(undisturbed, fold))
    assert "no_lrcl" in (waiting / "results/tables/table6.csv").read_text()
    spans = prefect_rows(waiting, "SELECT start_time, end_time FROM task_run WHERE name LIKE 'train@%'")
    assert len(spans) == 2 and max(start for start, _ in spans) < min(end for _, end in spans)
    assert stages_run(run(waiting, "dvc", "repro")) == {"code", "ingest", "register"}
    wait_for(lambda: not processes_in(waiting), 20)


def test_two_processes_give_the_serial_result(waiting, undisturbed):
    set_params(waiting, train={"processes": 2})
    silent(waiting, "dvc", "repro", "train@mrdf-0")
    assert logits(waiting, 0) == pytest.approx(logits(undisturbed, 0), abs=5e-3)
    wait_for(lambda: not processes_in(waiting), 10)
