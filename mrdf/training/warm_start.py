"""train.start_from: the trained weights that a bundle keeps, and continuing from them."""

import json
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from mrdf.core.errors import InputError
from mrdf.core.terminal import say
from mrdf.data.schema import Schema

TRAINED_WEIGHTS = "trained.safetensors"
# Made again from pretrained weights, or in closed form.
NOT_KEPT = ("encoder.", "probes.")
BY_CLASS, BY_WORD = (".classifier.", ".scores.", "patch_bias"), (".decoder.",)


def save_trained_weights(model: nn.Module, bundle: Path, schema: Schema, vocabulary: list[str]) -> None:
    """In half precision, which is plenty to train on from."""
    state = {name: values for name, values in model.state_dict().items() if not name.startswith(NOT_KEPT)}
    halved = {name: values.half().contiguous() for name, values in state.items()}
    # One entry, since several are written in any order.
    save_file(halved, bundle / TRAINED_WEIGHTS, {"fitted": json.dumps([schema.model_dump(), vocabulary])})


def load_trained_weights(model: nn.Module, bundle: Path, schema: Schema, vocabulary: list[str]) -> None:
    """What is tied to classes or words starts afresh if those have changed. Everything else must fit."""
    advice = "Set it to null, or use that version's settings."
    if not (bundle / TRAINED_WEIGHTS).exists():
        raise InputError("params.yaml: train.start_from is a version of MRDF 0.1, which kept no weights to train on.")
    with safe_open(bundle / TRAINED_WEIGHTS, "pt") as file:
        layout, words = json.loads(file.metadata()["fitted"])
    earlier, stored = Schema(**layout), load_file(bundle / TRAINED_WEIGHTS)
    if list(earlier.views) != list(schema.views):
        raise InputError(f"params.yaml: train.start_from is a model of {', '.join(earlier.views)}. {advice}")
    afresh = BY_CLASS * (_questions(earlier) != _questions(schema)) + BY_WORD * (words != vocabulary)
    wanted = {
        name: values
        for name, values in model.state_dict().items()
        if not name.startswith(NOT_KEPT) and not any(part in name for part in afresh)
    }
    if unfit := [name for name, values in wanted.items() if name not in stored or stored[name].shape != values.shape]:
        raise InputError(
            f"params.yaml: train.start_from is another network: {len(unfit)} weights differ, such as {unfit[0]}. "
            + advice
        )
    model.load_state_dict({name: stored[name] for name in wanted}, strict=False)
    say(f"Continuing from train.start_from {bundle.name}" + ", with new output layers" * bool(afresh))


def _questions(schema: Schema) -> list[tuple[str, list[str]]]:
    return [(target.kind, target.classes) for target in schema.targets]
