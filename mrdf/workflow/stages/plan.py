"""Work out what each chosen table trains on this data, and say what the study will cost."""

from statistics import mean

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.files import write_text
from mrdf.core.terminal import say
from mrdf.data.dataset import Dataset
from mrdf.evaluation.run_record import RUN_FILE, Run
from mrdf.evaluation.table_plan import plan_tables
from mrdf.workflow.stages.folds import fold_folder

# Starting Python, loading the model and predicting.
SECONDS_BESIDES_EPOCHS = 5


def run(params: Params) -> None:
    recipes = [params.recipe(name) for name in params.ablations]
    # DVC does not restore an empty folder.
    write_text(paths.PLAN / "tables.txt", "\n".join(params.tables))
    for table, plan in plan_tables(params, Dataset.load(paths.DATASET).layout).items():
        plan.save(paths.PLAN / f"{table}.json")
        recipes += plan.recipes.values()
        for note in plan.notes:
            say(note)
    if runs := recipes * len(params.split.folds):
        timed = Run.load(fold_folder(params, next(iter(params.candidates)), 0) / RUN_FILE)
        epoch_seconds = mean(epoch.seconds for epoch in timed.history)
        minutes = sum(SECONDS_BESIDES_EPOCHS + epoch_seconds * recipe.train.epochs for recipe in runs) / 60
        say(
            f"The ablations and tables are {len(runs)} runs: about {minutes:.0f} minutes in all, at the pace of "
            f"{timed.variant}."
        )
        if others := sum(bool(recipe.method) for recipe in runs):
            say(f"{others} are of other methods. They train whole encoders, and may take many times as long.")
