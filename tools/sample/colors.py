"""Fits the linear map from a VAE's latents to colours, which previews use, into lamna.json.

usage: colors.py FOLDER PICTURE...
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKL
from PIL import Image
from torch.nn import functional


def fit(folder: Path, paths: list[Path]) -> list[list[float]]:
    vae = AutoencoderKL.from_pretrained(folder / "vae").float()
    levels = np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths])
    pictures = torch.from_numpy(levels).permute(0, 3, 1, 2) / 127.5 - 1
    with torch.no_grad():
        latents = vae.encode(pictures).latent_dist.mean * vae.config.scaling_factor
    colors = functional.adaptive_avg_pool2d(pictures, latents.shape[2:]).movedim(1, -1)
    terms = functional.pad(latents.movedim(1, -1), (0, 1), value=1)
    rows = torch.linalg.lstsq(terms.flatten(0, 2), colors.flatten(0, 2)).solution
    return [[round(value, 4) for value in row] for row in rows.tolist()]


def main() -> None:
    parser = argparse.ArgumentParser(description="Fits the colours of a model's previews.")
    parser.add_argument("folder", type=Path, help="a diffusers folder with a lamna.json")
    parser.add_argument("pictures", type=Path, nargs="+", help="some that it drew, of one size")
    arguments = parser.parse_args()
    path = arguments.folder / "lamna.json"
    hints = json.loads(path.read_text(encoding="utf-8"))
    hints["latent_colors"] = fit(arguments.folder, arguments.pictures)
    path.write_text(json.dumps(hints, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
