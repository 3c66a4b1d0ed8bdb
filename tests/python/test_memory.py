"""Jobs within a memory limit: one network at a time, streamed weights, and a tiled VAE."""

import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from diffusion import JOB, SMALL, diffusers_draws, lamna_draws, levels_apart, make_pipeline, save
from editing import controlnet, edits, patch, photo, saved
from test_lora import as_kohya, train, written

pytestmark = pytest.mark.slow


def test_networks_that_take_turns_give_the_same_bytes(tmp_path, device):
    pipeline = make_pipeline(SMALL["sdxl"])
    controlnet(pipeline, 1).save_pretrained(tmp_path / "control")
    job = JOB | {"model": save(pipeline, tmp_path / "model")}
    picture = saved(photo(64, 64), tmp_path / "a.png")
    edit = {"init": picture, "mask": saved(patch(64, 64), tmp_path / "b.png")}
    jobs = [
        job | {"prompt": "a [fox:cat:0.5]"},
        job | edit | {"controls": [{"model": tmp_path / "control", "image": picture}]},
        job | {"hires": 1.25, "upscaler": "resample", "refiner": job["model"], "steps": 5},
    ]
    together = lamna_draws(jobs, device)
    in_turn = lamna_draws([jobs[0] | {"ondemand": True}, *jobs[1:]], device)
    for ours, theirs in zip(in_turn, together, strict=True):
        assert np.array_equal(ours.pixels, theirs.pixels)
        assert ours.peak_bytes < theirs.peak_bytes
        assert not ours.notices

    limit = together[0].peak_bytes - 200_000
    (limited,) = lamna_draws([jobs[0] | {"memory_limit": limit}], device)
    assert np.array_equal(limited.pixels, together[0].pixels)
    assert limited.peak_bytes <= limit
    assert "one network at a time" in limited.notices[0]


def streamed_megabytes(notices):
    found = re.findall(r"(\d+) MB of the weights of unet stream", "\n".join(notices))
    return sum(map(int, found))


def assert_streaming_changes_nothing(folder, device, precision, **options):
    pipeline = make_pipeline(SMALL["sd15"])
    controlnet(pipeline, 1).save_pretrained(folder / "control")
    _, tensors, _ = train(pipeline, layers=["to_k", "conv2"], text=None, r=4)
    lora = written(folder / "lora.safetensors", as_kohya(tensors))
    control = {"model": folder / "control", "image": saved(photo(64, 64), folder / "a.png")}
    job = JOB | {"model": save(pipeline, folder / "model"), "steps": 2, "controls": [control]}
    jobs = [job, job | {"loras": [[lora, 1, 1]]}, job]

    whole = lamna_draws(jobs[:2], device, precision, **options)
    limit = whole[0].peak_bytes * 45 // 100
    jobs[0] = job | {"memory_limit": limit}
    streamed = lamna_draws(jobs, device, precision, **options)
    assert levels_apart(whole[0].pixels, whole[1].pixels) > 5
    for ours, theirs in zip(streamed, [*whole, whole[0]], strict=True):
        assert np.array_equal(ours.pixels, theirs.pixels)
        assert ours.peak_bytes <= limit
        assert streamed_megabytes(ours.notices) > 0


@pytest.mark.long
def test_streamed_weights_give_the_same_bytes_on_lavapipe(tmp_path, lavapipe):
    env = lavapipe | {"LAMNA_VULKAN_LIMITS": "matrix=0,allocation=2000000"}
    assert_streaming_changes_nothing(tmp_path, "vulkan", "fp32", env=env)


@pytest.mark.gpu
def test_streamed_weights_give_the_same_bytes(tmp_path, gpu):
    assert_streaming_changes_nothing(tmp_path, gpu, "fp32")


HOG = """
import sys, torch
held = torch.empty(torch.cuda.mem_get_info()[0] - 4 * 10**9, dtype=torch.uint8, device="cuda")
print(flush=True)
sys.stdin.read()
"""


@pytest.mark.gpu
@pytest.mark.full
def test_sdxl_streams_when_another_program_leaves_4_gb(gpu):
    job = JOB | {"model": "seeded:sdxl", "width": 1024, "height": 1024}
    (whole,) = lamna_draws([job], gpu, "fp16")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOG], **pipes) as hog:
        assert hog.stdout.readline()
        (squeezed,) = lamna_draws([job], gpu, "fp16")
    assert np.array_equal(squeezed.pixels, whole.pixels)
    assert streamed_megabytes(squeezed.notices) > 2000


@pytest.mark.gpu
@pytest.mark.full
def test_sdxl_with_a_controlnet_keeps_within_4_gb_by_nvidia_smi(tmp_path, lamna):
    hint = saved(photo(1024, 1024), tmp_path / "hint.png")
    job = ["generate", "a barn", "--model", "seeded:sdxl", "--steps", 3, "--seed", 1]
    job += ["--device", "cuda", "--control", f"seeded:controlnet:{hint}"]
    lamna(*job, "-o", tmp_path / "whole.png")

    query = ["nvidia-smi", "--query-compute-apps=used_memory", "--format=csv,noheader,nounits"]
    log = tmp_path / "used.txt"
    with log.open("w") as out, subprocess.Popen([*query, "-lms", "10"], stdout=out) as watcher:
        result = lamna(*job, "--memory-limit", "4GB", "-o", tmp_path / "limited.png", status=None)
        watcher.terminate()
    assert "weights of unet stream" in result.stderr
    assert 3e9 < max(map(int, log.read_text().split())) * 2**20 <= 4e9
    assert np.array_equal(Image.open(tmp_path / "whole.png"), Image.open(tmp_path / "limited.png"))


def test_a_vae_that_does_not_fit_is_tiled_as_diffusers_tiles_it(tmp_path, device):
    pipeline = make_pipeline(SMALL["sd21"])
    job = JOB | {
        "model": save(pipeline, tmp_path / "model"),
        "width": 336,
        "height": 272,
        "steps": 2,
    }
    edit = job | {"init": saved(photo(336, 272), tmp_path / "a.png"), "strength": 0.5}
    limit = lamna_draws([job], device)[0].peak_bytes * 6 // 10
    drawn, edited = lamna_draws([job | {"memory_limit": limit}, edit], device)
    assert edited.peak_bytes <= limit

    def tiled(notice):
        assert "tiles of" in notice
        pipeline.vae.enable_tiling()
        pipeline.vae.tile_sample_min_size = int(notice.split()[-2])
        pipeline.vae.tile_latent_min_size = pipeline.vae.tile_sample_min_size // 8
        return pipeline

    assert levels_apart(drawn.pixels, diffusers_draws(tiled(drawn.notices[0]), job)) <= 1
    theirs = edits(tiled(edited.notices[0]), "Img2Img", edit, image=photo(336, 272), strength=0.5)
    assert levels_apart(edited.pixels, theirs) <= 1


def test_a_network_that_cannot_fit_is_refused_and_the_session_goes_on(tmp_path):
    job = JOB | {"model": save(make_pipeline(SMALL["sd15"]), tmp_path)}
    large, small = lamna_draws([job | {"memory_limit": 10**7, "batch": 200}, job])
    assert "raise the limit" in large.error
    assert large.loads == 0
    assert small.error is None


@pytest.mark.parametrize("size", ["4", "lots", "-1GB", "nanGB"])
def test_a_limit_is_a_size(lamna, size):
    result = lamna("generate", "a fox", "--model", "sample", f"--memory-limit={size}", status=2)
    assert "such as 6GB" in result.stderr
