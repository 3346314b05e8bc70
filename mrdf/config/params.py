"""The types and limits of params.yaml, which explains each key. Defaults are the paper's recipe."""

import codecs
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from ruamel.yaml import YAML, YAMLError

from mrdf.core.errors import InputError, did_you_mean

MAX_VIEWS = 64
PARAMS_FILE = Path("params.yaml")

Count = Annotated[int, Field(ge=1)]
Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
# These names reach commands and paths.
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$")]
Action = Literal["stop", "skip_case", "skip_image", "keep"]
ImageAction = Literal["stop", "skip_case", "skip_image"]
CaseAction = Literal["stop", "skip_case"]


def _valid_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    return pattern


def _valid_encoding(name: str) -> str:
    try:
        codecs.lookup(name)
    except LookupError:
        raise ValueError(f"unknown encoding {name!r}; try utf-8, gb18030, utf-16 or cp1252") from None
    return name


class Section(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {did_you_mean(str(key), cls.model_fields)}")
        return values


class Columns(Section):
    case: str | None = None
    patient: str | None = None
    modalities: dict[str, Annotated[list[str], Field(min_length=1, max_length=MAX_VIEWS)]] = {}
    modality: str | None = None
    path: str | None = None
    view: str | None = None
    label: str | None = None
    labels: list[str] = []
    report: str | None = None
    split: str | None = None
    groups: list[str] = []

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if self.label and self.labels:
            raise ValueError("give `label` (one class a case) or `labels` (several), not both")
        if self.modalities and (self.modality or self.path):
            raise ValueError("give `modalities` (a wide sheet) or `modality` and `path` (a long one), not both")
        return self


class OnProblem(Section):
    missing_image: ImageAction = "stop"
    unreadable_image: ImageAction = "stop"
    blank_image: ImageAction = "stop"
    colour_in_grey: Action = "stop"
    no_image: CaseAction = "stop"
    no_label: CaseAction = "stop"
    no_patient: CaseAction = "stop"
    conflict: CaseAction = "stop"
    lone_class: Literal["stop", "skip_case", "keep"] = "stop"


class DataParams(Section):
    sheet: str | None = None
    images: str | None = None
    encoding: Annotated[str, AfterValidator(_valid_encoding)] = "utf-8"
    worksheet: str | None = None
    columns: Columns = Columns()
    max_views: Annotated[int, Field(ge=1, le=MAX_VIEWS)] = 8
    on_problem: OnProblem = OnProblem()


class PhantomParams(Section):
    cases: Annotated[int, Field(ge=10)] = 600
    size: Annotated[int, Field(ge=32, le=4096)] = 128
    seed: Seed = 0


class ImageParams(Section):
    size: Annotated[int, Field(ge=16, le=1024)] = 224
    crop: bool = True
    frame: Count | Literal["middle"] | None = None


class ReportParams(Section):
    max_sentences: Count | None = 10
    max_words: Count = 20
    min_patients: Annotated[int, Field(ge=3)] = 3
    remove: list[Annotated[str, AfterValidator(_valid_pattern)]] = []


class SplitParams(Section):
    folds: list[int] = [0, 1, 2, 3, 4]
    holdout: Share = 0.0
    leave_out: str | None = None
    seed: Seed = 0

    @model_validator(mode="after")
    def _folds_count_up(self) -> Self:
        if not self.folds or self.folds != list(range(len(self.folds))):
            raise ValueError("folds must count up from 0, such as [0, 1, 2, 3, 4]")
        return self


class ModelParams(Section):
    backbone: str = "vit_base_patch16_224.augreg2_in21k_ft_in1k"
    backbone_args: dict[str, bool | int | float] = {}
    pretrained: bool | str = True
    depth: Count = 6
    frozen_blocks: Annotated[int, Field(ge=0)] = 0
    probe: bool = False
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


class LossWeights(Section):
    label: Weight = 1.0
    stop: Weight = 1.0
    word: Weight = 1.0


class TrainParams(Section):
    epochs: Count = 100
    batch_size: Count = 16
    learning_rate: Annotated[float, Field(gt=0)] = 1e-4
    backbone_rate_scale: Weight = 1.0
    decoder_rate_scale: Weight = 1.0
    weight_decay: Weight = 0.0
    schedule: Literal["plateau", "cosine"] = "plateau"
    clip_norm: Annotated[float, Field(gt=0)] | None = None
    keep_epoch: Literal["best", "last"] = "best"
    class_balance: Annotated[float, Field(ge=0, le=1)] = 0.0
    loss_weights: LossWeights = LossWeights()
    augment: list[Literal["flip", "rotate", "jitter"]] = ["flip", "rotate"]
    modality_dropout: Share = 0.0
    tune_thresholds: bool = False
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    processes: Count = 1
    precision: Literal["auto", "fp32"] = "auto"
    seed: Seed = 0


class MethodParams(Section):
    size: Annotated[int, Field(ge=64, le=1024, multiple_of=32)] = 224
    encoder: str | None = None
    reduced: bool = False
    train: dict[str, Any] = {}


class Method(MethodParams):
    name: str


class Variant(Section):
    """Keys of `model` and `train` that differ from those sections; and a method other than MRDF."""

    method: str | None = None
    model: dict[str, Any] = {}
    train: dict[str, Any] = {}


class Recipe(Section):
    """Everything that shapes one training run."""

    model: ModelParams
    train: TrainParams
    reports: ReportParams
    method: Method | None = None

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


class EvaluationParams(Section):
    metric: Literal["f1", "accuracy", "auroc"] = "f1"
    grades: list[str] = []
    resamples: Annotated[int, Field(ge=100)] = 1000


class RegistryParams(Section):
    name: Name = "mrdf"
    tracking_uri: str | None = None


class GateParams(Section):
    metric: Literal["f1", "accuracy", "auroc"] = "f1"
    margin: Share = 0.05
    min_patients: Count = 20
    min_cases: Count = 5
    recall_drop: Share = 0.05
    report_drop: Share = 0.02
    latency_ratio: Annotated[float, Field(ge=1)] = 3.0


class ScheduleParams(Section):
    max_held_back: Share = 0.1
    notify: list[str] = []


class ClusterParams(Section):
    ray: str | None = None
    cores: Count = 4


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        nested = value and isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if nested else value
    return result


class Params(Section):
    format: Literal[1] = 1
    data: DataParams = DataParams()
    phantom: PhantomParams = PhantomParams()
    images: ImageParams = ImageParams()
    reports: ReportParams = ReportParams()
    split: SplitParams = SplitParams()
    model: ModelParams = ModelParams()
    train: TrainParams = TrainParams()
    candidates: Annotated[dict[Name, Variant], Field(min_length=1)] = {"mrdf": Variant()}
    ablations: dict[Name, Variant] = {}
    tables: list[Name] = []
    methods: MethodParams = MethodParams()
    evaluation: EvaluationParams = EvaluationParams()
    registry: RegistryParams = RegistryParams()
    gate: GateParams = GateParams()
    schedule: ScheduleParams = ScheduleParams()
    cluster: ClusterParams = ClusterParams()

    @model_validator(mode="after")
    def _variants_resolve(self) -> Self:
        if both := self.candidates.keys() & self.ablations.keys():
            raise ValueError(f"{min(both)!r} is both a candidate and an ablation; rename one")
        if len(set(self.tables)) < len(self.tables):
            raise ValueError("tables lists a name twice")
        if other := [name for name, variant in self.candidates.items() if variant.method]:
            raise ValueError(f"candidate {other[0]} has a method, but only MRDF is registered. Move it to ablations")
        try:
            self.varied(Variant(method="any"))
        except ValidationError as error:
            raise ValueError(f"methods.{_explain(error)}") from None
        for name in self.candidates | self.ablations:
            try:
                self.recipe(name)
            except ValidationError as error:
                raise ValueError(f"variant {name}: {_explain(error)}") from None
        return self

    def recipe(self, variant: str) -> Recipe:
        return self.varied((self.candidates | self.ablations)[variant])

    def varied(self, variant: Variant) -> Recipe:
        base = self.model_dump(include={"model", "train", "reports"})
        if variant.method:
            # MRDF's backbone may be frozen, and then its rate says nothing about what suits another encoder.
            gentle = {"backbone_rate_scale": min(1, TrainParams().learning_rate / self.train.learning_rate)}
            base["train"] = merged(base["train"] | gentle, self.methods.train)
            base["method"] = {"name": variant.method, **self.methods.model_dump(exclude={"train"})}
        return Recipe(**merged(base, variant.model_dump(exclude_defaults=True, exclude={"method"})))

    @property
    def synthetic(self) -> bool:
        return self.data.sheet is None

    @property
    def registered_name(self) -> str:
        return f"{self.registry.name}-synthetic" if self.synthetic else self.registry.name


def _explain(error: ValidationError) -> str:
    lines = []
    for fault in error.errors():
        where = ".".join(map(str, fault["loc"]))
        found = "" if fault["type"] == "value_error" else f", found {fault['input']!r}"
        lines.append(f"{where}{': ' if where else ''}{fault['msg'].removeprefix('Value error, ')}{found}")
    return "\n  ".join(lines)


def checked_params(values: Any, source: object) -> Params:
    try:
        return Params.model_validate(values)
    except ValidationError as error:
        raise InputError(f"{source}: {_explain(error)}") from None


def load_params(path: Path = PARAMS_FILE) -> Params:
    try:
        return checked_params(YAML(typ="safe").load(path.read_bytes()), path)
    except FileNotFoundError:
        raise InputError(f"There is no {path} here. Change to a workspace, or make one with `mrdf init`.") from None
    except YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
