"""Editing and enlarging from the command line."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from diffusion import levels_apart, load_pipeline
from editing import controlnet, enlarges, esrgan_weights, patch, photo, saved, spandrel_loads


@pytest.fixture
def draw(lamna, tmp_path):
    """Gives the picture, its record and the notices or, with a status, the message."""

    def draw(*flags, status=0):
        path = tmp_path / "out.png"
        usual = ["a fox", "--model", "sample", "--device", "cpu", "--steps", 2, "--seed", 1]
        result = lamna("generate", *usual, *flags, "-o", path, status=status)
        if status:
            return result.stderr
        with Image.open(path) as picture:
            return np.asarray(picture), json.loads(picture.text["lamna"]), result.stderr

    return draw


def test_a_picture_gives_its_size_whatever_way_it_is_stored(draw, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    photo().transpose(Image.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    pixels, record, _ = draw("--init", saved(photo(), tmp_path / "rgb.png"))
    assert pixels.shape == (48, 64, 3)
    assert record["strength"] == 0.8
    for path in (saved(photo().convert("RGBA"), tmp_path / "rgba.png"), tmp_path / "turned.png"):
        assert np.array_equal(draw("--init", path)[0], pixels)


def test_a_huge_picture_is_painted_at_the_models_size(draw, tmp_path):
    pixels, _, _ = draw("--init", saved(photo(2000, 125), tmp_path / "a.png"), "--width", 256)
    assert pixels.shape == (16, 256, 3)
    pixels, _, notices = draw(
        "--init", saved(photo(2400, 150), tmp_path / "a.png"), "--guidance", 1
    )
    assert pixels.shape == (64, 1024, 3)
    assert "painted smaller" in notices


def test_only_what_faint_strokes_mark_changes_at_any_size(draw, tmp_path):
    mask = Image.new("RGBA", (134, 102), (0, 0, 0, 0))
    mask.paste((255, 255, 255, 100), (40, 20, 90, 80))
    picture = photo(67, 51)
    pixels, record, notices = draw(
        "--init", saved(picture, tmp_path / "a.png"), "--mask", saved(mask, tmp_path / "b.png")
    )
    changed = (pixels != np.asarray(picture)).any(2)
    marked = np.asarray(patch(67, 51, (20, 10, 45, 40))) > 0
    assert not changed[~marked].any()
    assert changed[marked].mean() > 0.9
    assert "134x102, and was fitted" in notices
    assert (record["strength"], record["inpaint_area"]) == (1, "whole")


def test_an_edited_picture_is_made_again_from_its_record(draw, lamna, sample, tmp_path):
    controlnet(load_pipeline(sample), 3).save_pretrained(tmp_path / "models/controlnet/edges")
    picture = saved(photo(), tmp_path / "at 12:30.png")
    flags = ["--init", picture, "--outpaint", "8,0,11,0", "--resample", "box", "--strength", 0.5]
    plain = draw(*flags)[0]
    control = f"edges:{picture}:0.5:hint=canny:low=50:end=1:mode=prompt"
    pixels = draw(*flags, "--models", tmp_path / "models", "--control", control)[0]
    assert np.array_equal(pixels[:, 8:72], np.asarray(photo()))
    assert pixels.shape == plain.shape == (48, 83, 3)
    assert not np.array_equal(pixels, plain)

    again = tmp_path / "again.png"
    lamna("generate", "--settings", tmp_path / "out.png", "--device", "cpu", "-o", again)
    assert again.read_bytes() == (tmp_path / "out.png").read_bytes()


def test_a_hint_is_encoded_once_a_request(draw, root, tmp_path):
    control = f"{root}/tests/data/controlnet:{saved(photo(), tmp_path / 'a.png')}"
    draw("--control", control, "--dump", tmp_path / "dump")
    (plan,) = (tmp_path / "dump").glob("*-unet.*-plan.txt")
    request, step = plan.read_text().partition("\nrequest: ")[2].split("\nstep: ")
    assert request.count("controlnet_cond_embedding") >= 8
    assert "controlnet_cond_embedding" not in step
    assert "control.0.down_blocks" in step


def test_hires_fix_takes_the_strength_where_no_picture_does(draw):
    pixels, record, _ = draw("--size", "64x48", "--hires", 1.5, "--strength", 0.5)
    assert pixels.shape == (72, 96, 3)
    assert (record["width"], record["hires_strength"]) == (64, 0.5)
    assert "strength" not in record
    assert "no effect" in draw("--size", 64, "--strength", 0.5)[2]


def test_bad_flags_and_pictures(draw, root, tmp_path):
    huge = saved(Image.new("1", (8193, 8192)), tmp_path / "huge.png")
    long = saved(Image.new("1", (16385, 1), 1), tmp_path / "long.png")
    network = root / "tests/data/controlnet"
    good, cut = saved(photo(), tmp_path / "a.png"), tmp_path / "cut.png"
    cut.write_bytes(good.read_bytes()[:200])
    for flags, status, message in [
        (["--init", cut], 1, "cut.png"),
        (["--init", good, "--mask", tmp_path / "absent.png"], 1, "absent.png"),
        (["--init", good, "--mask", cut], 1, "cut.png: the PNG is damaged"),
        (["--control", f"{network}:{cut}"], 1, "cut.png: the PNG is damaged"),
        (["--init", huge], 1, "at most 67108864 pixels"),
        (["--control", f"{network}:{huge}"], 1, "at most 67108864 pixels"),
        (["--init", good, "--mask", long], 2, "the limit is 16384 a side"),
        (["--mask", good], 2, "--init"),
        (["--init", good, "--outpaint", "1,2"], 2, "--outpaint"),
        (["--control", "edges"], 2, "MODEL:IMAGE"),
        (["--control", f"edges:{good}:hint=sobel"], 2, "given|canny|scribble"),
        (["--control", f"edges:{good}"], 1, "no ControlNet of that name"),
    ]:
        assert message in draw(*flags, status=status)
    assert not (tmp_path / "out.png").exists()


@pytest.fixture
def upscale(lamna, tmp_path):
    def upscale(picture, model):
        source, path = saved(picture, tmp_path / "small.png"), tmp_path / "large.png"
        lamna("upscale", source, "--model", model, "--device", "cpu", "-o", path)
        return np.asarray(Image.open(path))

    return upscale


def test_each_generation_of_esrgan(upscale, tmp_path):
    weights, picture = esrgan_weights(), photo(37, 22)
    torch.save({"params_ema": weights, "params": esrgan_weights(2)}, tmp_path / "real.pth")
    network = spandrel_loads(tmp_path / "real.pth")
    torch.save(network.state_dict(), tmp_path / "first.pth")
    renames = {"conv_body": "trunk_conv", "body": "RRDB_trunk", "rdb": "RDB"}
    for old, new in (renames | {"conv_up": "upconv", "conv_hr": "HRconv"}).items():
        weights = {name.replace(old, new): tensor for name, tensor in weights.items()}
    save_file(weights, tmp_path / "second.safetensors")

    for name in ["real.pth", "first.pth", "second.safetensors"]:
        theirs = enlarges(spandrel_loads(tmp_path / name), picture)
        assert levels_apart(upscale(picture, tmp_path / name), theirs) <= 1, name


@pytest.mark.parametrize("size", [(1002, 10), (8, 530)])
def test_tiles_leave_no_seams(upscale, tmp_path, size):
    torch.save(esrgan_weights(2), tmp_path / "x2.pth")
    theirs = enlarges(spandrel_loads(tmp_path / "x2.pth"), photo(*size))
    assert levels_apart(upscale(photo(*size), tmp_path / "x2.pth"), theirs) <= 1


def test_upscale_says_what_it_lacks(lamna, sample, tmp_path):
    picture = saved(photo(), tmp_path / "a.png")
    assert "--model" in lamna("upscale", picture, status=2).stderr
    other = next((sample / "vae").glob("*.safetensors"))
    flags = ["--model", other, "-o", tmp_path / "b.png"]
    assert "not a plain ESRGAN" in lamna("upscale", picture, *flags, status=1).stderr
