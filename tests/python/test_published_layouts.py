"""The names and shapes of real single-file checkpoints, against diffusers and the real configs.

Each tensor repeats one number of its own, which keeps the files tiny and shows where it ends up.
"""

import inspect
import itertools
import json

import diffusers
import pytest
import torch
import transformers
from diffusers.loaders import single_file_utils as converters

from containers import prefixed, write_torch

pytestmark = pytest.mark.slow

UNET, EMA = "model.diffusion_model.", "model_ema.diffusion_model"
V1 = {"cond_stage_model.transformer.text_model.": "CLIP-v1-SD"}
OLD_V1 = {"cond_stage_model.transformer.": "CLIP-v1-SD"}
V2, WD = ({"cond_stage_model.model.": name} for name in ("CLIP-v2-SD", "CLIP-v2-WD"))
XL = {
    "conditioner.embedders.0.transformer.text_model.": "CLIP-v1-SD",
    "conditioner.embedders.1.model.": "CLIP-XL-SD",
}
REFINER = {"conditioner.embedders.0.model.": "CLIP-XL-SD"}
LAYOUTS = {
    "1.5": ("v1-5", {UNET: "UNET-v1-SD"} | V1),
    "1.4 unpruned": ("v1-5", {UNET: "UNET-v1-SD", EMA: "UNET-v1-EMA"} | OLD_V1),
    "1.5 inpainting": ("inpainting", {UNET: "UNET-v1-Inpainting"} | V1),
    "2.1": ("2-1", {UNET: "UNET-v2-SD"} | V2),
    "2.0 inpainting": ("2-inpainting", {UNET: "UNET-v2-Inpainting"} | WD),
    "xl": ("xl-base-1.0", {UNET: "UNET-XL-SD"} | XL),
    "refiner": ("xl-refiner-1.0", {UNET: "UNET-XL-Refiner"} | REFINER),
}
# These do not enter the arithmetic, or say one thing in several ways.
UNUSED = {"sample_size", "force_upcast", "upcast_attention", "projection_dim"}
TEXT_KEYS = [
    "hidden_size",
    "hidden_act",
    "num_attention_heads",
    "num_hidden_layers",
    "layer_norm_eps",
]


def filled(published, lists):
    numbers, tensors = itertools.count(1.0), {}
    for prefix, name in lists.items():
        for line in (published / "tensors" / f"{name}.txt").read_text().splitlines():
            key, shape = line.split(" ")
            tensors[prefix + key] = torch.tensor(next(numbers)).expand(json.loads(shape))
    return tensors


def listed(tensors):
    return {name: [list(t.shape), t[(0,) * t.ndim].item()] for name, t in tensors.items()}


def arithmetic(kind, config):
    """The config with diffusers' defaults, and a list wherever a level may have its own value."""
    whole = {k: v.default for k, v in inspect.signature(kind.__init__).parameters.items()}
    whole = {key: config.get(key, default) for key, default in whole.items() if key not in UNUSED}
    whole = {
        key: list(value) if isinstance(value, tuple) else value for key, value in whole.items()
    }
    if kind is diffusers.UNet2DConditionModel:
        depths, kinds = whole["transformer_layers_per_block"], whole["down_block_types"]
        depths = depths if isinstance(depths, list) else [depths] * len(kinds)
        used = [depth for depth, name in zip(depths, kinds, strict=True) if "Attn" in name]
        whole["transformer_layers_per_block"] = [*used, depths[-1]]
    return whole


def published_configs(published, name):
    folder = published / "configs" / f"stable-diffusion-{name}"
    configs = {p.parent.name: json.loads(p.read_text()) for p in folder.glob("*/config.json")}
    if "refiner" in name:
        configs["text_encoder_2"] = configs.pop("text_encoder")
    return configs


def assert_configs_agree(ours, theirs):
    assert {part for part in ours if not part.startswith(("token", "sched"))} == theirs.keys()
    for part, kind in {
        "unet": diffusers.UNet2DConditionModel,
        "vae": diffusers.AutoencoderKL,
    }.items():
        assert arithmetic(kind, ours[part]["config"]) == arithmetic(kind, theirs[part])
    for part in theirs.keys() - {"unet", "vae"}:
        config = transformers.CLIPTextConfig(**ours[part]["config"])
        assert [getattr(config, key) for key in TEXT_KEYS] == [theirs[part][k] for k in TEXT_KEYS]


def shapes_of(part, config):
    with torch.device("meta"):
        if part == "unet":
            network = diffusers.UNet2DConditionModel.from_config(config)
        elif part == "vae":
            network = diffusers.AutoencoderKL.from_config(config)
        else:
            network = getattr(transformers, config["architectures"][0])(
                transformers.CLIPTextConfig(**config)
            )
    shapes = {name: list(tensor.shape) for name, tensor in network.state_dict().items()}
    return prefixed("text_model.", shapes) if "final_layer_norm.bias" in shapes else shapes


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_tensor_is_missing_left_over_or_misplaced(published, tool, tmp_path, layout):
    name, lists = LAYOUTS[layout]
    tensors = filled(published, lists | {"first_stage_model.": "VAE-v1-SD"})
    path = write_torch({"state_dict": tensors}, tmp_path / "a.ckpt")
    ema = EMA in lists
    ours = json.loads(tool("list_checkpoint", path, *["ema"] * ema).stdout)
    configs = published_configs(published, name)

    assert_configs_agree(ours, configs)
    for part, config in configs.items():
        found = {name: shape for name, (shape, _) in ours[part]["tensors"].items()}
        assert found == shapes_of(part, config), part
    unet = converters.convert_ldm_unet_checkpoint(dict(tensors), configs["unet"], extract_ema=ema)
    assert ours["unet"]["tensors"] == listed(unet)
    assert ours["vae"]["tensors"] == listed(
        converters.convert_ldm_vae_checkpoint(tensors, configs["vae"])
    )


def test_the_x4_upscalers_configs_are_found_from_its_shapes(published, tool, tmp_path):
    configs = published_configs(published, "x4-upscaler")
    tensors = {
        f"{part}.{name}": torch.zeros(()).expand(shape)
        for part, config in configs.items()
        for name, shape in shapes_of(part, config).items()
    }
    ours = json.loads(tool("list_checkpoint", write_torch(tensors, tmp_path / "a.ckpt")).stdout)
    assert_configs_agree(ours, configs)


@pytest.mark.parametrize(("spread", "prediction"), [(0.03, "epsilon"), (0.15, "v")])
def test_a_2x_file_shows_its_prediction_in_a_bias(published, lamna, tmp_path, spread, prediction):
    tensors = filled(published, LAYOUTS["2.1"][1])
    bias = UNET + "output_blocks.11.1.transformer_blocks.0.norm1.bias"
    tensors[bias] = spread * torch.randn(320, generator=torch.Generator().manual_seed(0))
    report = json.loads(lamna("inspect", write_torch(tensors, tmp_path / "a"), "--json").stdout)
    assert (report["family"], report["prediction"]) == ("SD 2.x", prediction)
    assert "has no VAE" in report["problem"]


@pytest.mark.parametrize(
    ("kind", "lists"),
    [
        ("controlnet", {"control_model.": "ControlNet-v1-SD"}),
        ("vae", {"": "VAE-v1-SD"}),
        ("text-encoder", {"": "CLIP-XL-SD"}),
        ("checkpoint", {EMA: "UNET-v1-EMA"}),
    ],
)
def test_what_is_not_a_whole_checkpoint_is_recognised(published, lamna, tmp_path, kind, lists):
    path = write_torch(filled(published, lists), tmp_path / "a")
    report = json.loads(lamna("inspect", path, "--json").stdout)
    assert report["kind"] == kind
    assert report.get("family") == ("SD 1.x" if kind in ("controlnet", "checkpoint") else None)


@pytest.mark.parametrize(
    ("family", "name"),
    [("sd15", "v1-5"), ("sd21", "2-1"), ("sdxl", "xl-base-1.0"), ("x4-upscaler", "x4-upscaler")],
)
def test_seeded_models_have_the_published_configs(published, tool, family, name):
    ours = json.loads(tool("list_checkpoint", f"seeded:{family}").stdout)
    assert_configs_agree(ours, published_configs(published, name))
    folder = published / "configs" / f"stable-diffusion-{name}"
    theirs = json.loads((folder / "scheduler/scheduler_config.json").read_text())
    kind = getattr(diffusers, theirs["_class_name"])
    assert ours["scheduler"]["config"]["_class_name"] == theirs["_class_name"]
    assert arithmetic(kind, ours["scheduler"]["config"]) == arithmetic(kind, theirs)
    for path in folder.glob("*/special_tokens_map.json"):
        pad = json.loads(path.read_text())["pad_token"]
        assert ours[path.parent.name]["config"]["pad_token"] == pad
