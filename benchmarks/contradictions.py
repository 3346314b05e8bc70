"""How many drafts contradict the predicted diagnosis: python benchmarks/contradictions.py, in the demo's workspace."""

import csv

from mrdf.core import paths

# What a phantom's report says if, and only if, the case has the label.
PHRASES = {"drusen": "玻璃膜疣", "leakage": "团状荧光渗漏", "ischemia": "提示缺血", "retinopathy": "考虑视网膜病变"}

with paths.CROSS_VALIDATED.open(encoding="utf-8") as file:
    rows = list(csv.DictReader(file))
wrong = sum(
    any((label in row["prediction"]) != (text in row["report"]) for label, text in PHRASES.items()) for row in rows
)
print(f"{wrong} of {len(rows)} drafts state a finding that was not predicted, or leave out one that was")
