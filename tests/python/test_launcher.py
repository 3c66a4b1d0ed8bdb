"""./lamna, run on a one-file project with stand-ins for apt, pip and nvidia-smi."""

import os
import pty
import shutil
import subprocess
import zipfile

import pytest

PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(lamna C)
file(GLOB sources CONFIGURE_DEPENDS src/*.c)
add_executable(lamna-cli ${sources})
set_target_properties(lamna-cli PROPERTIES OUTPUT_NAME lamna)
"""
PROGRAM = """
#include <stdio.h>
int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) printf("[%s]", argv[i]);
    return argc > 2 ? 7 : 0;
}
"""


class Checkout:
    def __init__(self, root, folder):
        self.path, self.bin, self.log = folder / "a checkout", folder / "bin", folder / "log"
        self.nvidia = folder / "cache" / "nvidia"
        shutil.copytree(root / "scripts", self.path / "scripts")
        shutil.copy(root / "lamna", self.path)
        for name in ("cmake", "data", "include", "src", "web"):
            (self.path / name).mkdir()
        (self.path / "CMakeLists.txt").write_text(PROJECT)
        (self.path / "src" / "main.c").write_text(PROGRAM)
        self.bin.mkdir()
        self.log.touch()
        self.env = {
            "PATH": f"{self.bin}:{os.environ['PATH']}",
            "LAMNA_CACHE": str(folder / "cache"),
            "LAMNA_APT": "no",
        }
        self.fake("nvidia-smi", "exit 9")
        self.fake("ldconfig", "")

    def fake(self, name, script):
        """Replaces a command; each call leaves a line in the log."""
        (self.bin / name).write_text(f'#!/bin/bash\necho "{name} $*" >>"{self.log}"\n{script}\n')
        (self.bin / name).chmod(0o755)

    def calls(self, name):
        return [line for line in self.log.read_text().splitlines() if line.startswith(name + " ")]

    def start(self, *arguments, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, **env):
        command = [self.path / "lamna", *arguments]
        streams = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": stderr}
        return subprocess.Popen(command, env=self.env | env, text=True, cwd="/", **streams)

    def run(self, *arguments, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate(timeout=120)
        return process.returncode, out, err

    def run_at_terminal(self, typed):
        ours, theirs = pty.openpty()
        os.write(ours, typed.encode())
        status, out, _ = self.run("devices", stdin=theirs, stderr=theirs)
        os.write(theirs, b"end")
        shown = b""
        while not shown.endswith(b"end"):
            shown += os.read(ours, 4096)
        os.close(ours)
        os.close(theirs)
        return status, out, shown.decode()


@pytest.fixture
def checkout(root, tmp_path):
    return Checkout(root, tmp_path)


@pytest.fixture
def with_driver(checkout, tmp_path):
    wheel = tmp_path / "nvidia_cublas-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name in ("nvidia/cu13/lib/libcublasLt.so.13", "nvidia/x.h", "x.dist-info/License.txt"):
            archive.writestr(name, name)
    checkout.fake("nvidia-smi", "echo 580.65.06, 9.0")
    checkout.fake("python3", f'cp "{wheel}" "$TMPDIR"')
    return checkout


def test_it_builds_once_and_passes_everything_through(checkout):
    assert checkout.run("a b", "") == (7, "[a b][]", "lamna: building\n")
    assert checkout.run("again") == (0, "[again]", "")


def test_it_builds_again_after_a_change_or_a_move(checkout):
    checkout.run("x")
    (checkout.path / "src" / "main.c").write_text(PROGRAM.replace("[%s]", "<%s>"))
    assert checkout.run("x") == (0, "<x>", "lamna: building\n")
    checkout.path = checkout.path.rename(checkout.path.with_name("moved"))
    assert checkout.run("x") == (0, "<x>", "lamna: building\n")


def test_a_failed_build_never_runs_the_old_program(checkout):
    checkout.run("x")
    (checkout.path / "src" / "broken.c").write_text("not C")
    for _ in range(2):
        status, out, err = checkout.run("x")
        assert (status, out) == (1, "")
        assert "broken.c" in err and err.endswith("the build failed\n")


def test_runs_at_the_same_time_build_once(checkout):
    results = [process.communicate() for process in [checkout.start("x") for _ in range(4)]]
    assert [out for out, _ in results] == ["[x]"] * 4
    assert sum(err.count("building") for _, err in results) == 1


def test_it_installs_only_what_is_missing(checkout):
    checkout.fake("dpkg-query", '[[ $* == *libpng-dev* ]] || echo "<installed>"')
    checkout.fake("apt-get", "echo chatter")
    checkout.fake("sudo", '"$@"')
    status, out, err = checkout.run("x", LAMNA_APT="")
    assert (status, out, err) == (0, "[x]", "lamna: installing libpng-dev\nlamna: building\n")
    assert checkout.calls("apt-get")[-1].endswith("--no-remove libpng-dev")


def test_without_apt_it_names_the_packages(checkout):
    (checkout.path / "CMakeLists.txt").write_text('message(FATAL_ERROR "no jansson")')
    status, _, err = checkout.run("x")
    assert status == 1 and "no jansson" in err and "libjansson-dev" in err


@pytest.mark.parametrize("arguments", [["--quik"], ["--quick", "--gpu"]])
def test_a_wrong_test_mode_is_wrong_usage(checkout, arguments):
    status, out, err = checkout.run("test", *arguments)
    assert (status, out) == (2, "") and "usage: ./lamna test" in err


@pytest.fixture
def with_linters(checkout):
    """Its folder of stand-ins is also the Python environment's."""
    for name in ("clang-format-14", "run-clang-tidy-14", "shellcheck", "ruff", "mypy", "deno"):
        checkout.fake(name, "")
    for folder in (checkout.path, checkout.bin.parent):
        (folder / "requirements.txt").touch()
    checkout.env["LAMNA_VENV"] = str(checkout.bin.parent)
    return checkout


def test_a_failure_in_the_background_fails_the_tests(with_linters):
    assert with_linters.run("test", "--lint")[0] == 0

    with_linters.fake("run-clang-tidy-14", "echo a finding; exit 1")
    status, out, err = with_linters.run("test", "--lint")
    assert status == 1 and "== clang-tidy\na finding\n" in out and "failed: clang-tidy" in err

    (with_linters.path / "requirements.txt").write_text("more")
    with_linters.fake("pip", "exit 1")
    status, out, err = with_linters.run("test", "--lint")
    assert (status, out) == (1, "") and "the Python packages did not install" in err


@pytest.mark.parametrize(("driver", "wheel"), [("580.65.06", "cu13"), ("550.54.15", "cu12")])
def test_the_driver_decides_which_libraries_are_fetched(with_driver, driver, wheel):
    with_driver.fake("nvidia-smi", f"echo {driver}, 8.6")
    assert with_driver.run("devices", LAMNA_NVIDIA="yes")[:2] == (0, "[devices]")
    assert with_driver.run("fetch-nvidia")[:2] == (0, "")
    (download,) = with_driver.calls("python3")
    assert f"nvidia-cudnn-{wheel}==" in download
    files = sorted(
        str(path.relative_to(with_driver.nvidia)) for path in with_driver.nvidia.rglob("*")
    )
    assert files == [
        "lib",
        "lib/libcublasLt.so.13",
        "lib/nvidia_cublas.license.txt",
        "lib/versions.txt",
    ]


@pytest.mark.parametrize("report", ["470.82.01, 8.0", "580.65.06, 6.1", "NVIDIA-SMI has failed"])
def test_an_unfit_driver_or_card_gets_no_download(with_driver, report):
    with_driver.fake("nvidia-smi", f"echo {report}")
    status, _, err = with_driver.run("fetch-nvidia")
    assert status == 1 and "driver 525 or later" in err
    assert not with_driver.calls("python3")


def test_a_script_is_told_but_never_asked(with_driver):
    status, out, err = with_driver.run("devices")
    assert (status, out) == (0, "[devices]") and "./lamna fetch-nvidia" in err
    assert with_driver.run("devices", LAMNA_NVIDIA="no") == (0, "[devices]", "")
    with_driver.fake("ldconfig", "echo libnvrtc.so.12 libcublasLt.so.12 libcudnn.so.9")
    assert with_driver.run("devices") == (0, "[devices]", "")
    assert not with_driver.calls("python3")


def test_a_no_is_remembered(with_driver):
    assert "[Y/n]" in with_driver.run_at_terminal("n\n")[2]
    status, out, shown = with_driver.run_at_terminal("y\n")
    assert (status, out) == (0, "[devices]") and "NVIDIA" not in shown
    assert not with_driver.calls("python3")


def test_a_failed_download_leaves_nothing_and_is_offered_again(with_driver):
    working = (with_driver.bin / "python3").read_text()
    with_driver.fake("python3", 'echo half >"$TMPDIR/a.whl"; exit 1')
    status, out, shown = with_driver.run_at_terminal("\n")
    assert (status, out) == (0, "[devices]") and "the download failed" in shown
    assert list(with_driver.nvidia.iterdir()) == []
    (with_driver.bin / "python3").write_text(working)
    with_driver.run_at_terminal("y\n")
    assert (with_driver.nvidia / "lib" / "libcublasLt.so.13").exists()
