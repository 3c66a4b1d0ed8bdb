"""Each way of editing does its job on the sample model, and on the small networks in tests/data.

Agreement with diffusers is test_editing.py's matter. Here the measure is what the sample itself
draws for a prompt: it has memorised its subjects, so a right picture is near that one.
"""

import shutil

import numpy as np
import pytest
from PIL import Image

from diffusion import lamna_draws, psnr
from editing import patch, saved

pytestmark = pytest.mark.slow

SAMPLE = {"model": "sample", "seed": 1, "steps": 4}
ALIKE, UNLIKE = 24, 18  # dB


@pytest.fixture(scope="module")
def drawn():
    names = ["fox", "panda", "strawberry"]
    outcomes = lamna_draws([SAMPLE | {"prompt": f"a {name} on blue"} for name in names])
    return {name: outcome.pixels[0] for name, outcome in zip(names, outcomes, strict=True)}


@pytest.fixture
def file(tmp_path):
    def write(picture):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.png"
        return saved(Image.fromarray(np.asarray(picture)), path)

    return write


def pictures(*jobs):
    return [outcome.pixels[0] for outcome in lamna_draws([SAMPLE | job for job in jobs])]


def resized(pixels, side, resample=Image.BICUBIC):
    return np.asarray(Image.fromarray(pixels).resize((side, side), resample))


def test_image_to_image_changes_the_subject_and_keeps_the_ground(drawn, file):
    job = {"prompt": "a panda", "init": file(drawn["fox"]), "strength": 0.75, "steps": 6}
    edited, unaided = pictures(job, job | {"init": None})
    assert psnr(edited, drawn["panda"]) > ALIKE > UNLIKE > psnr(unaided, drawn["panda"])


def test_masks_take_the_prompt_and_margins_continue_the_picture(drawn, file):
    fox = drawn["fox"]
    half = {"prompt": "a panda on blue", "init": file(fox), "strength": 1}
    half |= {"mask": file(patch(256, 256, (128, 0, 256, 256))), "area": 1}
    corner = {"mask": file(patch(256, 256, (160, 0, 256, 96))), "area": 2}
    halved, through_hires, cornered, widened = pictures(
        half,
        half | {"width": 128, "height": 128, "hires": 2, "hires_steps": 8},
        half | corner | {"prompt": "a strawberry on blue"},
        {"prompt": "a fox", "init": file(fox[:, :144]), "outpaint": [0, 0, 112, 0], "strength": 1},
    )
    for picture in (halved, through_hires):
        assert np.array_equal(picture[:, :128], fox[:, :128])
        assert psnr(picture[:, 136:], drawn["panda"][:, 136:]) > ALIKE
    assert psnr(cornered[:96, 160:], resized(drawn["strawberry"], 96)) > ALIKE
    assert psnr(widened[:, 144:], fox[:, 144:]) > ALIKE > UNLIKE > psnr(fox, drawn["panda"])


def test_hires_fix_mends_what_is_drawn_too_small(drawn):
    job = {"prompt": "a fox on blue", "width": 128, "height": 128}
    small, large = pictures(job, job | {"hires": 2, "hires_steps": 8})
    assert psnr(large, drawn["fox"]) > ALIKE > UNLIKE > psnr(resized(small, 256), drawn["fox"])


def test_an_esrgan_is_sharper_than_lanczos(drawn, file, lamna, root, tmp_path):
    for picture in drawn.values():
        small, path = resized(picture, 64), tmp_path / "large.png"
        flags = ["--model", root / "tests/data/esrgan.safetensors", "--device", "cpu", "-o", path]
        lamna("upscale", file(small), *flags)
        ours = psnr(np.asarray(Image.open(path)), picture)
        assert ours > psnr(resized(small, 256, Image.LANCZOS), picture) + 2


def test_a_controlnet_draws_what_the_edges_show(drawn, file, root):
    control = {"model": root / "tests/data/controlnet", "hint": 1}
    jobs = [
        {"prompt": "on blue", "controls": [control | {"image": file(p)}]} for p in drawn.values()
    ]
    unaided, *steered = pictures({"prompt": "on blue"}, *jobs)
    for picture, wanted in zip(steered, drawn.values(), strict=True):
        assert max(drawn.values(), key=lambda other: psnr(picture, other)) is wanted
        assert psnr(picture, wanted) > psnr(unaided, wanted) + 6


def test_the_diffusion_upscaler_restores_the_picture(drawn, file, root, sample, tmp_path_factory):
    model = shutil.copytree(root / "tests/data/upscaler", tmp_path_factory.mktemp("x") / "model")
    for part in ("vae", "text_encoder", "tokenizer", "scheduler"):
        (model / part).symlink_to(sample / part)
    smalls = [resized(picture, 32) for picture in drawn.values()]
    job = {"model": model, "prompt": "", "guidance": 1, "width": 256, "height": 256}
    larges = pictures(*(job | {"init": file(small), "noise_level": 0} for small in smalls))
    for large, small, wanted in zip(larges, smalls, drawn.values(), strict=True):
        assert psnr(large, wanted) > psnr(resized(small, 256, Image.LANCZOS), wanted) + 2
