import torch

from mrdf.models.encoder import FrozenEncoder, pack, raise_contrast, unpack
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
    masked = encoder._run_blocks(encoder._embed(images), kept)
    torch.testing.assert_close(skipped["statistics"], masked["statistics"], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(skipped["tokens"], masked["tokens"] * kept[..., None], atol=1e-4, rtol=1e-4)


def test_stored_tokens_take_a_byte_a_value():
    encoder, images = encoder_and_images()
    features = encoder(images)
    packed = pack(features)
    assert packed["tokens"].dtype == torch.uint8
    for name, values in unpack(packed).items():
        torch.testing.assert_close(values.float(), features[name].float(), atol=0.02, rtol=0)


def test_a_faint_spot_stands_out_and_the_field_keeps_its_colour_up_to_its_edge():
    image = torch.zeros(1, 64, 64, 3)
    image[0, :, 12:] = torch.tensor([150.0, 80, 40])
    expected = image.clone()
    image[0, 32, 40], expected[0, 32, 40] = image[0, 32, 40] - 10, image[0, 32, 40] - 30
    torch.testing.assert_close(raise_contrast(image, 2, 8), expected, atol=0.1, rtol=0)
