"""Training stages side by side on Ray. Each is still a `dvc repro`, so dvc.lock stays true."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prefect import Task, flow

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import write_text

# Ray reads its token only once, so all of a flow's rounds share this one.
_TOKEN = secrets.token_hex(32)


def run_on_ray(stage: Task[Any, None], names: list[str], variables: dict[str, str], params: Params) -> None:
    # Ray reads these as it is imported.
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if params.cluster.ray == "local":
        # Despite its name, this keeps Ray on loopback on Linux too.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=_TOKEN)
        variables = variables | {"HOME": str(Path.home())}
    try:
        from prefect_ray import RayTaskRunner
        from prefect_ray.context import remote_options
    except ModuleNotFoundError:
        raise InputError("cluster.ray needs MRDF's `ray` extra. In a checkout: pip install '.[train,ray]'") from None

    @flow(name="side by side", task_runner=RayTaskRunner())
    def side_by_side() -> None:
        with remote_options(**resources):
            futures = [stage.submit(name, variables, str(Path.cwd())) for name in names]
        # One failure must not cut the others short.
        for future in futures:
            future.wait()
        for future in futures:
            future.result()

    with _ray_cluster(params.cluster.ray or "") as nodes:
        resources = _task_resources(params, nodes)
        variables = variables | {"OMP_NUM_THREADS": str(resources["num_cpus"])}
        side_by_side()


@contextmanager
def _ray_cluster(address: str) -> Iterator[list[dict[str, float]]]:
    """Connect to Ray, and yield each machine's resources."""
    import ray

    home = str(Path.home())
    if address == "local":
        # Even with usage statistics off, Ray asks cloud metadata addresses unless its home has this file.
        write_text(paths.RAY / "ray_bootstrap_config.yaml", "{}\n")
        os.environ["HOME"] = str(paths.RAY.absolute())
    try:
        ray.init(address, logging_level=logging.ERROR, include_dashboard=False)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"params.yaml: cluster.ray is {address!r}, which cannot be reached: {error}") from None
    finally:
        os.environ["HOME"] = home
    try:
        yield [node["Resources"] for node in ray.nodes() if node["Alive"]]
    finally:
        ray.shutdown()


def _task_resources(params: Params, nodes: list[dict[str, float]]) -> dict[str, int]:
    """The cores and GPUs of one stage. Ray would wait for ever for more than any machine has."""
    on_gpus = params.train.device != "cpu" and any(node.get("GPU") for node in nodes)
    gpus = params.train.processes if on_gpus else 0
    eligible = [node for node in nodes if node.get("GPU", 0) >= gpus and node.get("CPU")]
    if not eligible:
        raise InputError(f"No machine of the Ray cluster has a core and {gpus} GPUs. Lower train.processes.")
    return {"num_gpus": gpus, "num_cpus": min(params.cluster.cores, int(max(node["CPU"] for node in eligible)))}
