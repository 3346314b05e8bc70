"""What ordinary cases are like, kept in a bundle for new ones to be judged against."""

from collections.abc import Callable, Iterator, Sequence
from itertools import compress

import numpy as np

from mrdf.data.case import Case, View
from mrdf.data.images.prepare import prepare
from mrdf.inference.bundle import Manifest
from mrdf.inference.case_doubts import optional_views
from mrdf.inference.image_measures import measure_image
from mrdf.inference.inputs import arrange_for
from mrdf.inference.ood import OodDetector
from mrdf.inference.quality import QualityLimits, why_ungradable

MAX_IMAGES, MIN_SITE_IMAGES = 1000, 10


def sampled_views(cases: Sequence[Case], modality: str, count: int = MAX_IMAGES) -> list[tuple[Case, View]]:
    views = [(case, view) for case in cases for view in case.views[modality] if view]
    return [views[index] for index in np.random.default_rng(0).permutation(len(views))[:count]]


def describe_training(manifest: Manifest, cases: Sequence[Case], pixels: Callable[[View], np.ndarray]) -> None:
    """Sets the manifest's `quality_limits`, `ood_detectors` and `optional_views`."""
    poor = manifest.layout.truth(cases)[0][:, manifest.decision.ungradable].sum(1) > 0
    sound = list(compress(cases, ~poor))
    for modality in manifest.layout.views:
        if sample := sampled_views(sound, modality):
            diagnoses = manifest.layout.diagnosis.truth([case for case, _ in sample])[0]
            measures = [measure_image(pixels(view)) for _, view in sample]
            manifest.quality_limits[modality] = QualityLimits.fit(measures, diagnoses)
            manifest.ood_detectors[modality] = OodDetector.fit((pixels(v) for _, v in sample), manifest.images.size)
    manifest.optional_views = optional_views(manifest, cases)


def with_site_images(manifest: Manifest, cases: Sequence[Case]) -> Manifest:
    """A copy to which a new site's camera and views are the usual ones, so that they are no reason to review.

    The limits of quality stay: a site's poor images are poor all the same. The cases' images must be readable.
    """
    manifest, cases = manifest.model_copy(deep=True), [arrange_for(manifest, case) for case in cases]

    def gradable(modality: str) -> Iterator[np.ndarray]:
        for _, view in sampled_views(cases, modality):
            image = prepare(view.source, modality, manifest.images, view.frame)
            if not why_ungradable(image, modality, manifest.quality_limits):
                yield image.pixels

    for modality, detector in manifest.ood_detectors.items():
        if len(descriptions := list(map(detector.describe, gradable(modality)))) >= MIN_SITE_IMAGES:
            manifest.ood_detectors[modality] = OodDetector.of(np.stack(descriptions), detector.stride)
    manifest.optional_views = optional_views(manifest, cases)
    return manifest
