"""HIP's kernels through real compilers for AMD's chips. Nothing here runs them."""

import ctypes
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from conftest import from_conda

pytestmark = pytest.mark.slow
needs_clang = pytest.mark.skipif(not shutil.which("clang-19"), reason="clang-19 is not installed")

BATCH = 16  # kernels to a run of the compiler, which takes as long to start as a small one to build
MATRIX = {"gfx9": "v_mfma_f32_16x16x", "gfx11": "v_wmma_f32_16x16x16"}


def dumped(lamna, folder, chip, *command):
    """Each distinct kernel of a command, by a name that says where it was found."""
    lamna(*command, "--target", chip, "--dump", folder)
    paths = {path.name.split(".")[-2]: path for path in sorted(folder.glob("*.hip"))}
    return {re.sub(r"\W", "_", f"k{path.stem}"): path.read_text() for path in paths.values()}


def apart(name, source):
    """The kernel under that name, in a form that others can follow in one file."""
    source = source.replace("namespace lamna {", f"namespace in_{name} {{")
    source = re.sub(r"#define NAME \w+", f"#define NAME {name}", source)
    return source + "".join(f"#undef {macro}\n" for macro in re.findall(r"#define (\w+)", source))


def assemble(chip, kernels):
    """Each kernel's assembly, with its descriptor and its count of spills."""
    command = ["clang-19", "-xhip", "--cuda-device-only", f"--offload-arch={chip}", "-nogpuinc"]
    command += ["-nogpulib", "-std=c++17", "-O3", "-S", "-o", "-", "-"]
    source = "".join(apart(*kernel) for kernel in kernels)
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[:3000]
    return {
        name: re.search(rf"^{name}:.*?; Occupancy", result.stdout, re.M | re.S)[0]
        for name, _ in kernels
    }


def build_all(chip, kernels):
    listed = list(kernels.items())
    batches = [listed[i : i + BATCH] for i in range(0, len(listed), BATCH)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        built = pool.map(lambda batch: assemble(chip, batch), batches)
    return {name: text for batch in built for name, text in batch.items()}


def scratch_bytes(assembly):
    """Of a thread's, in memory: for spilled registers, or arrays that never got any."""
    return int(re.search(r"; ScratchSize: (\d+)", assembly)[1])


def assert_sound(chip, kernels):
    built = build_all(chip, kernels)
    assert {name: scratch_bytes(text) for name, text in built.items() if scratch_bytes(text)} == {}
    wanted = next((MATRIX[start] for start in MATRIX if chip.startswith(start)), "v_wmma")
    on_the_unit = {name for name, text in built.items() if wanted in text}
    assert on_the_unit == {
        name
        for name, source in kernels.items()
        if "#define MATRIX 1" in source and "#define FINISHES 1" not in source
    }
    return on_the_unit


@needs_clang
@pytest.mark.parametrize("chip", ["gfx942", "gfx90a", "gfx1100", "gfx1030"])
def test_every_kernel_of_sdxl_builds_without_spills(lamna, tmp_path, chip):
    kernels = dumped(lamna, tmp_path, chip, "bench", "sdxl-image")
    for network in ("text", "unet", "vae"):
        assert any(network in name for name in kernels), list(kernels)
    assert (len(assert_sound(chip, kernels)) > 50) == (chip != "gfx1030")


@needs_clang
@pytest.mark.long
@pytest.mark.parametrize("chip", ["gfx942", "gfx908", "gfx906", "gfx1030", "gfx1100"])
def test_the_other_models_kernels_build_without_spills(lamna, tmp_path, chip):
    cases = ["sd15-step", "turbo-step", "llama-prefill", "llama-decode", "llama-decode-int4"]
    assert_sound(chip, dumped(lamna, tmp_path, chip, "bench", *cases))


@needs_clang
def test_a_spill_is_noticed():
    source = """namespace lamna {
        #define NAME greedy
        extern "C" __attribute__((global)) void NAME(volatile float *x) {
            float held[400];
            _Pragma("unroll") for (int i = 0; i < 400; i++) held[i] = x[i];
            _Pragma("unroll") for (int i = 0; i < 400; i++) x[399 - i] = held[i];
        }}
    """
    assert scratch_bytes(build_all("gfx1030", {"greedy": source})["greedy"]) > 0


@pytest.fixture(scope="module")
def rocm():
    """The prefix that holds AMD's libraries: $LAMNA_ROCM, or conda-forge's build in the cache."""
    return from_conda("ROCm", "LAMNA_ROCM", "hip-runtime-amd=6.3", "lib/libhiprtc.so", timeout=900)


@pytest.mark.long
def test_amds_runtime_has_every_function(lamna, rocm):
    # conda-forge's build needs its own C++ library, and Mesa would load the system's first.
    listed = lamna("devices", env={"ROCM_PATH": rocm, "LD_LIBRARY_PATH": rocm / "lib"}).stdout
    assert "HIP sees no GPU" in listed or "hip://0" in listed


@pytest.mark.long
@pytest.mark.parametrize("chip", ["gfx942", "gfx1100"])
def test_amds_compiler_takes_the_back_ends_options(lamna, build, rocm, tmp_path, chip):
    # The stand-in runtime then refuses the real code.
    (tmp_path / "lib").mkdir()
    for library in (
        build / "tests/stand_in/lib/libamdhip64.so.6",
        *rocm.glob("lib/libhiprtc.so.?"),
    ):
        (tmp_path / "lib" / library.name).symlink_to(library)
    env = {"ROCM_PATH": tmp_path, "STAND_IN_CARDS": f"{chip},Card", "LAMNA_CACHE": tmp_path}
    env["LD_LIBRARY_PATH"] = rocm / "lib"
    arguments = ["--check", "--device", "hip", "--only", "bf16 matmul odd depth"]
    assert "built for another chip" in lamna("devices", *arguments, env=env, status=1).stdout


@pytest.mark.long
@pytest.mark.parametrize("chip", ["gfx942", "gfx1100"])
def test_amds_compiler_builds_the_op_table(lamna, rocm, tmp_path, chip):
    hiprtc = ctypes.CDLL(str(rocm / "lib" / "libhiprtc.so"))
    options = (ctypes.c_char_p * 3)(f"--offload-arch={chip}".encode(), b"-std=c++17", b"-O3")
    kernels = list(dumped(lamna, tmp_path, chip, "devices", "--check", "--only=bf16").items())
    assert len(kernels) > 200
    for first in range(0, len(kernels), BATCH):
        source = "".join(apart(*kernel) for kernel in kernels[first : first + BATCH]).encode()
        program, log = ctypes.c_void_p(), ctypes.create_string_buffer(1 << 24)
        assert hiprtc.hiprtcCreateProgram(ctypes.byref(program), source, b"k", 0, None, None) == 0
        failed = hiprtc.hiprtcCompileProgram(program, len(options), options)
        hiprtc.hiprtcGetProgramLog(program, log)
        hiprtc.hiprtcDestroyProgram(ctypes.byref(program))
        assert not failed, log.value[:3000].decode()
