"""Lua scripts: their stages against the plain pipeline, their tensors against NumPy and Pillow,
and what they are kept from."""

import json

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from diffusion import SMALL, lamna_draws, levels_apart, make_pipeline, save
from editing import EDIT, controlnet, enlarges, esrgan_weights, patch, photo, saved, spandrel_loads
from serving import QUICK, Server, eventually

SMALLEST = {"model": "sample", "prompt": "a fox", "width": 64, "height": 48, "steps": 2}
STAGES = "return decode(denoise { text = encode(job.prompt) })"


@pytest.fixture
def script(tmp_path):
    def write(source):
        path = tmp_path / str(len(list(tmp_path.iterdir()))) / "own.lua"
        path.parent.mkdir()
        path.write_bytes(source if isinstance(source, bytes) else source.encode())
        return {"script": path}

    return write


@pytest.fixture
def init(tmp_path):
    return {"init": saved(photo(), tmp_path / "photo.png")}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sd15", "sdxl"])
def test_the_stages_give_the_bytes_of_the_plain_pipeline(script, init, tmp_path, device, name):
    pipeline = make_pipeline(SMALL[name])
    controlnet(pipeline, 20).save_pretrained(tmp_path / "control")
    job = EDIT | {"model": save(pipeline, tmp_path / "model"), "steps": 3, "batch": 2}
    control = {"model": tmp_path / "control", "image": init["init"], "hint": 1, "end": 0.7}
    masked = init | {"mask": saved(patch(), tmp_path / "mask.png"), "mask_blur": 2, "area": 1}
    larger = "width = 96, height = 72, strength = job.hires_strength"
    cases = [
        ({"scheduler": "Euler a", "prompt": "a (fox:1.3), " * 30}, STAGES),
        ({"guidance": 1}, "return generate { text = encode(nil, { guidance = 1 }) }"),
        ({"prompt": "a [fox:cat:0.5]", "controls": [control]}, "return decode(denoise())"),
        (masked | {"outpaint": [8, 0, 0, 0]}, "return generate()"),
        (init | {"batch": 1}, "return decode(denoise { latent = encode(job.init) })"),
        ({"hires": 1.5}, f"return generate {{ latent = denoise {{ hires_scale = 0 }}, {larger} }}"),
        (
            {"hires": 1.5, "upscaler": "resample"},
            f"return generate {{ init = generate {{ hires_scale = 0 }}, {larger} }}",
        ),
    ]
    jobs = [job | change | extra for change, source in cases for extra in ({}, script(source))]
    outcomes = lamna_draws(jobs, device, "fp32" if device == "cpu" else "fp16")
    for case, plain, scripted in zip(cases, outcomes[::2], outcomes[1::2], strict=True):
        assert levels_apart(scripted.pixels, plain.pixels) == 0, case
    assert (outcomes[1].preparations, outcomes[1].loads) == (0, 0)


def test_a_script_keeps_within_the_memory_limit(script):
    (plain,) = lamna_draws([SMALLEST])
    limit = plain.peak_bytes * 9 // 10
    source = "return decode(denoise { text = encode() * 1 } + 0):blur { sigma = 0 }"
    (scripted,) = lamna_draws([SMALLEST | script(source) | {"memory_limit": limit}])
    assert np.array_equal(scripted.pixels, plain.pixels)
    assert scripted.peak_bytes <= limit


def test_the_manuals_script_runs(script, root):
    source = (root / "docs/scripts.md").read_text().split("```lua")[1].partition("```")[0]
    plain, both = lamna_draws([SMALLEST, SMALLEST | script(source)])
    assert np.array_equal(both.pixels[:, :, :64], plain.pixels)
    assert both.shape[1:] == [48, 128, 3]


def test_each_picture_of_a_batch_is_repainted_from_its_own(script, init, tmp_path):
    mask = {"mask": saved(patch(), tmp_path / "mask.png")}
    both = """local two = job.init:join(255 - job.init, 1)
              return generate { init = two, mask = job.mask }"""
    inverse = saved(Image.fromarray(255 - np.asarray(photo())), tmp_path / "inverse.png")
    job = SMALLEST | init | mask
    batch, *alone = lamna_draws([job | script(both), job, job | {"init": inverse, "seed": 1}])
    assert levels_apart(batch.pixels, np.concatenate([o.pixels for o in alone])) <= 1


def test_tensors_compute_what_numpy_pillow_and_opencv_do(script, init, tmp_path, device):
    torch.save(esrgan_weights(), tmp_path / "x4.pth")
    x = np.asarray(photo())
    floats = x.astype(np.float32)
    pasted = x.copy()
    pasted[40:, :7] = x[5:13, 13:20]
    white = np.full_like(x, 255)
    cases = {
        "x:resize { width = 33, height = 50 }": (photo().resize((33, 50), Image.LANCZOS), 1),
        "x:canny { low = 50 } * tensor({ 1, 1, 1 })": (np.dstack([cv2.Canny(x, 50, 200)] * 3), 0),
        "(300 - x * 1.5):min(200) / 2": (np.minimum(300 - floats * 1.5, 200).clip(0) / 2, 0),
        "x:mix(x:sum() / 4, 0.25)": (0.75 * floats + floats.sum(2, keepdims=True) / 16, 0),
        "x:permute(1, 3, 2, 4):slice(2, 3, 30)": (x.transpose(1, 0, 2)[2:32], 0),
        "x:crop(50, 3, 20, 30)": (np.pad(x, [(0, 0), (0, 6), (0, 0)], "edge")[3:33, 50:], 0),
        "x:paste(x:crop(10, 5, 10, 10), -3, 40)": (pasted, 0),
        "grid { x, 255 - x, x }": (np.vstack([np.hstack([x, 255 - x]), np.hstack([x, white])]), 0),
        "x - x:slice(2, 1, 1):numbers()[3] + 100": ((floats - x[0, 0, 2] + 100).clip(0, 255), 0),
        "upscale(x)": (enlarges(spandrel_loads(tmp_path / "x4.pth"), photo()), 1),
    }
    job = SMALLEST | init | {"upscaler": tmp_path / "x4.pth"}
    jobs = [job | script(f"local x = job.init return {source}") for source in cases]
    for source, outcome in zip(cases, lamna_draws(jobs, device), strict=True):
        theirs, apart = cases[source]
        theirs = np.asarray(theirs, float).round()
        assert outcome.pixels[0].shape == theirs.shape, source
        assert np.abs(outcome.pixels[0] - theirs).max() <= apart, source


ERRORS = [
    ("local a = = 1", "unexpected symbol"),
    ("local a = nil + 1", "arithmetic on a nil value"),
    ("error('my own \\27[2J words')", "my own ?[2J words"),
    ("error({})", "without a text"),
    ("return generate { step = 3 }", 'no setting "step"'),
    ("return generate { steps = 'many' }", "steps must be a number"),
    ("return generate { steps = 0 }", "steps must be from 1"),
    ("return generate { width = 2^40 }", "whole number below"),
    ("return generate { scheduler = 'nonesuch' }", "nonesuch"),
    ("return generate { hires_upscaler = '/etc/hostname' }", "not one of latent, resample"),
    ("return generate { refiner = 'sample' }", "--refiner"),
    ("return generate { controls = { { weight = 1 } } }", "--control"),
    ("return generate { text = tensor { 1 } }", "not what encode gives"),
    ("return generate { text = encode('a', { guidance = 1 }) }", "without guidance"),
    ("return generate { init = denoise() }", "decode a latent first"),
    ("return encode('a [fox:cat:0.5]')", "changes between steps"),
    ("return decode(job.init)", "[count, height, width, 4]"),
    ("return decode(denoise() / 0)", "not finite"),
    ("return upscale(job.init)", "--hires-upscaler"),
    ("return job.init:resize(8, 8)", "must be a tensor"),
    ("return job.init:blur { radius = 2 }", "only: sigma"),
    ("return job.init:sharpen()", 'no "sharpen"'),
    ("return job.init + tensor { 1, 2 }", "broadcast"),
    ("return job.init:slice(2, 40, 10)", "within its axis"),
    ("return job.init:crop(0, 0, -1, 4)", "-1"),
    ("return grid { job.init, job.init:crop(0, 0, 8, 8) }", "[1, 8, 8, 3]"),
    ("return option('size')", "--script-option size=VALUE"),
    ("local t = {} for i = 1, math.huge do t[i] = i end", "limit of 64 MiB"),
    ("local s = 'x' while true do s = s .. s end", "limit of 64 MiB"),
    ("local t = {} for i = 1, math.huge do t[i] = tensor { i } end", "4096 at once"),
    ("return tensor({ 0 }, 16384, 16384, 3)", "limit of 2 GiB"),
    ("local function f() return 1 + f() end f()", "limit of 64 MiB"),
    ("local s = ('a'):rep(500):find(('.-'):rep(20) .. 'b')", "could take too long"),
    ("local s = (''):rep(math.maxinteger)", "too many repeats"),
    ("table.move({}, 1, 1 << 60, 2)", "too many items"),
]


def test_an_error_gives_its_line_and_leaves_the_session_usable(script, init):
    job = SMALLEST | init
    faults = [job | script(f"-- two lines\n\n{source}") for source, _ in ERRORS]
    before, *outcomes, after = lamna_draws([job, *faults, job | script("return generate()")])
    for (source, words), outcome in zip(ERRORS, outcomes, strict=True):
        assert outcome.error.startswith("own.lua:3: "), (source, outcome.error)
        assert words in outcome.error, source
    assert np.array_equal(after.pixels, before.pixels)


def test_what_is_no_script_or_gives_no_picture(script):
    cases = {
        b"\x1bLuaT\x00\x19\x93\r\n\x1a\n": "compiled Lua",
        b"\xef\xbb\xbf\x1bLuaT": "binary chunk",
        b"-- caf\xe9": "UTF-8",
        b"": "no picture",
        b"return 1": "must be a tensor",
        b"return tensor({ 0 }, 257, 1, 1, 3)": "at most 256",
    }
    outcomes = lamna_draws([SMALLEST | script(source) for source in cases])
    for words, outcome in zip(cases.values(), outcomes, strict=True):
        assert words in outcome.error


def test_a_script_sees_only_what_is_listed(script):
    source = """for name in pairs(_ENV) do print(name) end
                assert(not string.dump and not ('').dump)
                return tensor({ 0 }, 1, 1, 1, 3)"""
    (outcome,) = lamna_draws([SMALLEST | script(source)])
    lua = "_VERSION assert error ipairs math next pairs pcall print select string table tonumber"
    own = "tostring type utf8 decode denoise encode generate grid job option tensor upscale"
    assert outcome.error is None
    assert {n for n in outcome.notices if " " not in n} == {*lua.split(), *own.split()}


def test_dead_tensors_give_their_memory_back(script, init):
    source = "for i = 1, 5000 do tensor { i } end return job.init"
    kept = "local x = job.init:resize { width = 1024, height = 1024 } return generate { steps = 0 }"
    jobs = [SMALLEST | init | script(s) for s in (kept, source, kept)]
    first, churned, again = lamna_draws(jobs)
    assert np.array_equal(churned.pixels[0], np.asarray(photo()))
    assert first.device_bytes == again.device_bytes < first.peak_bytes - 1024 * 1024 * 3 / 2


def test_the_blend_ends_in_each_prompts_own_picture():
    options = "to=a panda\ncount=3\nsheet="
    job = SMALLEST | {"width": 128, "height": 128}
    blend = job | {"script": "blend", "options": options + "false"}
    fox, panda, each, sheet = lamna_draws(
        [job, job | {"prompt": "a panda"}, blend, blend | {"options": options + "true"}]
    )
    assert np.array_equal(each.pixels[::2], np.concatenate([fox.pixels, panda.pixels]))
    assert min(levels_apart(each.pixels[1], end) for end in each.pixels[::2]) > 10
    assert np.array_equal(sheet.pixels[0], np.hstack(each.pixels))


def test_tiles_cover_the_picture_and_fade_into_each_other(init, tmp_path):
    job = SMALLEST | {"steps": 4, "height": 64, "strength": 0.3}
    large = photo().resize((112, 84), Image.LANCZOS)
    corners = [(0, 0), (48, 0), (0, 20), (48, 20)]
    crops = [large.crop((x, y, x + 64, y + 64)) for x, y in corners]
    tiled, *tiles = lamna_draws(
        [job | init | {"script": "tiles", "options": "scale=1.75\noverlap=16"}]
        + [job | {"init": saved(crop, tmp_path / f"{i}.png")} for i, crop in enumerate(crops)]
    )
    ramp, theirs = np.minimum(np.arange(1, 65) / 17, 1), np.zeros((84, 112, 3))
    for (x, y), tile in zip(corners, tiles, strict=True):
        share = np.outer(ramp if y else np.ones(64), ramp if x else np.ones(64))[..., None]
        under = theirs[y : y + 64, x : x + 64]
        under += (tile.pixels[0] - under) * share
    assert levels_apart(tiled.pixels[0], theirs.round().astype(np.uint8)) <= 1


def test_the_examples_refuse_options_out_of_range(tmp_path):
    wide = {"init": saved(photo(2000, 8), tmp_path / "wide.png")}
    cases = [
        ("blend", "to=a cat\ncount=65", "from 2 to 64"),
        ("blend", "count=3", "--script-option to=VALUE"),
        ("blend", "to=a cat\nsheet=maybe", "not true or false"),
        ("tiles", "scale=100", "from 1 to 8"),
        ("tiles", "scale=5", "over 8192 pixels"),
        ("tiles", "scale", 'the option "scale" is not NAME=VALUE'),
    ]
    jobs = [SMALLEST | wide | {"script": name, "options": text} for name, text, _ in cases]
    for (name, _, words), outcome in zip(cases, lamna_draws(jobs), strict=True):
        assert outcome.error.startswith(f"{name}:")
        assert words in outcome.error


def test_a_scripts_picture_is_made_again_from_its_record(lamna, tmp_path):
    (tmp_path / "models/scripts").mkdir(parents=True)
    (tmp_path / "models/scripts/twice.lua").write_text(
        """local first = generate { seed = math.random(1000), scheduler = "DDIM" }
           return first, generate { init = first:resize { width = option("width", 8), height = 32 } }
        """,
        encoding="utf-16",
    )
    flags = ["--model", "sample", "--size", 64, "--steps", 2, "--strength", 0.5, "--device", "cpu"]
    flags += ["--script-option", "width=40", "--script-option", "hight=1", "--json"]
    made = lamna("generate", "a fox", "--script", "twice", *flags, cwd=tmp_path)
    images = json.loads(made.stdout)["images"]
    assert [(image["width"], image["height"]) for image in images] == [(64, 64), (40, 32)]
    assert "no use for the option hight" in made.stderr
    for image in images:
        path, again = tmp_path / image["path"], tmp_path / f"{image['width']}.png"
        lamna("generate", "--settings", path, "--device", "cpu", "-o", again)
        assert again.read_bytes() == path.read_bytes()

    absent = lamna("generate", "a fox", "--script", "thrice", *flags, cwd=tmp_path, status=1)
    assert "no script of that name" in absent.stderr
    flags += ["--script-option", "width=wide"]
    wrong = lamna("generate", "a fox", "--script", "twice", *flags, cwd=tmp_path, status=2)
    assert 'twice.lua:2: the option width is "wide", not a number' in wrong.stderr


def test_the_studio_runs_and_cancels_only_its_own_scripts(tmp_path):
    (tmp_path / "models/scripts").mkdir(parents=True)
    (tmp_path / "models/scripts/endless.lua").write_text("print('begun') while true do end")
    (tmp_path / "private.lua").write_text("return generate()")
    with Server(tmp_path / "output", "--models", tmp_path / "models") as server:
        names = [script["name"] for script in server.ask("/api/studio")["scripts"]]
        assert names == ["scripts/endless.lua", "blend", "tiles"]
        server.ask("/api/jobs", QUICK | {"script": str(tmp_path / "private.lua")}, 404)

        endless = server.submit(QUICK | {"script": "endless"})
        eventually(lambda: "begun" in server.ask(f"/api/jobs/{endless}")["notices"])
        server.cancel(endless)
        assert server.events(endless)[-1]["state"] == "cancelled"
        options = ["to=a panda", "count=2", "sheet=false"]
        job = server.draw(QUICK | {"script": "blend", "script_options": options})
        assert [p["settings"]["script_options"] for p in job["pictures"]] == [options] * 2
