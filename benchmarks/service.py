"""16 clients against `mrdf serve`: python benchmarks/service.py SECONDS, in the demo's workspace."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import psutil

from mrdf.core import paths
from mrdf.data.phantom import DISCS

CLIENTS = 16


def client(number: int) -> list[tuple[int, float]]:
    files = {view: (paths.PHANTOM / f"images/synthetic-{number:05}-{view}.jpg").read_bytes() for view in DISCS}
    answers = []
    with httpx.Client(timeout=60) as session:
        while time.monotonic() < end:
            answer = session.post(f"{address}/predict", files=files)
            answers.append((answer.status_code, answer.elapsed.total_seconds()))
    return answers


seconds, memory = int(sys.argv[1]), []
server = psutil.Popen(["mrdf", "serve", "--port", "0"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
try:
    address = next(line for line in server.stderr if line.startswith("Serving")).split()[-1]
    end = time.monotonic() + seconds
    with ThreadPoolExecutor(CLIENTS) as pool:
        results = pool.map(client, range(CLIENTS))
        for _ in range(6):
            time.sleep(seconds / 6)
            memory.append(round(server.memory_info().rss / 2**20))
        statuses, latencies = np.concatenate(list(results)).T
finally:
    server.terminate()
print(f"{len(statuses)} requests, {(statuses != 200).sum()} errors, median {1000 * np.median(latencies):.0f} ms")
print("Memory in MB, at six even times:", *memory)
