"""The op table and the sample through each way of driving a GPU.

Vulkan runs on lavapipe under the validation layers, which must stay silent. Compiling there is slow,
so each kind of card takes a share of the table. On a real GPU, every path takes all of it.
"""

import re

import pytest

from diffusion import SAMPLE_JOB, lamna_draws, psnr

pytestmark = pytest.mark.slow

PLAIN = "matrix=0"
LOW_LIMITS = "matrix=0,f16=0,shared=32768,groups=5,allocation=3000000"


def assert_silent(result):
    assert not re.search(r"VUID|Validation|SYNC-", result.stdout + result.stderr), result.stdout


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        ("", ["f16 matmul GEGLU odd", "-bf16"]),
        ("", ["f16 conv 3 to 24", "-bf16"]),
        ("", ["f16 attention causal 8", "-bf16"]),
        (PLAIN, ["f16 attention fused 512", "-bf16"]),
        (PLAIN, ["f16 language", "-bf16"]),
        (PLAIN, ["f32 picture"]),
        (PLAIN, ["f32 map"]),
        (LOW_LIMITS, ["bf16 block small resnet"]),
        (LOW_LIMITS, ["f16 view", "-bf16"]),
        (LOW_LIMITS, ["f32 norm", "huge"]),
        (LOW_LIMITS, ["f32 matmul 2 rows, deep"]),
    ],
)
def test_ops_on_lavapipe(tool, lavapipe, limits, words):
    env = lavapipe | {"LAMNA_VULKAN_LIMITS": limits, "LAMNA_REQUIRE_GPU": 1}
    assert_silent(tool("test_ops", "vulkan", *words, env=env))


def test_embedding_on_lavapipe(tool, lavapipe):
    assert_silent(tool("test_embedding", "vulkan", env=lavapipe | {"LAMNA_REQUIRE_GPU": 1}))


def test_the_sample_on_lavapipe_in_small_blocks_of_memory(lavapipe):
    job = SAMPLE_JOB | {"width": 64, "height": 64, "steps": 2}
    env = lavapipe | {"LAMNA_VULKAN_LIMITS": "matrix=0,groups=5,allocation=7000000"}
    huge = job | {"width": 2048, "height": 2048}
    refused, drawn = lamna_draws([huge, job], "vulkan", "fp16", env=env)
    (wanted,) = lamna_draws([job])
    assert "in one piece" in refused.error
    assert psnr(drawn.pixels, wanted.pixels) > 45

    limit = drawn.peak_bytes // 2
    (streamed,) = lamna_draws([job | {"memory_limit": limit}], "vulkan", "fp16", env=env)
    assert "weights of unet stream" in streamed.notices[-1]
    assert streamed.peak_bytes <= limit
    assert (streamed.pixels == drawn.pixels).all()


def test_checking_a_device_reports_what_passed(lamna):
    only = ["--only", "conv 1x1", "--only=-bf16"]
    printed = lamna("devices", "--check", "--device", "cpu", *only).stdout
    assert re.search(r"^lamna \S+ on .* => cpu://0$", printed, re.M)
    assert "8 passed, 0 failed, 0 skipped" in printed
    assert "no case has" in lamna("devices", "--check", "--only", "nothing", status=2).stderr
    assert "go with --check" in lamna("devices", "--device", "cpu", status=2).stderr


def test_software_vulkan_is_not_the_default(lamna, lavapipe):
    arguments = ["bench", "turbo-step", "--model", "sample", "--runs", 1]
    result = lamna(*arguments, env=lavapipe | {"CUDA_VISIBLE_DEVICES": "-1"})
    assert "cpu://0" in result.stdout + result.stderr


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("driver", "env"),
    [
        ("cuda", {"LAMNA_CUDA_WITHOUT": "wgmma"}),
        ("cuda", {"LAMNA_CUDA_WITHOUT": "wgmma,flash"}),
        ("cuda", {"LAMNA_CUDA_WITHOUT": "wgmma,flash,libraries"}),
        ("vulkan", {}),
        ("vulkan", {"LAMNA_VULKAN_LIMITS": "matrix=0"}),
    ],
)
def test_the_whole_table_on_every_path_of_a_gpu(tool, devices, driver, env):
    if f"{driver}://0" not in devices:
        pytest.skip(f"there is no {driver} device")
    tool("test_ops", driver, env=env | {"LAMNA_REQUIRE_GPU": 1})


@pytest.mark.gpu
def test_choosing_the_cpu_beside_a_gpu_says_why(lamna, tmp_path):
    hidden = {"CUDA_VISIBLE_DEVICES": "-1", "VK_ICD_FILENAMES": "none", "VK_DRIVER_FILES": "none"}
    arguments = ["generate", "a fox", "--model", "sample", "--steps", 1, "-o", tmp_path]
    assert "using the CPU, although this machine has a GPU" in lamna(*arguments, env=hidden).stderr
    refused = lamna(*arguments, "--device", "cuda", env=hidden, status=1)
    assert "device cuda://0" in refused.stderr
