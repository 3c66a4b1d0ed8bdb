"""Times diffusers on PyTorch, with random weights at the architectures that Lamna seeds."""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import diffusers
import torch
from diffusers import AutoencoderKL, UNet2DConditionModel

from cases import Network

ARCHITECTURES = Path(__file__).resolve().parents[1] / "src" / "weights" / "architectures.json"
CLASSES = {"unet": UNet2DConditionModel, "vae": AutoencoderKL}
PROMPT_TOKENS, POOLED_WIDTH, TIME_IDS = 77, 1280, 6

Call = Callable[[], object]
Inputs = tuple[tuple[torch.Tensor, ...], dict[str, Any]]


def config_of(family: str, part: str) -> dict[str, Any]:
    entry = json.loads(ARCHITECTURES.read_text())[family]
    return (config_of(entry["like"], part) if "like" in entry else {}) | entry.get(part, {})


class Peer:
    def __init__(self, device: str, runs: int, openvino_too: bool = False) -> None:
        self.device, self.runs, self.openvino_too = torch.device(device), runs, openvino_too
        self.on_gpu = self.device.type == "cuda"
        self.models: dict[tuple[str, str], Any] = {}
        if self.on_gpu:
            torch.backends.cudnn.benchmark = True
            torch.cuda.set_device(self.device)

    def describe(self) -> str:
        threads = f"{torch.get_num_threads()} threads"
        where = torch.cuda.get_device_name() if self.on_gpu else threads
        return f"diffusers {diffusers.__version__}, PyTorch {torch.__version__}, {where}"

    @torch.no_grad()
    def time(self, network: Network) -> Iterator[tuple[str, float]]:
        """Yields the median seconds of each way to run the network."""
        model = self.model(network)
        call = self.call(network, model, model)
        if not self.on_gpu:
            # Either layout may win on a CPU.
            model.to(memory_format=torch.contiguous_format)
            yield "eager", self.median(call)
        model.to(memory_format=torch.channels_last)
        yield "eager" if self.on_gpu else "channels-last", self.median(call)
        if self.on_gpu:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                call()
            yield "CUDA graph", self.median(graph.replay)
        if self.openvino_too:
            yield "OpenVINO", self.median(self._openvino(network, model))

    def compiled(self, network: Network) -> Call:
        model = self.model(network).to(memory_format=torch.channels_last)
        if network.part == "unet":
            model.fuse_qkv_projections()
        compiled = torch.compile(model, mode="reduce-overhead", dynamic=False)
        call = torch.no_grad()(self.call(network, model, compiled))
        call()
        torch.cuda.empty_cache()
        return call

    def _openvino(self, network: Network, model: Any) -> Call:
        import openvino

        tensors, keywords = self.inputs(network, model)

        class Traced(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.model = model.to(memory_format=torch.contiguous_format)

            def forward(self, *given: torch.Tensor) -> object:
                return self.model(*given, **keywords)

        traced = torch.jit.trace(Traced(), tensors, check_trace=False)
        shapes = [list(tensor.shape) for tensor in tensors]
        converted = openvino.convert_model(traced, example_input=tensors, input=shapes)
        options = {
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "PERFORMANCE_HINT": "LATENCY",
        }
        compiled = openvino.Core().compile_model(converted, "CPU", options)
        return lambda: compiled([tensor.numpy() for tensor in tensors])

    def model(self, network: Network) -> Any:
        key = network.family, network.part
        if key not in self.models:
            with self.device:
                model = CLASSES[network.part].from_config(config_of(*key))
            model = model.decoder if network.part == "vae" else model
            if self.on_gpu:
                model = model.bfloat16() if network.part == "vae" else model.half()
            self.models[key] = model.eval()
        return self.models[key]

    def call(self, network: Network, model: Any, forward: Callable[..., object]) -> Call:
        tensors, keywords = self.inputs(network, model)
        return lambda: forward(*tensors, **keywords)

    def inputs(self, network: Network, model: Any) -> Inputs:
        dtype = next(model.parameters()).dtype

        def rows(*shape: int) -> torch.Tensor:
            return torch.randn(network.rows, *shape, dtype=dtype, device=self.device)

        latent = rows(4, network.side // 8, network.side // 8)
        if network.part == "vae":
            return (latent,), {}
        timestep = torch.tensor(500.0, device=self.device)
        text = rows(PROMPT_TOKENS, model.config.cross_attention_dim)
        added = {
            "text_embeds": rows(POOLED_WIDTH),
            "time_ids": rows(TIME_IDS),
        }  # only SDXL reads it
        return (latent, timestep, text), {"added_cond_kwargs": added, "return_dict": False}

    def median(self, call: Call) -> float:
        warm_ups = 3 if self.on_gpu else 1  # a compiled model records its graph in the second call
        seconds = []
        for _ in range(warm_ups + self.runs):
            start = time.perf_counter()
            call()
            if self.on_gpu:
                torch.cuda.synchronize()
            seconds.append(time.perf_counter() - start)
        return statistics.median(seconds[warm_ups:])
