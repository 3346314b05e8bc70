"""The settings of one training run. The defaults are the paper's."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from mrdf.config.preparation_params import ImageParams, ReportParams, Side
from mrdf.config.section import Count, Section, Seed, Share, Weight
from mrdf.core.errors import InputError
from mrdf.core.files import digest_of


class ModelParams(Section):
    backbone: str = "vit_base_patch16_224.augreg2_in21k_ft_in1k"
    backbone_args: dict[str, bool | int | float] = {}
    pretrained: bool | str = True
    depth: Count = 6
    frozen_blocks: Annotated[int, Field(ge=0)] = 0
    contrast: Weight = 0.0
    probe: bool = False
    patch_head: bool = False
    token_pool: Count = 1
    fusion_width: Count | None = None
    position_embedding: bool = True
    view_embedding: bool = True
    mfswfm: bool = True
    window: Annotated[int, Field(ge=2)] = 7
    cfft: bool = True
    rates: Annotated[list[Literal[2, 4, 8, 16]], Field(min_length=1)] = [8, 4, 2]
    lrcl: bool = True
    heads: Annotated[int, Field(ge=2, multiple_of=2)] = 16
    mlp_ratio: Annotated[float, Field(gt=0)] = 4.0
    pooling: Literal["mean", "mean_max"] = "mean"
    dropout: Share = 0.0
    composer: bool = False
    decoder_width: Count = 256
    guided_decoder: bool = False
    draft_samples: Annotated[int, Field(ge=0, le=256)] = 0
    modalities: Annotated[list[str], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _frozen_blocks_exist(self) -> Self:
        if self.frozen_blocks > self.depth:
            raise ValueError(f"frozen_blocks is {self.frozen_blocks}, but depth is only {self.depth}")
        if self.frozen_blocks and not self.pretrained:
            raise ValueError("frozen_blocks must be 0 without pretrained weights, or they would stay random")
        if self.probe and not self.frozen_blocks:
            raise ValueError("probe reads the frozen blocks, and frozen_blocks is 0. Set probe to false")
        return self

    @property
    def patch_size(self) -> int | None:
        """Where the settings tell it, without building the backbone."""
        named = re.search(r"_patch(\d+)", self.backbone)
        return int(self.backbone_args.get("patch_size") or (named[1] if named else 0)) or None

    @property
    def encoder_name(self) -> str:
        """Of the settings that the frozen encoder's features depend on."""
        keys = {"backbone", "backbone_args", "pretrained", "depth", "frozen_blocks", "probe", "position_embedding"}
        return digest_of(self.model_dump(include=keys), bool(self.fusion_width), self.contrast)[:8]

    def wholly_frozen(self) -> Self:
        """What the linear-probe baseline runs."""
        return self.model_copy(update={"frozen_blocks": self.depth, "probe": True})

    def require_fit(self, image_size: int, patch_size: int, backbone_width: int | None = None) -> None:
        step = patch_size * self.token_pool
        if image_size % step:
            below = image_size // step * step
            raise InputError(
                f"params.yaml: images.size is {image_size}, but must be a multiple of {step}: the backbone's patch "
                f"size, "
                f"{patch_size}, times model.token_pool, {self.token_pool}. Set it to {f'{below} or ' * bool(below)}"
                f"{below + step}, or change model.token_pool."
            )
        if (width := self.fusion_width or backbone_width) and width % self.heads:
            raise InputError(f"params.yaml: model.heads is {self.heads}, which does not divide the width, {width}.")


class LossWeights(Section):
    label: Weight = 1.0
    stop: Weight = 1.0
    word: Weight = 1.0


class TrainParams(Section):
    epochs: Count = 100
    batch_size: Count = 16
    micro_batch: Count | None = None
    learning_rate: Annotated[float, Field(gt=0)] = 1e-4
    backbone_rate_scale: Weight = 1.0
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    decoder_rate_scale: Weight = 1.0
    weight_decay: Weight = 0.0
    schedule: Literal["plateau", "cosine"] = "plateau"
    clip_norm: Annotated[float, Field(gt=0)] | None = None
    keep_epoch: Literal["best", "last", "average"] = "best"
    class_balance: Annotated[float, Field(ge=0, le=1)] = 0.0
    loss_weights: LossWeights = LossWeights()
    augment: list[Literal["flip", "rotate", "jitter", "colour"]] = ["flip", "rotate"]
    modality_dropout: Share = 0.0
    tune_thresholds: bool = False
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    processes: Count = 1
    precision: Literal["auto", "fp32"] = "auto"
    start_from: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] | None = None
    seed: Seed = 0

    @property
    def needs_validation(self) -> bool:
        """Whether the validation loss steers training, so that cases must be kept back for it."""
        return self.keep_epoch == "best" or self.schedule == "plateau"

    @property
    def cases_at_once(self) -> int:
        return min(self.batch_size, self.micro_batch or self.batch_size)


class MethodParams(Section):
    size: Annotated[int, Field(ge=64, le=1024, multiple_of=32)] = 224
    encoder: str | None = None
    reduced: bool = False
    train: dict[str, Any] = {}


class Method(MethodParams):
    name: str


class VariantImages(Section):
    size: Side | None = None


class Variant(Section):
    """What differs from the sections of these names; and a method other than MRDF."""

    method: str | None = None
    images: VariantImages = VariantImages()
    model: dict[str, Any] = {}
    train: dict[str, Any] = {}


class Recipe(Section):
    """Everything that shapes one training run."""

    model: ModelParams
    train: TrainParams
    reports: ReportParams
    method: Method | None = None
    images: VariantImages = VariantImages()

    def image_params(self, common: ImageParams) -> ImageParams:
        return common.model_copy(update=self.images.model_dump(exclude_none=True))

    def effective(self, views: dict[str, int]) -> dict[str, Any]:
        """Without the settings that have no effect on data with these view slots."""
        recipe = self.model_dump()
        model = recipe["model"]
        model["modalities"] = [name for name in views if name in (model["modalities"] or views)]
        if not (model["cfft"] and len(model["modalities"]) > 1):
            model.update(cfft=False, rates=None, lrcl=None)
        if not (model["mfswfm"] and any(views[name] > 1 for name in model["modalities"])):
            model.update(mfswfm=False, view_embedding=None, window=None)
        return recipe
