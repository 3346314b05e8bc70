"""Everything that `dvc repro` does, ablations and baselines too."""

from prefect import flow

from mrdf.workflow.tasks import Pipeline, exclusive_run


@flow
def study() -> None:
    with exclusive_run("study") as summary:
        pipeline = Pipeline()
        summary += pipeline.check_data()
        pipeline.train_and_cross_validate(ablations=True)
        pipeline.register()
        pipeline.write_report()
