#!/usr/bin/env python3
"""Times Lamna and then diffusers on PyTorch, on one device, and prints one Markdown table.

Both run seeded weights at the published architectures: fp16 on a GPU (the VAE in bf16), fp32 on the
CPU. Build Lamna first. The peer needs the packages in requirements.txt.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from cases import CASES, CPU_CASES, Network
from compiled import Compiled

PROGRAM = Path(os.environ.get("LAMNA_BUILD") or Path(__file__).parents[1] / "build") / "lamna"
TIMING_FIGURES = {"median_seconds", "fastest_seconds", "slowest_seconds", "runs"}

Report = dict[str, Any]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("cases", nargs="*", metavar="CASE", help=f"of: {', '.join(CASES)}")
    option("--device", default="cuda", help="cuda (the default), cuda://N or cpu")
    option("--runs", type=int, help="warm runs to take each median of")
    option("--threads", type=int, help="CPU threads for both; one a processor by default")
    option("--compile", action="store_true", help="also time torch.compile, which takes minutes")
    option("--openvino", action="store_true", help="also time OpenVINO, on the CPU")
    option("--fp8", action="store_true", help="also time Lamna's UNets in fp8")
    option("--prepare", action="store_true", help="also prepare with an empty and a full cache")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}; choose from {', '.join(CASES)}")
    if arguments.device.partition("://")[0] not in ("cuda", "cpu"):
        parser.error("PyTorch can match only --device cuda and --device cpu")
    if arguments.openvino and arguments.device != "cpu":
        parser.error("--openvino needs --device cpu")
    if any(count is not None and count < 1 for count in (arguments.runs, arguments.threads)):
        parser.error("--runs and --threads must be at least 1")
    return arguments


def bench(words: list[str], device: str, runs: int | None, **environment: str) -> Report:
    if not PROGRAM.exists():
        sys.exit(f"{PROGRAM} is not built; run `./lamna devices` first, or set LAMNA_BUILD")
    command = [str(PROGRAM), "bench", *words, "--device", device, "--json"]
    command += ["--runs", str(runs)] if runs else []
    result = subprocess.run(command, stdout=subprocess.PIPE, env=os.environ | environment)
    if result.returncode != 0:
        sys.exit(f"lamna bench failed with status {result.returncode}")
    return json.loads(result.stdout)


def bench_from_cold(cases: list[str], device: str, runs: int | None) -> Report:
    """Runs with an empty disk cache, then prepares again from what that run left there."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    libraries = Path(os.environ.get("LAMNA_CACHE") or caches / "lamna").resolve() / "nvidia"
    with tempfile.TemporaryDirectory() as cache:
        (Path(cache) / "nvidia").symlink_to(libraries)
        # The driver keeps a cache of its own, which would hide part of a first run's work.
        private = {"LAMNA_CACHE": cache, "CUDA_CACHE_PATH": f"{cache}/driver"}
        cold, warm = bench(cases, device, runs, **private), bench(cases, device, 1, **private)
    for first, second in zip(cold["cases"], warm["cases"], strict=True):
        first["prepare_again_seconds"] = second["prepare_seconds"]
    return cold


def add_fp8(report: Report, device: str, runs: int | None) -> None:
    cases = [case["name"] for case in report["cases"] if not case["name"].startswith("vae")]
    for case in bench([*cases, "--precision", "fp8"], device, runs)["cases"] if cases else []:
        report["cases"].append(case | {"name": f"{case['name']} fp8"})


def networks_of(case: Report) -> dict[Network, int]:
    return CASES[case["name"].split()[0]]


def figure_text(name: str, value: float) -> str:
    label, _, unit = name.replace("_", " ").rpartition(" ")
    if unit == "seconds":
        return f"{label} {value:.3g} s"
    if unit == "bytes":
        return f"{label} {value / 1e9:.2f} GB"
    return f"{name.replace('_', ' ')} {value:g}"


def print_other_figures(report: Report) -> None:
    for case in report["cases"]:
        numbers = {name: value for name, value in case.items() if not isinstance(value, str)}
        others = [figure_text(*item) for item in numbers.items() if item[0] not in TIMING_FIGURES]
        print(f"- {case['name']}: {', '.join(others)}", flush=True)


def print_row(cells: Iterable[str]) -> None:
    print("|", " | ".join(f"{cell:>16}" for cell in cells), "|", flush=True)


def print_table(report: Report, time_peer: Callable[[Network], dict[str, float]]) -> None:
    """Prints each row as soon as it is known, so a run that is cut short still tells something."""
    for index, case in enumerate(report["cases"]):
        peers: dict[str, float] = {}
        for network, count in networks_of(case).items():
            for way, seconds in time_peer(network).items():
                peers[way] = peers.get(way, 0) + count * seconds
        if index == 0:
            print_row(["Case", "Lamna ms", *(f"{way} ms" for way in peers), "Best peer/Lamna"])
            print_row(["---", *["---:"] * (len(peers) + 2)])
        ours = case["median_seconds"]
        times = (f"{1e3 * seconds:.1f}" for seconds in (ours, *peers.values()))
        print_row([case["name"], *times, f"{min(peers.values()) / ours:.2f}"])
    if any(len(networks_of(case)) > 1 for case in report["cases"]):
        print("\nFor a whole picture, the peer's time is only its steps and its decode, summed.")


def main() -> None:
    arguments = parse_arguments()
    driver, _, index = arguments.device.partition("://")
    on_gpu = driver == "cuda"
    cases = arguments.cases or (list(CASES) if on_gpu else CPU_CASES)
    processors = len(os.sched_getaffinity(0))
    os.environ["OMP_NUM_THREADS"] = str(min(arguments.threads or processors, processors))

    runs = arguments.runs or (15 if on_gpu else 3)
    torch_device = f"cuda:{index or 0}" if on_gpu else "cpu"
    networks = {network for case in cases for network in CASES[case]}
    compiled = Compiled(networks if arguments.compile else [], torch_device, runs)

    with ThreadPoolExecutor() as pool:
        run = bench_from_cold if arguments.prepare else bench
        running = pool.submit(run, cases, arguments.device, arguments.runs)
        if not on_gpu:
            running.result()
        # PyTorch takes many seconds to import. Where Lamna leaves the host idle, it loads meanwhile.
        from peer import Peer

        report = running.result()
    if arguments.fp8:
        add_fp8(report, arguments.device, arguments.runs)
    print(f"Lamna: {report['name']}, {report['precision']}, seeded weights\n")
    print_other_figures(report)

    peer = Peer(torch_device, runs, arguments.openvino)
    print(f"\nPeer: {peer.describe()}\n")
    print_table(report, functools.cache(lambda one: dict(peer.time(one)) | compiled.time(one)))


if __name__ == "__main__":
    main()
