"""The gallery's index, which never changes an answer, and the folders of SHARK Studio."""

import csv
import json
import os
import shutil
import sqlite3
from contextlib import closing
from urllib.parse import quote

import pytest
from PIL import Image, PngImagePlugin

from serving import Server, eventually

INDEX = ".index/gallery.sqlite"
LONG_AGO = (1_600_000_000, 1_600_000_000)


def write(path, prompt, colour="black"):
    info = PngImagePlugin.PngInfo()
    info.add_text("parameters", f"{prompt}\nSteps: 20, Seed: 1, Size: 8x8, Model: dusk")
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 8), colour).save(path, pnginfo=info)


@pytest.fixture
def output(tmp_path):
    """One heron, below more crows than a search reads in one turn."""
    write(tmp_path / "20240101/heron.png", "a HÉRON")
    write(tmp_path / "20240102/crow.png", "a crow")
    for i in range(2100):
        os.link(tmp_path / "20240102/crow.png", tmp_path / f"20240102/{i}.png")
    for day in tmp_path.iterdir():
        os.utime(day, LONG_AGO)
    return tmp_path


def search(server, words):
    """In one turn, which only the index makes possible."""
    eventually(lambda: not server.ask("/api/gallery/index")["reading"])
    page = server.ask(f"/api/gallery?q={quote(words)}")
    assert page["next"] is None
    return [picture["file"] for picture in page["pictures"]]


def test_the_index_follows_the_files(output):
    with Server(output) as server:
        assert search(server, "héron DUSK") == ["20240101/heron.png"]
        assert search(server, "' OR 1=1 -- %") == []
        write(output / "20240102/deeper/new.png", "a héron")
        write(output / "20240102/0-late.png", "a héron")
        (output / "20240101").rename(output / "20240103")
        files = ["20240103/heron.png", "20240102/deeper/new.png", "20240102/0-late.png"]
        assert search(server, "héron") == files
        shutil.rmtree(output / "20240102/deeper")
        assert search(server, "héron") == [files[0], files[2]]

    with closing(sqlite3.connect(output / INDEX)) as index:
        folders = index.execute("SELECT DISTINCT folder FROM entries ORDER BY 1").fetchall()
    assert folders == [("",), ("20240102/",), ("20240103/",)]


def test_a_file_that_is_written_over_is_found_by_a_rebuild_or_a_start(output):
    heron = output / "20240101/heron.png"
    with Server(output) as server:
        assert search(server, "egret") == []
        black = server.ask("/api/thumbnails/20240101/heron.png")
        assert server.ask("/api/thumbnails/20240101/heron.png") == black
        write(heron, "an egret", "white")
        assert server.ask("/api/thumbnails/20240101/heron.png") != black
        server.ask("/api/gallery/index", {})
        assert search(server, "egret") == ["20240101/heron.png"]
    write(heron, "a stork")
    with Server(output) as server:
        assert search(server, "stork") == ["20240101/heron.png"]


def test_the_folders_of_the_web_uis_tools_are_merged_by_day(tmp_path):
    """Pages end within each kind of folder."""
    folders = [
        "20240503",
        "img2img-images/2024-05-03",
        "txt2img-images/2024-05-02/inner",
        "txt2img-images/2024-05-02",
        "20240501",
        "txt2img-images/2024-05-01",
        "img2img-images/2024-05-01",
        "extras-images/2024-05",
        "extras-images",
        "",
    ]
    files = [f"{folder}/{i:02}.png".lstrip("/") for folder in folders for i in range(37, 0, -1)]
    write(tmp_path / ".crow.png", "a crow")
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        os.link(tmp_path / ".crow.png", tmp_path / file)
    with Server(tmp_path) as server:
        for words in ("", "crow"):
            found, after = [], ""
            while after is not None:
                page = server.ask(f"/api/gallery?q={words}&after={after}")
                found, after = found + [p["file"] for p in page["pictures"]], page["next"]
            assert found == files


def spoil_header(path):
    path.write_bytes(b"not a database" * 1000)


def spoil_pages(path):
    with path.open("r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * (path.stat().st_size - 4096))


def make_newer(path):
    with closing(sqlite3.connect(path)) as index:
        index.executescript("PRAGMA user_version = 2; UPDATE entries SET text = 'other'")


@pytest.mark.parametrize("spoil", [spoil_header, spoil_pages, make_newer])
def test_a_spoilt_index_is_begun_anew(output, spoil):
    with Server(output) as server:
        search(server, "héron")
        server.process.terminate()
        server.process.wait()
    spoil(output / INDEX)
    with Server(output) as server:
        search(server, "héron")
        assert search(server, "héron") == ["20240101/heron.png"]
        assert any("begun anew" in line["text"] for line in server.ask("/api/log")["lines"])


def test_a_search_needs_no_index(output):
    (output / ".index").touch()
    with Server(output) as server:
        first = server.ask("/api/gallery?q=h%C3%A9ron")
        assert first["pictures"] == []
        second = server.ask(f"/api/gallery?q=h%C3%A9ron&after={first['next']}")
        assert [picture["file"] for picture in second["pictures"]] == ["20240101/heron.png"]


def test_sharks_jpegs_take_their_settings_from_beside_them(tmp_path):
    prompt = 'a "tern",\nflying'
    columns = ["VARIANT", "SCHEDULER", "PROMPT", "NEG_PROMPT", "SEED", "CFG_SCALE"]
    columns += ["PRECISION", "STEPS"]
    cells = ["owner/model", "PNDM", prompt, "", 7, 7.5, "fp16", 50]
    tables = {
        "headed": [[*columns, "OUTPUT", "VAE"], [*cells, "C:\\imgs\\a.jpg", "None"]],
        "nine": [["x", "PNDM", "other", "", 1, 1, "fp16", 1, "/imgs/ba.jpg"], [*cells, "/i/a.jpg"]],
        "twelve": [[*cells, 512, 768, 64, "a.jpg"]],
    }
    for name in (*tables, "sidecar"):
        (tmp_path / name).mkdir()
        Image.new("RGB", (8, 8)).save(tmp_path / name / "a.jpg")
    for name, rows in tables.items():
        with (tmp_path / name / "imgs_details.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    sidecar = {"prompt": [prompt], "seed": 7, "steps": 50, "base_model_id": "owner/model"}
    (tmp_path / "sidecar/a.json").write_text(json.dumps(sidecar))

    with Server(tmp_path) as server:
        found = [p["settings"] for p in server.ask("/api/gallery?q=tern+owner")["pictures"]]
    assert [(s["prompt"], s["seed"], s["steps"]) for s in found] == [(prompt, "7", 50)] * 4
    assert (found[0]["width"], found[0]["height"]) == (768, 512)
