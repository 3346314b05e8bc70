"""What a reader found in one draft."""

from pydantic import BaseModel

FAULTS = {
    "disagrees": "the draft disagrees with the diagnosis on",
    "conflicts": "the draft contradicts itself",
    "absent": "the draft describes what was not examined",
    "omitted": "the draft says nothing of",
    "withheld": "the draft is withheld",
}


class Reading(BaseModel):
    labels: list[str] = []
    """The classes of the first target that the text alone gives."""
    faults: dict[str, list[str]] = {}
    """By a key of FAULTS, the classes, clauses or views at fault."""

    @property
    def reasons(self) -> list[str]:
        return [f"{FAULTS[fault]}: {', '.join(names)}" for fault, names in self.faults.items()]
