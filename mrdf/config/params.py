"""params.yaml as a whole. The file itself explains each key.

Each section's defaults stand in a module of their own, so that a stage's hash covers only the sections that it uses.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator
from ruamel.yaml import YAML, YAMLError

from mrdf.config.data_params import DataParams, PhantomParams
from mrdf.config.evaluation_params import EvaluationParams
from mrdf.config.operation_params import ClusterParams, GateParams, RegistryParams, ScheduleParams
from mrdf.config.preparation_params import ImageParams, ReportParams, SplitParams
from mrdf.config.recipe import MethodParams, ModelParams, Recipe, TrainParams, Variant
from mrdf.config.section import Name, Section, merged
from mrdf.core.errors import InputError

PARAMS_FILE = Path("params.yaml")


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
            self.recipe_of(Variant(method="any"))
        except ValidationError as error:
            raise ValueError(f"methods.{_explain(error)}") from None
        for name in self.candidates | self.ablations:
            try:
                self.recipe(name)
            except ValidationError as error:
                raise ValueError(f"variant {name}: {_explain(error)}") from None
        return self

    def recipe(self, variant: str) -> Recipe:
        return self.recipe_of((self.candidates | self.ablations)[variant])

    def recipe_of(self, variant: Variant) -> Recipe:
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
        given = "" if fault["type"] == "value_error" else f", found {fault['input']!r}"
        lines.append(f"{where}{': ' if where else ''}{fault['msg'].removeprefix('Value error, ')}{given}")
    return "\n  ".join(lines)


def validate_params(values: Any, source: object) -> Params:
    try:
        return Params.model_validate(values)
    except ValidationError as error:
        raise InputError(f"{source}: {_explain(error)}") from None


def load_params(path: Path = PARAMS_FILE) -> Params:
    try:
        return validate_params(YAML(typ="safe").load(path.read_bytes()), path)
    except FileNotFoundError:
        raise InputError(f"There is no {path} here. Change to a workspace, or make one with `mrdf init`.") from None
    except YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
