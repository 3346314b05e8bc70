import ipaddress
import re
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

import psutil

from mrdf.core.processes import end_tree
from tests.helpers import environment, run

TRACE = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=bind,connect,sendto,sendmsg,sendmmsg", "-o"]
ADDRESS = re.compile(r'^\d+ +(\w+)\(.*port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', re.MULTILINE)


def beyond_loopback(trace):
    """Each call that names another machine, binds every address, or asks a name server."""

    def local(text):
        return ipaddress.ip_address(text.removeprefix("::ffff:")).is_loopback

    calls = ADDRESS.findall(Path(trace).read_text(errors="replace"))
    return {(call, host, port) for call, port, host in calls if port == "53" or not local(host)}


def silent(folder, *command, **options):
    with NamedTemporaryFile() as trace:
        done = run(folder, *TRACE, trace.name, *command, **options)
        assert not beyond_loopback(trace.name)
    return done


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (actual := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return actual


def processes_in(folder):
    return [item for item in psutil.process_iter(["cwd", "cmdline"]) if item.info["cwd"] == str(folder)]


def stage_process(folder, *words):
    return next((item for item in processes_in(folder) if item.info["cmdline"][-len(words) :] == list(words)), None)


@contextmanager
def started(folder, *command, **extra):
    """Its output is added to the file `log` beside the folder."""
    with (folder.parent / "log").open("a") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        process = psutil.Popen(command, cwd=folder, env=environment(**extra), start_new_session=True, **streams)
    try:
        yield process
    finally:
        end_tree(process)
