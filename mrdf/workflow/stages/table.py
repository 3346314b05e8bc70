"""Train the rows of one of the paper's tables on one fold."""

import shutil

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.files import write_text
from mrdf.evaluation.run_record import RUN_FILE
from mrdf.evaluation.table_plan import Plan
from mrdf.workflow.stages.folds import table_folder
from mrdf.workflow.stages.train import checkpoint_path, run_digest, train_into


def run(params: Params, table: str, fold: str) -> None:
    output, recipes = table_folder(table, int(fold)), Plan.load(paths.PLAN / f"{table}.json").recipes
    # DVC deletes a stopped stage's outputs, so finished rows wait here until the last is done.
    finished = paths.CHECKPOINTS / f"table-{table}-{fold}"
    # DVC does not restore an empty folder.
    write_text(output / "variants.txt", "\n".join(recipes))
    for variant, recipe in recipes.items():
        if not ((row := finished / run_digest(recipe, int(fold))) / RUN_FILE).exists():
            train_into(row, variant, recipe, int(fold))
        checkpoint_path(variant, int(fold)).unlink(missing_ok=True)
        shutil.copytree(row, output / variant)
    shutil.rmtree(finished, ignore_errors=True)
