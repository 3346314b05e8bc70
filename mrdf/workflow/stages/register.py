"""Record the runs in MLflow and register the bundle. This runs every time, and adds only what is not there."""

import os
from typing import TYPE_CHECKING

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.files import FORMAT, digest_of, file_digest, read_json, write_json, write_text
from mrdf.core.terminal import say
from mrdf.evaluation.run_record import Run
from mrdf.evaluation.summary import BundleFigures, Evaluation, VariantSummary, training_seconds
from mrdf.inference.bundle import FIGURES, MANIFEST, MODEL_CARD, Manifest
from mrdf.registry.history import History
from mrdf.registry.lookup import current_history

if TYPE_CHECKING:
    from mrdf.registry.run_log import RunLog
    from mrdf.registry.versions import Registry


def run(params: Params) -> None:
    evaluation, manifest = Evaluation.load(paths.EVALUATION), Manifest.load(paths.BUNDLE / MANIFEST)
    if not (cohort := paths.cohort_path(manifest.id)).exists():
        write_text(cohort, paths.FINAL_COHORT.read_text(encoding="utf-8"))
    inputs = digest_of(manifest.id, file_digest(paths.EVALUATION), file_digest(paths.DATASET))
    history = current_history(params, manifest.name)
    if history and (number := _unchanged_version(history, inputs, evaluation)):
        say(f"{manifest.name} version {number} is registered already.")
        return
    from mrdf.registry.run_log import RunLog
    from mrdf.registry.store import synchronize
    from mrdf.registry.versions import Registry

    log = RunLog.open(params)
    runs = {name: log.variant(name, summary) for name, summary in evaluation.variants.items()}
    registry = Registry(log.client, manifest.name)
    number = _register(log, registry, manifest, evaluation.variants[evaluation.best], runs[evaluation.best])
    # An experiment is a trial, and must not change what is served.
    if "DVC_EXP_BASELINE_REV" not in os.environ:
        registry.set_alias("challenger", number)
        if _is_first_champion(registry.history(), number, evaluation):
            registry.set_champion(number, "The first model to beat the trivial predictor.")
        elif "champion" not in registry.aliases():
            reason = (
                "It was withdrawn" if evaluation.beats_trivial else "Cross-validation did not clearly beat guessing"
            )
            say(f"{reason}, so this model is not made the champion.")
    registration = {"name": manifest.name, "version": int(number), "bundle": manifest.id, "runs": runs}
    write_json(paths.REGISTRATION, {"format": FORMAT, **registration, "inputs": inputs})
    aliases = synchronize(log.client, manifest.name).aliases_of(number)
    say(f"Registered: {manifest.name} version {number}" + (f" ({', '.join(aliases)})" if aliases else ""))


def _is_first_champion(history: History, number: str, evaluation: Evaluation) -> bool:
    return "champion" not in history.aliases and evaluation.beats_trivial and not history.versions[number].withdrawn


def _unchanged_version(history: History, inputs: str, evaluation: Evaluation) -> str | None:
    """The challenger, if the last run of this stage had these inputs and left nothing to do."""
    last = read_json(paths.REGISTRATION) if paths.REGISTRATION.exists() else {}
    number = history.aliases.get("challenger", "")
    if (last.get("inputs"), str(last.get("version")), [*last.get("runs", {}).values()]) != (
        inputs,
        number,
        history.runs,
    ):
        return None
    is_whole = history.versions[number].local_bundle and not _is_first_champion(history, number, evaluation)
    return number if is_whole else None


def _register(log: RunLog, registry: Registry, manifest: Manifest, folds: VariantSummary, folds_run: str) -> str:
    final, figures = Run.load(paths.FINAL_RUN), BundleFigures.load(paths.BUNDLE / FIGURES)
    metrics = {f"holdout_{name}": value for name, value in (figures.holdout.metrics if figures.holdout else {}).items()}
    metrics |= {"params_millions": figures.parameters / 1e6, "chosen_epoch": final.chosen_epoch}
    # The paper's Time is over a test fold, which the final model has not.
    metrics |= {name: folds.over_folds[name].mean for name in ("test_seconds", "ms_per_case")}
    metrics |= {f"cv_{name}": value for name, value in folds.pooled.metrics.items()}
    if not (run_id := log.find(manifest.id)):
        with log.new(f"{final.variant} final", manifest.id, seconds=training_seconds(final)) as run_id:
            log.record(run_id, final.recipe, metrics, final.history)
            log.client.log_artifact(run_id, str(paths.BUNDLE / MODEL_CARD))
    log.link_to_folds(run_id, folds_run)
    if number := registry.version_of(manifest.id):
        if not registry.has_files(number):
            registry.restore_files(number, paths.BUNDLE)
            say(f"Put back the files of version {number}.")
        return number
    tags = log.tags | {
        "variant": figures.variant,
        "cases": str(figures.cases),
        "cv_f1": str(figures.mean_fold_f1),
        "beats_trivial": str(figures.beats_trivial).lower(),
    }
    purpose = "Trained on a synthetic phantom." if manifest.synthetic else "For research use; not a medical device."
    ended = log.client.get_run(run_id).info.end_time
    number = registry.add(paths.BUNDLE, manifest.id, run_id, tags, purpose)
    # Logging the model opens the run again, which would add its own time to the training's.
    log.client.set_terminated(run_id, end_time=ended)
    return number
