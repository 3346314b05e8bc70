import os
import random
import re
import shutil
import signal
from contextlib import suppress
from functools import partial

import psutil

from mrdf.core.files import read_json
from tests.drills.tools import processes_in, stage_process, started, wait_for
from tests.helpers import commit_all, run, stages_run

ONE_THREAD = {"OMP_NUM_THREADS": "1"}
# A stage, the line that it must have printed, and the seconds within which it is killed after that.
MOMENTS = [
    ("ingest", "", 0.5),
    ("validate", "", 1.5),
    ("preprocess", "", 0.5),
    ("split", "", 0.2),
    ("train mrdf 0", "", 2),
    ("train mrdf 0", "epoch 1/", 0.5),
    ("train mrdf 0", "epoch 4/", 0.3),
    ("train mrdf 1", "epoch 2/", 0.5),
    ("train mrdf 1", "epoch 4/", 0.3),
    ("evaluate", "", 3),
    ("final", "epoch 1/", 0.5),
    ("final", "epoch 4/", 0.3),
    ("export", "", 8),
    ("export", "The ONNX model", 0.5),
    ("register", "", 2),
    ("register", "", 3),
    ("register", "", 4),
    ("ablation", "", 0.5),
    ("baselines", "", 2),
    ("report", "", 2),
]


def assert_recovered(folder, undisturbed):
    run(folder, "dvc", "repro", **ONE_THREAD)
    for name in ("results/cross_validated.csv", "work/bundle/figures.json", "work/final/model.safetensors"):
        assert (folder / name).read_bytes() == (undisturbed / name).read_bytes()
    versions = re.findall(r"^(\d+) +(\w+)", run(folder, "mrdf", "models").stdout, re.MULTILINE)
    assert versions == [("1", "champion"), ("2", "challenger")]
    for alias in ("champion", "challenger"):
        run(folder, "mrdf", "export", folder.parent / alias, "--model", f"models:/mrdf-synthetic@{alias}")
    assert not processes_in(folder)


def has_printed(log, start, pattern):
    return re.search(pattern, log.read_text()[start:], re.DOTALL)


def test_twenty_kills_change_nothing(waiting, undisturbed):
    rng, log = random.Random(0), waiting.parent / "log"
    for name, line, seconds in MOMENTS:
        with started(waiting, "dvc", "repro", **ONE_THREAD) as dvc:
            wait_for(partial(has_printed, log, len(log.read_text()), f"> mrdf stage {name}\n.*{line}"))
            stage = stage_process(waiting, "stage", *name.split())
            with suppress(psutil.TimeoutExpired):
                # A stage that ends sooner is killed just as DVC takes in its outputs.
                stage and stage.wait(rng.uniform(0, seconds))
            number = rng.choice([signal.SIGKILL, signal.SIGTERM])
            rng.choice([os.kill, os.killpg])(dvc.pid, number)
            assert dvc.wait() == -number
            wait_for(lambda: not processes_in(waiting), 10)
    # A kill in the instant between a training stage's end and DVC's note of it costs that stage.
    epochs = log.read_text().count("  loss ")
    assert epochs <= 3 * 4 + sum(bool(line) for name, line, _ in MOMENTS if name != "export") + 3 * 4
    assert_recovered(waiting, undisturbed)


def test_a_full_disk_stops_the_run_with_its_cause(first, undisturbed, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    run(tmp_path, "mount", "-t", "tmpfs", "-o", "size=100m", "tmpfs", disk)
    (tmp_path / "log").touch()
    shutil.copytree(first, disk, dirs_exist_ok=True)
    with started(disk, "dvc", "repro", **ONE_THREAD) as dvc:
        wait_for(lambda: "epoch 2/" in (tmp_path / "log").read_text())
        with suppress(OSError):
            (disk / "filler").write_bytes(bytes(100 * 2**20))
        assert dvc.wait()
    said = (tmp_path / "log").read_text()
    assert "No space left" in said and "Traceback" not in said, said
    (disk / "filler").unlink()
    assert_recovered(disk, undisturbed)


def test_a_fresh_clone_pulls_the_results_without_training(undisturbed, tmp_path):
    source = shutil.copytree(undisturbed, tmp_path / "source")
    run(source, "dvc", "remote", "add", "--default", "backup", tmp_path / "remote")
    commit_all(source)
    run(source, "dvc", "push")
    run(tmp_path, "git", "clone", source, "clone")
    clone = tmp_path / "clone"
    run(clone, "dvc", "pull")
    assert (clone / "results/report.html").read_bytes() == (source / "results/report.html").read_bytes()
    assert not any(name.startswith(("train", "final", "export")) for name in stages_run(run(clone, "dvc", "repro")))
    assert len({read_json(item / "results/registration.json")["bundle"] for item in (clone, source)}) == 1
