"""`lamna serve` as an operator meets it: restarts, broken devices, warming up, and proxies."""

import json
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

from serving import ENDLESS, QUICK, CheckedServer, Server, encoded, eventually, png_of

PICTURE = Image.radial_gradient("L").resize((16, 16)).convert("RGB")


def seeds_in(folder):
    return sorted(int(re.search(r"_(\d+)\D", path.name)[1]) for path in folder.glob("2*/*.png"))


def test_a_restart_neither_changes_nor_repeats_a_picture(tmp_path):
    with Server(tmp_path) as server:
        job = server.ask("/api/jobs", QUICK | {"batch_count": 30, "batch_size": 2}, 202)
        eventually(lambda: len(seeds_in(tmp_path)) >= 3)
    with Server(tmp_path) as server:
        eventually(lambda: server.unfinished() == 0)
        listed = [p["file"] for j in server.ask("/api/jobs")["jobs"] for p in j["pictures"]]
    first = int(job["settings"]["seed"])
    assert seeds_in(tmp_path) == list(range(first, first + 60))
    assert len(list(tmp_path.glob("2*/*.png"))) == 60 and len(set(listed)) in (0, 60)
    assert [path.name for path in tmp_path.glob(".queue/[!.]*")] == ["lock"]


def test_a_job_left_by_the_first_release_and_one_of_another_api_survive(tmp_path):
    with Server(tmp_path) as server, server.connect() as client, server.connect() as other:
        blocker = server.submit(ENDLESS)
        request = QUICK | {"seed": 5, "init_images": [encoded(PICTURE)]}
        client.request("POST", "/sdapi/v1/img2img", json.dumps(request | {"save_images": True}))
        other.request("POST", "/sdapi/v1/img2img", json.dumps(request))
        eventually(lambda: server.unfinished() == 3)
        server.process.kill()
    for path in tmp_path.glob(f".queue/{blocker}*"):
        path.unlink()
    old = {"version": 1, "seed": 6, "model": "sample", "precision": "fp32"}
    (tmp_path / f".queue/{'0' * 24}.json").write_text(json.dumps(QUICK | old))
    with Server(tmp_path) as server:
        eventually(lambda: server.unfinished() == 0)
    assert {5, 6} <= set(seeds_in(tmp_path))
    assert len(list(tmp_path.glob(".inputs/*"))) == 1


@pytest.fixture
def faulty(lavapipe, build, tmp_path):
    """Starts a server on lavapipe, whose device breaks when a file of the fault's name is there."""
    libraries = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True)
    environment = lavapipe | {
        "LD_LIBRARY_PATH": build / "tests/stand_in/lib",
        "STAND_IN_LOADER": re.search(r"libvulkan\.so\.1 .*=> (.*)", libraries)[1],
        "STAND_IN_CARDS": "1002,discrete,Radeon",
        "STAND_IN_TROUBLE": tmp_path,
        "VK_INSTANCE_LAYERS": "",
    }
    flags = ["--device", "vulkan"]
    return lambda *more: CheckedServer(tmp_path / "out", *flags, *more, **environment)


def enlargement(server):
    return {
        "init_image": server.ask("/api/inputs", png_of(PICTURE))["file"],
        "hires_upscaler": "Lanczos",
    }


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "status"), [("lost", "failed"), ("hung", "hung")])
def test_a_broken_device_fails_health_and_a_restart_loses_no_job(faulty, tmp_path, fault, status):
    with faulty() as server:
        settings = enlargement(server)
        server.draw(settings)  # and so the next server compiles nothing
    with faulty("--watchdog", 1 if fault == "hung" else 1000) as server:
        (tmp_path / fault).touch()
        jobs = [server.submit(settings)]
        eventually(lambda: server.ask("/health", status=None)["status"] == status)
        assert "vulkan://0" in server.ask("/health", status=503)["reason"]
        assert server.ask("/api/studio")["devices"][0]["state"] == fault
        assert "restart" in server.ask("/api/jobs", QUICK, 503)["error"]["message"]
        assert server.state(jobs[0]) in ("queued", "running")
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(120) == 1
    with Server(tmp_path / "out") as server:
        [job] = [server.events(job)[-1] for job in jobs]
        assert server.picture(job).tobytes() == PICTURE.resize((32, 32), Image.LANCZOS).tobytes()
    assert len(list(tmp_path.glob("out/2*/*.png"))) == 2


@pytest.mark.slow
def test_a_hung_device_lets_its_clients_go_and_may_come_back(faulty, tmp_path):
    with faulty("--watchdog", 2) as server, ThreadPoolExecutor() as pool:
        settings, request = enlargement(server), {"image": encoded(PICTURE)}
        (tmp_path / "hung").touch()
        waiting = pool.submit(server.ask, "/sdapi/v1/extra-single-image", request, 503)
        assert "not answered" in waiting.result()["detail"]
        (tmp_path / "hung").unlink()
        eventually(lambda: server.ask("/health", status=None)["status"] == "ok")
        server.draw(settings)


def test_warmed_sizes_need_no_preparing(tmp_path, lamna):
    with Server(tmp_path, "--warm", "64x64,96x64") as server:
        plans = server.metric("plans_prepared_total")
        for width in (64, 96):
            server.draw(QUICK | {"width": width})
        assert server.metric("plans_prepared_total") == plans
        server.draw(QUICK | {"width": 80})
        assert server.metric("plans_prepared_total") > plans
    flags = ["--port", 0, "--model", "sample", "-o", tmp_path, "--warm", "64x64,large"]
    assert "--warm large" in lamna("serve", *flags, status=2).stderr


def test_behind_a_proxy_that_rewrites_the_host_and_the_path(tmp_path):
    headers = {"Origin": "https://studio.test", "X_Forwarded_Host": "studio.test"}
    headers |= {"X_Forwarded_Proto": "https", "X_Forwarded_Prefix": "/art"}
    request = {"prompt": "a fox", "size": "64x64", "steps": 1, "response_format": "url"}
    with CheckedServer(tmp_path, "--allow-host", "studio.test") as server:
        [picture] = server.ask("/v1/images/generations", request, **headers)["data"]
        server.ask(picture["url"].removeprefix("https://studio.test/art"))
        stranger = {"Origin": "https://other.test", "X_Forwarded_Host": "other.test"}
        server.ask("/api/jobs", QUICK, 403, **stranger)


def test_a_picture_that_cannot_be_saved_fails_its_job_alone(tmp_path):
    with Server(tmp_path) as server:
        day = tmp_path / Path(server.draw(QUICK)["pictures"][0]["file"]).parent
        day.rename(tmp_path / "moved")
        day.touch()
        job = server.events(server.submit(QUICK | {"batch_count": 100}))[-1]
        assert job["state"] == "failed" and day.name in job["error"]["message"]
        assert job["pictures"] == [] and job["progress"]["fraction"] < 1
        day.unlink()
        server.draw(QUICK)
