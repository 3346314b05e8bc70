import torch

from mrdf.models.encoder import FrozenEncoder, pack, unpack
from mrdf.models.paper.vit import ViT
from tests.helpers import FROZEN, fundus, tiny_model


def encoder_and_images():
    torch.manual_seed(0)
    encoder = FrozenEncoder(params := tiny_model(**FROZEN), ViT(params, 64)).eval()
    return encoder, torch.stack([torch.from_numpy(fundus(1, (64, 64), radius)) for radius in (0.48, 0.3, 0)])


def test_skipping_the_blank_patches_is_masking_them():
    encoder, images = encoder_and_images()
    skipped = encoder(images)
    assert skipped["inside"].sum(1).tolist() == [60, 30, 2]
    kept = torch.nn.functional.pad(skipped["inside"], (1, 0), value=True)
    masked = encoder._run_blocks(encoder.backbone.embed(images), kept)
    torch.testing.assert_close(skipped["statistics"], masked["statistics"], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(skipped["tokens"], masked["tokens"] * kept[..., None], atol=1e-4, rtol=1e-4)


def test_stored_tokens_take_a_byte_a_value():
    encoder, images = encoder_and_images()
    features = encoder(images)
    packed = pack(features)
    assert packed["tokens"].dtype == packed["early_tokens"].dtype == torch.uint8
    for name, values in unpack(packed).items():
        torch.testing.assert_close(values.float(), features[name].float(), atol=0.02, rtol=0)
