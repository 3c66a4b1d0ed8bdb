"""What a job of `lamna serve` can be, and the routes that help to write one."""

import io
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image
from transformers import CLIPTokenizer

from diffusion import levels_apart
from editing import photo, saved
from serving import QUICK, CheckedServer, eventually, write_editing_models

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory, sample):
    top = tmp_path_factory.mktemp("jobs")
    shutil.copytree(sample, top / "models/twin")
    write_editing_models(top / "models", sample)
    flags = ["--models", top / "models", "--device", "cpu,cpu-sync"]
    with CheckedServer(top / "output", *flags) as running:
        yield running


def test_a_preview_looks_like_the_picture_to_come(server):
    settings = {"prompt": "a fox on blue", "seed": 1, "guidance_scale": 1}
    final = server.picture(server.draw(settings)).resize((32, 32), Image.BOX)
    job = server.submit(settings | {"steps": 200, "seed": [1] * 100, "batch_count": 100})
    eventually(lambda: server.ask(f"/api/jobs/{job}")["preview"] > 0)
    sketch = Image.open(io.BytesIO(server.ask(f"/api/jobs/{job}/preview")))
    server.cancel(job)
    assert np.corrcoef(np.ravel(sketch), np.ravel(final))[0, 1] > 0.8
    assert server.events(job)[-1]["preview"] == 0
    server.ask(f"/api/jobs/{job}/preview", status=404)


def test_each_device_has_a_worker(server):
    endless = QUICK | {"steps": 200, "batch_count": 100}
    first = server.submit(endless | {"device": "cpu"})
    waiting, second = server.submit(QUICK | {"device": "cpu://0"}), server.submit(endless)
    eventually(lambda: server.state(first) == server.state(second) == "running")
    assert server.ask(f"/api/jobs/{second}")["device"] == "cpu-sync://0"
    assert server.state(waiting) == "queued"
    assert [device["state"] for device in server.ask("/api/studio")["devices"]] == ["busy"] * 2
    for job in (first, second):
        server.cancel(job)
        server.events(job)
    assert server.events(waiting)[-1]["device"] == "cpu://0"


def test_a_precision_lasts_for_one_job(server, lamna, tmp_path):
    settings = QUICK | {"seed": 1, "device": "cpu"}
    before, half, after = (server.draw(settings | more) for more in ({}, {"precision": "fp16"}, {}))
    flags = ["--settings", server.output / half["pictures"][0]["file"], "--device", "cpu"]
    lamna("generate", *flags, "--precision", "fp16", "-o", tmp_path / "half.png")
    assert server.picture(half).tobytes() == Image.open(tmp_path / "half.png").tobytes()
    assert server.picture(before).tobytes() == server.picture(after).tobytes()
    assert server.picture(before).tobytes() != server.picture(half).tobytes()


def test_a_hint_is_what_its_controlnet_sees(server):
    picture = photo(64, 64)
    file = server.add_input(picture)
    hint = server.ask("/api/hints", {"image": file, "hint": "canny", "low": 30, "high": 90})["file"]
    edges = np.asarray(Image.open(io.BytesIO(server.ask(f"/api/pictures/{hint}"))))
    assert edges.any() and np.array_equal(edges[..., 1], cv2.Canny(np.asarray(picture), 30, 90))

    found, given, plain = (
        server.picture(server.draw(QUICK | {"seed": 1, "device": "cpu", "controls": controls}))
        for controls in ([f"fox_canny:{file}:hint=canny:low=30:high=90"], [f"fox_canny:{hint}"], [])
    )
    assert found.tobytes() == given.tobytes() != plain.tobytes()
    server.ask("/api/hints", {"image": file, "hint": "pose"}, 422)
    outside = saved(picture, server.output.parent / "outside.png")
    for way in (outside, "../outside.png", f"{file}:{outside}"):
        server.ask("/api/jobs", QUICK | {"controls": [f"fox_canny:{way}"]}, 404)


def test_a_picture_is_enlarged_and_keeps_its_settings(server):
    small = server.draw(QUICK)["pictures"][0]
    job = server.draw({"init_image": small["file"], "hires_upscaler": "RealESRGAN_x4plus"})
    assert server.picture(job).size == (256, 256)
    assert job["pictures"][0]["settings"]["seed"] == small["settings"]["seed"]

    settings = {"init_image": server.add_input(photo()), "hires_upscaler": "Lanczos"}
    larger = server.picture(server.draw(settings | {"hires_scale": 3}))
    assert (
        levels_apart(np.asarray(larger), np.asarray(photo().resize((192, 144), Image.LANCZOS))) <= 1
    )
    server.ask("/api/jobs", settings | {"hires_upscaler": "Latent"}, 422)
    server.ask("/api/jobs", settings | {"width": 8193}, 422)
    assert (
        "limit" in server.events(server.submit(settings | {"height": 8192}))[-1]["error"]["message"]
    )


def test_a_script(server):
    assert "blend" in [script["name"] for script in server.ask("/api/studio")["scripts"]]
    job = server.draw(QUICK | {"script": "blend", "script_options": ["to=a cat"]})
    assert job["pictures"][0]["settings"]["script"] == "blend"


def test_a_job_that_is_not_saved_leaves_nothing_behind(server):
    def draw(seed):
        settings = QUICK | {"seed": seed, "device": "cpu"}
        return server.events(server.ask("/api/jobs?save=false", settings, 202)["id"])[-1]

    first = draw(424242)
    pixels = server.picture(first).tobytes()
    assert first["pictures"][0]["file"] is None and not list(server.output.glob("*/*_424242.*"))
    assert pixels == server.picture(server.draw(first["settings"])).tobytes()
    for seed in range(9):
        draw(seed)
    server.ask(f"/api/jobs/{first['id']}", status=404)
    server.ask("/api/jobs?save=false", QUICK | {"batch_count": 9}, 422)


def test_tokens_are_counted(server, sample):
    tokenizer = CLIPTokenizer.from_pretrained(sample / "tokenizer")
    for prompt, words in [
        ("", ""),
        ("a (red:1.3) café <lora:ink:1>", "a red café"),
        ("a [cat:strange blue dog:0.5]", "a strange blue dog"),
        ("fox " * 80, "fox " * 80),
    ]:
        count = len(tokenizer(words).input_ids) - 2
        answer = server.ask("/api/tokens", {"prompt": prompt})
        assert answer == {"tokens": count, "chunks": 1 + count // 76}
    server.ask("/api/tokens", {}, 422)


def test_a_model_is_unloaded_and_its_defaults_are_known_all_the_same(server):
    def loaded():
        return [m["path"] for d in server.ask("/api/studio")["devices"] for m in d["models"]]

    settings = QUICK | {"model": "twin", "seed": 1, "device": "cpu"}
    pixels = server.picture(server.draw(settings)).tobytes()
    assert server.metric("device_memory_bytes") > 10e6
    assert server.ask("/api/unload", {"model": "twin"}) == {"unloaded": 1}
    eventually(lambda: not any(path.endswith("twin") for path in loaded()))
    assert server.ask("/api/defaults?model=twin")["width"] == 256
    server.ask("/api/unload", {})
    eventually(lambda: server.metric("device_memory_bytes") == 0)
    assert loaded() == [] and server.picture(server.draw(settings)).tobytes() == pixels
