"""results/monitor.html: what was served, week by week. It names no patient, case or doctor."""

from dataclasses import dataclass, replace

import numpy as np

from mrdf.core import paths
from mrdf.core.files import write_text
from mrdf.core.html import render
from mrdf.data.records import Records
from mrdf.data.review import Review, ServedModel, now
from mrdf.evaluation.scoring import Scores, score
from mrdf.inference.results import Prediction, TargetAnswer, tabulate
from mrdf.study.served_changes import Change, History, changes_in, grouped, patient_numbers
from mrdf.study.tables import TITLES, Table, with_interval
from mrdf.study.weekly_figures import weekly_figures, weeks_until_now

RESAMPLES = 500
SCORES = ("accuracy", "f1", "kappa", "auroc", "refer_sensitivity", "refer_specificity")
SHOWN_CHANGES = 10


@dataclass
class MonitorReport:
    history: History
    changes: list[Change]

    def lines(self) -> list[str]:
        served, reviews = self.history.served, self.history.reviews
        first, last = (served[index].answer.time.date() for index in (0, -1))
        agreed = f", and agreed on {np.mean([review.agrees for review in reviews]):.0%}" if reviews else ""
        earlier = len(self.changes) - SHOWN_CHANGES
        return [
            f"{len(served):,} cases were served from {first} to {last}. Doctors reviewed {len(reviews):,}{agreed}.",
            *([f"{earlier} earlier changes are on the page."] if earlier > 0 else []),
            *(map(str, self.changes[-SHOWN_CHANGES:]) if self.changes else ["No change was found."]),
            f"See {paths.MONITOR_PAGE}",
        ]


def write_monitor() -> MonitorReport | None:
    """None if the workspace's records hold no case."""
    history = History.read(Records.of_workspace())
    if not history.served:
        paths.MONITOR_PAGE.unlink(missing_ok=True)
        return None
    report = MonitorReport(history, changes_in(history))
    page = render(
        "monitor.html",
        report=report,
        written=now(),
        weekly=list(weekly_figures(history, weeks_until_now(history))),
        models=_by_model(history),
        synthetic=any(model.synthetic for model in history.models.values()),
    )
    write_text(paths.MONITOR_PAGE, page)
    return report


def _by_model(history: History) -> Table:
    graded = [review for review in history.reviews if review.answer.gradable and not review.decision.ungradable]
    scores = {}
    for bundle, reviews in grouped(graded, lambda review: review.answer.bundle).items():
        scores[reviews[0].answer.model] = _score(history.models[bundle], reviews).diagnosis
    metrics = [name for name in SCORES if any(each.metrics.get(name) is not None for each in scores.values())]
    rows = [
        [model, f"{each.cases:,}", *(with_interval(m, each.metrics.get(m), each.intervals.get(m)) for m in metrics)]
        for model, each in scores.items()
    ]
    return Table(["Model", "Reviewed", *(TITLES[name] for name in metrics)], rows[::-1])


def _score(model: ServedModel, reviews: list[Review]) -> Scores:
    schema, results, cases = model.layout.model_copy(update={"reports": False}), [], []
    for number, (review, patient) in enumerate(zip(reviews, patient_numbers(reviews), strict=True)):
        answer = review.answer
        targets = {name: TargetAnswer(labels, answer.probabilities[name]) for name, labels in answer.labels.items()}
        first = targets.pop(schema.diagnosis.name)
        # Two cases in the records may have one name.
        cases.append(replace(review.case, id=str(number), patient_id=str(patient)))
        results.append(Prediction(str(number), answer.model, first.diagnoses, first.probabilities, targets))
        results[-1].refer = answer.refer
    return score(tabulate(results, schema), cases, RESAMPLES)
