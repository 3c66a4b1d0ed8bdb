"""Narrow floats, and what trained weights do to them. On a GPU the architectures are the published.

`pytest tests/python/test_precision.py -m gpu -s` prints every figure. Lamna's runs all start early,
in the background, so that they compile while PyTorch works out the right answers.
"""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from diffusion import (
    FULL,
    JOB,
    SAMPLE_JOB,
    SMALL,
    convert,
    diffusers_draws,
    errors,
    lamna_computes,
    lamna_draws,
    levels_apart,
    load_pipeline,
    make_pipeline,
    network_inputs,
    networks_of,
    psnr,
    save,
    torch_computes,
)

pytestmark = pytest.mark.slow


def stream_writers(vae):
    """The layers of a decoder whose results only norms, and linear layers to norms, read."""
    ends = ("conv_in", "conv1", "conv2", "to_out.0")
    return [layer for name, layer in vae.decoder.named_modules() if name.endswith(ends)]


def huge_activations(pipeline, factor=2**16):
    for layer in stream_writers(pipeline.vae):
        layer.weight.mul_(factor)
        layer.bias.mul_(factor)


def huge_logits(pipeline):
    """One channel adds 400 * 400 to every logit of a head, which changes no softmax."""
    vae = pipeline.vae.decoder.mid_block.attentions[0]
    text = pipeline.text_encoder.encoder.layers[0].self_attn
    for layer in [vae.to_q, vae.to_k, text.q_proj, text.k_proj]:
        layer.weight[0], layer.bias[0] = 0, 400
    block = pipeline.unet.down_blocks[1].attentions[0].transformer_blocks[0]
    block.norm1.weight[0], block.norm1.bias[0] = 0, 1
    for layer in [block.attn1.to_q, block.attn1.to_k]:
        layer.weight[0], layer.weight[0, 0] = 0, 400


def huge_means(pipeline):
    unet, decoder = pipeline.unet, pipeline.vae.decoder
    for resnet in [unet.down_blocks[0].resnets[0], decoder.up_blocks[-1].resnets[0]]:
        resnet.conv1.bias.add_(256).round_()
    transformer = unet.down_blocks[1].attentions[0]
    transformer.proj_in.bias.add_(256).round_()
    transformer.transformer_blocks[0].ff.net[2].bias.sub_(256).round_()


def huge_text_channels(pipeline):
    for name, network in networks_of(pipeline).items():
        if name.startswith("text"):
            layers = getattr(network, "text_model", network).encoder.layers
            layers[0].mlp.fc2.bias[[3, 17]] = torch.tensor([3000.0, -800]).to(network.device)


PLANTS = [huge_logits, huge_means, huge_text_channels]
LATENTS = {"sd15": (64, 64), "sd21": (65, 63), "sdxl": (128, 128)}


class Trials:
    """Holds, for each name, Lamna's future result and what it is judged against."""

    def __init__(self, device, folder):
        self.device, self.folder = device, folder
        self.torch_device = "cpu" if device == "cpu" else "cuda"
        self.pool = ThreadPoolExecutor(1 if device == "cpu" else 12)
        self.started = {}

    def small(self, family, plant=None):
        pipeline = make_pipeline(SMALL[family])
        if plant:
            plant(pipeline)
        return pipeline

    def start_networks(self, name, pipeline, size, precisions):
        inputs = network_inputs(pipeline, *size)
        convert(pipeline, torch.float16)
        folder = save(pipeline, self.folder / name)
        ours = {
            precision: self.pool.submit(lamna_computes, folder, inputs, self.device, precision)
            for precision in precisions
        }
        half = torch_computes(pipeline, inputs)
        # With huge means, PyTorch's fp32 on AVX2 is itself 1.5e-4 from its fp64.
        convert(pipeline, torch.float64 if "fp32" in precisions else torch.float32)
        self.started[name] = ours, half, torch_computes(pipeline, inputs)

    def start_pictures(self, name, pipeline, model, jobs, precisions):
        jobs = [job | {"model": model} for job in jobs]
        ours = {
            precision: self.pool.submit(lamna_draws, jobs, self.device, precision)
            for precision in precisions
        }
        self.started[name] = ours, pipeline, jobs[0]

    def start(self, sample):
        jobs = [SAMPLE_JOB, SAMPLE_JOB | {"prompt": "a fox", "steps": 1}, SAMPLE_JOB]
        every = ["fp16", "bf16", "fp32"]
        self.start_pictures("sample", load_pipeline(sample), "sample", jobs, every)

        job = JOB | {"width": 56, "height": 72, "batch": 2, "scheduler": "Euler"}
        overflowing = self.small("sdxl", huge_activations)
        for resnet in overflowing.vae.decoder.mid_block.resnets:
            resnet.norm2.weight.mul_(1024)
        for name, pipeline, precisions in [
            ("batch", self.small("sdxl"), ["fp32"]),
            ("overflow", overflowing, ["fp16"]),
        ]:
            folder = save(pipeline, self.folder / name)
            self.start_pictures(name, pipeline, folder, [job, job], precisions)

        for family in ["sdxl", "sd21", "sd15"]:
            if self.device == "cpu":
                self.start_networks(family, self.small(family), (9, 12), ["fp16"])
            else:
                pipeline = make_pipeline(FULL[family], device="cuda", dtype=torch.float16)
                self.start_networks(family, pipeline, LATENTS[family], ["fp16"])
        for plant in [None, huge_activations, *PLANTS]:
            name = plant.__name__ if plant else "plain"
            pipeline = self.small("sdxl", plant).to(self.torch_device)
            self.start_networks(name, pipeline, (16, 16), ["fp16", "fp32"] if plant else [])
        # Only large results are measured for their norms by the contractions that make them.
        pipeline = self.small("sdxl", huge_means).to(self.torch_device)
        size = (9, 12) if self.device == "cpu" else (64, 64)
        self.start_networks("measured", pipeline, size, ["fp16"])

    def networks(self, name, precision):
        """Lamna's errors, and PyTorch's in fp16."""
        ours, half, exact = self.started[name]
        found, theirs = errors(ours[precision].result(), exact), errors(half, exact)
        for network in found:
            print(
                f"\n{name} {network}: {found[network]:.2e} in {precision};"
                f" PyTorch {theirs[network]:.2e} in fp16",
                end="",
            )
        return found, theirs

    def pictures(self, name, precision):
        """Lamna's outcomes, and the first job's pictures by diffusers in fp32 on the CPU."""
        ours, pipeline, job = self.started[name]
        if not isinstance(pipeline, np.ndarray):
            self.started[name] = ours, diffusers_draws(pipeline, job), job
        outcomes, theirs = ours[precision].result(), self.started[name][1]
        pixels = outcomes[0].pixels
        print(
            f"\n{name} in {precision}: {psnr(pixels, theirs):.1f} dB,"
            f" {levels_apart(pixels, theirs)} levels",
            end="",
        )
        return outcomes, theirs


@pytest.fixture(scope="module")
def trials(device, sample, tmp_path_factory):
    torch.backends.cudnn.allow_tf32 = False
    trials = Trials(device, tmp_path_factory.mktemp("trials"))
    with trials.pool:
        trials.start(sample)
        yield trials
    shutil.rmtree(trials.folder)


def assert_within_twice(found, theirs):
    assert all(found[name] <= 2 * theirs[name] for name in found), (found, theirs)


@pytest.mark.parametrize("name", [*FULL, "measured", *(plant.__name__ for plant in PLANTS)])
def test_fp16_errs_at_most_twice_as_much_as_pytorch(trials, name):
    assert_within_twice(*trials.networks(name, "fp16"))


def test_a_vae_beyond_fp16_keeps_its_accuracy(trials):
    found, theirs = trials.networks("huge_activations", "fp16")
    assert np.isnan(theirs["vae"]), "the plant must overflow a plain fp16 run"
    _, half, exact = trials.started["plain"]
    assert_within_twice(found, errors(half, exact))


@pytest.mark.parametrize("plant", [huge_activations, huge_means, huge_text_channels])
def test_fp32_bears_outliers(trials, plant):
    found, _ = trials.networks(plant.__name__, "fp32")
    assert all(error < 1e-4 for error in found.values()), found


def test_fp32_bears_huge_logits(trials):
    # Near 160,000 one step of fp32 is 1/64, in PyTorch as here, so 1e-4 is out of anyone's reach.
    assert_within_twice(*trials.networks("huge_logits", "fp32"))


def test_a_vae_far_beyond_fp16_runs_again_in_a_wider_format(trials):
    (first, second), theirs = trials.pictures("overflow", "fp16")
    assert psnr(first.pixels, theirs) > 35
    assert ["overflows fp16" in notice for notice in first.notices] == [True]
    assert (second.notices, second.preparations) == ([], 0)
    assert np.array_equal(first.pixels, second.pixels)


@pytest.mark.parametrize(("precision", "decibels"), [("fp16", 45), ("bf16", 35), ("fp32", 60)])
def test_the_sample_in_each_precision_and_the_same_bytes_again(trials, precision, decibels):
    (first, _, again), theirs = trials.pictures("sample", precision)
    assert psnr(first.pixels, theirs) >= decibels
    assert precision != "fp32" or levels_apart(first.pixels, theirs) <= 1
    assert np.array_equal(first.pixels, again.pixels)


def test_a_batch_of_an_odd_size_in_fp32(trials):
    (first, again), theirs = trials.pictures("batch", "fp32")
    assert levels_apart(first.pixels, theirs) <= 1
    assert np.array_equal(first.pixels, again.pixels)
