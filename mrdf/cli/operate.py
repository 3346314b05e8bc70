"""run, schedule, ui, fetch, clean and forget."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mrdf.core import paths
from mrdf.core.errors import InputError, did_you_mean
from mrdf.core.terminal import printable, say

UNIT = """[Unit]
Description=MRDF scheduled retraining

[Service]
WorkingDirectory={folder}
ExecStart={command}
Restart=on-failure
RestartSec=60

[Install]
WantedBy=default.target
"""


def _entrypoint(name: str) -> str:
    from mrdf.config.params import load_params

    load_params()
    flows = sorted(path.stem for path in paths.PIPELINES.glob("*.py"))
    if name not in flows:
        raise InputError(f"There is no flow {name!r} in {paths.PIPELINES}/. {did_you_mean(name, flows)}")
    return f"{paths.PIPELINES / name}.py:{name}"


def _load_flow(entrypoint: str) -> Any:
    """Prefect reads its settings as it is imported, so this joins the server first."""
    from mrdf.workflow.servers import join_prefect

    say(f"Prefect's records go to {join_prefect()}")
    from prefect.flows import load_flow_from_entrypoint

    file = entrypoint.rpartition(":")[0]
    try:
        # Prefect's loader skips an import that fails, and the flow then breaks later with no cause given.
        runpy.run_path(file)
    except ImportError as error:
        raise InputError(f"{file}: {error}. If an earlier MRDF wrote this flow, run `mrdf upgrade`.") from None
    return load_flow_from_entrypoint(entrypoint)


def run(flow: Annotated[str, Argument(help="retrain, study, or another file in pipelines/.")] = "retrain") -> None:
    """Run a flow now, on Prefect."""
    from mrdf.workflow.last_run import LastRun

    state = _load_flow(_entrypoint(flow))(return_state=True)
    if not state.is_completed():
        raise InputError((state.message.partition(": ")[2] or state.message).removeprefix("InputError: "))
    if paths.LAST_RUN.exists():
        print(printable(LastRun.load(paths.LAST_RUN).text()))


def schedule(
    cron: Annotated[str, Option(help='When to run, such as "0 2 1 * *" for 02:00 on the 1st of each month.')],
    timezone: Annotated[str, Option(help="The zone of those times, such as Asia/Shanghai.")],
    flow: str = "retrain",
    systemd: Annotated[Path | None, Option(metavar="FILE", help="Write a user unit that does this, and exit.")] = None,
) -> None:
    """Retrain on a schedule, until stopped. Runs that fall due while it is stopped are made up."""
    from zoneinfo import available_timezones

    from mrdf.workflow.servers import use_workspace_prefect_home

    entrypoint = _entrypoint(flow)
    if timezone not in available_timezones():
        raise InputError(f"{timezone!r} is not a time zone. Give a name such as Asia/Shanghai or UTC.")
    # Prefect would read a sixth field as the seconds, where other schedulers put the seconds first.
    if len(cron.split()) != 5:
        raise InputError(f"--cron {cron!r} is not valid. Give five fields: minute, hour, day, month and weekday.")
    if systemd:
        use_workspace_prefect_home()
        say(_next_runs(cron, timezone))
        _write_unit(systemd, ["schedule", "--cron", cron, "--timezone", timezone, "--flow", flow])
        print(f"Wrote {systemd}. Start it with: systemctl --user enable --now {systemd.absolute()}")
        return
    loaded = _load_flow(entrypoint)
    from prefect.schedules import Cron

    say(_next_runs(cron, timezone))
    say(f"{flow} runs at {cron!r}, {timezone} time, until this is stopped. `mrdf ui` shows its runs.")
    # The schedule is left unpaused, so that missed runs wait in the database and start when this command does.
    loaded.serve(schedule=Cron(cron, timezone=timezone), limit=1, pause_on_shutdown=False, print_starting_message=False)


def _next_runs(cron: str, timezone: str) -> str:
    """Asks the class that Prefect's server schedules with, since dialects of cron differ."""
    import asyncio

    from prefect.server.schemas.schedules import CronSchedule

    try:
        dates = asyncio.run(CronSchedule(cron=cron, timezone=timezone).get_dates(n=3))
    except ValueError:
        raise InputError(
            f"--cron {cron!r} is not valid for Prefect, or never falls due. "
            "A month's last day is L, and its last Friday is L5."
        ) from None
    return f"Next runs: {', '.join(f'{date:%a %Y-%m-%d %H:%M}' for date in dates)}"


def _write_unit(path: Path, arguments: list[str]) -> None:
    """Replaces only this workspace's own unit, and only if nothing but its command differs."""
    words = [sys.executable, "-m", "mrdf", *arguments]
    command = " ".join(json.dumps(word.replace("%", "%%").replace("$", "$$"), ensure_ascii=False) for word in words)
    unit = UNIT.format(folder=str(Path.cwd()).replace("%", "%%"), command=command).encode()
    start = re.compile(rb'^ExecStart=".*" "-m" "mrdf" "schedule" .*', re.MULTILINE)
    if path.exists() and not (path.is_file() and start.sub(b"", path.read_bytes()) == start.sub(b"", unit)):
        raise InputError(f"{path} exists, and is not this workspace's unit as MRDF wrote it. Give another file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(unit)


def ui(browser: Annotated[bool, Option(help="Open the pages.")] = True) -> None:
    """Show MLflow's and Prefect's pages, until stopped."""
    import threading
    import webbrowser

    from mrdf.config.params import load_params
    from mrdf.registry.lookup import tracking_uri
    from mrdf.registry.store import open_store
    from mrdf.workflow.servers import join_prefect, mlflow_server

    params = load_params()
    open_store(params)
    with mlflow_server(tracking_uri(params)) as mlflow:
        prefect = join_prefect()
        print(f"MLflow: {mlflow}\nPrefect: {prefect} (its password is in {paths.PREFECT_PASSWORD})", flush=True)
        for address in (mlflow, prefect) if browser else ():
            webbrowser.open(address)
        threading.Event().wait()


def fetch() -> None:
    """Put the pretrained weights in weights/, for a machine with no network."""
    from mrdf.config.catalogue import check_tables, table_variants
    from mrdf.config.params import load_params
    from mrdf.core.files import replacing
    from mrdf.models.baselines.methods import pretrained_networks
    from mrdf.models.weights import weights_file

    params = load_params()
    check_tables(params)
    networks = set()
    for recipe in map(params.recipe_of, [*(params.candidates | params.ablations).values(), *table_variants(params)]):
        if recipe.method:
            networks |= pretrained_networks(recipe)
        elif recipe.model.pretrained is True:
            networks.add(recipe.model.backbone)
    for network in sorted(networks):
        with replacing(paths.fetched_weights(network)) as scratch:
            shutil.copyfile(weights_file(network), scratch)
        print(paths.fetched_weights(network))
    print("This workspace now trains without a network.")


def clean(
    versions: Annotated[bool, Option("--versions", help="Also delete versions that no alias or gate needs.")] = False,
) -> None:
    """Free space: decoded images, backbone tokens, and stage outputs that nothing refers to."""
    from mrdf.config.params import load_params
    from mrdf.core.processes import child_environment
    from mrdf.registry.versions import Registry

    params, free = load_params(), shutil.disk_usage(os.curdir).free
    _require_idle()
    shutil.rmtree(paths.CACHE, ignore_errors=True)
    for leftover in (*paths.CHECKPOINTS.glob(".*.part"), *paths.CHECKPOINTS.glob("*.damaged")):
        leftover.unlink()
    command = ["dvc", "gc", "--all-commits", "--all-experiments", "--force"]
    collected = subprocess.run(command, env=child_environment(), capture_output=True, text=True)
    if collected.returncode:
        raise InputError(f"The caches are cleared, but `dvc gc` failed: {collected.stderr.strip()}")
    if versions:
        print(f"Deleted versions: {', '.join(Registry.open(params).prune()) or 'none'}")
    print(f"Freed {max(0, shutil.disk_usage(os.curdir).free - free) / 1e6:,.0f} MB.")


def forget(
    patient_ids: Annotated[list[str], Argument(metavar="PATIENT_ID...")],
    even_if_unknown: Annotated[
        bool, Option("--even-if-unknown", help="Keep out a patient who has no case yet.")
    ] = False,
) -> None:
    """Erase patients who withdrew their consent, keep them out, and mark the versions that were trained on them."""
    from filelock import FileLock

    from mrdf.config.params import load_params
    from mrdf.data.names import patient_key
    from mrdf.workflow.withdrawal.forget import forget_patients

    params = load_params()
    if not all(map(patient_key, patient_ids)):
        raise InputError("A patient's id is blank.")
    _require_idle()
    with FileLock(paths.FLOW_LOCK):
        print(printable("\n".join(forget_patients(params, patient_ids, even_if_unknown))))


def _require_idle() -> None:
    from mrdf.workflow.dvc_driver import dvc_is_running
    from mrdf.workflow.last_run import flow_is_running

    if flow_is_running() or dvc_is_running():
        raise InputError("A run is using this workspace. Try again when that has ended.")
