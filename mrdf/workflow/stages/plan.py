"""Work out what each chosen table trains on this data, and say what the study will cost."""

from statistics import mean

from mrdf.config.catalogue import plan_table
from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.files import write_text
from mrdf.core.terminal import say
from mrdf.data.dataset import Dataset
from mrdf.workflow.stages.folds import finished_path, load_folds

# Starting Python, loading the model and scoring.
SECONDS_BESIDES_EPOCHS = 5


def run(params: Params) -> None:
    layout = Dataset.load(paths.DATASET).layout
    recipes = [params.recipe(name) for name in params.ablations]
    # DVC does not restore an empty folder.
    write_text(paths.PLAN / "tables.txt", "\n".join(params.tables))
    for table in params.tables:
        plan = plan_table(params, table, layout)
        plan.save(paths.PLAN / f"{table}.json")
        recipes += plan.recipes.values()
        for note in plan.notes:
            say(note)
    runs = {finished_path(recipe, fold, layout): recipe for recipe in recipes for fold in params.split.folds}
    if waiting := [recipe for path, recipe in runs.items() if not path.exists()]:
        timed = load_folds(params, next(iter(params.candidates)))[0]
        epoch = mean(own.seconds for own in timed.history)
        minutes = sum(SECONDS_BESIDES_EPOCHS + epoch * recipe.train.epochs for recipe in waiting) / 60
        say(f"The study has {len(waiting)} runs to train: about {minutes:.0f} minutes at the pace of {timed.variant}.")
        if others := sum(bool(recipe.method) for recipe in waiting):
            say(f"{others} are of other methods. They train whole encoders, and may take many times as long.")
