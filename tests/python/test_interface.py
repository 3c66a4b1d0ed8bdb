"""A program that was built against an earlier release keeps working."""

import re
import shutil
import subprocess

import pytest

import interface


@pytest.fixture(scope="module")
def facts():
    return interface.describe()


def test_nothing_released_has_changed(facts):
    assert interface.breaks(interface.recorded(), facts) == []


def test_all_that_is_new_is_recorded(facts):
    assert facts - interface.recorded() == set(), "run python3 tests/python/interface.py"


def test_the_shared_library_exports_the_public_functions_and_no_more(build, facts):
    command = ["nm", "--dynamic", "--defined-only", "--just-symbols", build / "liblamna.so"]
    exported = set(subprocess.check_output(command, text=True).split())
    assert exported == set(re.findall(r"^function (lamna_\w+)", "\n".join(facts), re.M))


@pytest.mark.parametrize(
    ("header", "old", "new", "complaint"),
    [
        ("chat.h", "void lamna_reply_free(lamna_reply *reply);", "", "lamna_reply_free"),
        ("chat.h", "lamna_quant_name(lamna_quant quant)", "lamna_quant_name(long quant)", "_name"),
        ("chat.h", "LAMNA_ROLE_SYSTEM = 2", "LAMNA_ROLE_SYSTEM = 7", "LAMNA_ROLE_SYSTEM"),
        ("generate.h", "int steps;", "float steps;", "lamna_request.steps"),
        ("generate.h", "int steps;", "int first[2], steps;", "lamna_request.seed"),
        ("model.h", "bool ema;", "bool ema, other;", "padding"),
        ("generate.h", "} lamna_lora;", "double more; } lamna_lora;", "cannot grow"),
        ("generate.h", "} lamna_request;", "double more; } lamna_request;", None),
        ("generate.h", "} lamna_picture;", "double more; } lamna_picture;", None),
        ("chat.h", "lamna_quant_name(lamna_quant quant)", "lamna_quant_name(lamna_quant q)", None),
    ],
)
def test_the_check_tells_breaks_from_additions(tmp_path, facts, header, old, new, complaint):
    shutil.copytree(interface.INCLUDE, tmp_path / "include")
    file = tmp_path / "include" / "lamna" / header
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))
    found = interface.breaks(facts, interface.describe(tmp_path / "include"))
    assert complaint in "\n".join(found) if complaint else found == []
