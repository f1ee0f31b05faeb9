"""Times the viewer on 10,000 runs and one of 500 rounds: python -m tests.viewer.measure"""

import asyncio
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from gatecall import Budget, Journal
from gatecall.testing import call
from tests.viewer.client import Client
from tests.viewer.journals import agent, waiting

REPEATS = 5


async def fill(journal):
    """One run in a hundred waits for approval. Returns the id of the long run."""
    for batch in range(100):
        finished = (
            agent(journal, call("look", what="it"), "Done.").arun(f"Question {batch}.{number}")
            for number in range(99)
        )
        held = agent(journal, call("pay", to="shop", amount=batch)).arun(f"Invoice {batch}")
        await asyncio.gather(*finished, held)
    rounds = (
        [call("look", what=f"{n}"), call("fetch", text=f"{n} ", times=250)] for n in range(499)
    )
    return (await agent(journal, *rounds, "Done.", budget=Budget(500)).arun("Long")).id


def report(name, work):
    times = []
    for turn in range(REPEATS):
        began = time.perf_counter()
        work(turn)
        times.append((time.perf_counter() - began) * 1000)
    print(f"{name:42} first {times[0]:6.0f} ms, median {median(times):6.0f} ms")


def measure(page, viewer, journal, long_run):
    def shows(selector):
        script = """(selector) => new Promise((done) => {
            const look = () => document.querySelector(selector)
                ? setTimeout(done) : requestAnimationFrame(look);
            requestAnimationFrame(look);
        })"""
        page.evaluate(script, selector)

    def opens(path, selector):
        page.goto("about:blank")
        page.goto(f"{viewer.url}#/{path}")
        shows(selector)

    def expands(turn):
        call_id = f"{long_run}-{500 + turn}"
        page.evaluate("(id) => document.getElementById(id).firstChild.click()", call_id)
        shows(f'[id="{call_id}"] pre')

    def steps(turn):
        page.keyboard.press("ArrowRight")
        shows(f'.step-data[data-step="{2001 + turn}"]')

    def appears(_):
        with ThreadPoolExecutor() as pool:
            run = pool.submit(waiting, journal).result()
        shows(f'a[href$="{run.id}"]')

    for path in ("runs", "runs?search=Question+3.14", "inbox", f"runs/{long_run}/transcript"):
        report(f"GET {path.replace(long_run, 'LONG')}", lambda _, path=path: viewer.get(path))
    report("Load the page, to the list", lambda _: opens("runs", "tbody tr"))
    report("A new run appears", appears)
    report("Load the page, to the inbox", lambda _: opens("inbox", ".decision"))
    report("Load the page, to 500 rounds", lambda _: opens(f"runs/{long_run}", ".bar-row"))
    report("Open one of its calls", expands)
    opens(f"runs/{long_run}/steps/2000", ".diagram")
    report("Take a step", steps)


def main(location):
    with Journal(location) as journal:
        long_run = asyncio.run(fill(journal))
        command = [sys.executable, "-m", "gatecall", "ui", "--no-browser", "--journal", location]
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process,
            sync_playwright() as playwright,
        ):
            try:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                viewer = Client(process.stdout.readline().strip())
                measure(browser.new_page(), viewer, journal, long_run)
            finally:
                process.send_signal(signal.SIGINT)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(f"{folder}/runs.db")
