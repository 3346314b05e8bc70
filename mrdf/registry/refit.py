"""Registering a version whose calibration was fitted again for another site, with the cases that are to judge it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import file_digest
from mrdf.data.case import Case
from mrdf.data.checked import CheckedCases
from mrdf.data.images.image_store import ImageStore
from mrdf.inference.bundle import MODEL_CARD, read_manifest
from mrdf.registry.cohort import Cohort
from mrdf.registry.history import REFIT_TAG
from mrdf.registry.store import open_store
from mrdf.registry.versions import Registry

INHERITED_TAGS = ("variant", "cases", "cv_f1", "beats_trivial", "data_hash", "synthetic")


def register_refit(params: Params, bundle: Path, parent_id: str, fitted: Sequence[Case], scored: Sequence[Case]) -> str:
    """Returns the version's number. It gets no alias: a person sends it through the gate, which judges on `scored`."""
    client, experiment = open_store(params)
    registry, manifest = Registry(client, params.registered_name), read_manifest(bundle)
    if not (number := registry.version_of(parent_id)):
        raise InputError(f"The model that was refitted is no version of {registry.name}, so it cannot be registered.")
    parent = registry.versions()[number]
    if parent.is_marked:
        raise InputError(f"Version {number} was trained on a patient who has been forgotten. Refit a later one.")
    store = ImageStore(paths.CACHE, params.images)
    fitted, scored = _readable(fitted, store), _readable(scored, store)
    cohort = Cohort.of_bundle(parent_id, number)
    # The parent's own patients were left out, so an id that is in its cohort is another site's, for someone else.
    if not set(cohort.patients).isdisjoint(case.patient for case in (*fitted, *scored)):
        for case in (*fitted, *scored):
            case.patient_id = f"site/{case.patient_id}"
    (cohort | Cohort.of(fitted, store)).save(paths.cohort_path(manifest.id))
    site = CheckedCases(columns=manifest.columns, layout=manifest.layout, cases=scored)
    site.save(paths.site_cases_path(manifest.id))
    if known := registry.version_of(manifest.id):
        return known
    run_id = client.create_run(experiment, run_name=f"version {number} refitted").info.run_id
    client.log_artifact(run_id, str(bundle / MODEL_CARD))
    client.set_terminated(run_id)
    tags = {name: parent.tags[name] for name in INHERITED_TAGS if name in parent.tags} | {REFIT_TAG: number}
    return registry.add(bundle, manifest.id, run_id, tags, parent.description)


def _readable(cases: Sequence[Case], store: ImageStore) -> list[Case]:
    """Without their reports, which have not been cleaned of names, and which a refit does not touch."""
    cases = [replace(case, report="", sentences=[], groups={}) for case in cases if not case.fault]
    for view in (view for case in cases for view in case.images):
        view.path, view.digest = str(Path(view.path).absolute()), file_digest(Path(view.path))
    faults = store.add(view for case in cases for view in case.images)
    return [case for case in cases if not any(store.key(view) in faults for view in case.images)]
