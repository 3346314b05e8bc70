"""Train the rows of one of the paper's tables on one fold."""

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.files import write_text
from mrdf.evaluation.plan import Plan
from mrdf.workflow.stages.folds import table_folder
from mrdf.workflow.stages.train import fold_run


def run(params: Params, table: str, fold: str) -> None:
    folder, recipes = table_folder(table, int(fold)), Plan.load(paths.PLAN / f"{table}.json").recipes
    # DVC does not restore an empty folder.
    write_text(folder / "variants.txt", "\n".join(recipes))
    for variant, recipe in recipes.items():
        fold_run(variant, recipe, int(fold)).save(folder / f"{variant}.json")
