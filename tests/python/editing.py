"""Pictures and seeded networks for the tests of editing, and diffusers' pipelines for each mode."""

import inspect
import sys
from unittest import mock

import diffusers
import numpy as np
import torch
from PIL import Image

from diffusion import JOB, SMALL, autoencoder, diffusers_draws, make_pipeline, seeded

EDIT = JOB | {"width": 64, "height": 48, "steps": 5}


def photo(width=64, height=48, seed=0):
    """Smooth colours with a few hard edges."""
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(0, 256, (5, 6, 3), np.uint8))
    pixels = np.array(coarse.resize((width, height), Image.BICUBIC))
    pixels[height // 4 : height // 2, width // 5 : width // 2] //= 4
    return Image.fromarray(pixels)


def patch(width=64, height=48, box=(19, 10, 45, 37)):
    mask = Image.new("L", (width, height))
    mask.paste(255, box)
    return mask


def saved(image, path):
    image.save(path)
    return path


def edits(pipeline, mode, job, scheduler=None, parts=None, **more):
    """The job's pictures from diffusers' pipeline for a mode, such as "Img2Img"."""
    family = "XL" if hasattr(pipeline, "text_encoder_2") else ""
    kind = getattr(diffusers, f"StableDiffusion{family}{mode}Pipeline")
    parts = pipeline.components | {"scheduler": scheduler or pipeline.scheduler} | (parts or {})
    quiet = {"requires_safety_checker": False, "add_watermarker": False}
    known = inspect.signature(kind.__init__).parameters
    made = kind(**{name: part for name, part in (quiet | parts).items() if name in known})
    return diffusers_draws(made, job, **more)


def controlnet(pipeline, seed):
    def make():
        config = dict(pipeline.unet.config) | {"in_channels": 4}
        return diffusers.ControlNetModel.from_config(
            config, conditioning_embedding_out_channels=[4, 8, 8, 16]
        )

    return seeded(make, seed)


def x4_upscaler():
    unet = {"in_channels": 7, "num_class_embeds": 400, "only_cross_attention": [True, True, False]}
    vae = autoencoder([16, 16, 32], scaling_factor=0.08333)
    parts = make_pipeline(SMALL["sd21"].but(unet=unet, vae=vae)).components
    parts = {name: part for name, part in parts.items() if part is not None}
    return diffusers.StableDiffusionUpscalePipeline(
        **parts, low_res_scheduler=diffusers.DDPMScheduler()
    )


def esrgan_weights(fold=1, width=16):
    """A Real-ESRGAN of one block, under BasicSR's names, whose pictures are neither flat nor burnt."""
    layers = {"conv_first": (width, 3 * fold * fold)}
    for dense in (1, 2, 3):
        for i in range(5):
            layers[f"body.0.rdb{dense}.conv{i + 1}"] = (32 if i < 4 else width, width + 32 * i)
    layers |= {f"conv_{name}": (width, width) for name in ("body", "up1", "up2", "hr")}
    layers["conv_last"] = (3, width)

    generator, weights = torch.Generator().manual_seed(fold), {}
    for name, shape in layers.items():
        values = torch.randn(*shape, 3, 3, generator=generator)
        weights[name + ".weight"] = values / (9 * shape[1]) ** 0.5
        weights[name + ".bias"] = 0.1 * torch.randn(shape[0], generator=generator)
    weights["conv_last.weight"] *= 0.5
    weights["conv_last.bias"] += 0.5
    return weights


def spandrel_loads(path):
    absent = ["torchvision", "torchvision.transforms", "torchvision.transforms.functional"]
    sys.modules.update(dict.fromkeys(absent, mock.MagicMock()))
    try:
        import spandrel
    finally:
        for name in absent:
            del sys.modules[name]
    return spandrel.ModelLoader().load_from_file(path).model.eval()


@torch.no_grad()
def enlarges(network, image):
    x = torch.from_numpy(np.array(image)).permute(2, 0, 1)[None] / 255
    return (network(x)[0].permute(1, 2, 0) * 255).clamp(0, 255).round().byte().numpy()
