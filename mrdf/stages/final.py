"""Train the best candidate on every case outside the hold-out."""

from safetensors.torch import save_file

from mrdf import paths
from mrdf.files import read_json, replacing
from mrdf.params import Params
from mrdf.stages.train import train


def run(params: Params) -> None:
    model, result, checkpoint = train(params, read_json(paths.CHOICE), None)
    with replacing(paths.FINAL_WEIGHTS) as scratch:
        save_file(model.cpu().state_dict(), scratch)
    result.save(paths.FINAL_RUN)
    checkpoint.path.unlink()
