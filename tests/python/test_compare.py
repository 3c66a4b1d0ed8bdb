"""bench/compare.py gives the peer the same work as Lamna, and adds it up rightly."""

import importlib
import re

import pytest


@pytest.fixture
def bench(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "bench")
    return importlib.import_module


def test_every_case_of_the_peer_is_one_of_lamnas(bench, lamna):
    listed = re.findall(r"^\s*(\w+-\w+)  ", lamna("help", "cases").stdout, re.M)
    assert set(bench("cases").CASES) <= set(listed)


def test_a_picture_costs_the_peer_its_steps_and_its_decode(bench, capsys):
    def time_peer(network):
        return (
            {"eager": 0.1, "graph": 0.05} if network.part == "unet" else {"eager": 1, "graph": 0.5}
        )

    report = {"cases": [{"name": "sdxl-image", "median_seconds": 0.8}]}
    bench("compare").print_table(report, time_peer)
    row = capsys.readouterr().out.splitlines()[2].replace("|", " ").split()
    assert row == ["sdxl-image", "800.0", "4000.0", "2000.0", "2.50"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "millions", "teraflop"),
    [
        ("sdxl-step", 2567.5, 13.52),
        ("sd15-step", 859.5, 1.61),
        ("turbo-step", 2567.5, 1.59),
        ("vae-1024", 49.5, 10.47),
        ("vae-512", 49.5, 2.51),
    ],
)
def test_the_peer_runs_the_published_architectures(bench, case, millions, teraflop):
    from torch.utils.flop_counter import FlopCounterMode

    (network,) = bench("cases").CASES[case]
    peer = bench("peer").Peer("meta", runs=1)
    model = peer.model(network)
    with FlopCounterMode(display=False) as counter:
        peer.call(network, model, model)()
    assert round(sum(p.numel() for p in model.parameters()) / 1e6, 1) == millions
    assert round(counter.get_total_flops() / 1e12, 2) == teraflop
