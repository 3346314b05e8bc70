"""Putting a case's images into a model's view slots, the same way in training and prediction."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from natsort import natsort_keygen, ns

from mrdf.data.case import View

Item = TypeVar("Item")
natural = natsort_keygen(alg=ns.IGNORECASE)
# Views may be times such as 1.25 and 1.5.
numeric = natsort_keygen(alg=ns.IGNORECASE | ns.FLOAT)


def sampled(frames: Sequence[Item], slots: int) -> list[Item | None]:
    """A short sequence fills the first slots; a long one is sampled evenly from first to last."""
    if len(frames) <= slots:
        return [*frames, *[None] * (slots - len(frames))]
    if slots == 1:
        return [frames[len(frames) // 2]]
    return [frames[round(slot * (len(frames) - 1) / (slots - 1))] for slot in range(slots)]


def in_order(views: Iterable[View]) -> list[View]:
    """A sequence's frames by the sheet's `view` column, then by file name, and never by row."""

    def position(view: View) -> tuple[object, ...]:
        return numeric(view.order), natural(view.cell.replace("\\", "/").rpartition("/")[2]), view.cell

    frames = list(views)
    return sorted(frames, key=position) if len(frames) > 1 else frames
