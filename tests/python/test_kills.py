"""A process that is killed leaves nothing half-written in view, and processes share the caches.

test_hub.py has the same for downloads, and test_cluster.py for the server.
"""

import csv
import io
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from conftest import run
from killing import in_view, kills

DRAW = ["generate", "a fox", "--model", "sample", "--size", "64x64", "--steps", 1, "--seed", 1]
LONG_ROWS = ["--negative", " " * 2500]  # so that every second one crosses a page of the CSV
PAIR = ("fp32", "bf16")


def empty(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()


def test_saving(lamna, build, tmp_path, moments):
    command = [*DRAW, *LONG_ROWS, "--device", "cpu", "--batch-count", 2, "-o", tmp_path]
    lamna(*command)
    whole = {data for name, data in in_view(tmp_path).items() if not name.endswith(".csv")}
    empty(tmp_path)
    for _ in kills([build / "lamna", *command], moments, lambda: empty(tmp_path)):
        for _ in ("after the kill", "after the next run"):
            files = in_view(tmp_path)
            for name, data in files.items():
                if name.endswith(".csv") and data:
                    header, *rows = csv.reader(io.StringIO(data.decode("utf-8-sig")))
                    assert data.endswith(b"\n") and all(len(row) == len(header) for row in rows)
                elif not name.endswith(".csv"):
                    assert data in whole, name
            lamna(*command)


def test_processes_that_save_at_once_lose_no_row(lamna, tmp_path):
    command = [*DRAW, *LONG_ROWS, "--device", "cpu", "--batch-count", 8, "-o", tmp_path]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: lamna(*command), range(3)))
    lists = [path.read_text("utf-8-sig") for path in tmp_path.glob("*/*.csv")]
    listed = [row["file"] for text in lists for row in csv.DictReader(io.StringIO(text))]
    assert sorted(listed) == sorted(path.name for path in tmp_path.glob("*/*.png"))
    assert len(listed) == 24


def test_replacing_a_picture(lamna, build, tmp_path, moments):
    picture = tmp_path / "fox.png"
    command = [*DRAW, "--device", "cpu", "-o", picture]
    lamna(*command)
    new = picture.read_bytes()
    for _ in kills([build / "lamna", *command], moments, lambda: picture.write_bytes(b"old")):
        assert in_view(tmp_path) in ({"fox.png": b"old"}, {"fox.png": new})


@pytest.mark.parametrize(
    ("source", "name"), [("", "copy"), ("vae/diffusion_pytorch_model.safetensors", "vae.irpa")]
)
def test_converting(lamna, build, sample, tmp_path, moments, source, name):
    command = ["convert", sample / source, tmp_path / name]
    lamna(*command)
    whole = in_view(tmp_path)
    empty(tmp_path)
    for _ in kills([build / "lamna", *command], moments, lambda: empty(tmp_path)):
        if not in_view(tmp_path):
            lamna(*command)
        assert in_view(tmp_path) == whole
        # Only a whole file, caught as it took its name, may be left hidden.
        assert all(path.read_bytes() == whole[name] for path in tmp_path.rglob(".*"))


def test_conversions_to_one_place_do_not_mix(lamna, sample, tmp_path):
    def convert(precision, to="both"):
        return lamna("convert", sample, tmp_path / to, "--precision", precision, status=None)

    with ThreadPoolExecutor(2) as pool:
        done = {p: r.returncode == 0 for p, r in zip(PAIR, pool.map(convert, PAIR), strict=True)}
    (winner,) = (precision for precision in PAIR if done[precision])
    convert(winner, "alone")
    assert in_view(tmp_path / "both") == in_view(tmp_path / "alone") != {}
    assert list(tmp_path.glob(".*")) == []


@pytest.fixture
def kernels(build, tmp_path):
    """A command that fills the cache of kernels and reads it back, and its environment."""
    return [build / "tests" / "disk_cache"], {"LAMNA_CACHE": tmp_path}


def test_writing_the_cache_of_kernels(kernels, tmp_path, moments):
    command, env = kernels
    assert run(*command, env=env).stdout == "0 found\n"
    whole = in_view(tmp_path)
    empty(tmp_path)
    for _ in kills(command, moments, lambda: empty(tmp_path), env):
        left = in_view(tmp_path)
        assert left.items() <= whole.items()
        assert run(*command, env=env).stdout == f"{len(left)} found\n"
        assert in_view(tmp_path) == whole


def test_processes_share_the_cache_of_kernels(kernels, tmp_path):
    """Each trims it under the others' feet, and fails if it is ever given wrong bytes."""
    command, env = kernels
    with ThreadPoolExecutor(3) as pool:
        said = list(pool.map(lambda _: run(*command, 50, env=env).stdout, range(3)))
    assert all(int(line.split()[0]) > 0 for line in said)
    assert list(tmp_path.rglob(".*")) == []
