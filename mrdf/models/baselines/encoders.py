"""One image to a grid of tokens, by timm's or torchvision's networks where they have one."""

from dataclasses import dataclass, field
from typing import Any

import timm
import torch
import torchvision
from timm.data import resolve_model_data_config
from timm.models.vgg import VGG
from torch import Tensor, nn

from mrdf.config.recipe import Recipe
from mrdf.core.errors import InputError
from mrdf.data.schema import Schema
from mrdf.models.baselines.backbones import NETWORKS_NOT_IN_TIMM
from mrdf.models.masking import for_present
from mrdf.models.weights import weights_file

# By the start of a network's name.
REDUCED: dict[str, dict[str, Any]] = {
    # With 8 channels, PyTorch crashes on a CPU in a strided convolution's backward pass.
    "resnet": {"layers": (1, 1, 1, 1), "channels": (16, 16, 16, 16)},
    "densenet": {"growth_rate": 8, "block_config": (1, 1, 1)},
    "vit": {"embed_dim": 32, "depth": 1, "num_heads": 2},
    "swin": {"embed_dim": 16, "depths": (2, 1), "num_heads": (2, 2)},
}


class AlexNet(nn.Module):
    """torchvision's, with the two methods that timm's networks have."""

    def __init__(self, channels: int, reduced: bool) -> None:
        super().__init__()
        self.network = torchvision.models.AlexNet()
        self.network.features[0] = nn.Conv2d(channels, 64, 11, 4, 2)
        self.network.classifier = nn.Linear(256 * 6 * 6, 32) if reduced else self.network.classifier[:-1]

    def forward_features(self, images: Tensor) -> Tensor:
        return self.network.features(images)

    def forward_head(self, grid: Tensor, pre_logits: bool) -> Tensor:
        return self.network.classifier(self.network.avgpool(grid).flatten(1))


class Encoder(nn.Module):
    backbone: Any
    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, size: int, channels: int) -> None:
        super().__init__()
        self.backbone = backbone
        config = resolve_model_data_config(backbone)
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(config[name] * (channels // 3)).view(-1, 1, 1), persistent=False)
        with torch.no_grad():
            features = self.eval().backbone.forward_features(torch.zeros(1, channels, size, size))
            self.channels_first = features.ndim == 4 and getattr(backbone, "output_fmt", "NCHW") == "NCHW"
            self.layout = (features.movedim(1, -1) if self.channels_first else features).shape[1:]
            self.tokens, self.width = self.layout[:-1].numel(), self.layout[-1]
            self.vector_width = self.vector(torch.zeros(1, self.tokens, self.width)).shape[1]

    def normalised(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def forward(self, images: Tensor) -> Tensor:
        """[N, channels, H, W] in 0..1 -> [N, tokens, width]."""
        features = self.backbone.forward_features(self.normalised(images).contiguous(memory_format=torch.channels_last))
        return (features.movedim(1, -1) if self.channels_first else features).flatten(1, -2)

    def each(self, images: Tensor, present: Tensor) -> Tensor:
        """[B, V, channels, H, W] and [B, V] -> [B, V, tokens, width], zeros where absent."""
        return for_present(self, images, present, (self.tokens, self.width))

    def vector(self, tokens: Tensor) -> Tensor:
        """[N, tokens, width] -> [N, vector_width], as the network pools them for its own classifier."""
        if not hasattr(self.backbone, "forward_head"):
            return tokens.mean(1)
        features = tokens.unflatten(1, self.layout[:-1])
        return self.backbone.forward_head(features.movedim(-1, 1) if self.channels_first else features, pre_logits=True)


@dataclass
class Kit:
    """What a method is built from. A case's images lie in one row of slots, modality after modality."""

    recipe: Recipe
    schema: Schema
    words: int = 0
    max_sentences: int = 0
    load: bool = True
    pretrained: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        assert self.recipe.method
        self.method, self.reduced = self.recipe.method, self.recipe.method.reduced
        self.slots = list(range(sum(self.schema.views.values())))
        waiting = iter(self.slots)
        self.modality_slots = [[next(waiting) for _ in range(count)] for count in self.schema.views.values()]

    def encoder(self, name: str, channels: int = 3, **options: Any) -> Encoder:
        """`name` is timm's, or alexnet, nat_b, shunted_b or vig_b. `options` go to timm."""
        return Encoder(self._network(name, channels, options), self.method.size, channels)

    def _network(self, name: str, channels: int, options: dict[str, Any]) -> nn.Module:
        if create := {"alexnet": AlexNet, **NETWORKS_NOT_IN_TIMM}.get(name):
            return create(channels, self.reduced)
        if not timm.is_model(name):
            raise InputError(f"Method {self.method.name}: timm has no network {name!r}.")
        if name.startswith(("vit", "swin")):
            options["img_size"] = self.method.size
        if self.reduced and name.startswith("vgg"):
            small: Any = VGG([8, "M", 16, "M", 16, "M"], 0, channels)
            small.pre_logits = nn.Identity()
            return small
        if self.reduced:
            options |= next((changes for start, changes in REDUCED.items() if name.startswith(start)), {})
        pretrained = bool(self.recipe.model.pretrained) and not self.reduced
        self.pretrained |= {name} if pretrained else set()
        if pretrained and self.load:
            options |= {"pretrained": True, "pretrained_cfg_overlay": {"file": str(weights_file(name))}}
        # Cut after loading, so that timm can check every weight.
        depth = options.pop("depth") if "depth" in options and not self.reduced else None
        network: Any = timm.create_model(name, num_classes=0, in_chans=channels, **options)
        if depth:
            network.blocks = network.blocks[:depth]
        return network
