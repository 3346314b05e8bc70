"""A case: one examination. Sheets, folders, uploads and Python's arguments all become these."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mrdf.core.files import Record, write_text
from mrdf.data.names import patient_key


@dataclass(slots=True)
class View:
    """One image of a case."""

    modality: str
    path: str = ""
    frame: int | None = None
    content: Any = None
    """In place of a path: an upload or an image that is held in memory."""
    fault: str = ""
    """Why there is neither."""
    sheet: str = ""
    row: int = 0
    column: str = ""
    cell: str = ""
    """What the user called it."""
    order: str = ""
    """Its place in a sequence, from a long sheet's `view` column."""
    digest: str = ""
    """A hash of the file."""
    identity: str = ""
    """Equal for the copies of one photograph within a data set."""

    @property
    def source(self) -> Any:
        return Path(self.path) if self.content is None else self.content

    @property
    def name(self) -> str:
        """How a message refers to it."""
        return f"row {self.row}, column {self.column}: {self.cell!r}" if self.row else self.cell


@dataclass(slots=True)
class Case:
    id: str
    views: dict[str, list[View | None]] = field(default_factory=dict)
    """By modality. Once arranged for a model, a list has a slot for each view, and None where it is absent."""
    patient_id: str = ""
    eye: str = ""
    """left or right, if known."""
    labels: dict[str, list[str]] = field(default_factory=dict)
    """The classes of each target, by its name. A target that is not here is unknown; an empty list is no finding."""
    report: str = ""
    sentences: list[list[str]] = field(default_factory=list)
    """The report's words, for training."""
    split: str = ""
    groups: dict[str, str] = field(default_factory=dict)
    sheet: str = ""
    row: int = 0
    fault: str = ""
    """Why it cannot be predicted."""
    label_fault: tuple[str, str] | None = None
    """The column and the text of a label cell that cannot be read."""
    from_review: bool = False
    """Its only diagnosis is a doctor's who had seen a model's answer."""

    @property
    def patient(self) -> str:
        """The id, without differences of spelling."""
        return patient_key(self.patient_id)

    @property
    def images(self) -> Iterator[View]:
        return (view for slots in self.views.values() for view in slots if view)

    @property
    def identities(self) -> set[str]:
        return {view.identity for view in self.images}


class CaseList(Record):
    """Cases that one stage passes to the next."""

    format: int = 2
    cases: list[Case]

    def save(self, path: Path) -> None:
        values = self.model_dump_json(exclude_defaults=True, exclude={"format"})
        write_text(path, f'{{"format":{self.format},{values[1:]}\n')
