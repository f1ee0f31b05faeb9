"""Times `gatecall run` without and then with its tool prompt in the cache.

    python benchmarks/local_model/second_run.py

Run it on an idle machine. The model is downloaded and converted before the clock starts.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gatecall.models.local.model import DEFAULT_SOURCE
from gatecall.models.local.weights import find_gguf

QUESTION = "What is 25 times 4, and how is the weather in Mumbai?"
TOOLS = Path(__file__).parents[2] / "examples" / "weather.py"


def measure(command: list[str], cache: str) -> str:
    before, start = os.times(), time.monotonic()
    done = subprocess.run(
        command, input=b"", capture_output=True, env=os.environ | {"GATECALL_CACHE": cache}
    )
    wall, after = time.monotonic() - start, os.times()
    if done.returncode:
        sys.exit(done.stderr.decode())
    cpu = after.children_user + after.children_system
    cpu -= before.children_user + before.children_system
    run = json.loads(done.stdout)
    usage = run["usage"]
    read = usage["input_tokens"] - usage.get("cached_input_tokens", 0)
    return (
        f"{wall:5.1f} s wall, {cpu:5.1f} s CPU, {read} tokens read, "
        f"{usage['output_tokens']} written: {run['output']}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--question", default=QUESTION)
    parser.add_argument("--tools", default=str(TOOLS))
    parser.add_argument("--model", default=DEFAULT_SOURCE, help="what follows local:")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    command = [sys.executable, "-m", "gatecall", "run", options.question, "--json"]
    command += ["--tools", options.tools, "--model", f"local:{find_gguf(options.model)}"]
    for _ in range(options.repeats):
        with tempfile.TemporaryDirectory() as cache:
            for label in ("first ", "second"):
                print(label, measure(command, cache), flush=True)


if __name__ == "__main__":
    main()
