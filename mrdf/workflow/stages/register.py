"""Record the runs in MLflow and register the bundle. This runs every time, and adds only what is not there."""

import os
from typing import TYPE_CHECKING

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.files import FORMAT, digest_of, file_digest, read_json, write_json
from mrdf.core.terminal import say
from mrdf.data.dataset import Dataset
from mrdf.data.splits import Splits
from mrdf.evaluation.summary import Evaluation, Holdout
from mrdf.inference.bundle import MANIFEST, MODEL_CARD, Manifest
from mrdf.registry.cohort import Cohort, cohort_path
from mrdf.registry.lookup import aliased, has_runs
from mrdf.training.records import Run

if TYPE_CHECKING:
    from mrdf.registry.run_log import RunLog
    from mrdf.registry.versions import Registry


def run(params: Params) -> None:
    evaluation, manifest = Evaluation.load(paths.EVALUATION), Manifest.load(paths.BUNDLE / MANIFEST)
    _keep_cohort(manifest.id)
    inputs = digest_of(manifest.id, file_digest(paths.EVALUATION), file_digest(paths.DATASET))
    if number := _registered(params, manifest, inputs):
        say(f"{manifest.name} version {number} is registered already.")
        return
    from mrdf.registry.run_log import RunLog
    from mrdf.registry.versions import Registry

    log = RunLog.open(params)
    runs = {name: log.variant(name, summary) for name, summary in evaluation.variants.items()}
    registry = Registry(log.client, manifest.name)
    number = registry.version_of(manifest.id) or _register(log, registry, manifest, evaluation)
    # An experiment is a trial, and must not change what is served.
    if "DVC_EXP_BASELINE_REV" not in os.environ:
        registry.set_alias("challenger", number)
        if "champion" not in registry.aliases():
            if evaluation.beats_trivial:
                registry.crown(number, "The first model to beat the trivial predictor.")
            else:
                say("Cross-validation did not clearly beat guessing, so this model is not made the champion.")
    held = sorted(alias for alias, owner in registry.aliases().items() if owner == number)
    say(f"Registered: {manifest.name} version {number}" + (f" ({', '.join(held)})" if held else ""))
    registration = {"name": manifest.name, "version": int(number), "bundle": manifest.id, "runs": runs}
    write_json(paths.REGISTRATION, {"format": FORMAT, **registration, "inputs": inputs})


def _registered(params: Params, manifest: Manifest, inputs: str) -> str | None:
    """The version, if all that the last run did still stands."""
    aliases = aliased(params, manifest.name)
    if not ({"challenger", "champion"} <= aliases.keys() and paths.REGISTRATION.exists()):
        return None
    last, number = read_json(paths.REGISTRATION), aliases["challenger"][1]
    stands = (last.get("inputs"), str(last["version"])) == (inputs, number) and has_runs(params, last["runs"].values())
    return number if stands else None


def _keep_cohort(bundle_id: str) -> None:
    if not cohort_path(bundle_id).exists():
        parts = Splits.load(paths.SPLITS).parts(Dataset.load(paths.DATASET), None)
        cases = parts.fit + parts.validation
        Cohort(
            patients=sorted({case.patient for case in cases}),
            pixel_hashes=sorted({pixels for case in cases for pixels in case.pixel_hashes}),
        ).save(cohort_path(bundle_id))


def _register(log: "RunLog", registry: "Registry", manifest: Manifest, evaluation: Evaluation) -> str:
    final, holdout = Run.load(paths.FINAL_RUN), Holdout.load(paths.HOLDOUT).figures
    metrics = {f"holdout_{name}": value for name, value in (holdout.metrics if holdout else {}).items()}
    metrics |= {"params_millions": final.parameters / 1e6, "chosen_epoch": final.chosen_epoch}
    if not (run_id := log.find(manifest.id)):
        with log.new(f"{final.variant} final", manifest.id) as run_id:
            log.record(run_id, final.recipe, metrics, final.history)
            log.client.log_artifact(run_id, str(paths.BUNDLE / MODEL_CARD))
    tags = log.tags | {
        "variant": final.variant,
        "cases": str(final.fit_cases + final.validation_cases),
        "cv_f1": str(evaluation.variants[evaluation.best].over_folds["f1"].mean),
        "beats_trivial": str(evaluation.beats_trivial).lower(),
    }
    purpose = "Trained on a synthetic phantom." if manifest.synthetic else "For research use; not a medical device."
    return registry.add(paths.BUNDLE, manifest.id, run_id, tags, purpose)
