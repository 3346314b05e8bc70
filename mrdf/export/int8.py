"""Adding int8 graphs to a bundle, if they diagnose unseen cases as the exact ones do. No label is looked at."""

import shutil
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from mrdf.data.case import Case
from mrdf.data.images.image_store import ImageStore
from mrdf.data.schema import Schema
from mrdf.export.quantization import quantize
from mrdf.inference.decision import DecisionRule
from mrdf.inference.graphs import INT8, SELF_TEST, Graphs, relative_error

# A smaller model is quick already, and a larger graph does not fit in one protobuf.
MIN_BYTES, MAX_BYTES = 20e6, 2e9
MIN_CASES, MAX_CASES, CALIBRATION_CASES = 50, 400, 24
MIN_AGREEMENT = 0.99
# Cases that all happen to lie far from a threshold would agree even under a large error.
MAX_PROBABILITY_ERROR = 0.01


def add_int8(
    folder: Path, train: Sequence[Case], unseen: Sequence[Case], schema: Schema, store: ImageStore, rule: DecisionRule
) -> str:
    """Returns what was decided, and why."""
    sizes = [path.stat().st_size for path in folder.glob("*.onnx*")]
    if sum(sizes) < MIN_BYTES or max(sizes) > MAX_BYTES:
        return "It runs in exact fp32, since int8 is not tried at its size."
    if len(unseen) < MIN_CASES:
        return f"It runs in exact fp32, since {len(unseen)} unseen cases are too few to check int8 on."

    def logits_of(graphs: Graphs) -> Callable[[int], np.ndarray]:
        return cache(lambda index: graphs.logits(*store.stack([unseen[index]], schema.views))[0])

    exact = Graphs(folder)
    expected = logits_of(exact)
    for exact_first_block in (False, True):
        write_int8(folder, train, schema, store, exact_first_block)
        quantized = Graphs(folder, int8=True)
        passed, finding = check_agreement(expected, logits_of(quantized), min(len(unseen), MAX_CASES), rule)
        if passed:
            _write_self_test(folder, exact, quantized, store.params.size, schema)
            return f"It runs in int8{' after the first block' if exact_first_block else ''}, which {finding}."
    shutil.rmtree(folder / INT8)
    return f"It runs in exact fp32, since int8 {finding}."


def write_int8(
    folder: Path, train: Sequence[Case], schema: Schema, store: ImageStore, exact_first_block: bool = False
) -> None:
    exact, cases = Graphs(folder), [train[index] for index in np.random.default_rng(0).permutation(len(train))]
    (folder / INT8).mkdir(exist_ok=True)
    has_encoder, images = (folder / "encoder.onnx").exists(), []
    for number, modality in enumerate(schema.views):
        views = [view for case in cases for view in case.views[modality] if view][: 2 * CALIBRATION_CASES]
        images += (pixels := [store.pixels(view)[None] for view in views])
        if pixels:
            quantize(folder, f"views_{number}", map(exact.features, pixels), exact_first_block and not has_encoder)
    if has_encoder:
        quantize(folder, "encoder", ([pixels] for pixels in images), exact_first_block)
    stacks = (store.stack([case], schema.views) for case in cases[:CALIBRATION_CASES])
    quantize(folder, "fusion", ([*exact.encode(views, present), *present] for views, present in stacks))


def check_agreement(
    exact: Callable[[int], np.ndarray], quantized: Callable[[int], np.ndarray], cases: int, rule: DecisionRule
) -> tuple[bool, str]:
    """Both give a case's logits. It stops as soon as too many cases differ."""
    pairs, changed, error = [], 0, 0.0
    for index in range(cases):
        probabilities, decisions, _ = rule.apply(np.stack([exact(index), quantized(index)]))
        pairs.append(decisions)
        changed += not np.array_equal(*decisions)
        error += np.abs(probabilities[0] - probabilities[1]).max() / cases
        if changed > round((1 - MIN_AGREEMENT) * cases, 6):
            return False, f"changed the diagnosis in {changed} of the first {len(pairs)} unseen cases"
        if not error <= MAX_PROBABILITY_ERROR:
            return False, f"moved the unseen cases' probabilities by more than {MAX_PROBABILITY_ERROR} on average"
    before, after = np.stack(pairs, axis=1)
    if ((before & after).sum(0) < MIN_AGREEMENT * before.sum(0)).any():
        return False, f"lost over {1 - MIN_AGREEMENT:.0%} of the unseen cases that fp32 gives to a class"
    return (
        True,
        f"gave fp32's diagnosis in {cases - changed} of {cases} unseen cases, and moved a case's probabilities by "
        f"{error:.4f} on average",
    )


def _write_self_test(folder: Path, exact: Graphs, quantized: Graphs, size: int, schema: Schema) -> None:
    """Another CPU may compute int8 differently. The input is a blur of random colours, and no patient's."""
    colours = Image.fromarray(np.random.default_rng(0).integers(0, 200, (8, 8, 3), np.uint8))
    image, slots = np.asarray(colours.resize((size, size))), np.array(list(schema.views.values()))
    expected = exact.self_test(image, slots)
    limit = 2 * relative_error(quantized.self_test(image, slots), expected) + 1e-3
    np.savez(folder / SELF_TEST, image=image, slots=slots, expected=expected, limit=limit)
