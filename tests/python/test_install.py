"""What `cmake --install` gives, used from a folder that was moved after the installation."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from conftest import run

PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(user C)
find_package(lamna 0.1 REQUIRED COMPONENTS static)
foreach(kind lamna static)
  add_executable(${kind} main.c)
  target_link_libraries(${kind} PRIVATE lamna::${kind})
endforeach()
"""
PROGRAM = """
#include <lamna/lamna.h>
#include <stdio.h>
int main(void) {
    lamna_session *session;
    lamna_model *model;
    lamna_session_options options = {sizeof options, "cpu"};
    return !lamna_session_open(&options, &session, NULL) ||
           !lamna_model_open(session, "sample", NULL, &model, NULL) ||
           puts(lamna_model_describe(model)->subjects[0]) < 0;
}
"""


def output(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options)


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    """Its sample has a subject that the checkout's lacks, which shows whose is found."""
    folder = tmp_path_factory.mktemp("install")
    output("cmake", "--install", build, "--prefix", folder / "first")
    moved = (folder / "first").rename(folder / "moved")
    about = moved / "share/lamna/sample/lamna.json"
    about.write_text(json.dumps(json.loads(about.read_text()) | {"subjects": ["installed"]}))
    return moved


def test_the_program_draws_with_its_own_sample(prefix, tmp_path):
    (tmp_path / "link").symlink_to(prefix / "bin/lamna")
    flags = ["--model", "sample", "--size", "32x32", "--steps", 1, "-o", "a.png"]
    assert "installed" in run(tmp_path / "link", "generate", "a fox", *flags, cwd=tmp_path).stderr
    assert Image.open(tmp_path / "a.png").size == (32, 32)


def test_pkg_config_links_either_library(prefix, tmp_path):
    env = os.environ | {"PKG_CONFIG_LIBDIR": str(next(prefix.rglob("pkgconfig")))}
    libraries = output("pkg-config", "--variable=libdir", "lamna", env=env).strip()
    shared = output("pkg-config", "--cflags", "--libs", "lamna", env=env)
    static = output("pkg-config", "--cflags", "--libs", "--static", "lamna", env=env)
    for name, flags in [("shared", shared), ("static", static.replace("-llamna", "-l:liblamna.a"))]:
        output("cc", "-x", "c", "-", "-o", tmp_path / name, *flags.split(), input=PROGRAM)
    assert run(tmp_path / "shared", env={"LD_LIBRARY_PATH": libraries}).stdout == "installed\n"
    assert run(tmp_path / "static").stdout


def test_cmake_links_either_library(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "main.c").write_text(PROGRAM)
    output("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    output("cmake", "--build", "build", cwd=tmp_path)
    assert run(tmp_path / "build/lamna").stdout == "installed\n"
    assert run(tmp_path / "build/static").stdout
    assert "liblamna" not in output("readelf", "--dynamic", tmp_path / "build/static")


def test_the_library_needs_nothing_of_the_server(build):
    needed = output("readelf", "--dynamic", build / "liblamna.so")
    assert "libjansson" in needed and not re.search("microhttpd|sqlite|nats", needed)


def test_a_missing_library_names_the_packages(root, tmp_path):
    env = {"PKG_CONFIG_LIBDIR": tmp_path, "PKG_CONFIG_PATH": None}
    cmake = Path(shutil.which("cmake"))
    said = run(cmake, "-S", root, "-B", tmp_path, env=env, status=1).stderr
    assert "apt-get" in said and "libjansson-dev" in said and "microhttpd" not in said


def test_the_fetcher_runs_without_the_checkout(prefix, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 470.82.01, 8.0")
    (tmp_path / "nvidia-smi").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert "driver 525" in run(prefix / "bin/lamna-fetch-nvidia", env=env, status=1).stderr
    assert "lamna-fetch-nvidia" in run(prefix / "bin/lamna", "fetch-nvidia", status=2).stderr


def test_the_manual_page_has_all_of_the_help(prefix, lamna):
    page = prefix / "share/man/man1/lamna.1"
    shown = run(Path(shutil.which("groff")), "-man", "-ww", "-Tascii", "-P-cbou", page)
    assert shown.stderr == ""
    commands = [line.split("\t")[0] for line in lamna("complete", "").stdout.splitlines()]
    assert "generate" in commands
    for command in commands:
        for line in lamna("help", command).stdout.replace("[FLAG]...", "").splitlines():
            assert "".join(line.split()) in "".join(shown.stdout.split())


# Each prints the completions of $1, as the shell's own machinery asks for them.
ASK = {
    "bash": 'source "$0/bash-completion/completions/lamna"; IFS="|" read -ra COMP_WORDS <<<"$1|"; '
    'COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _lamna; eval printf "\'%s\\n\'" "${COMPREPLY[@]}"',
    "zsh": 'fpath=($0/zsh/site-functions); autoload _lamna; words=("${(@s:|:)1}"); CURRENT=$#words; '
    "_describe() { print -rl -- ${${${(P)2}//\\\\:/@}%%:*} | tr @ : }; _files() { }; _lamna",
    "fish": "source $argv[1]/fish/vendor_completions.d/lamna.fish; "
    "complete -C (string replace -a '|' ' ' -- $argv[2]) | cut -f1",
}


@pytest.mark.parametrize("shell", ASK)
def test_completions(prefix, shell, tmp_path):
    def complete(line):
        env = os.environ | {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "HOME": str(tmp_path)}
        said = output(shell, "-c", ASK[shell], prefix / "share", line, env=env, cwd=prefix / "bin")
        return sorted(filter(None, said.splitlines()))

    assert complete("lamna|gen") == ["generate"]
    assert complete("lamna|generate|--sche") == ["--scheduler"]
    assert "DPM++ 2M" in complete("lamna|generate|--scheduler|DPM")
    assert complete("lamna|generate|--noise|") == ["cpu", "gpu"]
    assert complete("lamna|chat|--quant|i") == ["int4", "int8"]
    assert complete("lamna|generate|--device|re") == ["ref://0"]
    assert complete("lamna|help|pre") == ["presets"]
    assert "sdxl-step" in complete("lamna|bench|sd")
    # The other two shells turn to files by themselves.
    files = ["lamna-fetch-nvidia"] if shell == "fish" else []
    assert complete("lamna|generate|--init|lamna-") == files
