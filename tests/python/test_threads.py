"""Many clients at once, for ThreadSanitizer to watch: `./lamna test --sanitize` builds for that.

A race ends a program with another status than 0. The pictures are tiny, since that build draws them
on the reference device.
"""

import base64
import io
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from clustering import Cluster
from serving import Server, eventually

pytestmark = pytest.mark.slow

TINY = {"prompt": "a fox", "width": 8, "height": 8, "steps": 1, "guidance_scale": 1}
PAGES = ["/api/jobs", "/api/studio", "/api/gallery", "/api/log", "/api/library", "/metrics"]
PAGES += ["/health", "/sdapi/v1/progress", "/sdapi/v1/options"]


def crowd(server, meanwhile=lambda: None):
    Image.effect_noise((96, 96), 60).save(png := io.BytesIO(), "PNG")
    file = server.ask("/api/inputs", png.getvalue(), None)["file"]
    enlarge = {"init_image": file, "hires_upscaler": "Lanczos", "hires_scale": 1.25}

    def cancel():
        job = server.submit(TINY | {"steps": 200, "batch_count": 100})
        eventually(lambda: server.state(job) == "running")
        server.cancel(job)
        assert server.events(job)[-1]["state"] == "cancelled"

    def edit():
        source = base64.b64encode(png.getvalue()).decode()
        body = {"init_images": [source], "denoising_strength": 1, "cfg_scale": 1}
        assert server.ask("/sdapi/v1/img2img", TINY | body)["images"]

    def look():
        server.ask(f"/api/thumbnails/{server.draw(enlarge)['pictures'][0]['file']}")

    errands = [
        *[look] * 8,
        lambda: server.draw(TINY | {"batch_count": 2}),
        cancel,
        meanwhile,
        edit,
        lambda: server.cancel(server.submit(enlarge)),
        lambda: server.ask("/api/unload", {}),
        *[look] * 8,
    ]
    with ThreadPoolExecutor(6) as pool:
        running = [pool.submit(errand) for errand in errands]
        pages = itertools.cycle(PAGES)
        eventually(lambda: server.ask(next(pages)) and all(f.done() for f in running), 1200)
        for future in running:
            future.result()


def stops_cleanly(process):
    process.terminate()
    return process.wait() == 0


@pytest.fixture(scope="module")
def host(devices):
    return [uri for uri in devices if uri.startswith(("cpu", "ref"))][:2]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    import diffusion

    text = diffusion.clip(4, 1, 1, "gelu")
    narrow = {"block_out_channels": [8] * 3, "cross_attention_dim": 4, "norm_num_groups": 2}
    tiny = diffusion.SMALL["sd15"].but(unet=narrow, vae={"block_out_channels": [4] * 4})
    tiny.texts = [text]
    return diffusion.save(diffusion.make_pipeline(tiny), tmp_path_factory.mktemp("model"))


def test_a_server_with_its_own_devices(host, model, tmp_path):
    with Server(tmp_path, "--model", model, "--device", ",".join(host)) as server:
        crowd(server)
        assert stops_cleanly(server.process)


def test_a_server_and_two_workers(host, model, tmp_path):
    with Cluster(tmp_path, "max_payload: 4096") as cluster:
        flags = ("--model", model, "--device", host[0])
        server, workers = cluster.serve(*flags), [cluster.hire(*flags) for _ in range(2)]

        def restart_nats():
            cluster.nats.kill()
            cluster.nats.start()

        crowd(server, restart_nats)
        assert all(stops_cleanly(each.process) for each in (server, *workers))
