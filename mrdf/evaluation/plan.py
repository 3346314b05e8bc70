"""What one of the paper's tables comes to on the user's data."""

from mrdf.config.params import Recipe
from mrdf.core.files import Record


class Plan(Record):
    title: str
    rows: list[str] = []
    recipes: dict[str, Recipe] = {}
    """Of the rows that the table itself trains."""
    notes: list[str] = []
