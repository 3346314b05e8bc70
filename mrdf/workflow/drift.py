"""How the cases that came after a model, in the sheets or to the service, differ from those before."""

from collections.abc import Callable
from itertools import compress

import numpy as np

from mrdf.core import paths
from mrdf.core.files import read_json, write_json
from mrdf.data.case import Case
from mrdf.data.checked import CheckedCases
from mrdf.data.dataset import Dataset
from mrdf.data.images.image_store import ImageStore
from mrdf.data.schema import Schema
from mrdf.data.splits import HELD_OUT, Splits
from mrdf.data.views import sampled
from mrdf.inference.bundle import Manifest
from mrdf.registry.cohort import Cohort
from mrdf.study.monitor_page import write_monitor
from mrdf.study.tables import Table
from mrdf.workflow.stages.image_cache import filled_store

SAMPLED_IMAGES = 500


def monitor_and_notify(notify: Callable[[str], bool]) -> list[str]:
    """Write the monitor's page, and tell of each change once. If `notify` fails, the next run tells of it again."""
    if not (report := write_monitor()):
        return []
    told = read_json(paths.NOTIFIED) if paths.NOTIFIED.exists() else []
    fresh = [change for change in report.changes if change.key not in told]
    if fresh and notify(
        "\n".join(["The monitor found a change.", *map(str, fresh), f"See {paths.MONITOR_PAGE.absolute()}"])
    ):
        write_json(paths.NOTIFIED, told + [change.key for change in fresh])
    return report.lines()


def drift_table(champion: Manifest) -> Table | None:
    """None unless there are cases of both kinds."""
    checked, sides = CheckedCases.load(paths.CHECKED), Splits.load(paths.SPLITS).sides
    cases = [case for case in checked.cases if sides[case.id] not in (*HELD_OUT, "excluded")]
    store = filled_store(checked, Dataset.load(paths.DATASET).images)
    seen = Cohort.load(paths.cohort_path(champion.id)).shares_images(cases, store, champion.images)
    if seen.all() or not seen.any():
        return None
    before, after = (
        profile(list(compress(cases, chosen)), checked.layout, store, champion) for chosen in (seen, ~seen)
    )
    rows = [
        [name, *(f"{shares[name]:.1%}" if name in shares else "" for shares in (before, after))]
        for name in before | after
    ]
    return Table(["Drift", f"The champion's {seen.sum()} cases", f"{(~seen).sum()} new cases"], rows)


def profile(cases: list[Case], schema: Schema, store: ImageStore, champion: Manifest) -> dict[str, float]:
    truth, known = schema.truth(cases)
    frequencies = truth.sum(0) / known.sum(0).clip(min=1)
    shares = {f"labelled {name}": share for name, share in zip(schema.class_names, frequencies, strict=True)}
    for modality in schema.views:
        slots = [view for case in cases for view in case.views[modality]]
        shares[f"{modality}: views absent"] = sum(view is None for view in slots) / len(slots)
        if images := [store.pixels(view) for view in sampled(list(filter(None, slots)), SAMPLED_IMAGES) if view]:
            shares[f"{modality}: brightness"] = float(np.mean([image.mean() for image in images])) / 255
            if detector := champion.ood_detectors.get(modality):
                shares[f"{modality}: unlike its images"] = float(
                    np.mean([detector.is_outlier(image) for image in images])
                )
    return shares
