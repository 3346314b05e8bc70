"""Putting a case's images into a model's view slots, the same way in training and prediction."""

from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import TypeVar

from natsort import natsort_keygen, ns

from mrdf.data.sheets.reader import Picture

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


def arranged(pictures: Sequence[Picture], slots: dict[str, int]) -> dict[str, list[Picture | None]]:
    views = {}
    for modality, count in slots.items():
        own = [picture for picture in pictures if picture.modality == modality]
        if own and own[0].slot is None:
            own.sort(key=lambda p: (numeric(p.view), natural(PureWindowsPath(p.cell).name), p.cell))
            views[modality] = sampled(own, count)
        else:
            by_slot = {picture.slot: picture for picture in own}
            views[modality] = [by_slot.get(slot) for slot in range(count)]
    return views
