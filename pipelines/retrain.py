"""Look at what was served, take in new cases and reviews, register a challenger, and let the gate judge it.

With nothing new, nothing is trained.
"""

from prefect import flow

from mrdf.workflow.tasks import Pipeline, exclusive_run, judge_challenger, measure_drift, monitor_service


@flow
def retrain() -> None:
    with exclusive_run("retrain") as summary:
        summary += monitor_service()
        pipeline = Pipeline(unattended=True)
        summary += pipeline.check_data()
        pipeline.train_and_cross_validate()
        pipeline.register()
        summary += measure_drift()
        summary += judge_challenger()
