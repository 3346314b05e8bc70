"""The settings of the registry, the gate, the schedule and the cluster."""

from typing import Annotated, Literal

from pydantic import Field

from mrdf.config.section import Count, Name, Section, Share


class RegistryParams(Section):
    name: Name = "mrdf"
    tracking_uri: str | None = None


class GateParams(Section):
    metric: Literal["f1", "accuracy", "auroc", "kappa"] = "f1"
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
