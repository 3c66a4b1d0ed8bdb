"""The rules of the source tree that no compiler checks."""

import re
import subprocess

import pytest

# A folder includes only those before it. "lamna" is the public headers.
ENGINE = "lamna base graph target compile kernels device runtime weights text image models pipeline"
PROGRAMS = "studio cluster server cli"
LAYERS = [*ENGINE.split(), "check", *PROGRAMS.split()]
SYSTEM_HEADER = re.compile(
    r"(sys|linux|net|netinet|arpa|mach)/.*"
    r"|(dirent|dlfcn|fcntl|ftw|glob|grp|netdb|poll|pthread|pwd|sched|semaphore|spawn|termios"
    r"|threads|unistd|utime|windows)\.h"
)
PRINTS_OR_EXITS = {
    *("stdout", "stderr", "printf", "__printf_chk", "vprintf", "puts", "putchar", "perror"),
    *("exit", "_exit", "_Exit", "quick_exit", "abort", "__assert_fail"),
}


def fault(source, include):
    """Why `source` (a path below src/ or include/) may not hold this #include; None if it may."""
    layer, header = source.split("/")[0], include[1:-1]
    other = header.split("/")[0]
    if layer not in LAYERS:
        return "the folder has no place among the layers"
    if SYSTEM_HEADER.fullmatch(header):
        return None if layer == "base" else "only base/ calls the operating system"
    if ".." in header or (include[0] == '"' and other not in LAYERS):
        return "name headers by their path below src/"
    if other not in LAYERS:
        return None
    if LAYERS.index(other) > LAYERS.index(layer):
        return f"{other}/ is a later layer"
    if header == "check/check.h":
        return None
    if layer in PROGRAMS.split() and other not in ["lamna", "base", *PROGRAMS.split()]:
        return "programs reach the engine through its public headers"
    if other == "device" and layer != "device" and header.count("/") > 1:
        return "only device/ names a back end"
    return None


def test_includes_follow_the_layers(root):
    includes = [
        (path.relative_to(top).as_posix(), include)
        for top in (root / "include", root / "src")
        for path in sorted(top.rglob("*"))
        if path.suffix in (".c", ".h", ".inc")
        for include in re.findall(r'^\s*#\s*include\s*([<"].*?[>"])', path.read_text(), re.M)
    ]
    assert includes
    assert [(*pair, fault(*pair)) for pair in includes if fault(*pair)] == []


@pytest.mark.parametrize(
    ("source", "include"),
    [
        ("graph/op.c", '"compile/plan.h"'),
        ("graph/op.c", "<compile/plan.h>"),
        ("graph/op.c", '"../compile/plan.h"'),
        ("lamna/model.h", '"base/error.h"'),
        ("cli/main.c", '"pipeline/scheduler.h"'),
        ("studio/settings.c", '"cli/flags.h"'),
        ("models/unet.c", '"device/cpu/kernels.h"'),
        ("weights/hub.c", "<sys/stat.h>"),
        ("misc/helpers.c", "<stdio.h>"),
    ],
)
def test_the_layer_rule_refuses(source, include):
    assert fault(source, include)


def symbols(build, option):
    command = ["nm", "--extern-only", "--just-symbols", option, *build.glob("liblamna*.a")]
    names = set(subprocess.check_output(command, text=True).split())
    assert names
    return names


def test_the_library_defines_only_its_own_names(build):
    # Names that start with an underscore or a dot are the compiler's.
    names = symbols(build, "--defined-only")
    assert {name for name in names if not name.startswith(("lamna_", "_", "."))} == set()


def test_the_library_never_prints_or_exits(build):
    assert symbols(build, "--undefined-only") & PRINTS_OR_EXITS == set()


def test_each_public_header_compiles_alone(root):
    headers = sorted((root / "include" / "lamna").glob("*.h"))
    flags = ["-std=c11", "-pedantic", "-Wall", "-Werror", "-fsyntax-only", "-I", root / "include"]
    subprocess.run(["cc", *flags, "-x", "c", *headers], check=True)
