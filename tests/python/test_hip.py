"""The HIP back end against the stand-in runtime, which runs its kernels on the host.

Matrix instructions are emulated there in AMD's documented layouts (tests/stand_in/hip/amdgcn.inc).
"""

import json
import re
import shutil

import pytest

import language
from diffusion import SAMPLE_JOB, lamna_draws, psnr

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("clang-19"), reason="clang-19 is not installed"),
]

JOB = SAMPLE_JOB | {"width": 64, "height": 64, "steps": 1}


@pytest.fixture(scope="module")
def amd(build):
    """amd("gfx942") is the environment of a machine with that card."""

    def machine(cards, **variables):
        return {
            "ROCM_PATH": build / "tests" / "stand_in",
            "STAND_IN_CARDS": cards if "," in cards else f"{cards},Card",
            **{f"STAND_IN_{name.upper()}": value for name, value in variables.items()},
        }

    return machine


def check(lamna, env, *words, device="hip", more=(), status=0):
    """The report on those cases of the op table."""
    arguments = ["--device", device, *more, *(f"--only={word}" for word in words)]
    result = lamna("devices", "--check", "--json", *arguments, env=env, status=None, timeout=None)
    assert result.returncode == status, result.stdout + result.stderr
    assert "handles left" not in result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("chip", ["gfx942", "gfx908", "gfx1100"])
@pytest.mark.parametrize("case", ["f16 matmul GEGLU odd", "f16 attention causal 8"])  # and bf16
def test_fragments_follow_amds_layouts(lamna, amd, chip, case):
    report = check(lamna, amd(chip), case)
    assert report["passed"] == 2 and "matrices of 16x16x16" in report["target"]


@pytest.mark.parametrize(
    ("chip", "words"),
    [
        ("gfx90a", ["bf16 block small resnet"]),
        ("gfx906", ["f32 attention odd head"]),
        ("gfx906", ["f32 norm", "huge mean"]),
        ("gfx1030", ["f32 picture", "odd"]),
        ("gfx1030", ["f32 picture warp packed"]),
        ("gfx1100", ["bf16 language q4_k"]),
    ],
)
def test_a_share_of_the_op_table(lamna, amd, chip, words):
    assert check(lamna, amd(chip), *words)["passed"] > 0


@pytest.mark.long
@pytest.mark.parametrize(
    ("chip", "words"), [("gfx942", ["bf16"]), ("gfx1100", ["f16", "-bf16"]), ("gfx906", ["f32"])]
)
def test_the_whole_op_table(lamna, amd, chip, words):
    assert check(lamna, amd(chip), *words)["passed"] > 200


@pytest.fixture(scope="module")
def picture(amd):
    (drawn,) = lamna_draws([JOB], "rocm", "fp16", env=amd("gfx1100"))
    return drawn


def test_the_sample_matches_the_cpus(picture):
    assert psnr(picture.pixels, lamna_draws([JOB])[0].pixels) > 45


def test_streamed_weights_give_the_same_bytes(amd, picture):
    job = JOB | {"memory_limit": picture.peak_bytes // 2}
    (streamed,) = lamna_draws([job], "hip", "fp16", env=amd("gfx1100"))
    assert any("weights of unet stream" in notice for notice in streamed.notices), streamed.notices
    assert (streamed.pixels == picture.pixels).all()


def test_a_profile_gives_each_kernels_registers(lamna, amd, picture, tmp_path):
    arguments = ["a fox", "--model", "sample", "--size", "64x64", "--steps", 1, "-o", tmp_path]
    arguments += ["--guidance", JOB["guidance"], "--device", "hip", "--profile"]
    profile = lamna("generate", *arguments, env=amd("gfx1100", idle=1)).stdout
    assert re.search(r"conv .*\(matrix .*, 42 registers, \d+ shared\)", profile), profile


def test_an_applications_graphs_and_kernels(tool, amd):
    result = tool("test_embedding", "hip", env=amd("gfx1030") | {"LAMNA_REQUIRE_GPU": 1})
    assert "handles left" not in result.stderr


def test_chat_matches_transformers(tool, amd, tmp_path, monkeypatch):
    model = language.seeded_model()
    folder = language.write_model(tmp_path, model)
    for name, value in amd("gfx90a").items():
        monkeypatch.setenv(name, str(value))
    tokens = list(range(5, 25))
    found = language.lamna_logits(tool, tmp_path, folder, tokens, device="hip")
    assert language.distance(found, language.reference_logits(model, tokens)) < 5e-3


FAULTS = [
    ("hipModuleLoadData 1 2", r"map .*loading a kernel: the GPU is out of memory"),
    ("hipModuleLaunchKernel 1 1", r"map .*launching a kernel"),
    ("hipMalloc 2 2", "allocating: the GPU is out of memory"),
    ("hipGraphInstantiateWithFlags 1 2", "recording a graph: the GPU is out of memory"),
    ("hipMemcpyHtoDAsync 1 1", "copying to the GPU"),
]


@pytest.mark.parametrize(("fault", "message"), FAULTS)
def test_a_failure_costs_one_case(lamna, amd, fault, message):
    report = check(lamna, amd("gfx1030", fault=fault), "map neg", status=1)
    assert report["passed"] == 2 and re.search(message, report["failures"][0]["error"])


@pytest.mark.long
@pytest.mark.parametrize("fault", ["hipModuleLoadData 9 2", "hipModuleLaunchKernel 30 1"])
def test_the_job_after_a_failure_draws_the_same(amd, picture, fault):
    failed, drawn = lamna_draws([JOB, JOB], "hip", "fp16", env=amd("gfx1100", fault=fault))
    assert failed.error and (drawn.pixels == picture.pixels).all()


@pytest.mark.long
def test_a_job_beyond_the_cards_memory_is_refused(amd, picture):
    huge = JOB | {"width": 4096, "height": 4096, "batch": 8}
    env = amd("gfx1100", memory=110_000_000)
    refused, drawn = lamna_draws([huge, JOB], "hip", "fp16", env=env)
    assert "of memory" in refused.error
    assert (drawn.pixels == picture.pixels).all()


def test_a_failed_build_names_its_dispatch_and_is_not_kept(lamna, amd, tmp_path):
    env = amd("gfx1030") | {"LAMNA_CACHE": tmp_path}
    broken = env | {"STAND_IN_FAULT": "hiprtcCompileProgram 1 6"}
    report = check(lamna, broken, "map abs", status=1)
    assert report["passed"] == 2
    assert re.search(r"map.*\[.*compiling map: .*stand-in's fault", report["failures"][0]["error"])
    assert check(lamna, env, "map abs")["passed"] == 3


def test_a_lost_device_has_its_own_code(lamna, amd):
    # The check stops at LAMNA_DEVICE_LOST alone. It runs at most 16 cases at once.
    lost = check(lamna, amd("gfx1030", fault="hipModuleLoadData 1 700"), "f32 map", status=1)
    assert any("start the program again" in failure["error"] for failure in lost["failures"])
    assert lost["passed"] == 0 and lost["skipped"] > 0


def test_cards_are_numbered_discrete_first_and_none_is_the_default(lamna, amd):
    env = amd("gfx1103,Radeon 780M,integrated;gfx1030,Radeon RX 6800")
    listed = lamna("devices", env=env).stdout
    assert "Radeon RX 6800 => hip://0\nRadeon 780M => hip://1\n" in listed
    assert check(lamna, env, "f32 map neg")["target"].startswith("gfx1030, 4 processors")
    assert check(lamna, env, "f32 map neg", device="rocm://1")["target"].startswith("gfx1103")
    assert (
        "sees 2 GPUs" in lamna("devices", "--check", "--device=hip://2", env=env, status=1).stderr
    )
    assert "hip://" not in lamna("devices", "--check", "--only=f32 map neg", env=env).stdout


@pytest.mark.parametrize(
    ("card", "target", "chip", "matrices"),
    [
        ("gfx90a:sramecc+:xnack-,AMD Radeon RX 7900", "", "gfx90a", True),
        ("none,AMD Radeon RX 7900 XTX", "", "gfx1100", True),
        ("none,AMD Radeon Graphics", "gfx1103", "gfx1103", True),
        ("gfx1100,Card", "gfx1030", "gfx1100", False),
        ("gfx1030,Card", "gfx1100", "gfx1030", False),
        ("gfx1100,Card", "gfx942", "gfx1100", False),
        ("gfx1300,Card", "", "gfx1300", False),
    ],
)
def test_the_chip_is_reported_or_named(lamna, amd, card, target, chip, matrices):
    more = ["--target", target] if target else []
    traits = check(lamna, amd(card), "f32 map neg", more=more)["target"]
    assert traits.startswith(f"{chip},") and ("16x16x16" in traits) == matrices


def test_a_chip_that_nothing_names_is_asked_for(lamna, amd):
    env = amd("none,AMD Radeon Graphics")
    for target in ([], ["--target", "gfx1300"]):
        refused = lamna("devices", "--check", "--device=hip", *target, env=env, status=1)
        assert "--target gfx1100" in refused.stderr


def test_the_user_hears_what_is_untried_or_unknown(lamna, amd):
    arguments = ["bench", "sd15-step", "--model", "absent.ckpt", "--device", "hip"]
    for chip, noticed in [("gfx1300", True), ("gfx1030", False)]:
        result = lamna(*arguments, env=amd(chip), status=None)
        assert ("safe defaults" in result.stderr) == noticed, result.stderr
        assert "not been tried on AMD hardware" in result.stderr
