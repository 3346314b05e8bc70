"""Train the best candidate on every case outside the hold-out, and note whom it was trained on."""

from safetensors.torch import save_file

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.files import read_json, replacing
from mrdf.data.splits import Splits
from mrdf.registry.cohort import Cohort
from mrdf.workflow.stages.train import checkpoint_path, train_into


def run(params: Params) -> None:
    best = read_json(paths.CHOICE)
    model, training = train_into(paths.FINAL_RUN.parent, best, params.recipe(best), None)
    with replacing(paths.FINAL_WEIGHTS) as scratch:
        save_file(model.cpu().state_dict(), scratch)
    cohort, start = Cohort.of(training.partition.train + training.partition.validation, training.images), training.start
    if start:
        cohort = cohort.continuing(start, Splits.load(paths.SPLITS).starts[start.name])
    cohort.save(paths.FINAL_COHORT)
    checkpoint_path(best, None).unlink(missing_ok=True)
