"""The accuracy table: the default `cpu` preset on plain folds, beside the baselines on the same folds.

Usage: python benchmarks/accuracy.py FOLDER SHEET... [--set=KEY=VALUE]...
Each sheet gets a workspace in FOLDER, named after the sheet's own folder.
"""

import subprocess
import sys
import time
from pathlib import Path


def main(folder, sheets, options):
    for sheet in sheets:
        workspace = Path(folder, Path(sheet).resolve().parent.name)
        settings = ["--preset=cpu", "--set=split.holdout=0", *options]
        subprocess.run(["mrdf", "init", workspace, "--sheet", sheet, *settings], check=True, stdout=sys.stderr)
        started = time.perf_counter()
        subprocess.run(["dvc", "repro"], cwd=workspace, check=True, stdout=sys.stderr)
        print(f"{workspace.name}: {time.perf_counter() - started:.0f} s")
        for table in ("pooled", "differences", "report_baselines"):
            for path in workspace.glob(f"results/tables/{table}.csv"):
                print(path.read_text(encoding="utf-8"), flush=True)


if __name__ == "__main__":
    given = sys.argv[2:]
    main(
        sys.argv[1], [own for own in given if not own.startswith("--")], [own for own in given if own.startswith("--")]
    )
