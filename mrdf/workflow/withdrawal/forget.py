"""Erasing patients from a workspace. Each step can be repeated, so after a kill the same command finishes the work."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from os.path import commonpath
from pathlib import Path

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import read_json, replacing, write_json
from mrdf.core.terminal import say
from mrdf.data.array_store import INDEX, ROWS, erase_rows
from mrdf.data.checked import CheckedCases
from mrdf.data.forgotten import Forgotten
from mrdf.data.names import patient_key
from mrdf.data.records import Records
from mrdf.data.sheets.eyes import patient_and_eye, patient_names
from mrdf.data.sheets.locate import IMAGE_SUFFIXES
from mrdf.data.sheets.reader import Sheet
from mrdf.registry.cohort import Cohort
from mrdf.registry.history import FORGOTTEN_TAG, History
from mrdf.workflow.git_setup import exclude_file
from mrdf.workflow.stages.ingest import DIGESTS, hash_images, read_own_sheets
from mrdf.workflow.withdrawal.outputs import Outputs, delete_outputs
from mrdf.workflow.withdrawal.tables import case_tables, evaluation_folders, workspace_files
from mrdf.workflow.withdrawal.traces import Traces, Words

DIGEST_LENGTH = 32
# A shorter id, such as 17, stands in most files for other reasons.
MIN_TELLING_LENGTH = 5
NO_TEXT = (*IMAGE_SUFFIXES, ".onnx", ".safetensors", ".pth", ".npy", ".data", Path(ROWS).suffix)
SHOWN_ROWS = 20


def forget_patients(params: Params, patient_ids: Sequence[str], even_if_unknown: bool) -> list[str]:
    """Returns what was done, and what is out of reach. No run may be using the workspace."""
    sheet, outputs, records, files = _own_sheets(params), Outputs.open(), Records.of_workspace(), [*workspace_files()]
    tables, forgotten = case_tables(files), Forgotten.read()
    sites = {path: CheckedCases.load(path) for path in paths.site_cases_path("").parent.glob("*.json")}
    cohorts = {path: Cohort.load(path) for path in paths.REGISTRY.glob("*.json") if path != paths.FORGOTTEN}
    stored = chain(outputs.stored_cases(), *(site.cases for site in sites.values()))
    served = [*records.cases(), *(case for table in tables for case in table.cases())]
    traces = Traces.find(patient_ids, sheet, stored, served)
    trained_on = {path: keys for path, cohort in cohorts.items() if (keys := _keys_in(cohort, traces))}
    if not even_if_unknown:
        known = set[str]().union(*trained_on.values())
        _require_known([name for name in patient_ids if not forgotten.has(name)], known, traces, sheet)

    # From here on the service and the pipeline turn them away, even if this is killed.
    forgotten.add(traces.patients, traces.digests)
    forgotten.bundles |= {path.stem for path in trained_on}
    forgotten.save(paths.FORGOTTEN)
    for path, keys in trained_on.items():
        cohorts[path].without(keys).save(path)
    _erase_cached_images(traces, forgotten, sheet)
    _erase_pages_and_logs(files, traces.words)
    _mask_ignored_files(traces.words)
    for table in tables:
        table.remove(traces.owns)
    derived, case_lists = outputs.naming(traces.words)
    delete_outputs(derived)
    if case_lists:
        shutil.rmtree(paths.CHECKPOINTS, ignore_errors=True)
    # What shows which cases are theirs goes last, so that a run after a kill finds all that is left.
    records.erase(traces.owns)
    for path, site in sites.items():
        site.cases = [case for case in site.cases if not traces.owns(case)]
        site.save(path)
    delete_outputs(case_lists)

    done = f"Erased {len(traces.case_ids):,} cases and {len(traces.digests):,} images from this workspace's own files."
    return [
        f"{done} No later run takes them in. `dvc repro` or `mrdf run` makes the results again.",
        *_show_marks(params),
        "Out of reach, and yours to erase:",
        *(f"  {line}" for line in _out_of_reach(traces, outputs)),
    ]


def _own_sheets(params: Params) -> Sheet:
    try:
        sheet = read_own_sheets(params)
    except InputError as error:
        say(f"Warning: the sheet cannot be read, so only what earlier runs kept is searched. {error}")
        return Sheet(params.data.columns)
    hash_images(sheet.rows, DIGESTS)
    return sheet


def _keys_in(cohort: Cohort, traces: Traces) -> set[str]:
    # Format 1 has each eye as a patient.
    eyes = cohort.patients if cohort.pixel_hashes else []
    linked = {key for key in eyes if patient_key(patient_and_eye(key, traces.eye_pattern)[0]) in traces.patients}
    return traces.cohort_keys.intersection(cohort.patients) | linked


def _require_known(patient_ids: Sequence[str], in_cohorts: set[str], traces: Traces, sheet: Sheet) -> None:
    """A slip would leave the patient in, and bar someone else for good."""
    known = in_cohorts | {
        patient_key(name)
        for case in traces.cases
        for name in (case.patient_id, *patient_names(case, traces.eye_pattern))
    }
    for name in patient_ids:
        owners = {row.patient_id for row in sheet.rows if row.id == name} - {""}
        if owners and patient_key(name) not in {row.patient for row in traces.rows}:
            raise InputError(f"{name!r} is a case of patient {min(owners)!r}. Give the patient's id.")
        if patient_key(name) not in known:
            raise InputError(
                f"This workspace knows no patient {name!r}, and nothing was erased. Check the id. To keep out a "
                "patient whose cases have not come yet, add --even-if-unknown."
            )


def _erase_cached_images(traces: Traces, forgotten: Forgotten, sheet: Sheet) -> None:
    """An image that no case has any more may be theirs too. That cannot be told while the files are out of reach."""
    found = [bool(view.digest) for row in sheet.rows for view in row.images]
    knows_all = 2 * sum(found) > len(found)

    def is_unwanted(key: str) -> bool:
        digest = key[:DIGEST_LENGTH]
        return digest not in traces.others_digests and (knows_all or forgotten.has("", [digest]))

    for index in paths.CACHE.rglob(INDEX):
        erase_rows(index.parent, is_unwanted)
    if DIGESTS.exists():
        names = Words(view.path for case in traces.cases for view in case.images)
        memo = read_json(DIGESTS).items()
        write_json(
            DIGESTS, {key: value for key, value in memo if not (is_unwanted(value) or names.are_in(key.encode()))}
        )


def _erase_pages_and_logs(files: Sequence[Path], words: Words) -> None:
    pages = {
        paths.CHECKS_PAGE,
        paths.STUDY_PAGE,
        *(folder / paths.STUDY_PAGE.name for folder in evaluation_folders(files)),
    }
    for path in files:
        is_half_written = path.name.startswith(".") and path.suffix == ".part" and paths.RECORDS not in path.parents
        is_log = paths.LOGS in path.parents or paths.RAY in path.parents
        if not ((is_log or is_half_written or path in (*pages, paths.LAST_RUN)) and words.are_in_file(path)):
            continue
        if is_log:
            with replacing(path) as scratch, path.open("rb") as lines:
                scratch.write_bytes(b"".join(line for line in lines if not words.are_in(line)))
        else:
            path.unlink()


def _mask_ignored_files(words: Words) -> None:
    """`mrdf init` lists the images for git to ignore, and they must stay ignored."""
    if (path := exclude_file(Path())).is_file() and words.are_in_file(path):
        with replacing(path) as scratch:
            scratch.write_bytes(words.as_wildcards(path.read_bytes()))


def _show_marks(params: Params) -> list[str]:
    """The marks are in force already. This puts them where MLflow's pages show them."""
    history = History.of(params.registered_name)
    marked = [number for number, version in history.versions.items() if version.is_marked]
    if untagged := [number for number in marked if FORGOTTEN_TAG not in history.versions[number].tags]:
        from mlflow.exceptions import MlflowException

        from mrdf.registry.versions import Registry

        try:
            registry = Registry.open(params)
            for number in registry.versions().keys() & untagged:
                registry.set_tag(number, FORGOTTEN_TAG, "true")
        except (MlflowException, InputError) as error:
            say(f"Warning: MLflow's pages do not show the marks yet. Run this again once it answers. {error}")
    if not marked:
        return ["No registered version was trained on them."]
    lines = [f"Marked as trained on a forgotten patient: version {', '.join(marked)}."]
    if history.aliases.get("champion") in marked:
        lines.append("The champion is among them, and serves until `mrdf run` replaces it.")
    return [*lines, "`mrdf clean --versions` deletes the marked versions, once none is the champion."]


def _out_of_reach(traces: Traces, outputs: Outputs) -> list[str]:
    rows: dict[str, set[int]] = defaultdict(set)
    for row in traces.rows:
        rows[row.sheet].add(row.row)
    lines = [
        f"{sheet}, rows {', '.join(map(str, sorted(numbers)[:SHOWN_ROWS]))}{', ...' * (len(numbers) > SHOWN_ROWS)}"
        for sheet, numbers in rows.items()
        if numbers != {0}
    ]
    if images := sorted({view.path for case in traces.cases for view in case.images if _exists(view.path)}):
        lines.append(f"Your {len(images):,} image files, in {commonpath([Path(path).parent for path in images])}")
    telling = Words(name for name in traces.ids if len(name) >= MIN_TELLING_LENGTH)
    for path in (path for path in workspace_files() if outputs.cache not in path.absolute().parents):
        with suppress(OSError):
            if path.suffix.lower() not in NO_TEXT and path.name not in rows and telling.are_in(path.read_bytes()):
                lines.append(f"{path}, which names them")
    what = "DVC's copy of a file of yours" if outputs.cache_is_ours else "in a DVC cache that others may share"
    lines += [f"{path}, {what}" for path in outputs.left_in_cache(telling)]
    remotes = f"DVC's remotes ({', '.join(outputs.remotes)})" if outputs.remotes else "Any DVC remote"
    return [
        *lines,
        f"{remotes}, other clones, backups, and sheets or results kept elsewhere or committed to git",
        "Marked versions that were exported, or that lie on an MLflow server",
    ]


def _exists(path: str) -> bool:
    return bool(path) and Path(path).exists()
