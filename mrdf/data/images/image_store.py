"""The user's images, decoded once and kept by content."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mrdf.config.params import ImageParams
from mrdf.core.errors import InputError
from mrdf.core.files import digest_of, file_digest, read_json, write_json
from mrdf.core.parallel import ahead
from mrdf.core.terminal import progress, say
from mrdf.data.array_store import ArrayStore, Made
from mrdf.data.images.prepare import PREPARATION, is_cropped, prepare
from mrdf.data.sheets.reader import Picture


@dataclass(slots=True)
class Facts:
    pixels: str
    """A hash of the prepared pixels: equal for copies that differ only in their metadata."""
    width: int
    height: int
    blank: bool
    colour: bool


def add_digests(pictures: Iterable[Picture], memory: Path) -> None:
    """Hash each file's content, unless its size and times are as they were when it was last hashed."""
    known: dict[str, str] = read_json(memory) if memory.exists() else {}
    current = {}
    for picture in pictures:
        try:
            if picture.path:
                stat = os.stat(picture.path)  # noqa: PTH116
                # A copy can restore a file's modification time, but not its change time.
                stamp = f"{picture.path}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"
                picture.digest = current[stamp] = known.get(stamp) or file_digest(Path(picture.path))
        except OSError as error:
            picture.path, picture.fault = "", f"cannot be opened ({error.strerror})"
    if current != known:
        write_json(memory, current)


class ImageStore(ArrayStore):
    def __init__(self, cache: Path, params: ImageParams) -> None:
        folder = cache / f"images-{digest_of(params, PREPARATION)[:12]}"
        super().__init__(folder, (params.size, params.size, 3), np.uint8)
        self.params = params

    def key(self, picture: Picture) -> str:
        cropped = "c" if is_cropped(picture.modality, self.params) else "w"
        return f"{picture.digest}{cropped}{'' if picture.frame is None else picture.frame}"

    def add(self, pictures: Iterable[Picture]) -> dict[str, str]:
        """Decode those that are new. Returns why, by key, for those that cannot be decoded."""
        by_key = {self.key(picture): picture for picture in pictures}
        faults: dict[str, str] = {}

        def decoded(key: str) -> Made | None:
            picture = by_key[key]
            try:
                image = prepare(Path(picture.path), picture.modality, self.params, picture.frame)
            except InputError as error:
                faults[key] = str(error)
                return None
            pixels = hashlib.sha256(image.pixels.data).hexdigest()[:24]
            width, height = image.full_size
            facts = {"width": width, "height": height, "blank": image.blank, "colour": image.colour}
            return key, image.pixels, {"pixels": pixels, **facts}

        def decode_all(keys: list[str]) -> Iterator[Made]:
            say(f"Decoding {len(keys):,} new images")
            return filter(None, progress(ahead(decoded, keys), "Decoding", len(keys)))

        self.fill(by_key, decode_all)
        return faults

    def known_facts(self) -> dict[str, Facts]:
        return {key: Facts(**facts) for key, facts in self.facts()}
