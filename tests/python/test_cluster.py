"""`lamna serve --nats` and `lamna worker`, against `lamna serve` alone as the right answer."""

import base64
import io
import json
import shutil
import signal

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

from adapters import write_inversion, write_lora
from clustering import Cluster
from serving import ENDLESS, QUICK, Server, eventually

MOST_MESSAGE = 16384


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, f"max_payload: {MOST_MESSAGE}") as cluster:
        yield cluster


def noise(side, mode="RGB"):
    pixels = np.random.default_rng(side).integers(0, 256, (side, side, 3), np.uint8)
    Image.fromarray(pixels).convert(mode).save(png := io.BytesIO(), "PNG")
    return png.getvalue()


def job_of(server, job):
    return server.ask(f"/api/jobs/{job}")


def pictures(server, job):
    return [(server.output / picture["file"]).read_bytes() for picture in job["pictures"]]


def variant(sample, to, seed):
    """The sample under another content: one bias differs."""
    shutil.copytree(sample, to, dirs_exist_ok=True)
    (weights,) = (to / "vae").glob("*.safetensors")
    tensors = load_file(weights)
    tensors["decoder.conv_out.bias"] += 0.1 * seed
    weights.unlink()
    save_file(tensors, weights)
    return to


@pytest.mark.slow
def test_every_kind_of_job_gives_the_bytes_that_one_machine_gives(cluster, sample, tmp_path):
    import diffusion
    import editing

    here, there = tmp_path / "here/models", tmp_path / "there/models"
    write_lora(sample, here / "Lora/ink.safetensors")
    write_lora(sample, here / "Lora/unused.safetensors", 1)
    write_inversion(here / "embeddings/toys/zorp-2.safetensors")
    editing.controlnet(diffusion.load_pipeline(sample), 3).save_pretrained(here / "controlnet/edge")
    (here / "ESRGAN").mkdir()
    diffusion.save_file(editing.esrgan_weights(), here / "ESRGAN/x4.safetensors")
    shutil.copytree(sample, here / "mine")
    (here / "scripts").mkdir()
    (here / "scripts/own.lua").write_text("return decode(denoise { text = encode('a cat') })")
    for name, other in [
        ("scripts/own.lua", "scripts/other.lua"),
        ("mine", "checkpoints/theirs"),
        ("controlnet/edge", "ControlNet/lines"),
        ("Lora/ink.safetensors", "loras/a/pen.safetensors"),
        ("ESRGAN/x4.safetensors", "upscale_models/big.safetensors"),
    ]:
        (there / other).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (here / name).is_dir() else shutil.copy)(here / name, there / other)
    (there / "checkpoints/theirs/README.md").unlink()

    with Server(tmp_path / "output", "--models", here) as alone:
        photo, mask = (alone.ask("/api/inputs", noise(160, m), None)["file"] for m in ("RGB", "L"))
        base = QUICK | {"seed": 5, "model": "mine"}
        jobs = [
            base
            | {"model": "sample", "width": 70, "batch_size": 2, "batch_count": 2, "seed": [9, 2]},
            base | {"loras": ["ink:0.5", "ink:0.1:0.2"], "hires_upscaler": "x4"},
            base | {"prompt": "a Zorp - 2 fox <lora:ink:0.7>"},
            base | {"init_image": photo, "mask": mask, "inpaint_area": "whole", "steps": 1},
            base | {"controls": [f"edge:{photo}:0.8:hint=canny"]},
            base | {"hires_scale": 1.5, "hires_upscaler": "x4", "refiner": "sample", "steps": 6},
            base | {"script": "blend", "script_options": ["to=a zorp-2", "count=2", "sheet=false"]},
            base | {"script": "own"},
            {"init_image": photo, "hires_upscaler": "Lanczos", "hires_scale": 3},
        ]
        wanted = [alone.draw(job) for job in jobs]
        assert pictures(alone, wanted[3])[0][MOST_MESSAGE:] and noise(160)[MOST_MESSAGE:]

    server = cluster.serve("--models", here)
    deep = tmp_path / ("a cache with a long path " * 4)
    worker = cluster.hire("--models", there, "--model", "sample", env={"LAMNA_CACHE": str(deep)})
    for settings, right in zip(jobs, wanted, strict=True):
        job = server.draw(settings)
        assert job["device"] == worker.name
        assert pictures(server, job) == pictures(server, right), settings
        assert [p["settings"] for p in job["pictures"]] == [
            p["settings"] for p in right["pictures"]
        ]
        assert (job["settings"], job["notices"]) == (right["settings"], right["notices"])
    assert wanted[0]["notices"]
    eventually(lambda: cluster.nats.stored_jobs() == 0)
    # The worker keeps no link to a job's LoRA.
    assert list(tmp_path.rglob("ink.safetensors")) == [here / "Lora/ink.safetensors"]


def test_the_other_apis_and_failures_are_the_same(cluster, tmp_path):
    source = base64.b64encode(noise(128)).decode()
    size = {"prompt": "a fox", "steps": 2, "seed": 3}
    (tmp_path / "models/Lora").mkdir(parents=True)
    flags = ("--max-side", 128, "--models", tmp_path / "models")

    def answers(server):
        web_ui = size | {"width": 128, "height": 128, "init_images": [source]}
        images = server.ask("/sdapi/v1/img2img", web_ui)["images"]
        return (
            [Image.open(io.BytesIO(base64.b64decode(image))).tobytes() for image in images],
            server.ask("/v1/images/generations", size | {"size": "64x64", "n": 2})["data"],
            server.events(server.submit(QUICK | {"hires_scale": 4}))[-1]["error"],
            server.events(server.submit(QUICK | {"prompt": "<lora:none>"}))[-1]["error"],
        )

    with Server(tmp_path / "alone", *flags) as alone:
        wanted = answers(alone)
    cluster.hire()
    assert answers(cluster.serve(*flags)) == wanted


def test_progress_previews_and_cancelling(cluster):
    server, worker = cluster.serve(), cluster.hire("--name", "attic")
    running, waiting = server.submit(ENDLESS), server.submit(ENDLESS)
    eventually(lambda: job_of(server, running)["preview"] > 1)
    job = job_of(server, running)
    assert (job["device"], job["progress"]["phase"] != "") == ("attic", True)
    assert 0 < job["progress"]["fraction"] < 1 and job["progress"]["seconds_left"] > 0
    assert Image.open(io.BytesIO(server.ask(f"/api/jobs/{running}/preview"))).format == "JPEG"
    assert server.state(waiting) == "queued"

    def devices():
        return [(d["uri"], d["state"]) for d in server.ask("/api/studio")["devices"]]

    eventually(lambda: devices() == [("attic", "busy")])
    server.ask("/api/jobs", QUICK | {"device": "cellar"}, 422)
    for job in (waiting, running):
        server.cancel(job)
        assert server.events(job)[-1]["state"] == "cancelled"
    server.draw(QUICK | {"device": "attic"})

    def loaded():
        return [model["path"] for model in server.ask("/api/studio")["devices"][0]["models"]]

    eventually(lambda: loaded() == ["sample"])
    assert server.ask("/health")["workers"] == 1
    assert server.ask("/api/unload", {"model": "sample"}) == {"unloaded": 1}
    eventually(lambda: loaded() == [])

    # It finishes the job that it has, and says that it leaves.
    last = server.submit(QUICK | {"steps": 30})
    eventually(lambda: server.state(last) != "queued")
    worker.process.terminate()
    assert worker.process.wait() == 0
    assert server.state(last) == "done"
    eventually(lambda: devices() == [])


@pytest.mark.slow
def test_a_job_goes_only_to_a_worker_with_its_weights(cluster, sample, tmp_path):
    variant(sample, tmp_path / "server/model", 0)
    variant(sample, tmp_path / "worker/model", 1)
    server = cluster.serve("--models", tmp_path / "server")
    cluster.hire("--models", tmp_path / "worker")
    job = server.submit(QUICK | {"model": "model", "seed": 1})
    server.draw(QUICK)
    eventually(lambda: "no worker had the server's model" in str(job_of(server, job)["notices"]))
    assert server.state(job) == "queued"

    # The worker loads its own, and must not go on with that once the files have changed.
    other = cluster.serve("--models", tmp_path / "worker", output="other")
    theirs = other.draw(QUICK | {"model": "model", "seed": 1})
    variant(sample, tmp_path / "worker/model", 0)
    done = server.events(job)[-1]
    assert done["state"] == "done"
    ours, theirs = (
        Image.open(s.output / j["pictures"][0]["file"])
        for s, j in ((server, done), (other, theirs))
    )
    assert ours.tobytes() != theirs.tobytes()


@pytest.mark.parametrize("loyalty", [3600, 0])
def test_a_worker_prefers_the_model_that_it_has_loaded(cluster, sample, tmp_path, loyalty):
    for seed, name in enumerate("AB"):
        variant(sample, tmp_path / "models" / name, seed)
    server = cluster.serve("--models", tmp_path / "models")
    worker = ["--models", tmp_path / "models", "--model", "B", "--switch-after", loyalty]
    jobs = {server.submit(QUICK | {"model": name}): name for name in "AAABBB"}
    eventually(lambda: cluster.nats.stored_jobs() == 6)
    cluster.hire(*worker)
    assert all(server.events(job)[-1]["state"] == "done" for job in jobs)
    log = [line["text"] for line in server.ask("/api/log")["lines"]]
    ended = "".join(name for line in log for job, name in jobs.items() if job in line)
    assert len(ended) == 6 and (ended == "BBBAAA") == (loyalty > 0), log


def test_the_server_finishes_its_jobs_before_it_stops(cluster):
    server = cluster.serve()
    server.submit(QUICK)
    server.process.send_signal(signal.SIGTERM)
    eventually(lambda: server.ask("/health", status=None)["status"] == "draining")
    cluster.hire()
    assert server.process.wait() == 0
    assert len(list(server.output.glob("*/*.png"))) == 1


def test_two_servers_share_the_workers_and_one_may_be_away(cluster):
    first, second = cluster.serve(), cluster.serve(output="second")
    left = first.submit(QUICK)
    eventually(lambda: cluster.nats.stored_jobs() == 1)
    first.process.kill()
    first.process.wait()
    cluster.hire()
    second.draw(QUICK)
    assert cluster.serve().events(left)[-1]["state"] == "done"
    assert [len(list(s.output.glob("*/*.png"))) for s in (first, second)] == [1, 1]


def first_job(nats):
    eventually(lambda: nats.stored_jobs() > 0)
    stored = nats.ask("$JS.API.STREAM.MSG.GET.LAMNA_JOBS", b'{"seq": 1}')["message"]
    return stored["subject"], json.loads(base64.b64decode(stored["data"]))


def test_other_versions_and_strangers_are_refused(cluster):
    server = cluster.serve()
    job = server.submit(QUICK)
    subject, head = first_job(cluster.nats)
    assert (
        head["version"] == 1 and head["settings"]["seed"] == job_of(server, job)["settings"]["seed"]
    )
    assert int(head["settings"]["seed"]) >= 0

    def answer(data):
        return cluster.nats.ask(f"lamna.server.{head['server']}", data)

    assert "version 2" in answer(b'{"version": 2}\n')["message"]
    for junk in (b"", b"[]\n", b"\xff" * 99, b'{"version": 1, "type": 3}\n'):
        assert answer(junk)["code"] > 0
    for junk in (b"junk", json.dumps(head | {"version": 2}).encode() + b"\n"):
        cluster.nats.ask(subject, junk)

    cluster.hire()
    assert server.events(job)[-1]["state"] == "done"
    assert (
        "max_payload"
        in server.events(server.submit({"prompt": "a " * 9000}))[-1]["error"]["message"]
    )


@pytest.mark.parametrize(
    ("key", "said"), [("sparkle", "does not know"), ("model", "offer"), ("init_image", "offer")]
)
def test_a_worker_takes_no_unknown_setting_and_no_path(cluster, sample, key, said):
    server = cluster.serve()
    job = server.submit(QUICK)
    subject, head = first_job(cluster.nats)
    head["settings"][key] = str(sample)
    cluster.nats.ask(subject, json.dumps(head).encode() + b"\n")
    cluster.nats.ask("$JS.API.STREAM.MSG.DELETE.LAMNA_JOBS", b'{"seq": 1}')
    cluster.hire()
    assert said in server.events(job)[-1]["error"]["message"]
