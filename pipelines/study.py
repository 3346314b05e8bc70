"""Everything that `dvc repro` does, ablations and baselines too."""

from prefect import flow

from mrdf.workflow.tasks import reproduce, sole_run


@flow
def study() -> None:
    with sole_run("study") as summary:
        summary += reproduce("report")
