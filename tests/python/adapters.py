"""Small files that change what a model draws."""

import numpy as np
from safetensors.numpy import load_file, save_file


def write_lora(model, path, seed=0):
    """A LoRA for the attention of a diffusers folder."""
    (unet,) = (model / "unet").glob("*.safetensors")
    generator, tensors = np.random.default_rng(seed), {}
    for name, weight in load_file(unet).items():
        if name.endswith("to_v.weight"):
            key = "lora_unet_" + name.removesuffix(".weight").replace(".", "_")
            for part, shape in [("down", (2, weight.shape[1])), ("up", (weight.shape[0], 2))]:
                tensors[f"{key}.lora_{part}.weight"] = generator.normal(0, 0.2, shape).astype("f")
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, path)


def write_inversion(path, width=64):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({"emb_params": np.random.default_rng(0).normal(0, 1, (2, width)).astype("f")}, path)
