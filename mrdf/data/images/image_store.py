"""The user's images, prepared once and kept by content."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mrdf.config.preparation_params import ImageParams
from mrdf.core.errors import InputError
from mrdf.core.files import digest_of
from mrdf.core.parallel import parallel_map
from mrdf.core.source_hash import source_digest
from mrdf.core.terminal import progress, say
from mrdf.data.array_store import ArrayStore, Entry
from mrdf.data.case import Case, View
from mrdf.data.images.decode import decode_once
from mrdf.data.images.identity import fingerprint, group_copies
from mrdf.data.images.prepare import is_cropped, prepare


@dataclass(slots=True)
class ImageFacts:
    fingerprint: str
    width: int
    height: int
    blank: bool
    colour: bool

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height


def store_name(params: ImageParams) -> str:
    """With the code in the name, training never gets other pixels than prediction would prepare."""
    return f"images-{digest_of(params, source_digest(Path(__file__)))[:12]}"


class ImageStore(ArrayStore):
    def __init__(self, cache: Path, params: ImageParams) -> None:
        super().__init__(cache / store_name(params), {"pixels": (params.size, params.size, 3)}, np.uint8)
        self.params = params

    def key(self, view: View) -> str:
        cropped = "c" if is_cropped(view.modality, self.params) else "w"
        return f"{view.digest}{cropped}{'' if view.frame is None else view.frame}"

    def add(self, views: Iterable[View]) -> dict[str, str]:
        """Decode those that are new. Returns why, by key, for those that cannot be decoded."""
        by_key = {self.key(view): view for view in views}
        faults: dict[str, str] = {}

        def decode_one(key: str) -> Entry | None:
            view = by_key[key]
            try:
                source = decode_once(view.source, frame := self.params.frame if view.frame is None else view.frame)
                image, identity = prepare(source, view.modality, self.params, view.frame), fingerprint(source, frame)
            except InputError as error:
                faults[key] = str(error)
                return None
            width, height = image.full_size
            facts = {"width": width, "height": height, "blank": image.blank, "colour": image.colour}
            return (
                key,
                {"pixels": image.pixels},
                {"fingerprint": identity, **facts},
            )

        def decode_all(keys: list[str]) -> Iterator[Entry]:
            say(f"Decoding {len(keys):,} new images")
            return filter(None, progress(parallel_map(decode_one, keys), "Decoding", len(keys)))

        self.fill(by_key, decode_all)
        return faults

    def pixels(self, view: View) -> np.ndarray:
        """[size, size, 3]."""
        offset = self.rows[self.key(view)] * self.row_type.itemsize
        return np.fromfile(self.file, self.row_type, 1, offset=offset)["pixels"][0]

    def image_facts(self) -> dict[str, ImageFacts]:
        return {key: ImageFacts(**facts) for key, facts in self.facts()}

    def stack(self, cases: Sequence[Case], modalities: Iterable[str]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """For each modality, the pixels [cases, slots, size, size, 3], and the mask [cases, slots] of present views."""
        absent, slots = (
            np.zeros(self.shapes["pixels"], np.uint8),
            [[case.views[name] for case in cases] for name in modalities],
        )
        pixels = [
            np.array([[self.pixels(view) if view else absent for view in views] for views in rows]) for rows in slots
        ]
        return pixels, [np.array([[view is not None for view in views] for views in rows]) for rows in slots]

    def fingerprints(self, views: Iterable[View]) -> list[str]:
        facts = self.image_facts()
        return [facts[self.key(view)].fingerprint for view in views]

    def identify(self, views: Iterable[View]) -> None:
        """Set the `identity` of views that have been added."""
        views = sorted(views, key=self.key)
        names: dict[int, str] = {}
        for view, group in zip(views, group_copies(self.fingerprints(views)).tolist(), strict=True):
            view.identity = names.setdefault(group, self.key(view))
