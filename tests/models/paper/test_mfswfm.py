import pytest
import torch

from mrdf.models.paper.mfswfm import MFSWFM, WindowBlock
from tests.helpers import tiny_model
from tests.models import literal


def reach(grid, views, window, shifted):
    """[token, token]: whether the second can change the first. Tokens go by view, row, column."""
    block = literal.randomised(WindowBlock(tiny_model(window=window, heads=2), 4, grid, views, shifted))
    count = views * grid * grid
    tokens = torch.randn(1, count, 4).double().repeat(count + 1, 1, 1)
    tokens[torch.arange(count), torch.arange(count), 0] += 1
    out = block(tokens, torch.ones(count + 1, count, dtype=torch.bool))
    return ((out[:-1] - out[-1]).abs().amax(2) > 1e-12).T.view(views, grid, grid, views, grid, grid)


@pytest.mark.parametrize(("grid", "views", "window"), [(4, 3, 2), (6, 2, 3), (14, 2, 7)])
def test_agrees_with_equations_3_to_5(grid, views, window):
    module = literal.randomised(MFSWFM(tiny_model(window=window, heads=2), 4, grid, views))
    tokens = torch.randn(views, grid * grid, 4).double()
    places = [(row, view * grid + column) for view in range(views) for row in range(grid) for column in range(grid)]
    expected = (tokens + module.view_embedding).flatten(0, 1)
    for block, shift in ((module.regular, 0), (module.shifted, window // 2)):
        # Swin's recipe: roll, cut into windows, and mask the tokens that the roll brought round.
        windows = [
            ((y - shift) % grid // window, (x - shift) % (views * grid) // window, y < shift, x < shift)
            for y, x in places
        ]
        parts = (block.norm1, block.qkv, block.proj, block.norm2, block.ffn)
        expected = literal.transformer_layer(expected, lambda i, j, w=windows: w[i] == w[j], *parts, heads=2)
    actual = module(tokens[None], torch.ones(1, views, dtype=torch.bool))
    torch.testing.assert_close(actual.flatten(0, 2), expected)


GRIDS = pytest.mark.parametrize(("grid", "window"), [(14, 7), (8, 7), (9, 7), (5, 3), (4, 7)])


@GRIDS
def test_regular_windows_keep_views_apart(grid, window):
    between = reach(grid, 3, window, shifted=False).any((1, 2, 4, 5))
    assert torch.equal(between, torch.eye(3, dtype=torch.bool))


@GRIDS
def test_shifted_windows_join_neighbours_and_nothing_wraps_around(grid, window):
    reached = reach(grid, 3, window, shifted=True)
    assert reached.any((1, 2, 4, 5)).int().tolist() == [[1, 1, 0], [1, 1, 1], [0, 1, 1]]
    assert not reached[:, 0, :, :, -1].any(), "the top row reached the bottom row"
    assert reached.flatten(3).sum(3).max() <= window**2
