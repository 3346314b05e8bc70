"""Everyday commands from a cold start: python benchmarks/commands.py [CASES], in the demo's trained workspace.

The commands that take a sheet get a phantom of so many unseen cases. The workspace is not changed.
"""

import csv
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

from mrdf.config.data_params import PhantomParams
from mrdf.core import paths
from mrdf.data.phantom import DISCS, write_phantom


def timed(title, *command, repeats=1):
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, command
        seconds.append(time.perf_counter() - started)
    print(f"{title}: {statistics.median(seconds):.2f} s, {usage.ru_maxrss / 1024:.0f} MB", flush=True)


def time_worklist(sheet, bundle, cases):
    command, started = ["mrdf", "serve", "--port=0", "--record", "--model", bundle, "--worklist", sheet], time.time()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        address = next(line for line in server.stderr if line.startswith("Serving")).split()[-1]
        while sum(bool(row.get("key")) for row in json.load(urlopen(f"{address}/worklist"))["cases"]) < cases:
            time.sleep(1)
        server.terminate()
    print(f"serve --record, until the worklist is scored: {time.time() - started:.0f} s", flush=True)


cases, bundle = int([*sys.argv, 600][1]), paths.BUNDLE.resolve()
with TemporaryDirectory() as name:
    scratch = Path(name)
    sheet, reports = write_phantom(scratch / "new", PhantomParams(cases=cases, seed=1)), scratch / "reports.txt"
    rows = list(csv.DictReader(sheet.read_text(encoding="utf-8").splitlines()))
    reports.write_text("\n".join(row["report"] for row in rows), encoding="utf-8")
    case = [f"--image={view}={sheet.parent / rows[0][view]}" for view in DISCS]
    timed("--help", "mrdf", "--help", repeats=3)
    timed("dvc repro, nothing to do", "dvc", "repro", repeats=3)
    timed("predict, one case", "mrdf", "predict", *case, repeats=3)
    timed("predict, one case with heatmaps", "mrdf", "predict", *case, "--heatmaps", scratch / "maps")
    timed("predict, every case", "mrdf", "predict", sheet, "--out", scratch / "out.csv")
    timed("evaluate", "mrdf", "evaluate", sheet, "--other-patients", "--out", scratch / "validation")
    timed("export", "mrdf", "export", scratch / "bundle")
    timed("models", "mrdf", "models")
    timed("score", "mrdf", "score", reports, reports)
    timed("init", "mrdf", "init", scratch / "study", "--sheet", sheet, "--preset=demo")
    with chdir(scratch / "study"):
        timed("check", "mrdf", "check")
        time_worklist(sheet, bundle, cases)
        timed("monitor", "mrdf", "monitor")
        timed("forget", "mrdf", "forget", rows[0]["patient_id"])
