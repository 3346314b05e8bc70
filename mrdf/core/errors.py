"""The one error that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something the user can mend. Commands print the message and exit 2, with no traceback."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    known = list(choices)
    near = get_close_matches(word, known, n=1)
    return f"Did you mean {near[0]!r}?" if near else f"Known: {', '.join(known)}."
