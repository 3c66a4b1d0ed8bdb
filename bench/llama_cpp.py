#!/usr/bin/env python3
"""Times Lamna and llama.cpp in turns on the CPU, on the same GGUF files and threads.

Both take a prompt of 512 tokens, and then 32 more one at a time. Each figure is the best of all
runs, in tokens a second, since other programs can only slow a run down. Build Lamna first.
llama.cpp's llama-bench must be on the path, and be compiled for this processor to be a fair peer.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

PROGRAM = Path(os.environ.get("LAMNA_BUILD") or Path(__file__).parents[1] / "build") / "lamna"
PROMPT, REPLY = 512, 32


def report(*command: object, threads: int) -> Any:
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    result = subprocess.run(list(map(str, command)), capture_output=True, env=environment)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{result.stderr.decode(errors='replace')}")
    return json.loads(result.stdout)


def time_lamna(model: Path, threads: int, runs: int) -> list[float]:
    command = [PROGRAM, "bench", "llama-prefill", "llama-decode", "--model", model, "--json"]
    prefill, decode = report(*command, "--device", "cpu", "--runs", runs, threads=threads)["cases"]
    return [PROMPT / prefill["fastest_seconds"], 1 / decode["fastest_seconds"]]


def time_peer(model: Path, threads: int, runs: int) -> list[float]:
    """With and without its flash attention, whichever is faster."""
    command = ["llama-bench", "-m", model, "-t", threads, "-r", runs, "-ngl", 0, "-fa", "0,1"]
    rates = []
    for sizes in [["-p", PROMPT, "-n", 0], ["-p", 0, "-n", REPLY, "-d", PROMPT]]:
        tests = report(*command, *sizes, "-o", "json", threads=threads)
        rates.append(max(rate for test in tests for rate in test["samples_ts"]))
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, metavar="FILE.gguf")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--runs", type=int, default=3, help="of each program in each turn")
    parser.add_argument("--turns", type=int, default=2)
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.runs, arguments.turns) < 1:
        parser.error("--threads, --runs and --turns must be at least 1")
    if not PROGRAM.exists():
        sys.exit(f"{PROGRAM} is not built; run `./lamna devices` first, or set LAMNA_BUILD")
    if not shutil.which("llama-bench"):
        sys.exit("llama-bench is not on the path; install llama.cpp")

    print("| File | Prefill | llama.cpp | Ratio | Decode | llama.cpp | Ratio |")
    print("|---|---|---|---|---|---|---|")
    for model in arguments.models:
        settings = model, arguments.threads, arguments.runs
        turns = [time_lamna(*settings) + time_peer(*settings) for _ in range(arguments.turns)]
        best = [max(rates) for rates in zip(*turns, strict=True)]
        cells = [f"{best[i]:.0f} | {best[i + 2]:.0f} | {best[i] / best[i + 2]:.2f}" for i in (0, 1)]
        print(f"| {model.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
