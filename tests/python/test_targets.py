"""--target, kernels for absent cards, and the cards that a stand-in for Vulkan's loader shows."""

import json
import re
import subprocess

import pytest

DRAW = ["generate", "a fox", "--model", "sample", "--size", "64x64", "--steps", 1]


@pytest.mark.parametrize(
    ("target", "device", "extension", "wanted", "unwanted"),
    [
        ("gfx942", [], "hip", "SUBGROUP 64", "SUBGROUP 32"),
        ("gfx1030", ["--device", "rocm://7"], "hip", "SUBGROUP 32", "MATRIX 1"),
        ("sm_90", [], "cu", "wgmma.mma_async", None),
        ("sm_75", [], "cu", "MATRIX 1", "wgmma.mma_async"),
        ("rdna3-7900-windows", [], "comp", "MATRIX 1", "SUBGROUP 64"),
        ("macos", [], "comp", "SUBGROUP 32", "MATRIX 1"),
    ],
)
def test_dumping_for_an_absent_card(lamna, tmp_path, target, device, extension, wanted, unwanted):
    dump, picture = tmp_path / "dump", tmp_path / "fox.png"
    result = lamna(*DRAW, *device, "--target", target, "--dump", dump, "-o", picture)
    assert "nothing was run" in result.stderr and result.stdout == "" and not picture.exists()
    kernels = list(dump.glob(f"*.{extension}"))
    for network in ("text", "unet", "vae"):
        assert any(network in path.name for path in kernels), network
    text = "".join(path.read_text() for path in kernels)
    assert wanted in text and not (unwanted and unwanted in text)


def test_a_runtime_that_does_not_load_is_not_called_missing(lamna, devices, tmp_path):
    if "hip://0" in devices:
        pytest.skip("the system's runtime would load in its place")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "libamdhip64.so.6").write_text("damaged")
    listed = lamna("devices", env={"ROCM_PATH": tmp_path}).stdout
    assert re.search(r"HIP runtime does not load: .*libamdhip64.so.6", listed), listed


def test_an_absent_card_keeps_to_vulkans_operands(lamna, tmp_path):
    lamna("bench", "sd15-step", "--target", "rdna2", "--dump", tmp_path)
    text = "".join(path.read_text() for path in tmp_path.glob("*map*.comp"))
    assert max(map(int, re.findall(r"OPERAND\((\d+)\)", text))) == 13


def test_an_absent_card_gets_no_figures(lamna, tmp_path):
    result = lamna("bench", "sd15-step", "vae-512", "--target", "gfx1100", "--dump", tmp_path)
    assert result.stdout == "" and list(tmp_path.glob("*vae*.hip"))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--target", "rdna9-1-linux"], 2, "is not a target"),
        (["--target", "gfx1100", "--device", "cpu"], 2, "a target for hip, not for cpu"),
        (["--target", "gfx1100"], 1, "device hip://0"),
        (["--device", "metal://0"], 1, "MoltenVK"),
        (["--device", "intel-gpu://9"], 1, "no such Intel GPU"),
    ],
)
def test_what_cannot_be_used_is_explained(lamna, tmp_path, arguments, status, message):
    env = {"HIP_VISIBLE_DEVICES": "-1"}
    assert message in lamna(*DRAW, *arguments, "-o", tmp_path, env=env, status=status).stderr


@pytest.mark.parametrize(
    ("device", "target", "said"),
    [
        ("cpu-task", "gfx1100", "target is passed over"),
        ("rocm://7", "gfx1100", "device cannot be used"),
        (None, "gfx1100", None),
    ],
)
def test_another_machines_settings_still_draw(lamna, tmp_path, device, target, said):
    settings = tmp_path / "settings.json"
    settings.write_text(json.dumps({"device": device, "target_triple": target}))
    result = lamna(*DRAW, "--settings", settings, "-o", tmp_path / "fox.png")
    assert (tmp_path / "fox.png").exists()
    assert said in result.stderr if said else "settings'" not in result.stderr


@pytest.fixture(scope="module")
def cards(build, lavapipe):
    """cards("8086,discrete,Arc") is the environment in which lavapipe seems to be those."""
    libraries = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True)
    env = lavapipe | {
        "STAND_IN_LOADER": re.search(r"libvulkan\.so\.1 .*=> (.*)", libraries)[1],
        "LD_LIBRARY_PATH": build / "tests" / "stand_in" / "lib",
        "VK_INSTANCE_LAYERS": None,
        "CUDA_VISIBLE_DEVICES": "-1",
    }
    return lambda listed, fault=None: env | {"STAND_IN_CARDS": listed, "STAND_IN_FAULT": fault}


def check(lamna, env, *arguments, only="f32 map neg", status=0):
    arguments = ["devices", "--check", "--json", "--only", only, *arguments]
    return json.loads(lamna(*arguments, env=env, status=status).stdout)


def test_a_discrete_card_comes_first_and_intels_have_their_own_numbers(lamna, cards):
    env = cards("8086,integrated,UHD;10DE,discrete,RTX 3060;8086,discrete,Arc A770")
    listed = re.findall(
        r"(.+) => ((?:vulkan|intel-gpu|metal)\S+)", lamna("devices", env=env).stdout
    )
    assert listed == [
        ("RTX 3060", "vulkan://0"),
        ("Arc A770", "vulkan://1"),
        ("UHD", "vulkan://2"),
        ("Arc A770", "intel-gpu://0"),
        ("UHD", "intel-gpu://1"),
    ]
    report = check(lamna, env, "--device", "intel-gpu")
    assert (report["name"], report["passed"]) == ("Arc A770", 1)
    assert report["target"].startswith("arc-770-linux, 32 processors")


def said_on_opening(lamna, env, *arguments):
    return lamna(
        "bench", "sd15-step", "--model=absent.ckpt", *arguments, env=env, status=None
    ).stderr


def test_metal_is_a_card_of_moltenvks(lamna, cards):
    env = cards("1002,discrete,Radeon;106B,metal,Apple M2")
    report = check(lamna, env, "--device", "metal://0")
    assert (report["name"], report["device"], report["passed"]) == ("Apple M2", "metal://0", 1)
    assert report["target"].startswith("m1-moltenvk-macos")
    assert "through Vulkan and MoltenVK" in said_on_opening(lamna, env, "--device", "metal")


def test_an_unknown_card_gets_a_notice_until_it_is_named(lamna, cards):
    env = cards("1ED5,discrete,Novelty 9000")
    assert "Novelty 9000 is not a card that" in said_on_opening(lamna, env, "--device", "vulkan")
    assert "is not a card that" not in said_on_opening(lamna, env, "--target", "rdna2")
    assert check(lamna, env, "--device", "vulkan")["target"].startswith("unknown-unknown-linux")


def test_a_target_takes_the_matrix_unit_away(lamna, cards):
    env = cards("10DE,discrete,RTX 3060")
    if "matrices of 0x0x0" in check(lamna, env, "--device", "vulkan")["target"]:
        pytest.skip("this lavapipe has no cooperative matrices")
    report = check(lamna, env, "--target", "pascal-gtx1080-linux", only="f16 matmul odd depth")
    assert re.match(r"pascal-gtx1080-linux, 20 processors.*matrices of 0x0x0", report["target"])


def test_a_target_never_picks_software(lamna, lavapipe, tmp_path):
    refused = lamna(*DRAW, "--target", "rdna3", "-o", tmp_path, env=lavapipe, status=1)
    assert "which is software" in refused.stderr


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("vkAllocateMemory 4 -2", "out of memory"),
        ("vkCreateShaderModule 1 -13", r"map.*building a kernel"),
    ],
)
def test_vulkan_goes_on_after_a_failure(lamna, cards, fault, message):
    env = cards("1002,discrete,Radeon", fault)
    report = check(lamna, env, "--device", "vulkan", only="map neg", status=1)
    assert report["passed"] == 2 and re.search(message, report["failures"][0]["error"])


def test_a_lost_vulkan_device_ends_the_check(lamna, cards):
    env = cards("1002,discrete,Radeon", "vkQueueSubmit 1 -4")
    report = check(lamna, env, "--device", "vulkan", only="map NaN", status=1)
    assert "the GPU was lost; start the program again" in report["failures"][0]["error"]


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["sm_75", "pascal-gtx1080-linux"])
def test_a_gpu_takes_an_older_cards_kernels(lamna, devices, target):
    driver = "cuda" if target.startswith("sm_") else "vulkan"
    if f"{driver}://0" not in devices:
        pytest.skip(f"there is no {driver} device")
    report = check(lamna, {}, "--target", target, only="f16 matmul GEGLU odd")
    # Turing skips the case in bf16, and Pascal has no matrix unit.
    assert report["skipped"] == 1 if driver == "cuda" else "matrices of 0x0x0" in report["target"]


@pytest.mark.gpu
def test_a_profile_gives_registers(lamna, gpu, tmp_path):
    profile = lamna(*DRAW, "--device", gpu, "--profile", "-o", tmp_path).stdout
    assert re.search(r", \d+ registers, \d+ shared", profile), profile
