"""Measures `lamna serve` itself. $LAMNA_BUILD names the folder that holds the program.

crowd     many clients with tiny jobs: what is lost, how memory grows, how soon progress answers
pictures  full-size pictures: what serving adds to one, and how many come a second
gallery   a large gallery: its first page, filling its index, and searching it
"""

import argparse
import contextlib
import json
import math
import multiprocessing
import os
import shutil
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

BUILD = Path(os.environ.get("LAMNA_BUILD") or Path(__file__).resolve().parents[1] / "build")
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
TINY: dict[str, object] = {"prompt": "a fox", "width": 64, "height": 64, "steps": 1}
WARM_UP = 600  # jobs: past those that the server remembers, and the lines of its log


@contextlib.contextmanager
def serving(*flags: str) -> Iterator[tuple[str, Path]]:
    with tempfile.TemporaryDirectory() as output:
        command = [str(BUILD / "lamna"), "serve", "--port", "0", "-o", output, *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                yield server.stdout.readline().strip(), Path(output)
            finally:
                server.terminate()


def ask(url: str, body: object = None) -> bytes:
    with DIRECT.open(url, None if body is None else json.dumps(body).encode()) as response:
        return bytes(response.read())


def metric(url: str, name: str) -> float:
    return float(ask(f"{url}metrics").split(f"\nlamna_{name} ".encode())[1].split()[0])


def megabytes_at_rest(url: str) -> float:
    time.sleep(3)  # the server hands back what is free every two seconds
    return metric(url, "memory_bytes") / 1e6


def milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - began)


def spread(times: list[float]) -> str:
    slow = sorted(times)[math.ceil(0.99 * len(times)) - 1]
    return f"median {statistics.median(times):.1f} ms, p99 {slow:.1f} ms, of {len(times)}"


def draw(url: str, settings: dict[str, object]) -> None:
    """Returns once the picture is on the disk."""
    job = json.loads(ask(f"{url}api/jobs", settings))["id"]
    last = json.loads(ask(f"{url}api/jobs/{job}/events").rsplit(b"\ndata: ", 1)[1])
    assert last["state"] == "done", last


def probe(url: str, pipe: Connection) -> None:
    waits = []
    while not pipe.poll(0.01):
        waits.append(milliseconds(partial(ask, f"{url}sdapi/v1/progress")))
    pipe.send(waits)


@contextlib.contextmanager
def probing(url: str) -> Iterator[None]:
    """From a process of its own, since a thread would wait its turn behind Python's others."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=probe, args=(url, theirs), daemon=True)
    process.start()
    yield
    ours.send(None)
    print(f"  a progress request meanwhile: {spread(ours.recv())}")
    process.join()


def crowd(url: str, clients: int, settings: dict[str, object], seeds: range) -> list[float]:
    def timed(seed: int) -> float:
        return milliseconds(partial(draw, url, settings | {"seed": seed}))

    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(timed, seeds))


def measure_crowd(arguments: argparse.Namespace, flags: list[str]) -> None:
    count, clients = arguments.jobs, arguments.clients
    with serving("--model", "sample", *flags) as (url, output):
        with probing(url):
            crowd(url, clients, TINY, range(count, count + WARM_UP))
            print(f"{WARM_UP} jobs to warm up")
        before = megabytes_at_rest(url)
        with probing(url):
            began = time.perf_counter()
            crowd(url, clients, TINY, range(count))
            rate = count / (time.perf_counter() - began)
            saved = {int(path.stem.rsplit("_", 1)[1]) for path in output.glob("*/*.png")}
            lost = len(set(range(count)) - saved)
            print(f"{count} jobs from {clients} clients: {lost} lost, {rate:.0f} a second")
        after = megabytes_at_rest(url)
        print(f"  memory: {before:.1f} MB warm, {after:.1f} MB after, {after / before - 1:+.1%}")


def overhead(url: str, work: Callable[[], object]) -> float:
    """The client's wait, less the time that the library took."""
    before = metric(url, "device_seconds_total")
    return milliseconds(work) - 1000 * (metric(url, "device_seconds_total") - before)


def measure_pictures(arguments: argparse.Namespace, flags: list[str]) -> None:
    side, count, clients = arguments.side, arguments.pictures, 4
    settings = {"prompt": "a fox", "width": side, "height": side, "steps": 2}
    with serving("--model", arguments.model, "--warm", str(side), *flags) as (url, output):
        ways: dict[str, Callable[[], object]] = {
            "saved, by /api/jobs": partial(draw, url, settings),
            "sent, by txt2img": partial(ask, f"{url}sdapi/v1/txt2img", settings),
        }
        print(f"{arguments.model} at {side}x{side}, beyond the library's own time:")
        for name, work in ways.items():
            print(f"  {name}: {spread([overhead(url, work) for _ in range(count)])}")
        print(f"  (a PNG of {next(output.glob('*/*.png')).stat().st_size / 1e6:.1f} MB)")

        with probing(url):
            before, began = metric(url, "device_seconds_total"), time.perf_counter()
            waits = crowd(url, clients, settings | {"steps": arguments.steps}, range(count))
            seconds = time.perf_counter() - began
            busy = (metric(url, "device_seconds_total") - before) / seconds
            print(
                f"{arguments.steps} steps, {clients} clients: {count / seconds:.2f} pictures a second"
            )
            print(f"  from asking to saved: {spread(waits)}; the device is busy {busy:.1%}")


def measure_gallery(_: argparse.Namespace, flags: list[str]) -> None:
    days, each = 50, 1000
    with serving("--model", "sample", *flags) as (url, output):
        draw(url, TINY)
        picture = next(output.glob("*/*.png"))
        for day in range(days):
            folder = output / f"9{day:07}"
            folder.mkdir()
            first = shutil.copy(picture, folder / "first.png")
            for number in range(1, each):
                os.link(first, folder / f"{number:06}.png")
        waits = [milliseconds(partial(ask, f"{url}api/gallery")) for _ in range(21)]
        print(f"the first page of {days * each} pictures: {spread(waits)}")

        began = time.perf_counter()
        ask(f"{url}api/gallery/index", {})
        while json.loads(ask(f"{url}api/gallery/index"))["reading"]:
            time.sleep(0.05)
        print(f"filling the index: {time.perf_counter() - began:.1f} s")
        for what, words in (("all", "fox"), ("one a day", "first"), ("nothing", "fox+heron")):
            waits = [milliseconds(partial(ask, f"{url}api/gallery?q={words}")) for _ in range(21)]
            print(f"a search that finds {what}: {spread(waits)}")


def main() -> None:
    cases = {"crowd": measure_crowd, "pictures": measure_pictures, "gallery": measure_gallery}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", nargs="?", choices=list(cases), default="crowd")
    parser.add_argument("--device")
    parser.add_argument("--clients", type=int, default=64, help="of the crowd")
    parser.add_argument("--jobs", type=int, default=2000, help="of the crowd")
    parser.add_argument("--model", default="seeded:sdxl", help="for pictures, as are the rest")
    parser.add_argument("--side", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--pictures", type=int, default=30)
    arguments = parser.parse_args()
    cases[arguments.case](arguments, ["--device", arguments.device] if arguments.device else [])


if __name__ == "__main__":
    main()
