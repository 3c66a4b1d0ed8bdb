"""5,000 mixed jobs over 200 sizes and several models, after which memory must not have grown.

Every round has the same kinds of job at the same sizes, with new words and seeds. Its last jobs run
in order, so that the caches hold the same when memory is read. The median of rounds 2 to 4 is
compared with that of the last three.
"""

import base64
import io
import itertools
import random
import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from adapters import write_lora
from clustering import Cluster
from serving import Server, write_chat_model

ROUNDS, JOBS_A_ROUND, CLIENTS, IN_ORDER = 10, 500, 3, 40
SIZES = random.Random(0).sample(list(itertools.product(range(8, 121, 8), repeat=2)), 200)
MODELS = ("sd15", "sd21", "sdxl")
SCHEDULERS = ("Euler", "Euler a", "DPM++ 2M Karras", "DDIM")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    import diffusion
    import editing

    folder = tmp_path_factory.mktemp("models")
    for name in MODELS:
        diffusion.save(diffusion.make_pipeline(diffusion.SMALL[name]), folder / name)
    for seed in range(2):
        write_lora(folder / "sd15", folder / f"Lora/ink{seed}.safetensors", seed)
    control = editing.controlnet(diffusion.load_pipeline(folder / "sd15"), 1)
    control.save_pretrained(folder / "controlnet/edge")
    write_chat_model(folder / "talk")
    return folder


class Mix:
    def __init__(self, server):
        import editing

        def png(image):
            image.save(data := io.BytesIO(), "PNG")
            return data.getvalue()

        self.server, self.source = server, base64.b64encode(png(editing.photo())).decode()
        self.photo, self.mask = (
            server.ask("/api/inputs", png(image), None)["file"]
            for image in (editing.photo(), editing.patch())
        )

    def run(self, number):
        server, place = self.server, number % JOBS_A_ROUND
        width, height = SIZES[place % len(SIZES)]
        words = {"prompt": f"a fox {number}", "steps": 2, "seed": number}
        size = {"width": width, "height": height}
        job = words | size | {"model": MODELS[place // 7 % 3], "scheduler": SCHEDULERS[place % 4]}
        match place % 13:
            case 0:
                said = [{"role": "user", "content": f"hello {number}"}]
                server.ask("/v1/chat/completions", {"messages": said, "max_tokens": 4})
            case 1:
                server.draw(job | {"init_image": self.photo, "strength": 1})
            case 2:
                server.draw(job | {"init_image": self.photo, "mask": self.mask})
            case 3:
                server.draw(job | {"model": "sd15", "loras": [f"ink{place % 2}:0.{number}"]})
            case 4:
                server.draw(job | {"model": "sd15", "controls": [f"edge:{self.photo}:hint=canny"]})
            case 5:
                web_ui = {"init_images": [self.source], "hf_model_id": job["model"]}
                server.ask("/sdapi/v1/img2img", words | size | web_ui)
            case 6:
                stopped = server.submit(job | {"steps": 200, "batch_count": 100})
                server.cancel(stopped)
                assert server.events(stopped)[-1]["state"] == "cancelled"
            case 7:
                failed = server.events(server.submit(job | {"prompt": f"<lora:none{number}>"}))
                assert failed[-1]["state"] == "failed"
            case 8:
                server.draw(job | {"script": "blend", "script_options": ["to=a cat", "count=2"]})
            case 9:
                enlarged = {"init_image": self.photo, "hires_upscaler": "Lanczos"}
                file = server.draw(enlarged | size)["pictures"][0]["file"]
                server.ask(f"/api/thumbnails/{file}")
                server.ask("/api/gallery?q=fox")
            case 10:
                server.draw(job | {"batch_size": 2})
            case _:
                server.draw(job)


def holdings(process):
    """Kibibytes of its own, open files, and mappings."""
    folder = Path(f"/proc/{process.pid}")
    own = sum(map(int, re.findall(r"(?:RssAnon|VmSwap):\s*(\d+)", (folder / "status").read_text())))
    return own, len(list((folder / "fd").iterdir())), (folder / "maps").read_text().count("\n")


def at_rest(process):
    """The least of some looks, over longer than a program waits to hand back what is free."""
    looks = [(time.sleep(0.25), holdings(process))[1] for _ in range(12)]
    return tuple(map(min, zip(*looks, strict=True)))


def soak(server, processes):
    mix, rounds = Mix(server), {name: [] for name in processes}
    for first in range(0, ROUNDS * JOBS_A_ROUND, JOBS_A_ROUND):
        numbers = range(first, first + JOBS_A_ROUND)
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(mix.run, numbers[:-IN_ORDER]))
        for number in numbers[-IN_ORDER:]:
            mix.run(number)
        for name, process in processes.items():
            rounds[name].append(at_rest(process))
            print(name, "holds {} KiB, {} files and {} mappings".format(*rounds[name][-1]))

    def typical(some):
        return [statistics.median(column) for column in zip(*some, strict=True)]

    ends = {name: (typical(own[1:4]), typical(own[-3:])) for name, own in rounds.items()}
    print({name: f"{100 * (last[0] / warm[0] - 1):+.2f} %" for name, (warm, last) in ends.items()})
    for warm, last in ends.values():
        assert last[0] < 1.02 * warm[0] and last[1] <= warm[1] and last[2] < 1.1 * warm[2]


@pytest.mark.long
def test_one_machine(models, tmp_path):
    with Server(tmp_path, "--models", models) as server:
        soak(server, {"server": server.process})


@pytest.mark.long
def test_a_server_and_a_worker(models, tmp_path):
    with Cluster(tmp_path) as cluster:
        server, worker = cluster.serve("--models", models), cluster.hire("--models", models)
        soak(server, {"server": server.process, "worker": worker.process})
