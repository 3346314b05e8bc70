"""Finding the file that a sheet's cell means."""

import unicodedata
from pathlib import Path

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".dcm", ".dicom", ".webp", ".jp2"}


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class Locator:
    """Sheets made on Windows or a Mac differ from the disk in slashes, case, accents and extensions."""

    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find(self, cell: str) -> list[Path]:
        """Every file that the cell could mean: one, unless it is missing or ambiguous."""
        path = self.root / cell.replace("\\", "/")
        try:
            return [path] if path.is_file() else [near for near in self._spellings(path) if near.is_file()]
        except OSError:
            return []

    def _spellings(self, path: Path) -> list[Path]:
        folders = [path.parent] if path.parent.is_dir() or path.parent == path else self._spellings(path.parent)
        return [near for folder in folders for near in self._listing(folder).get(_key(path.name), [])]

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            for path in sorted(folder.iterdir()) if folder.is_dir() else ():
                listing.setdefault(_key(path.name), []).append(path)
                if path.suffix.lower() in IMAGE_SUFFIXES:
                    listing.setdefault(_key(path.stem), []).append(path)
        return self._listings[folder]
