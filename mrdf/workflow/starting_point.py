"""train.start_from: pinning the version that training continues from, and keeping its patients from being scored.

The `split` stage does it, so an alias is read only when the data or the settings change, and not when it moves.
"""

import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

from mrdf.config.catalogue import table_variants
from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import write_text
from mrdf.core.terminal import say
from mrdf.data.checked import CheckedCases
from mrdf.data.forgotten import Forgotten
from mrdf.data.sheets.eyes import among_patients
from mrdf.data.splits import MIN_UNSEEN_A_FOLD, AllSeen, Splits
from mrdf.inference.bundle import Manifest, read_manifest
from mrdf.registry.cohort import START_COHORT, Cohort
from mrdf.registry.history import History
from mrdf.registry.lookup import fetch_bundle
from mrdf.workflow.stages.image_cache import filled_store


@dataclass
class Start:
    version: str
    folder: Path
    manifest: Manifest
    cohort: Cohort

    @classmethod
    def find(cls, reference: str, params: Params) -> Start:
        try:
            folder, version = fetch_bundle(f"models:/{params.registered_name}/{reference}")
        except InputError as error:
            raise InputError(f"params.yaml: train.start_from cannot be used, so set it to null. {error}") from None
        manifest = read_manifest(folder)
        if manifest.id in Forgotten.read().bundles:
            raise InputError(
                f"params.yaml: train.start_from is version {version}, which was trained on a patient who has been "
                "forgotten. Set it to null, or to a version that `mrdf models` does not mark."
            )
        return cls(version, folder, manifest, Cohort.of_bundle(manifest.id, version))

    def seen_cases(self, params: Params) -> set[str]:
        checked = CheckedCases.load(paths.CHECKED)
        seen = among_patients(self.cohort.patients, checked.cases, checked.columns.eye_pattern)
        seen |= self.cohort.shares_images(checked.cases, filled_store(checked, params.images), self.manifest.images)
        return {case.id for case in compress(checked.cases, seen)}


def split_from_starts(split: Callable[[Collection[str]], Splits], params: Params) -> Splits:
    """`split` takes the ids of the cases that must not be scored. Each start's bundle is copied to work/start/."""
    variants = [*(params.candidates | params.ablations).values(), *table_variants(params)]
    references = {params.recipe_of(variant).train.start_from for variant in variants}
    starts = {reference: Start.find(reference, params) for reference in sorted(filter(None, references))}
    while True:
        try:
            splits = split({case_id for start in starts.values() for case_id in start.seen_cases(params)})
            break
        except AllSeen:
            starts = _step_back(starts, params)
    shutil.rmtree(paths.START, ignore_errors=True)
    lines = [f"train.start_from {reference} is version {start.version}.\n" for reference, start in starts.items()]
    # DVC does not restore an empty folder.
    write_text(paths.START / "versions.txt", "".join(lines))
    for reference, start in starts.items():
        shutil.copytree(start.folder, paths.START / reference, copy_function=shutil.copyfile)
        start.cohort.save(paths.START / reference / START_COHORT)
        splits.starts[reference] = start.manifest.id
    if starts:
        say("".join(lines) + "Its patients train every fold, and are not scored.")
    return splits


def _step_back(starts: dict[str, Start], params: Params) -> dict[str, Start]:
    """An alias whose version has seen nearly everyone stands for the version that this one started from."""
    numbers = {version.bundle_id: number for number, version in History.of(params.registered_name).versions.items()}
    earlier = {
        reference: Start.find(numbers[start.cohort.parent], params)
        for reference, start in starts.items()
        if not reference.isdigit() and start.cohort.parent in numbers
    }
    if not earlier:
        raise InputError(
            f"params.yaml: train.start_from is version {' and '.join(start.version for start in starts.values())}, "
            "which was trained on nearly all of these patients, so too few are left to score on. It takes "
            f"{MIN_UNSEEN_A_FOLD} new patients a fold. Add cases, lower split.folds, or set it to null."
        )
    return starts | earlier
