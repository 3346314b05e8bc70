"""An ONNX graph with its large matrix products in int8.

A pretrained ViT has a few channels hundreds of times larger than the rest, which one scale would round to nothing.
So most of each channel's size is moved into the weights first, as in SmoothQuant. The scales are fixed beforehand,
and so no result depends on its batch.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mrdf.data.case import Case
from mrdf.data.images.image_store import ImageStore
from mrdf.data.schema import Schema
from mrdf.inference.graphs import ENCODER, INT8, Graphs
from mrdf.inference.runtimes import OnnxSession

MIN_WEIGHTS, CALIBRATION_CASES = 100_000, 24
# Beyond the calibration images' range, so that an unusual lesion is not clipped.
HEADROOM = 1.25
# On fundus images the inputs suffer far more from rounding than the weights do.
SHARE_MOVED = 0.8
# A ViT's first block, which suffers most.
FIRST_BLOCK_PRODUCTS = 4

Range = tuple[np.ndarray, np.ndarray]


def write_int8(
    folder: Path, train: Sequence[Case], schema: Schema, store: ImageStore, exact_first_block: bool = False
) -> None:
    exact, cases = Graphs(folder), [train[index] for index in np.random.default_rng(0).permutation(len(train))]
    (folder / INT8).mkdir(exist_ok=True)
    has_encoder, images = (folder / f"{ENCODER}.onnx").exists(), []
    for number, modality in enumerate(schema.views):
        views = [view for case in cases for view in case.views[modality] if view][: 2 * CALIBRATION_CASES]
        images += (pixels := [store.pixels(view)[None] for view in views])
        if pixels:
            quantize(folder, f"views_{number}", map(exact.features, pixels), exact_first_block and not has_encoder)
    if has_encoder:
        quantize(folder, ENCODER, ([pixels] for pixels in images), exact_first_block)
    stacks = (store.stack([case], schema.views) for case in cases[:CALIBRATION_CASES])
    quantize(folder, "fusion", ([*exact.encode(views, present), *present] for views, present in stacks))


def quantize(
    folder: Path, name: str, examples: Iterable[Sequence[np.ndarray]], exact_first_block: bool = False
) -> None:
    """Writes the graph into the int8 folder. Unless the first block stays exact, its inputs are centred, at a cost."""
    model = onnx.load(folder / f"{name}.onnx")
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    products = [
        node
        for node in graph.node
        if node.op_type == "MatMul"
        and node.input[1] in weights
        and len(weights[node.input[1]].dims) == 2
        and np.prod(weights[node.input[1]].dims) >= MIN_WEIGHTS
    ]
    first_block = {node.output[0] for node in products[:FIRST_BLOCK_PRODUCTS]}
    products = products[FIRST_BLOCK_PRODUCTS:] if exact_first_block else products
    if not products:
        return
    ranges = _ranges(model, list(dict.fromkeys(node.input[0] for node in products)), examples)
    # A product takes in the addition of its bias, which saves a pass.
    additions = {node.input[0]: node for node in graph.node if node.op_type == "Add" and node.input[1] in weights}
    replaced: dict[str, list[onnx.NodeProto]] = {}
    for node in products:
        weight, addition = numpy_helper.to_array(weights[node.input[1]]), additions.get(node.output[0])
        bias, output = np.zeros(weight.shape[1], np.float32), node.output[0]
        if addition and len(weights[addition.input[1]].dims) == 1:
            bias, output = numpy_helper.to_array(weights[addition.input[1]]), addition.output[0]
            replaced[output] = []
        seen, centred = ranges[node.input[0]], node.output[0] in first_block
        replaced[node.output[0]] = _in_int8(graph, node.input[0], output, weight, bias, seen, centred)
    nodes = [new for node in graph.node for new in replaced.get(node.output[0], [node])]
    used = {name for node in nodes for name in node.input}
    kept = [tensor for tensor in graph.initializer if tensor.name in used]
    rebuilt = helper.make_graph(nodes, graph.name, graph.input, graph.output, kept, value_info=graph.value_info)
    opsets = [*model.opset_import, helper.make_opsetid("com.microsoft", 1)]
    onnx.save(
        helper.make_model(rebuilt, opset_imports=opsets, ir_version=model.ir_version), folder / INT8 / f"{name}.onnx"
    )


def _ranges(model: onnx.ModelProto, names: list[str], examples: Iterable[Sequence[np.ndarray]]) -> dict[str, Range]:
    """Each channel's least and greatest value."""
    outputs = len(model.graph.output)
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)
    session = OnnxSession(model.SerializeToString())
    del model.graph.output[outputs:]
    ranges: dict[str, Range] = dict.fromkeys(names, (np.full(1, np.inf, np.float32), np.full(1, -np.inf, np.float32)))
    for inputs in examples:
        for name, values in zip(names, session(inputs)[outputs:], strict=True):
            rows, (low, high) = values.reshape(-1, values.shape[-1]), ranges[name]
            ranges[name] = np.minimum(low, rows.min(0)), np.maximum(high, rows.max(0))
    return ranges


def _in_int8(
    graph: onnx.GraphProto, source: str, name: str, weight: np.ndarray, bias: np.ndarray, seen: Range, centred: bool
) -> list[onnx.NodeProto]:
    (low, high), nodes = seen, []

    def constant(role: str, value: np.ndarray | np.generic) -> str:
        graph.initializer.append(numpy_helper.from_array(np.asarray(value), f"{name}.{role}"))
        return f"{name}.{role}"

    if centred:
        centre = (low + high) / 2
        nodes.append(helper.make_node("Sub", [source, constant("centre", centre)], [f"{name}.centred"]))
        source, low, high, bias = f"{name}.centred", low - centre, high - centre, bias + centre @ weight
    # A channel that was quiet in the calibration images may not be in others.
    size, reach = (
        peak.clip(min=np.median(peak) / 2 + 1e-6) for peak in (np.maximum(-low, high), np.abs(weight).max(1))
    )
    smoothing = size**SHARE_MOVED / reach ** (1 - SHARE_MOVED)
    bottom, top = HEADROOM * (low / smoothing).min(initial=0), HEADROOM * (high / smoothing).max(initial=0)
    step = np.float32(max(top - bottom, 1e-6) / 255)
    weight = weight * smoothing[:, None]
    steps = np.abs(weight).max(0).clip(min=1e-12) / 127
    zero = constant("zero", np.round(-bottom / step).astype(np.uint8))
    whole = constant("weight", np.round(weight / steps).astype(np.int8))
    return [
        *nodes,
        helper.make_node("Mul", [source, constant("smoothing", 1 / smoothing)], [f"{name}.smooth"]),
        helper.make_node("QuantizeLinear", [f"{name}.smooth", constant("step", step), zero], [f"{name}.bytes"]),
        helper.make_node(
            "MatMulIntegerToFloat",
            [f"{name}.bytes", whole, f"{name}.step", constant("steps", steps), zero, "", constant("bias", bias)],
            [name],
            domain="com.microsoft",
        ),
    ]
