"""Putting a case's images into a model's view slots, the same way in training and prediction."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from natsort import natsort_keygen, ns

from mrdf.data.case import Case, View
from mrdf.data.images.decode import Frame, count_frames
from mrdf.data.names import folded

natural = natsort_keygen(alg=ns.IGNORECASE)
# Views may be times such as 1.25 and 1.5.
numeric = natsort_keygen(alg=ns.IGNORECASE | ns.FLOAT)


def sampled[Item](frames: Sequence[Item], slots: int) -> list[Item | None]:
    """A short sequence fills the first slots; a long one is sampled evenly from first to last."""
    if len(frames) <= slots:
        return [*frames, *[None] * (slots - len(frames))]
    if slots == 1:
        return [frames[len(frames) // 2]]
    return [frames[round(slot * (len(frames) - 1) / (slots - 1))] for slot in range(slots)]


def with_frames(case: Case, frame: Frame) -> Case:
    """The case with each multi-frame file as all its frames, ready to be sampled. Reads the files' headers.

    `frame` is images.frame, which chooses one instead, as `name#3` does.
    """

    def frames(view: View | None) -> list[View | None]:
        count = count_frames(Path(view.path)) if view and view.path and view.frame is None else 1
        return [replace(view, frame=number + 1) for number in range(count)] if view and count > 1 else [view]

    if frame is not None:
        return case
    views = {name: [*chain(*map(frames, slots))] for name, slots in case.views.items()}
    return case if views == case.views else replace(case, views=views)


def in_order(views: Iterable[View]) -> list[View]:
    """A sequence's frames by the sheet's `view` column, then by file name, and never by row."""

    def position(view: View) -> tuple[object, ...]:
        order = folded(view.order).replace(",", ".")
        return numeric(order), natural(view.cell.replace("\\", "/").rpartition("/")[2]), view.cell

    frames = list(views)
    return sorted(frames, key=position) if len(frames) > 1 else frames
