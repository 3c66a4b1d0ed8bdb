"""Workers, the server and NATS are killed, and every job that was accepted ends exactly once."""

import collections
import contextlib
import http.client
import json
import random
import shutil
import signal
import socket
import time

import pytest
from PIL import Image

from clustering import Cluster
from killing import killed_at
from serving import ENDLESS, QUICK, Server, eventually

FLAGS = ("--lease", 2, "--queue", 1000)


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, "max_payload: 4096") as cluster:  # so that a picture takes several
        yield cluster


def gallery(output):
    """{(prompt, seed): [the bytes of each picture that has them]}"""
    found = collections.defaultdict(list)
    for path in output.glob("[0-9]*/*.png"):
        with Image.open(path) as image:
            image.load()
            settings = json.loads(image.text["lamna"])
        found[settings["prompt"], int(settings["seed"])].append(path.read_bytes())
    return found


def kill(server):
    server.process.kill()
    server.process.wait()


def tries(server):
    """How often the unluckiest job that has not ended was cut short."""
    jobs = [job for job in server.ask("/api/jobs")["jobs"] if job["state"] in ("queued", "running")]
    return max((str(job["notices"]).count("cut short") for job in jobs), default=0)


@pytest.mark.parametrize(
    ("count", "between"),
    [pytest.param(30, 4, marks=pytest.mark.slow), pytest.param(500, 6, marks=pytest.mark.long)],
)
def test_every_accepted_job_ends_exactly_once(cluster, tmp_path, count, between):
    server, workers = cluster.serve(*FLAGS), [cluster.hire() for _ in range(3)]
    accepted, kills = [], collections.Counter()

    def victims():
        while True:
            yield from random.sample(["worker"] * 3 + ["server", "NATS", "NATS and its store"], 6)

    def saved():
        return len(list(server.output.glob("[0-9]*/*.png")))

    def submit(number):
        job = QUICK | {"prompt": f"a fox {number}", "batch_count": 1 + number % 3 // 2}
        accepted.append(server.ask("/api/jobs", job, 202)["settings"])  # which has the seed

    for victim in victims():
        for number in range(len(accepted), min(count, len(accepted) + 2 * between)):
            submit(number)
        goal = saved() + random.randint(1, 2 * between - 1)
        eventually(lambda goal=goal, s=server: saved() >= goal or s.unfinished() == 0)
        if len(accepted) == count and server.unfinished() == 0:
            break
        time.sleep(random.random() / 20)
        if victim == "worker":
            if tries(server) > 0:
                continue  # a job that met three deaths would rightly fail
            workers.pop(random.randrange(3)).kill()
            workers.append(cluster.hire())
        elif victim == "server":
            kill(server)
            server = cluster.serve(*FLAGS)
        else:
            cluster.nats.kill()
            if victim != "NATS":
                shutil.rmtree(cluster.nats.store)
            if len(accepted) < count:
                submit(len(accepted))
            cluster.nats.start()
        kills[victim] += 1
    print(f"{count} jobs; killed: {dict(kills)}")

    with Server(tmp_path / "alone", "--queue", 1000) as alone:
        for settings in accepted:
            alone.submit(settings)
        eventually(lambda: alone.unfinished() == 0, 1200)
    wanted = gallery(alone.output)
    assert len(wanted) == sum(settings["batch_count"] for settings in accepted)
    made = gallery(server.output)
    assert {key: len(found) for key, found in made.items()} == dict.fromkeys(wanted, 1)
    assert made == wanted
    assert all(worker.process.poll() is None for worker in workers)
    assert not list(server.output.glob(".queue/*.json"))


@pytest.mark.slow
def test_a_job_that_kills_three_workers_fails(cluster):
    server = cluster.serve("--lease", 1)
    job = server.submit(ENDLESS)
    for name in ("first", "second", "third"):
        worker = cluster.hire("--name", name)
        eventually(lambda name=name: server.ask(f"/api/jobs/{job}")["device"] == name)
        worker.kill()
    failed = server.events(job)[-1]
    assert failed["state"] == "failed"
    assert "3 workers were lost" in failed["error"]["message"]
    assert "Try 2 of 3 was cut short: the worker second fell silent." in failed["notices"]
    cluster.hire()
    server.draw(QUICK)
    eventually(lambda: cluster.nats.stored_jobs() == 0)


@pytest.mark.slow
def test_a_worker_that_was_taken_for_dead_adds_nothing(cluster):
    server, frozen = cluster.serve("--lease", 1), cluster.hire("--name", "frozen")
    job = server.submit(QUICK | {"seed": 0, "batch_count": 100})

    def described():
        return server.ask(f"/api/jobs/{job}")

    eventually(lambda: described()["pictures"])
    frozen.process.send_signal(signal.SIGSTOP)
    eventually(lambda: server.state(job) == "queued")
    cluster.hire("--name", "heir")
    eventually(lambda: described()["device"] == "heir")
    before = len(described()["pictures"])
    frozen.process.send_signal(signal.SIGCONT)
    server.draw(QUICK | {"prompt": "a cat", "device": "frozen"})
    eventually(lambda: len(described()["pictures"]) > before)
    server.cancel(job)
    seeds = [int(p["settings"]["seed"]) for p in server.events(job)[-1]["pictures"]]
    assert seeds == list(range(len(seeds)))
    assert sum(map(len, gallery(server.output).values())) == len(seeds) + 1


def test_a_job_that_nats_loses_is_put_there_again_though_others_wait(cluster):
    server = cluster.serve("--lease", 1)
    for _ in range(3):
        server.submit(QUICK)
    eventually(lambda: cluster.nats.stored_jobs() >= 3)
    assert cluster.nats.ask("$JS.API.STREAM.MSG.DELETE.LAMNA_JOBS", b'{"seq": 2}')["success"]
    eventually(lambda: cluster.nats.stored_jobs() >= 3)
    cluster.hire()
    eventually(lambda: server.unfinished() == 0)
    assert len(gallery(server.output)) == 3


@pytest.mark.long
def test_work_goes_on_while_each_of_three_nats_servers_is_down(tmp_path):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        ports = [each.getsockname()[1] for each in held]
    routes = [f"nats://127.0.0.1:{port}" for port in ports]
    with contextlib.ExitStack() as stack:
        nodes = []
        for port in ports:
            ring = f'cluster {{ name: ring, listen: "127.0.0.1:{port}", routes: {json.dumps(routes)} }}'
            (tmp_path / str(port)).mkdir()
            nodes.append(
                stack.enter_context(Cluster(tmp_path / str(port), f"server_name: n{port}\n{ring}"))
            )
        stream = {"name": "LAMNA_JOBS", "subjects": ["lamna.jobs.*"], "retention": "workqueue"}
        order = json.dumps(stream | {"num_replicas": 3}).encode()
        logs = [node.nats.folder / "log" for node in nodes]
        eventually(lambda: any("metadata leader" in log.read_text() for log in logs))
        eventually(
            lambda: "error" not in nodes[0].nats.ask("$JS.API.STREAM.CREATE.LAMNA_JOBS", order)
        )

        url = ",".join(node.nats.url for node in nodes)
        server = nodes[0].serve(url=url)
        nodes[0].hire(url=url)
        for node in nodes:
            server.draw(QUICK)
            node.nats.kill()
            server.draw(QUICK)
            node.nats.start()
        assert sum(map(len, gallery(server.output).values())) == 6


@pytest.mark.long
def test_the_server_is_killed_at_each_change_to_the_disk(cluster):
    """From before the job is in the journal until after it has left it."""
    cluster.hire()
    kill(cluster.serve(*FLAGS))
    for moment in range(1, 200):
        job = QUICK | {"prompt": f"a fox {moment}", "seed": 0, "batch_count": 2}
        is_accepted = False
        try:
            fated = cluster.serve(*FLAGS, **{k: str(v) for k, v in killed_at(moment).items()})
            accepted = fated.submit(job)
            is_accepted = True
            if fated.events(accepted)[-1]["state"] == "done":
                break
        except (AssertionError, OSError, http.client.HTTPException):
            pass
        server = cluster.serve(*FLAGS)
        eventually(lambda server=server: server.unfinished() == 0)
        made = [
            len(found) for key, found in gallery(server.output).items() if key[0] == job["prompt"]
        ]
        assert made == [1, 1] or (made == [] and not is_accepted), moment
        kill(server)
    assert 20 < moment < 199
