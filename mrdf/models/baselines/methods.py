"""Each method of the paper's Tables 2 to 4 and Figure 6, by name."""

import runpy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from mrdf.config.params import ModelParams, Recipe
from mrdf.core.errors import InputError
from mrdf.data.schema import Schema
from mrdf.models.baselines import fusions, volumes
from mrdf.models.baselines.composed import Composed
from mrdf.models.baselines.decoders import CoAtt, Flat, Hierarchical, TieNet
from mrdf.models.baselines.encoders import Encoder, Kit

KNOWN = "Wired as its authors or a standard library have it."
INFERRED = "Inferred from a description and its size."
RECALLED = "Recalled, and not checked against its paper."
VIT, RESNET18 = ModelParams().backbone, "resnet18.a1_in1k"

Build = Callable[[Kit], Composed]
MakeDecoder = Callable[[Kit, int], nn.Module]

SINGLE_IMAGE: dict[str, tuple[str, dict[str, Any]]] = {
    "vgg11": ("vgg11.tv_in1k", {}),
    "resnet18": (RESNET18, {}),
    "resnet34": ("resnet34.a1_in1k", {}),
    "densenet121": ("densenet121.ra_in1k", {}),
    "vit6": (VIT, {"depth": 6}),
    "vit12": (VIT, {}),
    "swin_b": ("swin_base_patch4_window7_224.ms_in22k_ft_in1k", {}),
    **{name: (name, {}) for name in ("alexnet", "nat_b", "shunted_b", "vig_b")},
}


def _whole(kit: Kit, fusion: fusions.Fusion, decoder: MakeDecoder | None = None) -> Composed:
    return Composed(kit, [(kit.slots, fusion)], decoder)


def _single_image(name: str, merge: str | None, kit: Kit) -> Composed:
    network, options = SINGLE_IMAGE[name]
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


def _mvmff(depth: int, decoder: MakeDecoder | None, kit: Kit) -> Composed:
    network = kit.method.encoder if depth == 152 and kit.method.encoder else f"resnet{depth}.a1_in1k"
    encoders = [kit.encoder(network) for _ in kit.modality_slots]
    return _whole(kit, fusions.ViewConvolution(encoders, kit.modality_slots), decoder)


def _captioner(decoder: MakeDecoder, kit: Kit) -> Composed:
    return _whole(kit, fusions.OneImage(kit.encoder(kit.method.encoder or "resnet152.a1_in1k")), decoder)


def _mmefm(depth: int, kit: Kit) -> Composed:
    encoders, blocks = [kit.encoder(VIT, depth=depth) for _ in kit.modality_slots], 12 - depth
    fusion = fusions.GlobalAttention(encoders, kit.modality_slots, min(blocks, 1) if kit.reduced else blocks)
    return _whole(kit, fusion, Hierarchical)


def _su(kit: Kit) -> Composed:
    return _whole(kit, fusions.Pooled([kit.encoder(RESNET18) for _ in kit.slots], maximum=True))


def _mvdrnet(kit: Kit) -> Composed:
    return _whole(kit, fusions.ChannelAttention(kit.encoder("vgg16.tv_in1k"), len(kit.slots)))


def _transmed(kit: Kit) -> Composed:
    return _whole(kit, fusions.TokensFromCNN(kit.encoder("resnet50.a1_in1k"), kit.encoder(VIT), len(kit.slots)))


def _mil_vt(kit: Kit) -> Composed:
    network = "vit_small_patch16_224.augreg_in21k_ft_in1k"
    return Composed(kit, [([slot], fusions.Instances(kit.encoder(network))) for slot in kit.slots])


DECODERS: dict[str, tuple[str, MakeDecoder]] = {
    "cnn_rnn": (RECALLED, partial(Flat, image="first")),
    "lrcn": (RECALLED, partial(Flat, image="always")),
    "soft_att": (KNOWN, partial(Flat, image="attended")),
    "tienet": (INFERRED, TieNet),
    "co_att": (KNOWN, CoAtt),
}

METHODS: dict[str, tuple[str, Build]] = {
    **{
        name + suffix: (KNOWN, partial(_single_image, name, merge))
        for name in SINGLE_IMAGE
        for suffix, merge in (("", None), ("_pl", "added"), ("_cl", "stacked"))
    },
    "p3d": (INFERRED, lambda kit: _whole(kit, fusions.Volume(*volumes.p3d(kit.reduced)))),
    "resnet3d": (INFERRED, lambda kit: _whole(kit, fusions.Volume(*volumes.resnet3d(kit.reduced)))),
    "su": (INFERRED, _su),
    "mvmff_101": (INFERRED, partial(_mvmff, 101, Hierarchical)),
    "mvmff_152": (INFERRED, partial(_mvmff, 152, Hierarchical)),
    "mvdrnet": (INFERRED, _mvdrnet),
    "mmefm1": (INFERRED, partial(_mmefm, 12)),
    "mmefm2": (INFERRED, partial(_mmefm, 6)),
    "wang": (KNOWN, partial(_pairs, RESNET18, partial(fusions.Pooled, maximum=False))),
    "transmed": (INFERRED, _transmed),
    "mil_vt": (KNOWN, _mil_vt),
    "xiao": (INFERRED, partial(_pairs, VIT, fusions.CrossAttention)),
    "resnet152_m": (INFERRED, partial(_mvmff, 152, None)),
    **{name: (wiring, partial(_captioner, decoder)) for name, (wiring, decoder) in DECODERS.items()},
    **{f"{name}_m": (INFERRED, partial(_mvmff, 152, decoder)) for name, (_, decoder) in DECODERS.items()},
}


def _built(kit: Kit) -> Composed:
    name = kit.method.name
    wiring, build = METHODS.get(name) or ("Your own.", runpy.run_path(name).get("build"))
    model = build(kit) if build else None
    if not isinstance(model, Composed):
        raise InputError(f"{name} must define build(kit), which returns a Composed.")
    start = f"Pretrained: {', '.join(sorted(kit.pretrained))}." if kit.pretrained else "Trained from scratch."
    model.origin = f"{wiring} {start} {'Reduced in size, with' if kit.reduced else 'With'} {kit.method.size} px images."
    return model


def create_method(recipe: Recipe, schema: Schema, words: int = 0, max_sentences: int = 0) -> Composed:
    return _built(Kit(recipe, schema, words, max_sentences))


def pretrained_networks(recipe: Recipe) -> set[str]:
    kit = Kit(recipe, Schema(views={"cfp": 1, "ffa": 1}, classes=["any"]), load=False)
    with torch.device("meta"):
        _built(kit)
    return kit.pretrained
