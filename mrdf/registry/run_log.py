"""Runs, written from stage outputs. A run is keyed by its content, so writing it twice makes one."""

import re
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from natsort import natsorted

from mrdf.config.params import Params
from mrdf.config.recipe import Recipe
from mrdf.core import paths
from mrdf.core.files import digest_of, file_digest
from mrdf.evaluation.run_record import Epoch
from mrdf.evaluation.summary import VariantSummary
from mrdf.registry.store import open_store

KEY = "mrdf.key"


@dataclass
class RunLog:
    client: MlflowClient
    experiment: str
    tags: dict[str, str]
    """For every run: the data's hash, and whether it is synthetic."""

    @classmethod
    def open(cls, params: Params) -> RunLog:
        tags = {"data_hash": file_digest(paths.DATASET), "synthetic": str(params.synthetic).lower()}
        return cls(*open_store(params), tags)

    def find(self, key: str) -> str | None:
        """A finished run's id. What a killed attempt left under this key is deleted."""
        runs = self.client.search_runs([self.experiment], f"tags.`{KEY}` = '{key}'")
        finished = [run for run in runs if run.info.status == "FINISHED" and "mlflow.parentRunId" not in run.data.tags]
        if finished:
            return finished[0].info.run_id
        for run in runs:
            self.client.delete_run(run.info.run_id)
        return None

    @contextmanager
    def new(self, name: str, key: str, parent: str | None = None, seconds: float = 0) -> Iterator[str]:
        """A run is written after the training, so it is dated back by `seconds` to last as long as that did."""
        tags = self.tags | _commit_tags() | {KEY: key} | ({"mlflow.parentRunId": parent} if parent else {})
        end = int(time.time() * 1000)
        run_id = self.client.create_run(self.experiment, end - round(1000 * seconds), tags, name).info.run_id
        yield run_id
        self.client.set_terminated(run_id, end_time=end)

    def link_to_folds(self, run_id: str, variant_run: str) -> None:
        """In the description of a final model's run, which MLflow's page shows as Markdown."""
        folds = self.client.search_runs([self.experiment], f"tags.`mlflow.parentRunId` = '{variant_run}'")
        ids = [run.info.run_id for run in natsorted(folds, key=lambda run: run.info.run_name)]
        address = f"#/experiments/{self.experiment}/runs"
        links = ", ".join(f"[fold {fold}]({address}/{fold_id})" for fold, fold_id in enumerate(ids))
        note = f"Trained on all folds. Its recipe was [cross-validated]({address}/{variant_run}) in {links}."
        tags = {"mlflow.note.content": note, "cross_validation_run": variant_run, "fold_runs": ",".join(ids)}
        self.client.log_batch(run_id, tags=[RunTag(*tag) for tag in tags.items()])

    def record(
        self, run_id: str, recipe: Recipe, metrics: Mapping[str, float | None], history: Sequence[Epoch] = ()
    ) -> None:
        now = int(time.time() * 1000)
        # A target's name is the user's text, and MLflow takes few symbols.
        points = [
            Metric(re.sub(r"[^\w/]", "_", name), value, now, 0) for name, value in metrics.items() if value is not None
        ]
        for epoch in history:
            curves = epoch.model_dump(exclude={"epoch"}, exclude_none=True)
            points += [Metric(f"epoch_{name}", value, now, epoch.epoch) for name, value in curves.items()]
        # The user's signature patterns may spell out names.
        settings = recipe.model_dump(exclude={"reports": {"remove"}})
        self.client.log_batch(run_id, points, [Param(name, str(value)) for name, value in _flat(settings)])

    def variant(self, name: str, summary: VariantSummary) -> str:
        """One run for the variant, with its folds nested."""
        key = digest_of(name, summary, self.tags)
        if run_id := self.find(key):
            return run_id
        metrics = {f"pooled_{metric}": value for metric, value in summary.pooled.metrics.items()}
        for metric, spread in summary.over_folds.items():
            metrics |= {metric: spread.mean, f"{metric}_std": spread.std}
        with self.new(name, key, seconds=sum(summary.training_seconds)) as run_id:
            self.record(run_id, summary.recipe, metrics)
            self.client.set_tag(run_id, "device", summary.device)
            for fold, figures in enumerate(summary.folds):
                with self.new(f"{name} fold {fold}", key, run_id, summary.training_seconds[fold]) as nested:
                    chosen = {"chosen_epoch": summary.chosen_epochs[fold]}
                    self.record(nested, summary.recipe, figures | chosen, summary.histories[fold])
        return run_id


def _flat(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _commit_tags() -> dict[str, str]:
    git = subprocess.run(["git", "rev-parse", "--verify", "HEAD"], capture_output=True, text=True)
    return {"mlflow.source.git.commit": git.stdout.strip()} if git.returncode == 0 else {}
