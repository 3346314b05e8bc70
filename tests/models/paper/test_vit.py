from argparse import Namespace

import pytest
import timm
import torch
from safetensors.torch import save_file

from mrdf.config.recipe import ModelParams
from mrdf.core.errors import InputError
from mrdf.models.paper.vit import ViT
from mrdf.models.weights import load_pretrained
from tests.helpers import tiny_model
from tests.models import literal


def test_agrees_with_equations_1_and_2():
    backbone = literal.randomised(ViT(tiny_model(depth=2), 16))
    vit, image = backbone.vit, torch.randint(0, 256, (16, 16, 3))
    pixels, embed = (image.permute(2, 0, 1).double() / 255 - 0.5) / 0.5, vit.patch_embed.proj
    patches = [pixels[:, y : y + 8, x : x + 8].flatten() for y in (0, 8) for x in (0, 8)]
    tokens = torch.stack([vit.cls_token[0, 0], *(embed.weight.flatten(1) @ patch + embed.bias for patch in patches)])
    tokens = tokens + vit.pos_embed[0]
    for block in vit.blocks:
        parts = (block.norm1, block.attn.qkv, block.attn.proj, block.norm2, block.mlp)
        tokens = literal.transformer_layer(tokens, lambda i, j: True, *parts, heads=2)
    expected = torch.stack([literal.layer_norm(vit.norm, token) for token in tokens])
    torch.testing.assert_close(backbone.forward_features(image[None])[0], expected)


def test_the_paper_backbone_reproduces_timm_for_the_same_weights(tmp_path):
    reference = timm.create_model(ModelParams().backbone).eval()
    save_file(reference.state_dict(), tmp_path / "vit.safetensors")
    params = ModelParams(pretrained=str(tmp_path / "vit.safetensors"))
    backbone = ViT(params, 224).eval()
    load_pretrained([backbone], params)
    images = torch.randint(0, 256, (1, 224, 224, 3), dtype=torch.uint8)
    reference.blocks = reference.blocks[:6]
    with torch.no_grad():
        expected = reference.forward_features((images.permute(0, 3, 1, 2) / 255 - 0.5) / 0.5)
        torch.testing.assert_close(backbone.forward_features(images), expected, atol=1e-4, rtol=1e-4)
    assert backbone.vit.blocks[0].attn.num_heads == 12


def test_without_position_embedding_patches_are_interchangeable():
    image = torch.randint(0, 256, (1, 16, 16, 3))
    for positions in (True, False):
        backbone = literal.randomised(ViT(tiny_model(position_embedding=positions), 16))
        assert (
            torch.allclose(*(backbone.forward_features(pixels)[:, 0] for pixels in (image, image.roll(8, 1))))
            != positions
        )


@pytest.mark.parametrize(
    ("changes", "size", "message"),
    [
        ({}, 30, "multiple of 8"),
        ({"backbone": "nonesuch"}, 32, "cannot build"),
        ({"backbone": "resnet18"}, 32, "resnet18"),
    ],
)
def test_unusable_settings_are_named(changes, size, message):
    with pytest.raises(InputError, match=message):
        ViT(tiny_model(**changes), size)


def test_weights_of_another_network_are_never_a_silent_random_start(tmp_path):
    save_file({"other": torch.zeros(1)}, tmp_path / "other.safetensors")
    params = tiny_model(pretrained=str(tmp_path / "other.safetensors"))
    with pytest.raises(InputError, match="keys are unmatched"):
        load_pretrained([ViT(params, 32)], params)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {"optimizer": {"step": torch.zeros(1)}, "net": state},
        lambda state: {"model": {key.replace("norm.", "fc_norm."): value for key, value in state.items()}},
        lambda state: {"model": state | {"decoder_embed.weight": torch.zeros(1)}, "args": Namespace(lr=1), "epoch": 3},
        lambda state: {"state_dict": {f"module.{key}": value for key, value in state.items()}},
        lambda state: {"teacher": {f"backbone.{key}": value for key, value in state.items()}},
    ],
)
def test_local_weights_load_bare_or_wrapped(tmp_path, wrap):
    source = timm.create_model("vit_tiny_patch16_224", img_size=16, **tiny_model().backbone_args)
    torch.save(wrap(source.state_dict()), tmp_path / "weights.pth")
    params = tiny_model(pretrained=str(tmp_path / "weights.pth"))
    load_pretrained([backbone := ViT(params, 32)], params)
    assert torch.equal(backbone.vit.blocks[0].attn.qkv.weight, source.blocks[0].attn.qkv.weight)


def test_a_file_with_more_than_weights_is_refused(tmp_path):
    torch.save(torch.nn.Linear(1, 1), tmp_path / "whole.pth")
    params = tiny_model(pretrained=str(tmp_path / "whole.pth"))
    with pytest.raises(InputError, match="more than weights"):
        load_pretrained([ViT(params, 32)], params)
