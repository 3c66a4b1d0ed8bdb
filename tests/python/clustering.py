"""A nats-server of the test's own on the loopback interface, and workers that take jobs from it."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys

import pytest

from conftest import BUILD
from serving import Server, eventually


class Nats:
    """It keeps its port and its store when it is started again."""

    def __init__(self, folder, config="", jetstream=True):
        places = f"{os.environ['PATH']}:/usr/sbin:{sys.prefix}/nats/usr/sbin"
        self.program = shutil.which("nats-server", path=places)
        if not self.program:
            pytest.skip("nats-server is not installed")
        folder.mkdir(exist_ok=True)
        self.folder, self.store, self.port = folder, folder / "store", -1
        stream = f'jetstream {{ store_dir: "{self.store}" }}\n' if jetstream else ""
        (folder / "nats.conf").write_text(stream + config)
        self.start()

    def start(self):
        flags = ["-a", "127.0.0.1", "-p", self.port, "-c", self.folder / "nats.conf"]
        flags += ["--ports_file_dir", self.folder, "-l", self.folder / "log"]
        self.process = subprocess.Popen([self.program, *map(str, flags)])
        ports = self.folder / f"nats-server_{self.process.pid}.ports"

        def is_ready():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            return ports.exists() and ports.read_text().endswith("}")

        eventually(is_ready)
        self.port = int(json.loads(ports.read_text())["nats"][0].rsplit(":", 1)[1])
        self.url = f"nats://127.0.0.1:{self.port}"

    def kill(self):
        self.process.kill()
        self.process.wait()

    def ask(self, subject, data=b""):
        """One request in NATS's own protocol, and the first line of its answer as JSON."""
        with socket.create_connection(("127.0.0.1", self.port), timeout=120) as connection:
            head = f"SUB a 1\r\nPUB {subject} a {len(data)}\r\n".encode()
            connection.sendall(b'CONNECT {"verbose":false}\r\n' + head + data + b"\r\n")
            with connection.makefile("rb") as lines:
                next(line for line in lines if line.startswith(b"MSG"))
                return json.loads(lines.readline())

    def stored_jobs(self):
        return self.ask("$JS.API.STREAM.INFO.LAMNA_JOBS")["state"]["messages"]


class Worker:
    def __init__(self, url, *flags, env=None):
        command = [BUILD / "lamna", "worker", "--nats", url, "--device", "cpu", *flags]
        self.process = subprocess.Popen(
            list(map(str, command)),
            env=os.environ | {"HF_HUB_OFFLINE": "1"} | (env or {}),
            stdout=subprocess.PIPE,
            text=True,
        )
        self.name = self.process.stdout.readline().strip()
        assert self.name, "the worker did not start"

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()


class Cluster(contextlib.ExitStack):
    """Whatever it starts is killed when it ends."""

    def __init__(self, folder, config=""):
        super().__init__()
        self.folder = folder
        self.nats = Nats(folder / "nats", config)
        self.callback(self.nats.kill)

    def serve(self, *flags, output="output", url=None, **env):
        return self.enter_context(
            Server(self.folder / output, "--nats", url or self.nats.url, *flags, **env)
        )

    def hire(self, *flags, url=None, env=None):
        worker = Worker(url or self.nats.url, *flags, env=env)
        self.callback(worker.kill)
        return worker
