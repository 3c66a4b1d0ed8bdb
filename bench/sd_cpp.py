#!/usr/bin/env python3
"""Times Lamna and stable-diffusion.cpp through Vulkan, with cooperative matrices and without.

Both run seeded fp16 weights at the published architectures, on the first Vulkan device. The peer
runs once for each set of flags, and its time is the fastest warm step or decode that it reports
with any of them. Lamna's is the median of `lamna bench`. Build Lamna with its tests first.
"""

import argparse
import json
import os
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

BUILD = Path(os.environ.get("LAMNA_BUILD") or Path(__file__).parents[1] / "build")
MODELS = {"sd15": 512, "sdxl": 1024}
DIRECT = "--diffusion-conv-direct --vae-conv-direct"
FLAGS = ["--diffusion-fa", f"--fa {DIRECT}", DIRECT, ""]
MATRICES = {
    "on": {},
    "off": {
        "LAMNA_VULKAN_LIMITS": "matrix=0",
        "GGML_VK_DISABLE_COOPMAT": "1",
        "GGML_VK_DISABLE_COOPMAT2": "1",
    },
}

Times = dict[str, float]  # seconds, by case


def run(*command: object, matrices: str = "on") -> subprocess.CompletedProcess[str]:
    words, environment = list(map(str, command)), os.environ | MATRICES[matrices]
    result = subprocess.run(words, capture_output=True, errors="replace", env=environment)
    if result.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
    return result


def show(title: str, times: Times) -> None:
    figures = ", ".join(f"{case} {1e3 * seconds:.1f} ms" for case, seconds in times.items())
    print(f"- {title}: {figures}", flush=True)


def read_peer(log: str, model: str) -> Times:
    """After each step it gives the mean so far. A picture's first step also allocates."""
    sampling = log.partition("generating image: 2/")[2]  # the first built the pipelines
    rates = re.findall(r"(\d+)/\d+ - ([\d.]+)(s/it|it/s)", sampling)
    ends = [int(step) * float(rate) ** (1 if unit == "s/it" else -1) for step, rate, unit in rates]
    steps = [ends[i] - ends[i - 1] for i, (step, *_) in enumerate(rates) if step != "1"]
    decodes = [float(taken) for taken in re.findall(r"latent \d+ decoded, taking ([\d.]+)s", log)]
    if not steps or not decodes:
        sys.exit(f"the peer's output holds no times:\n{log[-2000:]}")
    return {f"{model}-step": min(steps)} | ({"vae-1024": min(decodes)} if model == "sdxl" else {})


def time_peer(peer: Path, folder: Path, model: str, flags: str, matrices: str) -> Times:
    # Given any VAE file, it takes SDXL's for one that is safe in fp16, and skips scaling each layer.
    no_vae = folder / "empty.safetensors"
    no_vae.write_bytes(struct.pack("<Q", 8) + b"{}".ljust(8))
    side = MODELS[model]
    result = run(
        *(peer, "-v", "-m", folder / f"{model}.safetensors", "--vae", no_vae, *flags.split()),
        *("-p", "a sailboat on a calm sea at dawn", "-n", "blurry", "--cfg-scale", 7.5),
        *("-W", side, "-H", side, "--sampling-method", "euler", "--steps", 3, "-b", 2),
        *("-o", folder / "picture.jpg"),
        matrices=matrices,
    )
    log = result.stdout + result.stderr
    device = re.search(r"ggml_vulkan: 0 = (.*?) \|.*matrix cores: (\w+)", log)
    if not device:
        sys.exit(f"{peer} found no Vulkan device; is it a Vulkan build?")
    times = read_peer(log, model)
    show(f"peer on {device[1]}, matrices {device[2]}, [{flags}]", times)
    return times


def time_lamna(models: list[str], matrices: str, runs: int) -> Times:
    cases = [f"{model}-step" for model in models] + ["vae-1024"] * ("sdxl" in models)
    command = [BUILD / "lamna", "bench", *cases, "--device", "vulkan", "--runs", runs, "--json"]
    report = json.loads(run(*command, matrices=matrices).stdout)
    times = {case["name"]: case["median_seconds"] for case in report["cases"]}
    show(f"Lamna on {report['name']}, matrices {matrices}", times)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("peer", type=Path, help="the sd-cli of a Vulkan build of stable-diffusion.cpp")
    option("--models", nargs="+", choices=MODELS, default=list(MODELS))
    option("--matrices", nargs="+", choices=MATRICES, default=list(MATRICES))
    option("--flags", action="append", help=f"one set for the peer; by default each of {FLAGS}")
    option("--runs", type=int, default=3, help="of Lamna's, each of ten steps or one decode")
    option("--weights", type=Path, help="a folder that keeps the checkpoints, of 9 GB, for reuse")
    arguments = parser.parse_args()
    for program in (arguments.peer, BUILD / "lamna", BUILD / "seeded_checkpoint"):
        if not program.is_file():
            parser.error(f"{program} is not there")

    rows = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.weights or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        for model in arguments.models:
            if not (path := folder / f"{model}.safetensors").exists():
                run(BUILD / "seeded_checkpoint", f"seeded:{model}", path)
        for matrices in arguments.matrices:
            lamnas = time_lamna(arguments.models, matrices, arguments.runs)
            theirs = [
                time_peer(arguments.peer.resolve(), folder, model, flags, matrices)
                for flags in arguments.flags or FLAGS
                for model in arguments.models
            ]
            for case, ours in lamnas.items():
                best = min(times[case] for times in theirs if case in times)
                rows.append(f"{case} | {matrices} | {1e3 * ours:.1f} | {1e3 * best:.0f}")
                rows[-1] += f" | {best / ours:.2f}"

    print("\n| Case | Matrices | Lamna ms | stable-diffusion.cpp ms | Lamna's lead |")
    print("|---|---|---:|---:|---:|", *(f"| {row} |" for row in rows), sep="\n")


if __name__ == "__main__":
    main()
