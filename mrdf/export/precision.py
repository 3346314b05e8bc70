"""Letting a bundle run in a lower precision, if that answers as the exact graphs do. No label is looked at."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from mrdf.data.case import Case
from mrdf.data.images.image_store import ImageStore
from mrdf.data.schema import Schema
from mrdf.export.quantization import write_int8
from mrdf.inference.decision import DecisionRule
from mrdf.inference.graphs import ENCODER, INT8, SELF_TESTS, Form, Graphs, relative_error
from mrdf.inference.runtimes import has_bfloat16

# A smaller model is quick already, and a larger graph does not fit in one protobuf.
MIN_BYTES, MAX_INT8_BYTES = 20e6, 2e9
MIN_CASES, MAX_CASES = 32, 192
# Limits for the whole 95% interval of a mean over cases; and for any one case.
MAX_MEAN_CHANGE, MAX_ACCURACY_LOSS, MAX_CHANGE = 0.02, 0.005, 0.15
FP32_ERROR = 1e-3


@dataclass
class Comparison:
    changes: np.ndarray
    """For each case, the greatest change in a probability."""
    losses: np.ndarray
    """For each case, how much likelier an answer is to be wrong, by the exact probabilities.

    A case on a threshold may fall either way at no cost, which counting changed diagnoses would hold against it.
    """

    @property
    def passed(self) -> bool:
        return self.would_pass(len(self.changes))

    def would_pass(self, cases: int) -> bool:
        """If so many cases were like these."""
        close = _interval(self.changes, cases)[1] <= MAX_MEAN_CHANGE and self.changes.max() <= MAX_CHANGE
        return bool(close and _interval(self.losses, cases)[1] <= MAX_ACCURACY_LOSS)

    def __str__(self) -> str:
        low, high = _interval(-100 * self.losses, len(self.losses))
        return (
            f"moved the probabilities of {len(self.changes)} cases by {self.changes.mean():.4f} on average and "
            f"{self.changes.max():.3f} at most, and the expected accuracy by {low + 0:.2f} to {high + 0:.2f} points"
        )


def _interval(values: np.ndarray, cases: int) -> tuple[float, float]:
    reach = 2 * values.std(ddof=1) / np.sqrt(cases)
    return float(values.mean() - reach), float(values.mean() + reach)


def compare(
    exact: Callable[[int], np.ndarray], lower: Callable[[int], np.ndarray], cases: int, rule: DecisionRule
) -> Comparison:
    """Both give a case's logits. An exact pass is slow, so it stops once they pass or are not likely to."""
    changes, losses = [], []
    for index in range(cases):
        probabilities, decisions, _ = rule.apply(np.stack([exact(index), lower(index)]))
        changes.append(np.abs(probabilities[0] - probabilities[1]).max())
        wrong = np.where(decisions, 1 - probabilities[0], probabilities[0]).sum(1) / 2
        losses.append((wrong[1] - wrong[0]) / len(rule.targets))
        result = Comparison(np.array(changes), np.array(losses))
        if len(changes) % MIN_CASES == 0 and (result.passed or not result.would_pass(cases)):
            break
    return result


def add_lower_precision(
    folder: Path, train: Sequence[Case], unseen: Sequence[Case], schema: Schema, store: ImageStore, rule: DecisionRule
) -> str:
    """Returns what was decided, and why. Training cases are used once the unseen ones run out."""
    if sum(path.stat().st_size for path in folder.glob("*.onnx*")) < MIN_BYTES:
        return "It runs in exact fp32, since it is small."
    rng, exact = np.random.default_rng(1), Graphs(folder)
    cases = [part[index] for part in (unseen, train) for index in rng.permutation(len(part))][:MAX_CASES]
    _write_self_test(folder, "gpu", exact, None, store.params.size, schema)
    if len(cases) < MIN_CASES:
        return f"It runs in exact fp32, since {len(cases)} cases are too few to check a lower precision on."

    def logits_of(graphs: Graphs) -> Callable[[int], np.ndarray]:
        return cache(lambda index: graphs.logits(*store.stack([cases[index]], schema.views))[0])

    expected, findings = logits_of(exact), []
    for name, graphs in _lower_forms(folder, train, schema, store):
        comparison = compare(expected, logits_of(graphs), len(cases), rule)
        if comparison.passed:
            _write_self_test(folder, graphs.form, exact, graphs, store.params.size, schema)
            return f"It runs in {name}, which {comparison}."
        findings.append(f"{name} {comparison}")
        shutil.rmtree(folder / INT8, ignore_errors=True)
    return f"It runs in exact fp32, since {'; and '.join(findings) or 'this CPU has no lower precision for it'}."


def _lower_forms(
    folder: Path, train: Sequence[Case], schema: Schema, store: ImageStore
) -> Iterator[tuple[str, Graphs]]:
    """int8 is the quicker, but the heads of a frozen encoder were fitted on its features in bfloat16."""
    frozen = (folder / f"{ENCODER}.onnx").exists()
    if frozen and has_bfloat16():
        yield "bfloat16", Graphs(folder, "bfloat16")
    if max(path.stat().st_size for path in folder.glob("*.onnx*")) <= MAX_INT8_BYTES:
        for name, exact_first_block in (("int8", False), ("int8 after the first block", True)):
            write_int8(folder, train, schema, store, exact_first_block)
            quick, careful = Graphs(folder, "int8"), Graphs(folder, "int8 without VNNI")
            probe = _test_input(store.params.size, schema)
            yield name, quick if relative_error(quick.self_test(*probe), careful.self_test(*probe)) < 1e-4 else careful
    if not frozen and has_bfloat16():
        yield "bfloat16", Graphs(folder, "bfloat16")


def _test_input(size: int, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """A blur of random colours, and no patient's."""
    colours = Image.fromarray(np.random.default_rng(0).integers(0, 200, (8, 8, 3), np.uint8))
    return np.asarray(colours.resize((size, size))), np.array(list(schema.views.values()))


def _write_self_test(folder: Path, form: Form, exact: Graphs, lower: Graphs | None, size: int, schema: Schema) -> None:
    """Another machine may compute a form differently. It may be twice as far from the exact one as this."""
    image, slots = _test_input(size, schema)
    expected = exact.self_test(image, slots)
    limit = FP32_ERROR + (2 * relative_error(lower.self_test(image, slots), expected) if lower else 0)
    np.savez_compressed(folder / SELF_TESTS[form], image=image, slots=slots, expected=expected, limit=limit)
