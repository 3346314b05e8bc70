"""Train the best candidate on every case outside the hold-out."""

from safetensors.torch import save_file

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.files import read_json, replacing
from mrdf.data.dataset import Dataset
from mrdf.workflow.stages.train import train


def run(params: Params) -> None:
    best = read_json(paths.CHOICE)
    # The export stage removes the checkpoint: until DVC has noted this stage, a kill would lose it all.
    model, result = train(best, params.recipe(best), Dataset.load(paths.DATASET), None, paths.FINAL_CHECKPOINT)
    with replacing(paths.FINAL_WEIGHTS) as scratch:
        save_file(model.cpu().state_dict(), scratch)
    result.save(paths.FINAL_RUN)
