"""The workspace's own copy of a registered model's versions and aliases.

It outlives MLflow's database, and answers without the seconds that importing MLflow takes.
"""

from pathlib import Path

from pydantic import BaseModel

from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import Record, digest_of
from mrdf.data.forgotten import Forgotten

BUNDLE_TAG = "mrdf.bundle"
CROWNED_TAG = "mrdf.crowned"
WITHDRAWN_TAG = "mrdf.withdrawn"
GATE_TAG = "mrdf.gate"
REFIT_TAG = "mrdf.refit_of"
FORGOTTEN_TAG = "mrdf.trained_on_forgotten"
BUNDLE_IN_MODEL = "artifacts/bundle"


class Version(BaseModel):
    tags: dict[str, str]
    description: str
    creation_timestamp: int
    run_id: str
    folder: Path | None
    """The MLflow model, from the workspace's root. None if only a server has it."""

    @property
    def bundle_id(self) -> str:
        return self.tags.get(BUNDLE_TAG, "")

    @property
    def withdrawn(self) -> bool:
        return self.tags.get(WITHDRAWN_TAG) == "true"

    @property
    def is_marked(self) -> bool:
        """Whether it was trained on a patient who has since been forgotten. MLflow's tag only shows this."""
        return self.bundle_id in Forgotten.read().bundles

    @property
    def local_bundle(self) -> Path | None:
        bundle = self.folder and (self.folder / BUNDLE_IN_MODEL).absolute()
        return bundle if bundle and bundle.is_dir() else None


class History(Record):
    name: str
    revision: int = 0
    """Counts the changes. MLflow holds it too, so a store with a lower one has lost something."""
    versions: dict[str, Version] = {}
    deleted: dict[str, Version] = {}
    """Kept so that no number is given twice, and no withdrawal is forgotten."""
    aliases: dict[str, str] = {}
    runs: list[str] = []
    """The runs of results/registration.json that the store has."""
    stamp: str = ""
    """The local database's stamp when this was read from it."""

    @classmethod
    def of(cls, name: str) -> History:
        return cls.load(history_path(name)) if history_path(name).exists() else cls(name=name)

    @property
    def all_versions(self) -> dict[str, Version]:
        return self.deleted | self.versions

    @property
    def highest_number(self) -> int:
        return max(map(int, self.all_versions), default=0)

    def is_current(self) -> bool:
        return bool(self.stamp) and self.stamp == database_stamp()

    def aliases_of(self, number: str) -> list[str]:
        return sorted(alias for alias, target in self.aliases.items() if target == number)

    def resolve(self, reference: str) -> str:
        """The version that a number or an alias means."""
        number = self.aliases.get(reference, reference)
        if number in self.versions:
            return number
        if not self.versions:
            raise InputError(f"No model is registered as {self.name} yet. Run `dvc repro` first.")
        advice = f"Its versions are {', '.join(self.versions)}; see `mrdf models`."
        if reference == "champion":
            advice = f"See `mrdf models`, then use `mrdf promote`, or --model models:/{self.name}/VERSION."
        raise InputError(f"{self.name} has no {'version ' if reference.isdigit() else ''}{reference}. {advice}")


def history_path(name: str) -> Path:
    return paths.REGISTRY / "history" / f"{name}.json"


def database_stamp() -> str:
    """Changes when mlflow.db is written, replaced or moved. Empty if that cannot be told."""
    database = paths.MLFLOW_DATABASE.absolute()
    # With a write-ahead log, a write need not touch the file.
    if not database.exists() or Path(f"{database}-wal").exists():
        return ""
    # SQLite counts its commits in the first 100 bytes.
    with database.open("rb") as file:
        return digest_of(str(database), database.stat().st_size, database.stat().st_mtime_ns, file.read(100).hex())
