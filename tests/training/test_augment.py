import pytest
import torch

from mrdf.training.augment import _resample, augment, drop_modalities


def test_flips_are_exact_and_each_happens_half_the_time():
    torch.manual_seed(0)
    image = torch.randint(0, 256, (8, 8, 3), dtype=torch.uint8)
    views = augment(image.expand(200, 2, 8, 8, 3), ["flip"]).flatten(0, 1)
    counts = [sum(torch.equal(view, image.flip(axes)) for view in views) for axes in ([], [0], [1], [0, 1])]
    assert sum(counts) == 400 and min(counts) > 70


def test_turned_views_are_those_of_pytorchs_own_resampling():
    torch.manual_seed(0)
    images, transforms = torch.randint(0, 256, (3, 8, 8, 3), dtype=torch.uint8), torch.randn(3, 2, 3) / 2
    grid = torch.nn.functional.affine_grid(transforms, (3, 3, 8, 8), align_corners=False)
    expected = torch.nn.functional.grid_sample(images.permute(0, 3, 1, 2).float(), grid, align_corners=False)
    assert (_resample(images, transforms) - expected.permute(0, 2, 3, 1)).abs().max() < 0.51


def test_modality_dropout_never_takes_a_cases_only_modality():
    torch.manual_seed(0)
    present = [torch.ones(2000, 1, dtype=torch.bool), (torch.arange(2000) < 1000)[:, None].repeat(1, 2)]
    cfp, ffa = (mask.any(1) for mask in drop_modalities(present, 0.4))
    assert (cfp | ffa).all() and cfp[1000:].all()
    assert [(~kept[:1000]).float().mean().item() for kept in (cfp, ffa)] == pytest.approx([0.2, 0.2], abs=0.04)


def test_another_cameras_colours_leave_black_black_and_every_detail_in_place():
    torch.manual_seed(0)
    ramp = torch.arange(0, 160, 10, dtype=torch.uint8)[:, None].expand(50, 1, 16, 16, 3)
    views = augment(ramp, ["colour"]).float()
    assert not views[..., 0, :].any() and (views.diff(dim=3) > 0).all()
    assert (views[:, 0, 0, -1, 0] / views[:, 0, 0, -1, 2]).std() > 0.05
