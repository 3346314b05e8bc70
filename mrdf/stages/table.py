"""Train the rows of one of the paper's tables on one fold."""

from mrdf import paths
from mrdf.evaluation.plan import Plan
from mrdf.files import write_text
from mrdf.params import Params
from mrdf.stages.folds import table_folder
from mrdf.stages.train import fold_run


def run(params: Params, table: str, fold: str) -> None:
    folder, recipes = table_folder(table, int(fold)), Plan.load(paths.PLAN / f"{table}.json").recipes
    # DVC does not restore an empty folder.
    write_text(folder / "variants.txt", "\n".join(recipes))
    for variant, recipe in recipes.items():
        fold_run(variant, recipe, int(fold)).save(folder / f"{variant}.json")
