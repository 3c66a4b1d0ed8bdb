"""What every Python test shares: the build, the program, a private cache and the devices."""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LAMNA_BUILD") or ROOT / "build").resolve()
HOST_DRIVERS = ("ref", "cpu")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="fail when there is no GPU")
    parser.addoption("--full", action="store_true", help="run full-size models on the CPU")
    parser.addoption("--long", action="store_true", help="run what takes too long for CI")
    parser.addoption("--published", action="store_true", help="download the published models")


def pytest_sessionstart(session):
    if session.config.getoption("--gpu") and not gpus():
        pytest.exit("--gpu: there is no usable GPU; `./lamna devices` says why", returncode=1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("full") and not item.config.getoption("--full"):
        pytest.skip("runs a full-size model for minutes; pass --full")
    if item.get_closest_marker("long") and not item.config.getoption("--long"):
        pytest.skip("takes too long for CI; run `./lamna test --long`")
    if item.get_closest_marker("published") and not item.config.getoption("--published"):
        pytest.skip("downloads a published model; run `./lamna test --published`")
    if item.get_closest_marker("gpu") and not gpus():
        pytest.skip("there is no GPU")


def run(program, *arguments, status=0, env=None, **options):
    """Runs a built program and checks its exit status, unless `status` is None.

    `env` adds to the environment, and a value of None removes a variable. The other options go to
    subprocess.run. Output is text unless they say otherwise.
    """
    if not program.exists():
        pytest.fail(f"{program} is not built; run `./lamna test`, or set LAMNA_BUILD")
    merged = os.environ | (env or {})
    result = subprocess.run(
        [program, *map(str, arguments)],
        env={name: str(value) for name, value in merged.items() if value is not None},
        capture_output=True,
        **{"text": True, "timeout": 1800, **options},
    )
    assert status in (None, result.returncode), f"status {result.returncode}:\n{result.stderr}"
    return result


@functools.cache
def present_devices():
    listed = re.findall(r"(.+) => (\S+://\d+)", run(BUILD / "lamna", "devices").stdout)
    return [uri for name, uri in listed if "llvmpipe" not in name]  # which is software


def gpus():
    """The best first. $LAMNA_TEST_GPU, such as "vulkan", narrows them to one driver."""
    wanted = os.environ.get("LAMNA_TEST_GPU", "")
    found = [uri for uri in present_devices() if not uri.startswith(HOST_DRIVERS)]
    return [uri for uri in found if uri.startswith(wanted)]


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """A LAMNA_CACHE for this run alone. It borrows the GPU libraries of the user's own."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    users = Path(os.environ.get("LAMNA_CACHE") or caches / "lamna").resolve()
    folder = tmp_path_factory.mktemp("cache")
    for libraries in ("nvidia", "vulkan"):
        if (users / libraries).is_dir():
            (folder / libraries).symlink_to(users / libraries)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAMNA_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="session")
def lavapipe(tmp_path_factory, lamna):
    """The environment in which vulkan://0 is lavapipe, from $LAMNA_LAVAPIPE or the system."""
    prefix = Path(os.environ.get("LAMNA_LAVAPIPE", "/usr"))
    prefix = prefix if (prefix / "share/vulkan").is_dir() else Path("/usr")
    drivers = list(prefix.glob("share/vulkan/icd.d/lvp_icd*.json"))
    layers = prefix / "share/vulkan/explicit_layer.d"
    if not drivers or not (layers / "VkLayer_khronos_validation.json").exists():
        pytest.skip("lavapipe or the validation layers are not installed")
    cache = tmp_path_factory.mktemp("vulkan")
    (cache / "vulkan").symlink_to(prefix)
    env = {
        "LAMNA_CACHE": cache,
        "GALLIVM_PERF": "nopt",
        "VK_ICD_FILENAMES": drivers[0],
        "VK_LAYER_PATH": layers,
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        "VK_KHRONOS_VALIDATION_CHECK_SHADERS_CACHING": "false",
    }
    for layer in prefix.glob("lib/libVkLayer_khronos_validation.so"):
        (cache / layer.name).symlink_to(layer)  # its manifest names it without a path
        env["LD_LIBRARY_PATH"] = cache
    loaded = lamna("devices", env=env | {"VK_LOADER_DEBUG": "layer"})
    assert re.search(r"llvmpipe.* => vulkan://0", loaded.stdout)
    assert re.search(r"Insert instance layer.*VK_LAYER_KHRONOS_validation", loaded.stderr)
    return env


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def build():
    return BUILD


@pytest.fixture(scope="session")
def lamna():
    """lamna("generate", "a fox", "-o", path, status=0) runs the program; see `run`."""
    return functools.partial(run, BUILD / "lamna")


@pytest.fixture(scope="session")
def shared_library():
    """Makes the Python package load this build's library."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAMNA_LIBRARY", str(BUILD / "liblamna.so"))
        yield


@pytest.fixture(scope="session")
def tool():
    """tool("name", arguments...) runs the program built from tests/tools/name.c; see `run`."""
    return lambda name, *arguments, **options: run(BUILD / "tests" / name, *arguments, **options)


@pytest.fixture(scope="session")
def sample():
    return ROOT / "data" / "sample"


@pytest.fixture(scope="session")
def published():
    """The published models' configs, vocabulary and tensor lists, which are kept outside."""
    folder = Path(os.environ.get("LAMNA_PUBLISHED") or ROOT.parent / "shared" / "published")
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent; set LAMNA_PUBLISHED")
    return folder


@pytest.fixture(scope="session")
def devices():
    """Every device's URI, best first."""
    return present_devices()


@pytest.fixture(scope="session")
def gpu():
    """The best GPU's URI, for tests marked `gpu`."""
    return gpus()[0] if gpus() else pytest.skip("there is no GPU")


@pytest.fixture(scope="session", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test once on the CPU and once on the best GPU."""
    return "cpu" if request.param == "cpu" else gpus()[0]


@pytest.fixture(scope="session")
def smollm2(lamna):
    """The folder of HuggingFaceTB/SmolLM2-135M-Instruct, in the hub's usual cache."""
    for env in ({"HF_HUB_OFFLINE": 1}, {}):
        pulled = lamna("pull", "HuggingFaceTB/SmolLM2-135M-Instruct", status=None, env=env)
        if pulled.returncode == 0:
            return Path(pulled.stdout.strip())
    pytest.skip(f"SmolLM2 cannot be downloaded: {pulled.stderr}")


def from_conda(name, variable, package, file, timeout=600):
    """The prefix that the variable names, or the package's in the cache. Skips without the file."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    prefix = Path(os.environ.get(variable) or caches / "lamna-ci" / name.lower())
    if not prefix.exists() and shutil.which("micromamba"):
        create = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", package]
        subprocess.run(create, capture_output=True, timeout=timeout)
    if not (prefix / file).exists():
        pytest.skip(f"{name} is absent; install micromamba, or set {variable} to its prefix")
    return prefix


@pytest.fixture(scope="session")
def llama_cpp():
    """The prefix that holds llama.cpp: $LAMNA_LLAMA_CPP, or conda-forge's build in the cache."""
    return from_conda("llama.cpp", "LAMNA_LLAMA_CPP", "llama.cpp=*=cpu*", "bin/llama-quantize")


@pytest.fixture(params=[6, pytest.param(None, marks=pytest.mark.long)], ids=["some", "all"])
def moments(request):
    """At how many of its changes to the disk to kill a program; None is at each."""
    return request.param
