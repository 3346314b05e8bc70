"""Networks that take a case's images as the depth of one volume."""

from torch import Tensor, nn
from torchvision.models.video import r3d_18
from torchvision.models.video.resnet import BasicBlock, Conv3DSimple


def _unit(before: int, after: int, kernel: tuple[int, int, int], stride: int = 1, relu: bool = True) -> nn.Sequential:
    padding = (kernel[0] // 2, kernel[1] // 2, kernel[2] // 2)
    conv = nn.Conv3d(before, after, kernel, (1, stride, stride), padding, bias=False)
    return nn.Sequential(conv, nn.BatchNorm3d(after), nn.ReLU() if relu else nn.Identity())


def _stem(width: int, depth: int) -> list[nn.Module]:
    return [_unit(3, width, (depth, 7, 7), 2), nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1))]


def resnet3d(reduced: bool) -> tuple[nn.Module, int]:
    """The network, and its width."""
    if reduced:
        return nn.Sequential(*_stem(16, 3), BasicBlock(16, 16, Conv3DSimple)), 16
    network = r3d_18()
    return nn.Sequential(*_stem(64, 3), network.layer1, network.layer2, network.layer3, network.layer4), 512


class Pseudo3D(nn.Module):
    """A bottleneck whose convolution in depth is `serial`, `parallel`, `skipping` or, with None, left out."""

    def __init__(self, before: int, width: int, stride: int, kind: str | None) -> None:
        super().__init__()
        self.kind, self.narrow = kind, _unit(before, width, (1, 1, 1), stride)
        self.flat = _unit(width, width, (1, 3, 3))
        self.deep = _unit(width, width, (3, 1, 1)) if kind else nn.Identity()
        self.widen = _unit(width, 4 * width, (1, 1, 1), relu=False)
        self.shortcut = nn.Identity() if before == 4 * width else _unit(before, 4 * width, (1, 1, 1), stride, False)

    def forward(self, volume: Tensor) -> Tensor:
        narrow = self.narrow(volume)
        flat = self.flat(narrow)
        mixed = self.deep(narrow if self.kind == "parallel" else flat)
        mixed = mixed + flat if self.kind in ("parallel", "skipping") else mixed
        return (self.widen(mixed) + self.shortcut(volume)).relu()


def p3d(reduced: bool) -> tuple[nn.Module, int]:
    """The last stage is flat, which is what gives the published size."""
    before, depths = (16, (2, 1)) if reduced else (64, (3, 4, 6, 3))
    first, layers = before, _stem(before, 1)
    for stage, depth in enumerate(depths):
        for number in range(depth):
            kind = ("serial", "parallel", "skipping")[(len(layers) - 2) % 3] if stage < 3 else None
            layers.append(Pseudo3D(before, first << stage, 2 if stage and not number else 1, kind))
            before = 4 * first << stage
    return nn.Sequential(*layers), before
