"""torch.compile takes minutes a network, so each compiles in a process of its own, all at once."""

import functools
import multiprocessing
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor

from cases import Network


@functools.cache
def timer(network: Network, device: str, runs: int) -> Callable[[], float]:
    from peer import Peer

    peer = Peer(device, runs)
    return functools.partial(peer.median, peer.compiled(network))


def compile_there(network: Network, device: str, runs: int) -> None:
    timer(network, device, runs)


def time_there(network: Network, device: str, runs: int) -> float:
    return timer(network, device, runs)()


class Compiled:
    def __init__(self, networks: Iterable[Network], device: str, runs: int) -> None:
        """Returns when all are compiled, and the device is idle."""
        spawn = multiprocessing.get_context("spawn")
        self.settings = device, runs
        self.workers = {network: ProcessPoolExecutor(1, spawn) for network in networks}
        started = [w.submit(compile_there, n, device, runs) for n, w in self.workers.items()]
        for compiling in started:
            compiling.result()

    def time(self, network: Network) -> dict[str, float]:
        """Once for each network, whose process then ends."""
        if network not in self.workers:
            return {}
        with self.workers.pop(network) as worker:
            return {"compiled": worker.submit(time_there, network, *self.settings).result()}
