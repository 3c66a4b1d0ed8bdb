"""`lamna serve`: its jobs, its gallery, and what it refuses."""

import base64
import contextlib
import io
import json
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import openapi_spec_validator
import pytest
from PIL import Image, PngImagePlugin

from serving import ENDLESS, QUICK, CheckedServer, Server, eventually


@pytest.fixture(scope="module")
def server(tmp_path_factory, sample):
    top = tmp_path_factory.mktemp("server")
    for folder in ("models/checkpoints/twin", "elsewhere/private"):
        shutil.copytree(sample, top / folder)
    (top / "models/checkpoints/twin.png").touch()
    flags = ["--models", top / "models", "--queue", 3, "--allow-host", "studio.test"]
    with CheckedServer(top / "output", *flags, "--allow-origin", "http://friend.test") as running:
        yield running


def test_a_job_draws_what_the_command_draws(server, lamna, tmp_path):
    seed = 2**64 - 2
    job = server.draw(QUICK | {"seed": seed, "batch_count": 2, "model": "twin"})
    assert [p["settings"]["seed"] for p in job["pictures"]] == [str(seed), str(seed + 1)]
    file = job["pictures"][1]["file"]
    assert server.ask(f"/api/pictures/{file}") == (server.output / file).read_bytes()

    again = tmp_path / "again.png"
    lamna("generate", "--settings", server.output / file, "--device", "cpu", "-o", again)
    assert Image.open(again).tobytes() == Image.open(server.output / file).tobytes()
    remade = server.draw(job["pictures"][1]["settings"])["pictures"][0]["file"]
    assert Image.open(again).tobytes() == Image.open(server.output / remade).tobytes()


def test_a_full_queue_refuses_and_jobs_can_be_cancelled(server):
    running, dropped, kept = map(server.submit, (ENDLESS, QUICK, QUICK))
    assert "full" in server.ask("/api/jobs", QUICK, 429)["error"]["message"]
    eventually(lambda: server.ask(f"/api/jobs/{running}")["progress"]["fraction"] > 0)
    server.cancel(dropped)
    server.cancel(running)
    ends = [server.events(job)[-1]["state"] for job in (running, dropped, kept)]
    assert ends == ["cancelled", "cancelled", "done"]
    assert [job["id"] for job in server.ask("/api/jobs")["jobs"]][-3:] == [running, dropped, kept]
    assert b"lamna_jobs_refused_total 1\n" in server.ask("/metrics")
    assert list(server.output.glob(".queue/*.json")) == []


def test_a_client_that_stalls_or_leaves_holds_up_nobody(server):
    with server.connect() as stalled, server.connect() as leaving:
        stalled.request("POST", "/api/jobs", None, {"Content-Length": "100"})
        leaving.request("POST", "/sdapi/v1/txt2img", json.dumps({"steps": 200, "n_iter": 100}))
        eventually(lambda: server.unfinished() == 1)
        leaving.close()
        server.draw(QUICK)


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ("{", 422, "JSON"),
        ({"steps": 2}, 422, "what to draw"),
        (QUICK | {"width": 2056}, 422, "limit of 2048"),
        (QUICK | {"steps": 201}, 422, "limit of 200"),
        (QUICK | {"batch_size": 9}, 422, "limit of 8"),
        (QUICK | {"batch_size": 8, "batch_count": 13}, 422, "100 pictures"),
        (QUICK | {"scheduler": "nonesuch"}, 422, "nonesuch"),
        (QUICK | {"device": "ref"}, 422, "--device"),
        (QUICK | {"precision": "int3"}, 422, "fp16"),
        (QUICK | {"model": "owner/model"}, 404, "models folder"),
        (QUICK | {"model": "seeded:sdxl"}, 404, "models folder"),
    ],
)
def test_a_bad_job_is_refused(server, body, status, words):
    assert words in server.ask("/api/jobs", body, status)["error"]["message"]
    server.ask("/sdapi/v1/txt2img", {"steps": 0}, 422)
    assert server.unfinished() == 0


def test_a_job_cannot_grow_past_the_limit(server):
    picture = io.BytesIO()
    Image.new("RGB", (64, 64)).save(picture, "PNG")
    file = server.ask("/api/inputs", picture.getvalue())["file"]
    server.ask("/api/inputs", picture.getvalue()[:50], 422)
    server.ask("/api/inputs", b"", 422)
    for growth in ({"width": 1032, "hires_scale": 2}, {"init_image": file, "outpaint": 9999}):
        assert "limit" in server.events(server.submit(QUICK | growth))[-1]["error"]["message"]


def test_a_lora_is_found_by_its_title_and_a_damaged_one_fails_its_job_alone(server):
    lora = server.output.parent / "models/Lora/styles/ink.safetensors"
    lora.parent.mkdir(parents=True)
    lora.write_text("not weights")
    job = server.events(server.submit(QUICK | {"loras": ["ink:0.5"]}))[-1]
    assert job["settings"]["loras"] == [f"{lora}:0.5"]
    assert job["state"] == "failed" and "ink.safetensors" in job["error"]["message"]
    server.draw(QUICK)


def test_a_large_body_is_refused(server):
    server.ask("/api/jobs", method="POST", status=413, Content_Length=str(2**20 + 1))
    server.ask("/api/jobs", iter([b" " * 2**16] * 17), 413)


def test_large_bodies_have_one_limit_between_them(server):
    most = 32 << 20

    def probe():
        return server.ask("/api/inputs", bytes(most), None)["error"]["type"]

    with contextlib.ExitStack() as stack:
        for _ in range(16):
            stalled = stack.enter_context(server.connect())
            stalled.request("POST", "/api/inputs", bytes(most - 1), {"Content-Length": str(most)})
        eventually(lambda: probe() == "busy")
        server.draw(QUICK)
    eventually(lambda: probe() != "busy")


def test_no_request_names_a_file_outside_the_folders(server):
    outside = server.output.parent / "elsewhere"
    assert [m["name"] for m in server.ask("/api/studio")["models"]] == [
        "sample",
        "checkpoints/twin",
    ]
    for key in ("model", "vae", "loras", "refiner", "hires_upscaler", "script"):
        for name in (str(outside / "private"), "../elsewhere/private"):
            server.ask("/api/jobs", QUICK | {key: name}, 404)
    job = server.draw(QUICK | {"embeddings_folder": str(outside), "lora_folder": str(outside)})
    assert "elsewhere" not in json.dumps(job)

    (outside / "own.safetensors").write_text("not weights")
    (server.output.parent / "models/Lora").mkdir(exist_ok=True)
    for name in (outside / "own", "../../elsewhere/own", "../../elsewhere/own.safetensors"):
        ended = server.events(server.submit(QUICK | {"prompt": f"a fox <lora:{name}:1>"}))[-1]
        assert ended["error"]["type"] == "not_found", ended

    Image.new("RGB", (8, 8)).save(outside / "secret.png")
    (server.output / "link.png").symlink_to(outside / "secret.png")
    (server.output / "door").symlink_to(outside)
    beside = job["pictures"][0]["file"].replace(".png", ".json")
    ways = ["../elsewhere/secret.png", "%2e%2e%2felsewhere/secret.png", outside / "secret.png"]
    for way in (*ways, "link.png", "door/secret.png", beside):
        server.ask(f"/api/pictures/{way}", status=404)
        server.ask(f"/api/thumbnails/{way}", status=404)
        for key in ("init_image", "mask"):
            server.ask("/api/jobs", QUICK | {key: str(way)}, 404)
        server.ask("/api/hints", {"image": str(way), "hint": "canny"}, 404)
    server.ask(f"/api/defaults?model={outside}/private", status=404)
    server.ask("/api/jobs", QUICK | {"controls": [f"twin:{outside}/secret.png"]}, 404)
    assert all(p["file"][0].isdigit() for p in server.ask("/api/gallery")["pictures"])


def test_other_sites_are_kept_out(server):
    own = f"127.0.0.1:{server.port}"
    for host in (own, "localhost", "[::1]:1", "studio.test:443"):
        server.ask("/api/jobs", Host=host, Origin=f"http://{host}")
        assert "Access-Control-Allow-Origin" not in server.headers
    for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test"):
        server.ask("/api/jobs", status=403, Host=host)
    for origin in ("http://other.test", "null", "http://127.0.0.1:1", "http://friend.test.other"):
        server.ask("/api/jobs", QUICK, 403, Origin=origin)
    server.ask("/api/gallery", status=403, Sec_Fetch_Site="cross-site")
    server.ask("/", Sec_Fetch_Site="cross-site")
    assert "frame-ancestors 'none'" in server.headers["Content-Security-Policy"]
    server.ask("/api/jobs", method="OPTIONS", Origin="http://friend.test")
    assert server.headers["Access-Control-Allow-Origin"] == "http://friend.test"


def test_the_key(tmp_path, lamna):
    refused = lamna("serve", "--host", "0.0.0.0", "--port", 0, "-o", tmp_path, status=2)
    assert "--api-key" in refused.stderr
    with Server(tmp_path, "--api-key", "sesame") as server:
        server.ask("/health")
        for path in ("/", "/api/gallery", "/metrics", "/sdapi/v1/options", "/v1/models"):
            server.ask(path, status=401)
        for key, status in (("sesame", 200), ("sesam", 401), ("sesame1", 401)):
            basic = base64.b64encode(f"anyone:{key}".encode()).decode()
            server.ask("/api/jobs", status=status, Authorization=f"Bearer {key}")
            server.ask("/api/jobs", status=status, Authorization=f"Basic {basic}")


def test_a_second_server_needs_its_own_port_and_folder(server, lamna, tmp_path):
    assert "port" in lamna("serve", "--port", server.port, "-o", tmp_path, status=1).stderr
    assert "--output" in lamna("serve", "--port", 0, "-o", server.output, status=1).stderr


def test_every_documented_route_exists(server):
    openapi_spec_validator.validate(server.document)
    schema = server.document["components"]["schemas"]["Settings"]
    assert schema["properties"]["width"]["maximum"] == 2048
    for path, methods in server.document["paths"].items():
        for operation in methods.values():
            assert all(answer["content"] for answer in operation["responses"].values()), path
        server.ask(path, method="PUT", status=405)
        if "get" in methods and "{" not in path and path != "/api/events":
            server.ask(path)
    server.ask("/api/nonesuch", status=404)


def test_an_origin_that_no_browser_sends_is_named(tmp_path, capfd):
    wrong = ["*", "localhost:5001", "http://a.test/", "https://*.test"]
    with Server(tmp_path, "--allow-origin", ",".join(["http://b.test:1", "null", *wrong])):
        assert re.findall(r"--allow-origin (\S+) lets no page in", capfd.readouterr().err) == wrong


def test_the_gallery_is_whatever_the_folder_holds(tmp_path):
    files = [f"txt2img-images/2024-03-0{1 + i // 50}/{i:05}-{i}.png" for i in range(130)]
    for i, file in enumerate(files):
        info = PngImagePlugin.PngInfo()
        kind = "Heron" if i % 40 == 0 else "crow"
        info.add_text("parameters", f"a {kind}\nSteps: 20, Seed: {i}, Size: 8x8, Model: dusk")
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(tmp_path / file, pnginfo=info)
    Image.new("RGB", (1024, 512), (200, 30, 90)).save(tmp_path / "plain.jpg")
    (tmp_path / "broken.png").write_text("not a picture")

    with Server(tmp_path) as server:
        found, after = [], ""
        while after is not None:
            page = server.ask(f"/api/gallery?after={after}")
            found, after = found + page["pictures"], page["next"]
        assert [p["file"] for p in found] == [*reversed(files), "plain.jpg"]
        (tmp_path / files[40]).unlink()
        herons = server.ask("/api/gallery?q=heron+dusk")["pictures"]
        assert [p["settings"]["seed"] for p in herons] == ["120", "80", "0"]
        small = Image.open(io.BytesIO(server.ask("/api/thumbnails/plain.jpg")))
        assert small.size == (256, 128)
        assert small.getpixel((200, 100)) == pytest.approx((200, 30, 90), abs=4)


def test_sigterm_drains(tmp_path):
    with Server(tmp_path) as server:
        blocker, _ = server.submit(ENDLESS), server.submit(QUICK | {"seed": 77})
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(server.ask, "/sdapi/v1/txt2img", QUICK)
            eventually(lambda: server.unfinished() == 3)
            server.process.send_signal(signal.SIGTERM)
            eventually(lambda: server.ask("/health", status=None)["status"] == "draining")
            server.ask("/health", status=503)
            server.ask("/api/jobs", QUICK, 503)
            server.cancel(blocker)
            assert len(waiting.result()["images"]) == 1
        assert server.process.wait(120) == 0
    assert len(list(tmp_path.glob("*/*_77.png"))) == 1


def test_jobs_survive_a_crash_but_are_not_retried_for_ever(tmp_path):
    with Server(tmp_path) as server:
        fatal, kept = server.submit(ENDLESS), server.submit(QUICK)
        eventually(lambda: list(tmp_path.glob(f".queue/{fatal}.started.json")))
    with Server(tmp_path) as server:
        eventually(lambda: list(tmp_path.glob(f".queue/{fatal}.restarted.json")))
        assert [server.state(fatal), server.state(kept)] == ["running", "queued"]
    with Server(tmp_path) as server:
        assert [server.events(job)[-1]["state"] for job in (fatal, kept)] == ["failed", "done"]


def test_the_memory_limit_is_the_servers(tmp_path):
    with Server(tmp_path, "--memory-limit", "1MB") as server:
        job = server.events(server.submit(QUICK | {"memory_limit": "8GB"}))[-1]
        assert job["error"]["type"] == "no_memory"


def test_a_deadline(tmp_path):
    with Server(tmp_path, "--deadline", 1) as server:
        assert "deadline" in server.events(server.submit(ENDLESS))[-1]["error"]["message"]


def test_many_clients_and_two_models_in_one_place(tmp_path, sample):
    shutil.copytree(sample, tmp_path / "models/twin")
    with Server(tmp_path / "out", "--models", tmp_path / "models", "--keep-models", 1) as server:
        jobs = [QUICK | {"seed": i, "model": "twin" if i % 8 else "sample"} for i in range(32)]
        with ThreadPoolExecutor(16) as pool:
            made = [job["pictures"][0]["settings"] for job in pool.map(server.draw, jobs)]
        assert b"lamna_models_open 1\n" in server.ask("/metrics")
    for job, settings in zip(jobs, made, strict=True):
        assert settings["seed"] == str(job["seed"]) and settings["model"].endswith(job["model"])
    assert len(list(tmp_path.glob("out/*/*.png"))) == 32
