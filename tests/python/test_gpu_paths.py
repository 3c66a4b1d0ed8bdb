"""The op table and the sample through each way of driving a GPU.

Vulkan runs on lavapipe under the validation layers, which must stay silent. Compiling there is slow,
so each kind of card takes a share of the table. On a real GPU, every path takes all of it.
"""

import json
import re
import shutil

import pytest

from diffusion import SAMPLE_JOB, lamna_draws, psnr

pytestmark = pytest.mark.slow

PLAIN = "matrix=0"
LOW_LIMITS = "matrix=0,f16=0,shared=32768,groups=5,allocation=3000000,buffers=24,work=300000"


def assert_silent(result):
    assert not re.search(r"VUID|Validation|SYNC-", result.stdout + result.stderr), result.stdout


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        ("", ["f16 matmul GEGLU odd", "-bf16"]),
        ("", ["f16 conv 3 to 24", "-bf16"]),
        ("", ["f16 attention causal 8", "-bf16"]),
        ("", ["f16 attention sharp", "-bf16"]),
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


def test_the_systems_own_compiler_is_enough(lamna, tool, lavapipe, tmp_path):
    """What ./lamna installs for a user, without the newer shaderc of the other tests."""
    env = lavapipe | {"LAMNA_CACHE": tmp_path, "LAMNA_REQUIRE_GPU": 1, "LAMNA_VULKAN_LIMITS": PLAIN}
    assert_silent(tool("test_ops", "vulkan", "f16 matmul GEGLU odd", "-bf16", env=env))
    assert_silent(tool("test_embedding", "vulkan", env=env))

    bare = lamna("devices", env=env | {"PATH": tmp_path}).stdout
    assert "=> vulkan://0" in bare or "install glslc" in bare  # the first where the library loads


def test_imported_memory_on_lavapipe(tool, lavapipe):
    result = tool("test_vulkan_import", env=lavapipe | {"LAMNA_REQUIRE_GPU": 1})
    assert_silent(result)
    if "SKIPPED" in result.stdout:
        pytest.skip("this lavapipe is too old to export memory")


@pytest.mark.parametrize("lanes", [4, 16])
def test_other_subgroups_on_lavapipe(lamna, lavapipe, lanes):
    """Its vectors hold 16 lanes at most. The stand-in for HIP runs these templates on 32 and 64."""
    env = lavapipe | {"LAMNA_VULKAN_LIMITS": PLAIN, "LP_NATIVE_VECTOR_WIDTH": 32 * lanes}
    for case in ["f32 norm layer 2560", "f32 norm group of 3, odd", "f32 attention odd head"]:
        result = lamna("devices", "--check", "--device", "vulkan", "--only", case, env=env)
        assert f"subgroups of {lanes}," in result.stdout
        assert_silent(result)


@pytest.mark.long
@pytest.mark.parametrize("limits", ["", LOW_LIMITS.replace("=3000000,", "=300000000,")])
def test_every_case_in_f16_on_lavapipe(lamna, lavapipe, limits):
    env = lavapipe | {"LAMNA_VULKAN_LIMITS": limits}
    check = ["devices", "--check", "--device", "vulkan", "--only", "f16", "--only=-bf16 "]
    assert_silent(lamna(*check, env=env, timeout=3600))


def test_too_many_allocations_are_refused(lamna, lavapipe):
    env = lavapipe | {"LAMNA_VULKAN_LIMITS": "buffers=3"}
    check = ["devices", "--check", "--device", "vulkan", "--only", "f32 map neg"]
    result = lamna(*check, env=env, status=1)
    assert re.search(r"FAILED f32 map neg: .*allows only 3 allocations", result.stdout)
    assert "attach this report" in result.stderr


def test_pipelines_are_kept_on_disk_and_mended(lamna, lavapipe, tmp_path):
    def entries():
        check = ["devices", "--check", "--device", "vulkan", "--only", "f32 map neg"]
        assert_silent(lamna(*check, env=lavapipe | {"LAMNA_CACHE": tmp_path}))
        return {path: path.stat().st_ino for path in tmp_path.glob("kernels/*")}

    (tmp_path / "vulkan").symlink_to(lavapipe["LAMNA_CACHE"] / "vulkan")
    first = entries()
    starts = sorted(path.read_bytes()[:4] for path in first)
    assert starts == [b"\x03\x02\x23\x07", b"\x20\0\0\0"], "SPIR-V, and a pipeline cache"
    assert entries() == first, "an entry that is made again is another file"
    for path in first:
        path.write_bytes(b"damaged" * 9)
    assert sorted(path.read_bytes()[:4] for path in entries()) == starts


SMALL_JOB = SAMPLE_JOB | {"width": 64, "height": 64, "steps": 2}
SMALL_CARD = "matrix=0,f16=0,shared=32768,groups=5,allocation=7000000,buffers=24,work=3000000"


@pytest.mark.long
def test_the_sample_on_lavapipes_matrix_unit(lavapipe):
    (drawn,) = lamna_draws([SMALL_JOB], "vulkan", "fp16", env=lavapipe)
    (wanted,) = lamna_draws([SMALL_JOB])
    assert psnr(drawn.pixels, wanted.pixels) > 45


def test_the_sample_on_lavapipe_within_low_limits(lamna, lavapipe):
    """A word from the validation layers would spoil the JSON that both programs print."""
    job = SMALL_JOB
    env = lavapipe | {"LAMNA_VULKAN_LIMITS": SMALL_CARD}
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

    flags = ["--model", "sample", "--size", "64x64", "--shapes", 2, "--schedules", 3, "--json"]
    shapes = json.loads(lamna("tune", "--device", "vulkan", *flags, env=env).stdout)["shapes"]
    assert [[each["seconds"] > 0 for each in s["schedules"]] for s in shapes] == [[True] * 3] * 2
    (stored,) = lavapipe["LAMNA_CACHE"].glob("tuning/*")
    winners = {s["dispatch"]: s["kept"] for s in shapes if s["kept"] != s["schedules"][0]["name"]}
    assert json.loads(stored.read_text())["schedules"] == winners
    stored.unlink()


def test_the_cpu_has_nothing_to_tune(lamna):
    flags = ["--model", "sample", "--size", "64x64", "--device", "cpu"]
    assert "has nothing to tune" in lamna("tune", *flags).stderr
    assert "--shapes" in lamna("tune", *flags, "--shapes", 0, status=2).stderr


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
@pytest.mark.parametrize("driver", ["cuda", "vulkan"])
def test_every_schedule_agrees_on_a_gpu(lamna, devices, driver, cache):
    if f"{driver}://0" not in devices:
        pytest.skip(f"there is no {driver} device")
    flags = ["--model", "sample", "--device", driver, "--shapes", 2, "--schedules", 64, "--json"]
    result = lamna("tune", *flags, env={"LAMNA_CUDA_WITHOUT": "wgmma,flash,libraries"})
    shutil.rmtree(cache / "tuning")
    schedules = [each for s in json.loads(result.stdout)["shapes"] for each in s["schedules"]]
    assert len(schedules) > 20
    assert [each for each in schedules if "refusal" in each] == []


@pytest.mark.gpu
def test_choosing_the_cpu_beside_a_gpu_says_why(lamna, tmp_path):
    hidden = {"CUDA_VISIBLE_DEVICES": "-1", "VK_ICD_FILENAMES": "none", "VK_DRIVER_FILES": "none"}
    arguments = ["generate", "a fox", "--model", "sample", "--steps", 1, "-o", tmp_path]
    assert "using the CPU, although this machine has a GPU" in lamna(*arguments, env=hidden).stderr
    refused = lamna(*arguments, "--device", "cuda", env=hidden, status=1)
    assert "device cuda://0" in refused.stderr
