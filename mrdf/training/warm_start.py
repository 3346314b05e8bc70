"""train.start_from: the trained weights that a bundle keeps, and continuing from them."""

from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import nn

from mrdf.core.errors import InputError
from mrdf.core.terminal import say
from mrdf.data.schema import Schema
from mrdf.inference.bundle import MANIFEST, Manifest

TRAINED_WEIGHTS = "trained.safetensors"
# Made again from pretrained weights, or in closed form.
NOT_KEPT = ("encoder.", "probes.")
BY_CLASS, BY_WORD = (".classifier.", ".scores.", "patch_bias"), (".decoder.",)


def save_trained_weights(model: nn.Module, bundle: Path) -> None:
    """In half precision, which is plenty to train on from."""
    state = {name: values for name, values in model.state_dict().items() if not name.startswith(NOT_KEPT)}
    save_file({name: values.half().contiguous() for name, values in state.items()}, bundle / TRAINED_WEIGHTS)


def load_trained_weights(model: nn.Module, bundle: Path, schema: Schema, vocabulary: list[str]) -> None:
    """What is tied to classes or words starts afresh if those have changed. Everything else must fit."""
    advice = "Set it to null, or use that version's settings."
    if not (bundle / TRAINED_WEIGHTS).exists():
        raise InputError("params.yaml: train.start_from is a version of MRDF 0.1, which kept no weights to train on.")
    earlier, stored = Manifest.load(bundle / MANIFEST), load_file(bundle / TRAINED_WEIGHTS)
    if list(earlier.layout.views) != list(schema.views):
        raise InputError(f"params.yaml: train.start_from is a model of {', '.join(earlier.layout.views)}. {advice}")
    afresh = BY_CLASS * (_questions(earlier.layout) != _questions(schema)) + BY_WORD * (
        earlier.vocabulary != vocabulary
    )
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
    say(f"Continuing from {earlier.name}/{earlier.id[:12]}" + ", with new output layers" * bool(afresh))


def _questions(schema: Schema) -> list[tuple[str, list[str]]]:
    return [(target.kind, target.classes) for target in schema.targets]
