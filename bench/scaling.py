#!/usr/bin/env python3
"""Shows how a step's time and memory grow with the picture and the batch, on seeded weights."""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from compare import PROGRAM, print_row

SHAPES = [(512, 1), (1024, 1), (2048, 1), (512, 2), (512, 4), (512, 8)]  # side, batch


class Cost(NamedTuple):
    seconds: float
    flop: float
    arena: float  # bytes


def measure(model: str, device: str, steps: int, side: int, batch: int) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as folder:
        flags = {"model": model, "device": device, "steps": steps, "size": f"{side}x{side}"}
        flags |= {"batch-size": batch, "guidance": 1, "scheduler": "Euler", "dump": folder}
        command = [str(PROGRAM), "generate", "a sailboat", "--json", "-o", f"{folder}/pictures/"]
        command += [word for name, value in flags.items() for word in (f"--{name}", str(value))]
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        seconds = json.loads(result.stdout)["seconds"]

        def cost(network: str, taken: float) -> Cost:
            plan = next(Path(folder).glob(f"*-{network}.*-plan.txt")).read_text()
            arena, flop = re.findall(r"(?s)arena (\d+).*\nstep: \d+ dispatches, (\d+)", plan)[0]
            return Cost(taken, float(flop), float(arena))

        step = cost("unet", seconds["denoise"] / steps)
        return {"step": step, "decode": cost("vae", seconds["decode"] / batch)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="seeded:sd15")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=1, help="to average over; 20 suits a GPU")
    given = parser.parse_args()

    print_row(["Size", "Batch", "Step ms", "TFLOP/s", "Arena MB", "Decode ms", "TFLOP/s"])
    print_row(["---", *["---:"] * 6])
    for side, batch in SHAPES:
        step, decode = measure(given.model, given.device, given.steps, side, batch).values()
        figures = [1e3 * step.seconds, step.flop / step.seconds / 1e12, step.arena / 1e6]
        figures += [1e3 * decode.seconds, decode.flop / decode.seconds / 1e12]
        print_row([f"{side}²", str(batch), *(f"{figure:.4g}" for figure in figures)])


if __name__ == "__main__":
    main()
