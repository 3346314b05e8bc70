"""Time and peak memory of the stages before training: python benchmarks/scale.py FOLDER CASES"""

import csv
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from mrdf.data.phantom import describe, draw_view, plant_lesions


def write_cases(folder: Path, start: int, end: int) -> None:
    """One 256 px photograph a case, each unlike the others, with labels and a Chinese report."""
    rng = np.random.default_rng(start)
    with (folder / "cases.csv").open("a", encoding="utf-8", newline="") as file:
        sheet = csv.writer(file)
        if not start:
            sheet.writerow(["case_id", "patient_id", "cfp", "labels", "report"])
        for number in range(start, end):
            draw_view("cfp", [], 256, rng).save(folder / f"{number}.jpg")
            labels, report = describe(plant_lesions(rng))
            sheet.writerow([number, number // 2, f"{number}.jpg", ";".join(labels), report])


def timed(title: str, workspace: Path) -> None:
    started = time.perf_counter()
    process = subprocess.Popen(["dvc", "repro", "--quiet", "split"], cwd=workspace)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    print(f"{title}: {time.perf_counter() - started:.1f} s, peak {usage.ru_maxrss / 1024:.0f} MB", flush=True)


if __name__ == "__main__":
    root, cases = Path(sys.argv[1]), int(sys.argv[2])
    (root / "files").mkdir(parents=True)
    write_cases(root / "files", 0, cases)
    subprocess.run(["mrdf", "init", root / "study", "--sheet", root / "files/cases.csv", "--preset", "cpu"], check=True)
    timed("First run", root / "study")
    timed("Nothing new", root / "study")
    write_cases(root / "files", cases, cases + cases // 100)
    timed("1% more cases", root / "study")
