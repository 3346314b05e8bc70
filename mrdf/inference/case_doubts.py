"""Reasons to review a case that lie in its images, whatever the model makes of them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, compress

from mrdf.data.case import Case, View
from mrdf.data.images.prepare import Prepared
from mrdf.data.sheets.eyes import SIDES, eye_pairs
from mrdf.inference.bundle import Manifest

# A view that so many of the training cases lacked is one that the model has learnt to do without.
OFTEN_ABSENT = 0.03


def missing_views(manifest: Manifest, given: Collection[str]) -> list[str]:
    """Empty slots, but a whole modality by its own name. A sequence may be short. `given` names the filled slots."""
    missing = []
    for modality in manifest.layout.views:
        empty = [name for name in manifest.view_names(modality) if name not in given]
        if len(empty) == manifest.layout.views[modality]:
            missing.append(modality)
        elif not manifest.is_sequence(modality):
            missing += empty
    return missing


def eye_slots(manifest: Manifest) -> set[str]:
    """The slots that are one eye's, in a model that takes both eyes."""
    pairs = (pair for modality in manifest.layout.views for pair in eye_pairs(manifest.view_names(modality)).values())
    return set(chain(*pairs))


def optional_views(manifest: Manifest, cases: Sequence[Case]) -> list[str]:
    """Of the training cases."""
    absences = Counter[str]()
    for case in cases:
        filled = (compress(manifest.view_names(modality), case.views[modality]) for modality in manifest.layout.views)
        absences.update(missing_views(manifest, set(chain(*filled))))
    return sorted(name for name, count in absences.items() if count >= max(3, OFTEN_ABSENT * len(cases)))


def case_doubts(
    manifest: Manifest, case: Case, images: Mapping[str, tuple[View, Prepared]], set_aside: Collection[str]
) -> dict[str, list[str]]:
    """Each reason, with the views that it holds for. `images` are those that the model saw, by slot."""
    missing = missing_views(manifest, {*images, *set_aside})
    unusual = [
        name
        for name, (view, image) in images.items()
        if not (detector := manifest.ood_detectors.get(view.modality)) or detector.is_outlier(image.pixels)
    ]
    by_pixels = defaultdict(list)
    for name, (_, image) in images.items():
        by_pixels[image.pixels[::2, ::2].tobytes()].append(name)
    repeated = [name for names in by_pixels.values() if len(names) > 1 for name in names]
    return {
        "views missing": [] if set(missing) <= set(manifest.optional_views) else missing,
        "unlike the training images": unusual,
        "the same image in several slots": repeated,
        "both eyes in one case": list(SIDES) if case.groups.get("eye") == "both" and not eye_slots(manifest) else [],
    }
