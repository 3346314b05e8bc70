"""Building the methods that `mrdf/config/method_list.py` lists, or the user's own."""

import runpy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from mrdf.config.method_list import METHODS, RESNET18, VIT
from mrdf.config.recipe import Recipe
from mrdf.core.errors import InputError
from mrdf.data.schema import Schema, Target
from mrdf.models.baselines import fusions, volumes
from mrdf.models.baselines.composed import Composed
from mrdf.models.baselines.decoders import CoAtt, Flat, Hierarchical, TieNet
from mrdf.models.baselines.encoders import Encoder, Kit

DECODERS: dict[str | None, Callable[[Kit, int], nn.Module] | None] = {
    None: None,
    "hierarchical": Hierarchical,
    "reads its report": TieNet,
    "co-attention": CoAtt,
    **{f"image {when}": partial(Flat, image=when) for when in ("first", "always", "attended")},
}


def _whole(kit: Kit, fusion: fusions.Fusion, decoder: str | None = None) -> Composed:
    return Composed(kit, [(kit.slots, fusion)], DECODERS[decoder])


def _single_image(kit: Kit, network: str, merge: str | None, **options: Any) -> Composed:
    if merge is None:
        return Composed(kit, [([slot], fusions.OneImage(kit.encoder(network, **options))) for slot in kit.slots])
    channels = 3 * len(kit.slots) if merge == "stacked" else 3
    return _whole(kit, fusions.OneImage(kit.encoder(network, channels, **options), merge))


def _pairs(network: str, fusion: Callable[[list[Encoder]], fusions.Fusion], kit: Kit) -> Composed:
    """The first image with each of another modality's; with one modality, with each of its other views."""
    partners = kit.slots[len(kit.modality_slots[0]) :] or kit.slots[1:]
    if not partners:
        raise InputError(f"Method {kit.method.name} needs two images a case.")
    return Composed(kit, [([0, slot], fusion([kit.encoder(network), kit.encoder(network)])) for slot in partners])


def _view_convolution(kit: Kit, depth: int = 152, decoder: str | None = "hierarchical") -> Composed:
    network = kit.method.encoder if depth == 152 and kit.method.encoder else f"resnet{depth}.a1_in1k"
    encoders = [kit.encoder(network) for _ in kit.modality_slots]
    return _whole(kit, fusions.ViewConvolution(encoders, kit.modality_slots), decoder)


def _global_attention(kit: Kit, depth: int) -> Composed:
    encoders, blocks = [kit.encoder(VIT, depth=depth) for _ in kit.modality_slots], 12 - depth
    fusion = fusions.GlobalAttention(encoders, kit.modality_slots, min(blocks, 1) if kit.reduced else blocks)
    return _whole(kit, fusion, "hierarchical")


ARCHITECTURES: dict[str, Callable[..., Composed]] = {
    "single image": _single_image,
    "view convolution": _view_convolution,
    "global attention": _global_attention,
    "concatenated pairs": partial(_pairs, RESNET18, partial(fusions.Pooled, maximum=False)),
    "cross-attending pairs": partial(_pairs, VIT, fusions.CrossAttention),
    "captioner": lambda kit, decoder: _whole(
        kit, fusions.OneImage(kit.encoder(kit.method.encoder or "resnet152.a1_in1k")), decoder
    ),
    "volume": lambda kit, factorized: _whole(
        kit, fusions.Volume(*(volumes.p3d if factorized else volumes.resnet3d)(kit.reduced))
    ),
    "view maximum": lambda kit: _whole(kit, fusions.Pooled([kit.encoder(RESNET18) for _ in kit.slots], maximum=True)),
    "channel attention": lambda kit: _whole(
        kit, fusions.ChannelAttention(kit.encoder("vgg16.tv_in1k"), len(kit.slots))
    ),
    "tokens from a CNN": lambda kit: _whole(
        kit, fusions.TokensFromCNN(kit.encoder("resnet50.a1_in1k"), kit.encoder(VIT), len(kit.slots))
    ),
    "multiple instance": lambda kit: Composed(
        kit,
        [([slot], fusions.Instances(kit.encoder("vit_small_patch16_224.augreg_in21k_ft_in1k"))) for slot in kit.slots],
    ),
}


def _build(kit: Kit) -> Composed:
    name = kit.method.name
    if spec := METHODS.get(name):
        wiring, model = spec.wiring, ARCHITECTURES[spec.architecture](kit, **spec.options)
    else:
        wiring, model = "Your own.", runpy.run_path(name).get("build", lambda _: None)(kit)
    if not isinstance(model, Composed):
        raise InputError(f"{name} must define build(kit), which returns a Composed.")
    start = f"Pretrained: {', '.join(sorted(kit.pretrained))}." if kit.pretrained else "Trained from scratch."
    model.origin = f"{wiring} {start} {'Reduced in size, with' if kit.reduced else 'With'} {kit.method.size} px images."
    return model


def create_method(recipe: Recipe, schema: Schema, words: int = 0, max_sentences: int = 0) -> Composed:
    return _build(Kit(recipe, schema, words, max_sentences))


def pretrained_networks(recipe: Recipe) -> set[str]:
    kit = Kit(recipe, Schema(views={"cfp": 1, "ffa": 1}, targets=[Target(name="any", classes=["any"])]), load=False)
    with torch.device("meta"):
        _build(kit)
    return kit.pretrained
