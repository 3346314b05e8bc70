"""Adding int8 graphs to a bundle, if they diagnose its validation cases as the exact ones do."""

import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from mrdf.evaluation.metrics import Scored, class_metrics, classification_metrics
from mrdf.export.quantization import quantise
from mrdf.inference.bundle import INT8, SELF_TEST, Graphs, self_test_error
from mrdf.inference.decision import Decision
from mrdf.training.loader import Feed

# A smaller model is quick already, and a larger graph does not fit in one protobuf.
LEAST_BYTES, MOST_BYTES = 20e6, 2e9
LEAST_CASES, MOST_CASES, CALIBRATING_CASES = 50, 400, 24
AGREEMENT, F1_DROP, RECALL_DROP = 0.99, 0.005, 0.01
# Cases that all happen to lie far from a threshold would agree even under a large error.
PROBABILITY_ERROR = 0.01

Inputs = tuple[list[np.ndarray], list[np.ndarray]]


def _inputs(feed: Feed, case: int) -> Inputs:
    return [feed.array[rows[[case]]] for rows in feed.rows], [rows[[case]] >= 0 for rows in feed.rows]


def add_int8(folder: Path, fit: Feed, validation: Feed, decision: Decision) -> str:
    """Returns what was decided, and why."""
    sizes = [path.stat().st_size for path in folder.glob("*.onnx*")]
    if sum(sizes) < LEAST_BYTES or max(sizes) > MOST_BYTES:
        return "It runs in exact fp32, since int8 is not tried at its size."
    if len(validation) < LEAST_CASES:
        return f"It runs in exact fp32, since {len(validation)} validation cases are too few to check int8 on."
    exact, truth = Graphs(folder), validation.labels[:MOST_CASES]
    expected = cache(lambda case: exact.logits(*_inputs(validation, case))[0])
    for careful in (False, True):
        write_int8(folder, fit, careful)
        fast = Graphs(folder, int8=True)
        passed, finding = compare(expected, lambda case: fast.logits(*_inputs(validation, case))[0], truth, decision)  # noqa: B023
        if passed:
            _write_self_test(folder, exact, fast, _inputs(validation, 0))
            return f"It runs in int8{' after the first block' if careful else ''}, which {finding}."
    shutil.rmtree(folder / INT8)
    return f"It runs in exact fp32, since int8 {finding}."


def write_int8(folder: Path, fit: Feed, careful: bool = False) -> None:
    exact, order = Graphs(folder), np.random.default_rng(0).permutation(len(fit))
    (folder / INT8).mkdir(exist_ok=True)
    for number, rows in enumerate(fit.rows):
        chosen = rows[order][rows[order] >= 0][: 2 * CALIBRATING_CASES]
        if len(chosen):
            name = f"views_{number}.onnx"
            quantise(folder / name, folder / INT8 / name, ([fit.array[[row]]] for row in chosen), careful)
    cases = (_inputs(fit, case) for case in order[:CALIBRATING_CASES])
    examples = ([*exact.encode_all(views, present), *present] for views, present in cases)
    quantise(folder / "fusion.onnx", folder / INT8 / "fusion.onnx", examples)


def compare(
    exact: Callable[[int], np.ndarray], fast: Callable[[int], np.ndarray], truth: np.ndarray, decision: Decision
) -> tuple[bool, str]:
    """Both give a case's logits. It stops as soon as too many cases differ."""
    pairs, changed, error = [], 0, 0.0
    for case in range(len(truth)):
        pairs.append(np.stack([exact(case), fast(case)]))
        probabilities = decision.probabilities(pairs[-1])
        changed += not np.array_equal(*decision.diagnoses(probabilities))
        error += np.abs(probabilities[0] - probabilities[1]).max() / len(truth)
        if changed > round((1 - AGREEMENT) * len(truth), 6):
            return False, f"changed the diagnosis in {changed} of the first {len(pairs)} validation cases"
        if not error <= PROBABILITY_ERROR:
            return False, f"moved the validation cases' probabilities by more than {PROBABILITY_ERROR} on average"
    before, after = (Scored.of(logits, truth, decision) for logits in np.stack(pairs, axis=1))
    f1_drop = (classification_metrics(before)["f1"] or 0) - (classification_metrics(after)["f1"] or 0)
    recalls = [class_metrics(own, np.ones((1, len(truth))))["recall"] for own in (before, after)]
    if f1_drop > F1_DROP or (recalls[0] - recalls[1] > RECALL_DROP).any():
        return False, "lowered macro F1 or a class's recall on the validation cases"
    return True, (
        f"gave fp32's diagnosis in {len(truth) - changed} of {len(truth)} validation cases, moved a case's "
        f"probabilities by {error:.4f} on average, and changed macro F1 by {-100 * f1_drop:+z.1f} points"
    )


def _write_self_test(folder: Path, exact: Graphs, fast: Graphs, like: Inputs) -> None:
    """Another CPU may compute int8 differently. The input is a blur of random colours, and no patient's."""
    colours = Image.fromarray(np.random.default_rng(0).integers(0, 200, (8, 8, 3), np.uint8))
    image, slots = np.asarray(colours.resize(like[0][0].shape[2:4])), np.array([mask.size for mask in like[1]])
    expected = exact.of_image(image, slots)
    limit = 2 * self_test_error(fast.of_image(image, slots), expected) + 1e-3
    np.savez(folder / SELF_TEST, image=image, slots=slots, expected=expected, limit=limit)
