"""Vulkan's kernels through RADV, the driver of AMD's cards on Linux. Nothing here runs them.

RADV_FORCE_FAMILY makes that driver show a chip that is not there, and compile for it.
"""

import json
import os
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.long

CASES = ["sdxl-control-step", "sdxl-image", "sd15-step", "turbo-step", "images"]
CASES += ["llama-prefill", "llama-decode", "llama-decode-int4"]

GREEDY = """#version 460
#define GRID_X 1
#define GRID_Y 1
#define GRID_Z 1
#define THREADS 64
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
layout(local_size_x = THREADS) in;
layout(buffer_reference) volatile buffer Floats { float at[]; };
layout(push_constant) uniform Arguments { Floats x; };
void main() {
    float held[400];
    [[unroll]] for (int i = 0; i < 400; i++) held[i] = x.at[i + gl_LocalInvocationID.x];
    [[unroll]] for (int i = 0; i < 400; i++) x.at[gl_LocalInvocationID.x] = held[399 - i];
}
"""


@pytest.fixture(scope="module")
def radv(tool, lavapipe, tmp_path_factory):
    """radv("navi21", paths) builds them with the Mesa in $LAMNA_MESA, or the system's."""
    found = list(Path(os.environ.get("LAMNA_MESA", "/usr")).glob("lib/**/libvulkan_radeon.so"))
    if not found:
        pytest.skip("RADV is absent; install mesa-vulkan-drivers, or set LAMNA_MESA to its prefix")
    manifest = tmp_path_factory.mktemp("radv") / "radeon.json"
    driver = {"api_version": "1.3.0", "library_path": str(found[0])}
    manifest.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
    env = {
        "LAMNA_CACHE": lavapipe["LAMNA_CACHE"],  # which has the newer shaderc
        "LD_LIBRARY_PATH": found[0].parent,
        "VK_ICD_FILENAMES": manifest,
        "MESA_SHADER_CACHE_DISABLE": "true",
    }

    def build(chip, paths=(), status=0):
        forced = env | {"RADV_FORCE_FAMILY": chip}
        return tool("vulkan_build", *paths, env=forced, status=status).stdout.splitlines()

    return build


@pytest.mark.parametrize(
    ("chip", "target", "traits"),
    [
        ("navi31", "rdna3", "subgroups of 32, 65536 shared, matrix 16, f16 1"),
        ("navi21", "rdna2", "subgroups of 32, 65536 shared, matrix 0, f16 1"),
        ("vega10", "rgcn5", "subgroups of 64, 65536 shared, matrix 0, f16 1"),
        ("polaris10", "rgcn4", "subgroups of 64, 65536 shared, matrix 0, f16 0"),
    ],
)
def test_every_models_kernels_build_without_spills(lamna, radv, tmp_path, chip, target, traits):
    card = radv(chip, status=None)
    if target == "rdna3" and not any("matrix 16" in line for line in card):
        pytest.skip("this RADV or shaderc is too old for cooperative matrices")
    assert card[0].endswith(traits)

    lamna("bench", *CASES, "--target", target, "--dump", tmp_path)
    paths = {path.name.split(".")[-2]: path for path in tmp_path.glob("*.comp")}.values()
    for path in paths:  # a target does not tell this, but the driver does
        path.write_text(path.read_text().replace("HAS_F16 1", f"HAS_F16 {traits[-1]}"))
    _, *built = radv(chip, paths)
    assert len(built) == len(paths) > 500
    assert [line for line in built if not re.search(r"registers(, \d+ shared)?$", line)] == []


def test_a_spill_is_noticed(radv, tmp_path):
    (tmp_path / "greedy.comp").write_text(GREEDY)
    assert "spilled" in radv("navi21", [tmp_path / "greedy.comp"])[1]
