"""The patients who withdrew their consent, as keyed hashes: the list recognises an id, and does not show one."""

import hmac
import secrets
from collections.abc import Iterable

from pydantic import Field

from mrdf.core import paths
from mrdf.core.files import Record
from mrdf.data.names import patient_key


class Forgotten(Record):
    salt: str = Field(default_factory=secrets.token_hex)
    patients: set[str] = set()
    images: set[str] = set()
    """Of their files, which may come back under another id."""
    bundles: set[str] = set()
    """The ids of the bundles that were trained on one of them."""

    @classmethod
    def read(cls) -> Forgotten:
        return cls.load(paths.FORGOTTEN) if paths.FORGOTTEN.exists() else cls()

    def has(self, patient_id: str, digests: Iterable[str] = ()) -> bool:
        """Whether the patient is forgotten, or one of the files with these digests was a forgotten patient's."""
        if not self.patients:
            return False
        return self._hash(patient_key(patient_id)) in self.patients or any(
            self._hash(digest) in self.images for digest in digests
        )

    def add(self, patient_ids: Iterable[str], digests: Iterable[str]) -> None:
        self.patients |= {self._hash(key) for key in map(patient_key, patient_ids) if key}
        self.images |= {self._hash(digest) for digest in digests if digest}

    def _hash(self, text: str) -> str:
        return hmac.digest(self.salt.encode(), text.encode(), "sha256").hex()
