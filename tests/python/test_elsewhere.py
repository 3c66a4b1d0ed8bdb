"""Lamna outside the checkout: on a clean system, in other projects, and on another processor."""

import os
import platform
import shutil
import subprocess
import sys

import numpy
import pytest
from PIL import Image

pytestmark = pytest.mark.long

DRAW = ["generate", "a fox on blue", "--model", "sample", "--device", "cpu", "--seed", 1]
PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(user C)
include(FetchContent)
FetchContent_Declare(lamna GIT_REPOSITORY %s GIT_TAG main)
FetchContent_MakeAvailable(lamna)
add_executable(draw generate.c)
target_link_libraries(draw PRIVATE lamna::lamna)
"""


def do(*command, **options):
    result = subprocess.run(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    )
    said = result.stdout.decode(errors="replace")
    assert result.returncode == 0, said[-4000:]
    return said


def pixels(path):
    return numpy.asarray(Image.open(path), dtype=int)


def packages(root, *lists):
    """The names in those lists of scripts/packages.sh."""
    names = " ".join(f"${{{name}_packages[@]%%|*}}" for name in lists)
    return do("bash", "-c", f". scripts/packages.sh; echo {names}", cwd=root).split()


@pytest.fixture(scope="module")
def release():
    """This system's, since the package is built against its libraries."""
    return platform.freedesktop_os_release()["VERSION_CODENAME"]


@pytest.fixture(scope="module")
def url(root, tmp_path_factory):
    """A repository with the checkout's files as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    for name in do("git", "ls-files", "-zco", "--exclude-standard", cwd=root).split("\0"):
        if (root / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / name, folder / name)
    do("git", "init", "--initial-branch=main", cwd=folder)
    do("git", "add", ".", cwd=folder)
    do("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All", cwd=folder)
    return folder.as_uri()


@pytest.fixture(scope="module")
def engine_only(tmp_path_factory):
    """An environment whose pkg-config knows none of the server's libraries, nor the tests'."""
    folder = tmp_path_factory.mktemp("pkg-config")
    hidden = ("libmicrohttpd", "sqlite3", "libnats", "cmocka")
    for place in do("pkg-config", "--variable=pc_path", "pkg-config").strip().split(":"):
        for name in os.listdir(place) if os.path.isdir(place) else []:
            if not name.startswith(hidden) and not (folder / name).exists():
                (folder / name).symlink_to(f"{place}/{name}")
    env = os.environ | {"PKG_CONFIG_LIBDIR": str(folder), "PKG_CONFIG_PATH": ""}
    return {name: value for name, value in env.items() if name != "LAMNA_LIBRARY"}


@pytest.fixture(scope="module")
def wanted(lamna, tmp_path_factory):
    path = tmp_path_factory.mktemp("wanted") / "fox.png"
    lamna(*DRAW, "-o", path)
    return pixels(path)


@pytest.mark.skipif(os.geteuid() != 0, reason="debootstrap needs root")
def test_the_deb_draws_in_a_clean_root(build, release, wanted, tmp_path):
    do("cpack", "--config", build / "CPackConfig.cmake", "-B", tmp_path)
    [deb] = tmp_path.glob("*.deb")
    system = tmp_path / "system"
    do("debootstrap", "--variant=minbase", release, system)
    shutil.copy(deb, system / "lamna.deb")

    def inside(*command):
        # The mounts end with the namespace.
        enter = ["unshare", "--pid", "--fork", "--mount-proc", f"--root={system}"]
        return do(*enter, "env", "-u", "LAMNA_CACHE", "DEBIAN_FRONTEND=noninteractive", *command)

    inside("apt-get", "update")
    inside("apt-get", "install", "--yes", "--no-install-recommends", "/lamna.deb")
    inside("lamna", *DRAW, "-o", "/fox.png")
    assert (pixels(system / "fox.png") == wanted).all()
    assert "liblamna.so.0" in inside("ldconfig", "-p")
    assert "not found" not in inside("ldd", "/usr/lib/liblamna.so.0")
    assert not list(system.glob("usr/bin/python*")) + list(system.glob("usr/bin/gcc*"))

    inside("apt-get", "purge", "--yes", "lamna")
    assert list((system / "usr").rglob("*lamna*")) == []
    shutil.rmtree(system)


def test_a_project_takes_the_engine_by_fetch_content(root, build, url, engine_only, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT % url)
    shutil.copy(root / "examples/generate.c", tmp_path)
    do("cmake", "-B", "build", "-G", "Ninja", cwd=tmp_path, env=engine_only)
    do("cmake", "--build", "build", "--parallel", os.cpu_count(), cwd=tmp_path)
    ours, theirs = (
        subprocess.check_output([program, "sample", "a fox on blue"])
        for program in (build / "examples/generate", tmp_path / "build/draw")
    )
    assert theirs.startswith(b"P6 256 256") and theirs == ours
    do("cmake", "--install", "build", "--prefix", "prefix", cwd=tmp_path)
    assert not (tmp_path / "prefix").exists()


def test_pip_installs_from_git(url, engine_only, wanted, tmp_path):
    python = tmp_path / "venv/bin/python"
    do(sys.executable, "-m", "venv", tmp_path / "venv")
    do(python, "-m", "pip", "install", "--no-cache-dir", f"git+{url}", env=engine_only)
    assert (tmp_path / "venv/bin/lamna-fetch-nvidia").exists()

    script = tmp_path / "draw.py"
    script.write_text(
        "import lamna\n"
        "pipeline = lamna.Pipeline('sample', device='cpu')\n"
        "pipeline.generate('a fox on blue', seed=1)[0].save('fox.png')\n"
    )
    do(python, script, cwd=tmp_path, env=engine_only)
    assert (pixels(tmp_path / "fox.png") == wanted).all()

    check = [sys.executable, "-m", "mypy", "--strict", "--python-executable", python, script]
    do(*check, cwd=tmp_path)
    script.write_text(script.read_text().replace("seed=1", "seed='one'"))
    with pytest.raises(AssertionError, match='Argument "seed"'):
        do(*check, cwd=tmp_path)


@pytest.fixture(scope="module")
def arm(root, release, tmp_path_factory):
    """Runs a program of the aarch64 build under qemu."""
    system, build = tmp_path_factory.mktemp("system"), tmp_path_factory.mktemp("build")
    wants = ",".join(packages(root, "engine", "program"))
    do("mmdebstrap", "--variant=extract", "--arch=arm64", f"--include={wants}", release, system)
    for link in system.rglob("*.so*"):
        if link.is_symlink() and (target := link.readlink()).is_absolute():
            link.unlink()
            link.symlink_to(system / target.relative_to("/"))

    cross = ["--toolchain", root / "cmake/aarch64.cmake", f"-DCMAKE_SYSROOT={system}"]
    do("cmake", "-S", root, "-B", build, "-G", "Ninja", *cross)
    do("cmake", "--build", build, "-j", os.cpu_count(), "--target", "lamna-installed", "test_ops")
    qemu = [
        "qemu-aarch64",
        "-cpu",
        "cortex-a72",
        "-L",
        system,
    ]  # plain Armv8, as in a Raspberry Pi 4
    yield lambda program, *words: do(*qemu, build / program, *words)
    shutil.rmtree(system)


def test_arm_draws_the_same_picture(lamna, arm, tmp_path):
    small = [*DRAW, "--size", "64x64", "--steps", 2]
    lamna(*small, "-o", tmp_path / "here.png")
    arm("lamna", *small, "-o", tmp_path / "arm.png")
    assert abs(pixels(tmp_path / "arm.png") - pixels(tmp_path / "here.png")).max() <= 1


# Each is a part of the table, and takes minutes.
@pytest.mark.parametrize(
    "ops", ["conv", "matmul -conv", "attention -matmul -conv", "-attention -matmul -conv"]
)
@pytest.mark.parametrize("kinds", ["bf16", "f16 -bf16", "-f16"])
def test_arm_passes_the_op_table(arm, kinds, ops):
    said = arm("tests/test_ops", "cpu", *kinds.split(), *ops.split())
    print(said)
    assert "[       OK ] cpu" in said
