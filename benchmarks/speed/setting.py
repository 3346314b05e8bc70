"""What the benchmarks share: a model's size, synthetic photographs, and the loader that research code has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import transforms

from mrdf.config.params import Params
from mrdf.config.preparation_params import ImageParams
from mrdf.config.presets import DataShape, Preset, preset_changes
from mrdf.config.recipe import ModelParams, TrainParams
from mrdf.data.case import Case, View
from mrdf.data.images.image_store import ImageStore
from mrdf.data.phantom import DISCS, draw_view
from mrdf.data.schema import Schema, Target
from mrdf.data.text.vocabulary import SPECIAL
from mrdf.models.fundus_model import FundusModel
from mrdf.training.hardware import choose_hardware
from mrdf.training.loader import CaseLoader

PAPER = Schema(views={"cfp": 1, "ffa": 4}, targets=[Target(name="label", classes=list("0123456789"))])
WORDS = [*SPECIAL, "the", "retina", "is", "clear", "."]


@dataclass
class Benchmark:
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
    train: TrainParams = field(default_factory=TrainParams)
    vocabulary: Sequence[str] = ()

    def with_preset(self, preset: Preset) -> Setting:
        """As `mrdf init` would set it for 1,000 cases with reports, from files of 512 px."""
        params = Params(**preset_changes(preset, DataShape(1000, 5000, 5, 512, True), {}, self.device == "cuda"))
        vocabulary = () if params.model.composer else WORDS
        return replace(self, model=params.model, size=params.images.size, train=params.train, vocabulary=vocabulary)

    @property
    def has_bfloat16(self) -> bool:
        """Emulated, one step would take minutes."""
        return choose_hardware(TrainParams(device=self.device)).dtype == torch.bfloat16

    def network(self) -> FundusModel:
        torch.manual_seed(0)
        return FundusModel(self.model, PAPER, self.size, len(self.vocabulary), 2).to(self.device)

    def photographs(self, side: int = 512) -> dict[str, Path]:
        files = {view: self.folder / f"{view}-{side}.jpg" for view in DISCS}
        for view, path in files.items():
            if not path.exists():
                draw_view(view, [], side, np.random.default_rng(0)).convert("RGB").save(path, quality=92)
        return files

    def cases(self, count: int) -> tuple[list[Case], ImageStore]:
        store = ImageStore(self.folder, ImageParams(size=self.size))
        cfp, *ffa = (View(name[:3], str(path), digest=name) for name, path in self.photographs().items())
        store.add([cfp, *ffa])
        return [
            Case("", {"cfp": [cfp], "ffa": [*ffa]}, labels={"label": ["0"]}, sentences=[WORDS[-5:]] * 2)
        ] * count, store

    def loader(self, count: int) -> CaseLoader:
        cases, store = self.cases(count)
        return CaseLoader(cases, PAPER, store, store.key, self.vocabulary, 2 * bool(self.vocabulary))

    def plain_batch(self, cases: int) -> Tensor:
        """[cases, 5, 3, H, W] in 0..1: each file opened, resized and augmented on its own."""
        flips = [transforms.RandomHorizontalFlip(), transforms.RandomVerticalFlip()]
        turn = transforms.RandomApply([transforms.RandomRotation(180, transforms.InterpolationMode.BILINEAR)])
        load = transforms.Compose([transforms.Resize((self.size, self.size)), *flips, turn, transforms.ToTensor()])
        files = [*self.photographs().values()] * cases
        return torch.stack([load(Image.open(path).convert("RGB")) for path in files]).unflatten(0, (cases, -1))
