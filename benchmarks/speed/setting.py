"""What the benchmarks share: a model's size, synthetic photographs, and the loader that research code has."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import transforms

from mrdf.config.params import ImageParams, ModelParams
from mrdf.data.dataset import Case
from mrdf.data.images.image_store import ImageStore
from mrdf.data.phantom import DISCS, draw_view
from mrdf.data.schema import Schema
from mrdf.data.sheets.reader import Picture
from mrdf.models.paper.network import MRDF
from mrdf.training.loader import Feed

PAPER = Schema(views={"cfp": 1, "ffa": 4}, classes=list("0123456789"))


@dataclass
class Race:
    cases: int
    routes: dict[str, Callable[[], object]]
    """One is `ours`, and one `plain`."""


@dataclass
class Setting:
    """By default the paper's size, on the CPU."""

    folder: Path
    device: str = "cpu"
    model: ModelParams = field(default_factory=ModelParams)
    size: int = 224

    def network(self) -> MRDF:
        torch.manual_seed(0)
        return MRDF(self.model, PAPER, self.size).to(self.device)

    def photographs(self, side: int = 512) -> dict[str, Path]:
        files = {view: self.folder / f"{view}-{side}.jpg" for view in DISCS}
        for view, path in files.items():
            if not path.exists():
                draw_view(view, [], side, np.random.default_rng(0)).convert("RGB").save(path, quality=92)
        return files

    def feed(self, cases: int) -> Feed:
        store, files = ImageStore(self.folder, ImageParams(size=self.size)), self.photographs()
        pictures = [Picture("", 0, "", "", view[:3], path=str(path), digest=view) for view, path in files.items()]
        store.add(pictures)
        keys: list[str | None] = [store.key(picture) for picture in pictures]
        return Feed([Case("", "", {"cfp": keys[:1], "ffa": keys[1:]}, [], [0], "", [], "")] * cases, PAPER, store)

    def plain_batch(self, cases: int) -> Tensor:
        """[cases, 5, 3, H, W] in 0..1: each file opened, resized and augmented on its own."""
        flips = [transforms.RandomHorizontalFlip(), transforms.RandomVerticalFlip()]
        turn = transforms.RandomApply([transforms.RandomRotation(180, transforms.InterpolationMode.BILINEAR)])
        load = transforms.Compose([transforms.Resize((self.size, self.size)), *flips, turn, transforms.ToTensor()])
        files = [*self.photographs().values()] * cases
        return torch.stack([load(Image.open(path).convert("RGB")) for path in files]).unflatten(0, (cases, -1))
