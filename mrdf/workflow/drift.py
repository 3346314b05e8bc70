"""How the cases that came after a model differ from those it was trained on."""

import numpy as np

from mrdf.core import paths
from mrdf.data.dataset import Case, Dataset, label_matrix
from mrdf.data.splits import Splits
from mrdf.data.views import sampled
from mrdf.inference.bundle import Manifest
from mrdf.registry.cohort import Cohort, cohort_path
from mrdf.study.tables import Table
from mrdf.workflow.stages.preprocess import load_images

SAMPLED_IMAGES = 500


def drift_table(champion: Manifest) -> Table | None:
    """None unless there are cases of both kinds."""
    dataset, known = Dataset.load(paths.DATASET), set(Cohort.load(cohort_path(champion.id)).pixel_hashes)
    parts, store = Splits.load(paths.SPLITS).parts(dataset, None), load_images(dataset)
    old, new = (
        [c for c in parts.fit + parts.validation if known.isdisjoint(c.pixel_hashes) == is_new]
        for is_new in (False, True)
    )
    if not old or not new:
        return None
    pixels = store.array()

    def profile(cases: list[Case]) -> dict[str, float]:
        shares = label_matrix(cases, len(dataset.layout.classes)).mean(0)
        found = {f"labelled {name}": share for name, share in zip(dataset.layout.classes, shares, strict=True)}
        for modality in dataset.layout.views:
            keys = [key for case in cases for key in case.images[modality]]
            found[f"{modality}: views absent"] = keys.count(None) / len(keys)
            if images := [pixels[store.rows[key]] for key in sampled(list(filter(None, keys)), SAMPLED_IMAGES) if key]:
                found[f"{modality}: brightness"] = float(np.mean([image.mean() for image in images])) / 255
                if familiar := champion.familiar.get(modality):
                    found[f"{modality}: unlike its images"] = 1 - float(
                        np.mean([familiar.knows(own) for own in images])
                    )
        return found

    before, after = profile(old), profile(new)
    rows = [[name, *(f"{own[name]:.1%}" if name in own else "" for own in (before, after))] for name in before | after]
    return Table(["Drift", f"The champion's {len(old)} cases", f"{len(new)} new cases"], rows)
