"""Take in new data, register a challenger, and let the gate judge it. With nothing new, nothing is trained."""

from prefect import flow

from mrdf.workflow.tasks import judge_challenger, measure_drift, reproduce, sole_run


@flow
def retrain() -> None:
    with sole_run("retrain") as summary:
        summary += reproduce("register", unattended=True)
        summary += measure_drift()
        summary += judge_challenger()
