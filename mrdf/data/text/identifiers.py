"""Removing identifiers from reports: the sure ones from each report, then the likely names from all at once."""

import re
from collections.abc import Sequence

from mrdf.data.text import chinese_names, english_names
from mrdf.data.text.gaps import GAP, close_gaps
from mrdf.data.text.numbers_and_dates import mark_numbers

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF10, 0xFF5B) if chr(code).isalnum()}


def without_identifiers(report: str, patterns: Sequence[str] = (), own_ids: Sequence[str] = ()) -> str:
    """Removes only what is surely an identifier. `patterns` are the user's; `own_ids` are the case's and patient's."""
    text = report.replace(GAP, "")
    for pattern in patterns:
        text = re.sub(pattern, GAP, text, flags=re.MULTILINE)
    text = text.translate(_FULL_WIDTH)
    for identifier in own_ids:
        # A short number is more likely a measurement.
        if len(identifier) >= (4 if identifier.isascii() else 2) and identifier in text:
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(identifier)}(?![A-Za-z0-9])", GAP, text)
    text = mark_numbers(text)
    if not text.isascii():
        text = chinese_names.mark_sure_names(text)
    return close_gaps(english_names.mark_sure_names(text))


def without_likely_names(reports: Sequence[str]) -> list[str]:
    """Guards the vocabulary from unmarked names, however many reports have them. Runs after `without_identifiers`.

    The reports are taken together because a word that any of them has in lower case is no name.
    """
    distinct = set(reports)
    chunks = {chunk for report in distinct for chunk in report.split()}
    lower_case_words = set(re.findall(r"\b[a-z][a-z-]+\b", " ".join(chunks)))
    guarded = {
        report: close_gaps(english_names.mark_likely_names(chinese_names.mark_likely_names(report), lower_case_words))
        for report in distinct
    }
    return [guarded[report] for report in reports]
