"""Measures the ceiling of `lamna serve --nats`: jobs a second, when drawing takes no time at all.

The server and nats-server are real. Each worker is a stand-in that sends what a real one sends for
such a job, with a ready picture of the usual size. Run it as `python3 bench/cluster.py`;
$LAMNA_BUILD names the folder that holds the program.
"""

import argparse
import contextlib
import http.client
import json
import multiprocessing
import os
import shutil
import socket
import subprocess
import tempfile
import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

BUILD = Path(os.environ.get("LAMNA_BUILD") or Path(__file__).resolve().parents[1] / "build")
CASES = {"512x512, 1 step": (400_000, 2), "1024x1024, 30 steps": (1_500_000, 30)}  # bytes, reports
PIECE, PREVIEW, QUEUE = 1_000_000, bytes(6000), 256


class Link:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.lines, self.inbox = self.socket.makefile("rb"), f"inbox.{os.getpid()}"
        self.socket.sendall(f'CONNECT {{"verbose":false}}\r\nSUB {self.inbox} 1\r\n'.encode())

    def tell(self, subject: str, data: bytes) -> None:
        self.socket.sendall(b"PUB %s %d\r\n%s\r\n" % (subject.encode(), len(data), data))

    def ask(self, subject: str, data: bytes) -> tuple[str, Any]:
        """The answer's own reply subject, if it has one, and its JSON."""
        self.tell(f"{subject} {self.inbox}", data)
        while not (line := self.lines.readline()).startswith(b"MSG"):
            if not line:
                raise ConnectionError("NATS has hung up")
            if line.startswith(b"PING"):
                self.socket.sendall(b"PONG\r\n")
        *words, size = line.decode().split()
        return words[-1], json.loads(self.lines.read(int(size) + 2).strip() or b"null")


def stand_in(port: int, png: bytes, reports: int) -> None:
    link = Link(port)

    def report(kind: str, data: bytes = b"", **more: object) -> None:
        head = {"version": 1, "type": kind, "job": job["job"], "lane": lane, "run": link.inbox}
        link.ask(f"lamna.server.{job['server']}", json.dumps(head | more).encode() + b"\n" + data)

    while True:
        lanes = link.ask("$JS.API.CONSUMER.LIST.LAMNA_JOBS", b"{}")[1]["consumers"]
        if not lanes:
            time.sleep(0.01)
            continue
        lane = lanes[0]["name"]
        receipt, job = link.ask(f"$JS.API.CONSUMER.MSG.NEXT.LAMNA_JOBS.{lane}", b"1")
        report("begin")
        for step in range(1, reports + 1):
            report("progress", b"" if step % 7 else PREVIEW, serial=step, done=step, total=reports)
        for at in range(0, len(png), PIECE):
            report("picture", png[at : at + PIECE], number=0, size=len(png), offset=at)
        report("end")
        link.tell(receipt, b"+ACK")


def padded_picture(folder: Path, size: int) -> bytes:
    draw = ["generate", "a fox", "--model", "sample", "--device", "cpu", "--size", "64x64"]
    subprocess.run(
        [BUILD / "lamna", *draw, "-o", folder / "a.png"], check=True, capture_output=True
    )
    png = (folder / "a.png").read_bytes()
    chunk = b"fiLl" + os.urandom(size - len(png))
    filler = (len(chunk) - 4).to_bytes(4, "big") + chunk + zlib.crc32(chunk).to_bytes(4, "big")
    return png[:-12] + filler + png[-12:]


@contextlib.contextmanager
def running(*command: object) -> Iterator[subprocess.Popen[str]]:
    words = list(map(str, command))
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as p:
        try:
            yield p
        finally:
            p.kill()


def cpu_seconds(process: subprocess.Popen[str]) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def ask(connection: http.client.HTTPConnection, path: str, body: str | None = None) -> Any:
    connection.request("POST" if body else "GET", path, body)
    return json.loads(connection.getresponse().read())


def submit(port: int, count: int) -> None:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        for _ in range(count):
            while "error" in (answer := ask(connection, "/api/jobs", '{"prompt": "a fox"}')):
                if answer["error"]["type"] != "busy":
                    raise RuntimeError(answer)
                time.sleep(0.05)
        while ask(connection, "/health")["jobs"]:
            time.sleep(0.02)


def measure(folder: Path, name: str, options: argparse.Namespace) -> None:
    size, reports = CASES[name]
    png = padded_picture(folder, size)
    with contextlib.ExitStack() as stack:
        flags = ["-a", "127.0.0.1", "-p", -1, "-js", "-sd", folder, "--ports_file_dir", folder]
        nats = stack.enter_context(running(options.nats_server, *flags))
        ports = folder / f"nats-server_{nats.pid}.ports"
        while nats.poll() is None and not (ports.exists() and ports.read_text()):
            time.sleep(0.05)
        url = json.loads(ports.read_text())["nats"][0]
        flags = ["--port", 0, "--device", "cpu", "--model", "sample", "--queue", QUEUE]
        server = stack.enter_context(
            running(BUILD / "lamna", "serve", *flags, "-o", folder / "out", "--nats", url)
        )
        assert server.stdout
        port = urlsplit(server.stdout.readline().strip()).port or 0
        for _ in range(options.workers):
            worker = multiprocessing.Process(
                target=stand_in, args=(urlsplit(url).port, png, reports)
            )
            worker.start()
            stack.callback(worker.kill)

        each, began = options.jobs // options.clients, time.perf_counter()
        before = [cpu_seconds(p) for p in (server, nats)]
        with ThreadPoolExecutor(options.clients) as pool:
            list(pool.map(submit, [port] * options.clients, [each] * options.clients))
        seconds, count = time.perf_counter() - began, each * options.clients
        own, its = (
            1000 * (cpu_seconds(p) - b) / count for p, b in zip((server, nats), before, strict=True)
        )
    saved = len(list(folder.glob("out/[0-9]*/*.png")))
    print(f"{name}: {saved} of {count} saved, {count / seconds:.0f} jobs a second;", end=" ")
    print(f"CPU a job: server {own:.1f} ms, NATS {its:.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--clients", type=int, default=4)
    parser.add_argument("--workers", type=int, default=8)
    found = shutil.which("nats-server") or "/usr/sbin/nats-server"
    parser.add_argument("--nats-server", default=found, help="the program")
    options = parser.parse_args()
    for name in CASES:
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder), name, options)


if __name__ == "__main__":
    main()
