"""Finding the file that a sheet's cell means."""

# ruff: noqa: PTH112, PTH113, PTH118, PTH122, PTH208
# This runs for every cell, and pathlib is several times slower than os.path.

import os
import re
import unicodedata
from pathlib import Path

from mrdf.data.case import View

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".dcm", ".dicom", ".webp", ".jp2")
WITH_FRAME = re.compile(r"(.+)#(\d+)")


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class Locator:
    """Sheets made on Windows or a Mac differ from the disk in slashes, case, accents and extensions."""

    def __init__(self, root: Path) -> None:
        self.root = str(root.absolute())
        self._not_found = f"was not found in {self.root}"
        self._listings: dict[str, dict[str, list[str]]] = {}

    def locate(self, view: View) -> View:
        """Set the view's path and frame from its cell, or else its fault."""
        files = self._files(view.cell)
        if not files and (match := WITH_FRAME.fullmatch(view.cell)):
            files, view.frame = self._files(match[1]), int(match[2])
        if len(files) == 1:
            view.path = files[0]
        else:
            view.fault = f"could mean {' or '.join(map(os.path.basename, files))}" if files else self._not_found
        return view

    def _files(self, cell: str) -> list[str]:
        path = os.path.join(self.root, cell := cell.replace("\\", "/"))
        files = [path] if os.path.isfile(path) else list(filter(os.path.isfile, self._spellings(path)))
        # A leading slash may stand for the folder of images.
        return self._files(cell.lstrip("/")) if not files and cell.startswith("/") else files

    def _spellings(self, path: str) -> list[str]:
        folder, name = os.path.split(path)
        if folder not in self._listings:
            exact = os.path.isdir(folder) or folder == path
            self._listings[folder] = _listing([folder] if exact else self._spellings(folder))
        return self._listings[folder].get(_key(name), [])


def _listing(folders: list[str]) -> dict[str, list[str]]:
    listing: dict[str, list[str]] = {}
    for folder in folders:
        for name in sorted(os.listdir(folder)) if os.path.isdir(folder) and os.access(folder, os.R_OK) else ():
            stem, suffix = os.path.splitext(name)
            for spelling in (name, stem) if suffix.lower() in IMAGE_SUFFIXES else (name,):
                listing.setdefault(_key(spelling), []).append(os.path.join(folder, name))
    return listing
