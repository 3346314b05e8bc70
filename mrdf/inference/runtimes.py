"""The two runtimes of an ONNX graph: ONNX Runtime, exactly; and OpenVINO, in bfloat16 where the CPU has it."""

import sys
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np

from mrdf.core.cores import compute_threads

CUDA = "CUDAExecutionProvider"


def has_gpu_runtime() -> bool:
    import onnxruntime

    return CUDA in onnxruntime.get_available_providers()


class OnnxSession:
    def __init__(self, graph: Path | bytes, on_gpu: bool = False, saturating: bool = False) -> None:
        """`saturating` is for a CPU without VNNI, whose quick int8 products overflow."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = compute_threads()
        # Each graph has its own threads, which would go on spinning on the cores that the next one needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.x64quantprecision", str(int(saturating)))
        providers: list[Any] = [(CUDA, {"use_tf32": 0})] if on_gpu else []
        self.session = onnxruntime.InferenceSession(graph, options, providers=[*providers, "CPUExecutionProvider"])
        self.names = [given.name for given in self.session.get_inputs()]
        self.output_shape = self.session.get_outputs()[0].shape[1:]

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self.session.run(None, dict(zip(self.names, inputs, strict=True)))


@cache
def _openvino() -> Any:
    # Its converter reports to Intel as it is imported. The runtime does without it.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    return openvino.Core()


def has_bfloat16() -> bool:
    """Natively. Emulated, it is slower than float32."""
    return bool(find_spec("openvino")) and "BF16" in _openvino().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class Bfloat16Session:
    def __init__(self, graph: Path, streams: int = 1) -> None:
        """The cores are divided among `streams` calls at a time. One is the quickest for a single image."""
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16",
            "INFERENCE_NUM_THREADS": compute_threads(),
            "NUM_STREAMS": streams,
            # Pinned, two processes would choose the same cores.
            "ENABLE_CPU_PINNING": False,
        }
        compiled = _openvino().compile_model(_openvino().read_model(graph), "CPU", settings)
        self.idle: SimpleQueue[Any] = SimpleQueue()
        for _ in range(streams):
            self.idle.put(compiled.create_infer_request())
        self.output_shape = compiled.output(0).partial_shape.get_max_shape()[1:]

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        request = self.idle.get()
        try:
            # Only a request that is started asynchronously runs in a stream of its own.
            request.start_async(list(inputs))
            request.wait()
            return [tensor.data.copy() for tensor in request.output_tensors]
        finally:
            self.idle.put(request)
