"""Running a benchmark's routes in turns."""

import statistics
import time

from speed import presets
from speed.network import predict_cpu, predict_gpu, train_cpu, train_gpu
from speed.plumbing import batches, draft_reports, preprocess
from speed.setting import Benchmark

ON_CPU = presets.ON_CPU | {each.__name__: each for each in (predict_cpu, train_cpu, preprocess, batches, draft_reports)}
ON_GPU = presets.ON_GPU | {"train_gpu": train_gpu, "predict_gpu": predict_gpu}


def measure(benchmark: Benchmark, repeats: int) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in benchmark.routes}
    for _ in range(repeats + 1):
        for name, work in benchmark.routes.items():
            started = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - started)
    # The first turn warms up.
    others = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
    ours = others.pop("ours")
    result = {"seconds": ours, "cases_per_second": benchmark.cases / ours, "speedup": others["plain"] / ours}
    return result | {f"{name}_seconds": seconds for name, seconds in others.items()}


def describe(name: str, result: dict[str, float]) -> str:
    others = {key.removesuffix("_seconds"): value for key, value in result.items() if key.endswith("_seconds")}
    ratios = (f"{other} {seconds:.3f} s ({seconds / result['seconds']:.1f}x)" for other, seconds in others.items())
    return f"{name:18} {result['seconds']:7.3f} s {result['cases_per_second']:8.1f} cases/s   " + "   ".join(ratios)
