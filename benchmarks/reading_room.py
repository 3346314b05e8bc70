"""From Enter to the next case on the screen: python benchmarks/reading_room.py BUNDLE SHEET [SECONDS A CASE]

A recording service scores the sheet while Chromium accepts one case after another, with heatmaps on.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

CASES, HEAD_START = 20, 4
# Until the frame after the one in which another case has all its pictures.
TIME_NEXT_CASE = """() => new Promise((resolve) => {
  const title = document.getElementById("diagnosis"), last = title.textContent, started = performance.now();
  const check = () => {
    const lacksPicture = document.querySelector(".stage:not(:has(img))");
    const isShown = title.checkVisibility() && title.textContent !== last && !lacksPicture;
    requestAnimationFrame(isShown ? () => resolve(performance.now() - started) : check);
  };
  document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
  check();
})"""

bundle, sheet, seconds = Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), float([*sys.argv, 3][3])
command = ["mrdf", "serve", "--port", "0", "--record", "--model", bundle, "--worklist", sheet]
with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    server = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    try:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1920, "height": 1080})
        page.set_default_timeout(120_000)
        page.goto(next(line for line in server.stderr if line.startswith("Serving")).split()[-1])
        page.locator("#cases button:enabled").nth(HEAD_START).wait_for()
        page.fill("#reviewer", "benchmark")
        page.press("#reviewer", "Enter")
        times = []
        for _ in range(min(CASES, page.locator("#cases button").count() - 1)):
            page.wait_for_timeout(1000 * seconds)
            page.locator("#cases button:enabled:not(.reviewed)").nth(1).wait_for()
            times.append(page.evaluate(TIME_NEXT_CASE))
    finally:
        server.terminate()
        server.wait()
print(f"{len(times)} cases: median {np.median(times):.0f} ms, slowest {max(times):.0f} ms;", *map(round, times))
