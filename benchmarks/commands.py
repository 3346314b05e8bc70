"""Everyday commands from a cold start: python benchmarks/commands.py, in a phantom's workspace after `dvc repro`."""

import csv
import os
import statistics
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from mrdf.core import paths
from mrdf.data.phantom import DISCS


def timed(title, *command, repeats=3):
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, command
        seconds.append(time.perf_counter() - started)
    print(f"{title}: {statistics.median(seconds):.2f} s, {usage.ru_maxrss / 1024:.0f} MB", flush=True)


sheet = paths.PHANTOM / "cases.csv"
case = [f"--image={view}={paths.PHANTOM}/images/synthetic-00000-{view}.jpg" for view in DISCS]
with TemporaryDirectory() as name, sheet.open(encoding="utf-8") as file:
    scratch = Path(name)
    reports = scratch / "reports.txt"
    reports.write_text("\n".join(row["report"] for row in csv.DictReader(file)), encoding="utf-8")
    timed("--help", "mrdf", "--help")
    timed("dvc repro, nothing to do", "dvc", "repro")
    timed("predict, one case", "mrdf", "predict", *case)
    timed("predict, one case with heatmaps", "mrdf", "predict", *case, "--heatmaps", scratch / "maps", repeats=1)
    timed("predict, every case", "mrdf", "predict", sheet, "--out", scratch / "out.csv", repeats=1)
    timed("export", "mrdf", "export", scratch / "bundle", repeats=1)
    timed("models", "mrdf", "models", repeats=1)
    timed("check", "mrdf", "check", repeats=1)
    timed("init", "mrdf", "init", scratch / "study", "--sheet", sheet, repeats=1)
    timed("score", "mrdf", "score", reports, reports, repeats=1)
