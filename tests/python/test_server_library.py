"""The routes behind the Models view and saved conversations."""

import json
import shutil
import threading

import pytest

from serving import QUICK, Server, eventually
from stand_in_hub import Hub


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("output")) as running:
        yield running


LAYOUTS = {
    "SHARK": ("checkpoints", "vae", "lora", None, None, None),
    "AUTOMATIC1111": ("Stable-diffusion", "VAE", "Lora", "ControlNet", "ESRGAN", "../embeddings"),
    "ComfyUI": ("checkpoints", "vae", "loras", "controlnet", "upscale_models", "embeddings"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_library_lists_each_layout(tmp_path, sample, layout):
    models = tmp_path / "models"
    kinds = ("models", "vaes", "loras", "controlnets", "upscalers", "embeddings")
    folders = {kind: folder for kind, folder in zip(kinds, LAYOUTS[layout], strict=True) if folder}
    for size, folder in enumerate(folders.values(), 1):
        (models / folder).mkdir(parents=True)
        (models / folder / "a.safetensors").write_bytes(bytes(size))
        (models / folder / "a.png").touch()
    twin = shutil.copytree(sample, models / "twin")

    with Server(tmp_path / "output", "--models", models) as server:
        library = server.ask("/api/library")
        sizes = {kind: [e["bytes"] for e in library[kind] if "bytes" in e] for kind in kinds}
        whole = sum(path.stat().st_size for path in twin.rglob("*") if path.is_file())
        expected = {kind: [size] for size, kind in enumerate(folders, 1)} | {"models": [1, whole]}
        assert sizes == dict.fromkeys(kinds, []) | expected
        assert server.ask("/api/library/models?name=twin")["family"] == "SD 2.x"
        assert 'option("to")' in server.ask("/api/library/scripts?name=blend")["text"]
        server.ask("/api/library/loras?name=a", status=422)
        server.ask(f"/api/library/vaes?name={sample}/vae", status=404)


def ended(server):
    eventually(lambda: server.ask("/api/download")["state"] != "running")
    return server.ask("/api/download")


def test_a_download_can_be_stopped_and_its_model_stays_listed(tmp_path, sample):
    hub, gate = Hub(), threading.Event()
    hub.share("some/model", sample)
    hub.spoil = lambda data: gate.wait() and data
    (tmp_path / "models").mkdir()
    flags = (tmp_path / "output", "--models", tmp_path / "models")
    environment = hub.environment(tmp_path / "home")
    with Server(*flags, **environment) as server:
        for wrong in ("", "../up", f"{hub.endpoint}/some/model", str(sample), 7):
            server.ask("/api/download", {"id": wrong}, 422)
        assert hub.requests == []
        server.ask("/api/download", {"id": "no/such"}, 202)
        assert "no/such" in ended(server)["error"]["message"]

        server.ask("/api/download", {"id": "some/model"}, 202)
        eventually(hub.store_requests)
        server.ask("/api/download", {"id": "some/other"}, 429)
        server.ask("/api/download/cancel", {})
        assert ended(server)["state"] == "cancelled"
        server.ask("/api/jobs", QUICK | {"model": "some/model"}, 404)

        gate.set()
        server.ask("/api/download", {"id": "some/model"}, 202)
        download = ended(server)
        assert download["state"] == "done" and download["done"] == download["total"] > 10**7
        *older, last = (line for line in server.ask("/api/log")["lines"])
        assert last["text"] == "Downloaded some/model."
        assert server.ask(f"/api/log?after={older[-1]['number']}")["lines"] == [last]
    hub.close()

    with Server(*flags, **environment) as server:
        assert server.ask("/api/library")["models"][1]["bytes"] > 10**7
        job = server.draw(QUICK | {"model": "some/model"})
        assert job["pictures"][0]["settings"]["model"] == "some/model"


def test_presets(server, lamna, tmp_path):
    def presets():
        return {preset["name"]: preset for preset in server.ask("/api/presets")["presets"]}

    original = presets()["sdxl-turbo"]
    assert original["built_in"] and original["settings"]["steps"] == 2
    text = '{"prompt": ["a fox"],\n  "seed": 18446744073709551615, "steps": 1, "stpes": 2}'
    saved = server.ask("/api/presets/sdxl-turbo", text.encode())
    assert saved == presets()["sdxl-turbo"] and saved["text"] == text
    assert saved["settings"]["seed"] == str(2**64 - 1) and "stpes" in saved["notices"][0]
    for wrong in (b"{", b'{"steps": 0}', b"{}\0x", b'{"prompt": "\xff"}'):
        server.ask("/api/presets/sdxl-turbo", wrong, 422)

    file = server.output / ".presets/sdxl-turbo.json"
    flags = ["--model", "sample", "--size", 64, "--json", "-o", tmp_path]
    assert str(2**64 - 1) in lamna("generate", "--settings", file, *flags).stdout
    file.write_text("{")
    assert "line 1" in presets()["sdxl-turbo"]["error"]["message"]
    server.ask("/api/presets/sdxl-turbo", method="DELETE")
    assert presets()["sdxl-turbo"] == original
    server.ask("/api/presets/sdxl-turbo", method="DELETE", status=404)


def test_a_conversation_is_saved_only_over_the_revision_that_was_read(server):
    chat = {"system": "Be brief.", "messages": [{"role": "user", "content": "x" + "é" * 100}]}
    assert server.ask("/api/chats/1", chat) == {"revision": 1}
    server.ask("/api/chats/1", chat | {"system": "stale"}, 409)
    saved = server.ask("/api/chats/1")
    assert saved.items() >= (chat | {"version": 1}).items()
    assert server.ask("/api/chats/1", saved) == {"revision": 2}
    for wrong in ({}, {"messages": []}, {"messages": [{"role": 1}]}, chat | {"system": 1}):
        server.ask("/api/chats/2", wrong, 422)

    newer = server.output / ".chats/newer.json"
    newer.write_text(json.dumps(chat | {"version": 2}))
    server.ask("/api/chats/newer", chat, 422)
    assert json.loads(newer.read_text())["version"] == 2
    [listed] = server.ask("/api/chats")["chats"]
    assert (listed["id"], listed["title"]) == ("1", "x" + "é" * 59)
    server.ask("/api/chats/1", method="DELETE")
    server.ask("/api/chats/1", status=404)


def test_names_stay_within_their_folders(server, tmp_path):
    chat = {"messages": [{"role": "user", "content": "private"}], "prompt": "private"}
    (tmp_path / "outside.json").write_text(json.dumps(chat))
    for kind in ("chats", "presets"):
        for name in ("..", ".hidden", "a%5Cb", "a%0Ab", "x" * 121):
            server.ask(f"/api/{kind}/{name}", chat, 422)
        server.ask(f"/api/{kind}/..%2Fa", chat, 404)
        (server.output / f".{kind}").mkdir(exist_ok=True)
        (server.output / f".{kind}/link.json").symlink_to(tmp_path / "outside.json")
        assert "private" not in json.dumps(server.ask(f"/api/{kind}"))
    server.ask("/api/chats/link", status=404)
