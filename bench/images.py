#!/usr/bin/env python3
"""Times image operations on the CPU beside OpenCV, Pillow and PyTorch, and prints one table.

All get the frames of `lamna bench images`, and the same threads, of which Pillow uses one.
"""

import argparse
import os
import statistics
import timeit
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from compare import bench, print_row

WHOLE, HALF = (3840, 2160), (1920, 1080)
PEERS = ["OpenCV", "Pillow", "PyTorch"]

Picture = NDArray[Any]


class Trial(NamedTuple):
    bytes: float  # by which `lamna bench` divides
    peers: dict[str, Callable[[], object]]


def paint(width: int, height: int) -> Picture:
    """The squares and the grain of src/pipeline/bench_images.c."""
    powers = np.cumprod(np.full(height * width * 3, 1664525, np.uint32), dtype=np.uint32)
    states = powers + 1013904223 * (np.cumsum(powers, dtype=np.uint32) - powers + 1)
    y, x, _ = np.ogrid[:height, :width, :3]
    grain = (states >> 28).reshape(height, width, 3)
    return ((y // 64 * 89 + x // 64 * 57) % 224 + grain + 1).astype(np.uint8)


def make_trials() -> dict[str, Trial]:
    """OpenCV writes into arrays that it has had before, as Lamna does."""
    frame, small = paint(*WHOLE), paint(*HALF)
    whole, half, edges = frame.copy(), small.copy(), frame[..., 0].copy()
    image, tensor = Image.fromarray(frame), torch.from_numpy(frame)[None].permute(0, 3, 1, 2)
    size = frame.nbytes

    def affine(matrix: list[float], border: int, unread: float) -> Trial:
        rows, flags = np.reshape(matrix, (2, 3)), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        work = {"OpenCV": lambda: cv2.warpAffine(frame, rows, WHOLE, whole, flags, border)}
        return Trial(size * (2 - unread), dict(work))

    def resampled(resample: Image.Resampling, **others: Callable[[], object]) -> Trial:
        return Trial(size * 1.25, {"Pillow": lambda: image.resize(HALF, resample), **others})

    def canny(high: int) -> Trial:
        return Trial(size * 4 / 3, {"OpenCV": lambda: cv2.Canny(frame, 100, high, edges)})

    def interpolate() -> torch.Tensor:
        return torch.nn.functional.interpolate(tensor, HALF[::-1], mode="bilinear", antialias=True)

    return {
        "shrink": Trial(size * 1.25, {"OpenCV": lambda: cv2.resize(frame, HALF, half)}),
        "enlarge": Trial(size * 1.25, {"OpenCV": lambda: cv2.resize(small, WHOLE, whole)}),
        "affine": affine([0.99, 0, 10.3, 0, 0.99, 7.7], cv2.BORDER_CONSTANT, 0.02),
        "affine_turned": affine(
            [0.985, -0.174, 217, 0.174, 0.985, -317], cv2.BORDER_REPLICATE, 0.09
        ),
        "bilinear": resampled(Image.Resampling.BILINEAR, PyTorch=interpolate),
        "lanczos": resampled(Image.Resampling.LANCZOS),
        "blur": Trial(size * 2, {"OpenCV": lambda: cv2.GaussianBlur(frame, (7, 7), 1, whole)}),
        "canny": canny(200),
        "canny_faint": canny(300),
    }


def milliseconds(work: Callable[[], object], runs: int) -> str:
    return f"{1e3 * statistics.median(timeit.repeat(work, number=1, repeat=runs + 1)[1:]):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=21, help="warm runs to take each median of")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    given = parser.parse_args()
    cv2.setNumThreads(given.threads)
    torch.set_num_threads(given.threads)

    (rates,) = bench(["images"], "cpu", given.runs, OMP_NUM_THREADS=str(given.threads))["cases"]
    print_row(["Milliseconds", "Lamna", *PEERS])
    print_row(["---", *["---:"] * (1 + len(PEERS))])
    for name, trial in make_trials().items():
        ours = 1e3 * trial.bytes / rates[f"{name}_bytes_per_second"]
        theirs = {peer: milliseconds(work, given.runs) for peer, work in trial.peers.items()}
        print_row([name, f"{ours:.1f}", *(theirs.get(peer, "") for peer in PEERS)])


if __name__ == "__main__":
    main()
