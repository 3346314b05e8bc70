"""Other variants beside the best candidate, on the same cases."""

from pydantic import BaseModel

from mrdf.core.files import Record
from mrdf.evaluation.intervals import Interval, interval
from mrdf.evaluation.metrics import classification_metrics
from mrdf.evaluation.plan import Plan
from mrdf.evaluation.summary import Figures, Judge, Metrics, Outcome, VariantSummary

COMPARED = ("accuracy", "f1", "auroc")
PROBE, SHORTCUT = "linear probe", "view counts and image sizes"


class Difference(BaseModel):
    """The other's pooled figure less the reference's, with its paired 95% interval."""

    value: float
    interval: Interval

    @property
    def clear(self) -> bool:
        low, high = self.interval
        return low is not None and high is not None and (low > 0 or high < 0)


class Ablation(Record):
    reference: str
    variants: dict[str, VariantSummary]
    tables: dict[str, Plan]
    differences: dict[str, dict[str, Difference]]


def differences(judge: Judge, other: Outcome, reference: Outcome) -> dict[str, Difference]:
    assert [case.id for case in other.cases] == [case.id for case in reference.cases]
    drawn, drawn_reference = judge.resampled(other), judge.resampled(reference)
    own, base = classification_metrics(other.scored), classification_metrics(reference.scored)
    return {
        name: Difference(value=round(first - second, 6), interval=interval(drawn[name] - drawn_reference[name]))
        for name in COMPARED
        if (first := own[name]) is not None and (second := base[name]) is not None
    }


class Baselines(Record):
    classifiers: dict[str, Figures] = {}
    differences: dict[str, dict[str, Difference]] = {}
    reports: dict[str, Metrics] = {}
