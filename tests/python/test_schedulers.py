"""Every scheduler, evaluation by evaluation, against diffusers or k-diffusion.

Lamna's side runs its graph fragment through the engine, around the toy model of run_sampler.c.
"""

import importlib
import importlib.util
import json
import sys
import types

import diffusers
import numpy as np
import pytest
import torch
from diffusers.pipelines.stable_diffusion.pipeline_stable_diffusion import rescale_noise_cfg

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

SEED, SHAPE = 11, (1, 4, 6, 5)
TOLERANCE = 1e-4  # of a tensor's largest value; the references compute their coefficients in f32

BETAS = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}
SD1 = BETAS | {
    "_class_name": "PNDMScheduler",
    "steps_offset": 1,
    "clip_sample": False,
    "set_alpha_to_one": False,
    "skip_prk_steps": True,
}
SD2 = SD1 | {"_class_name": "DDIMScheduler", "prediction_type": "v_prediction"}
SDXL = SD1 | {"_class_name": "EulerDiscreteScheduler", "timestep_spacing": "leading"}
TURBO = SDXL | {"timestep_spacing": "trailing"}
MODELS = {"sd1": SD1, "sd2": SD2, "sdxl": SDXL, "turbo": TURBO}

SDE = {"algorithm_type": "sde-dpmsolver++"}
DIFFUSERS = {
    "Euler": ("EulerDiscrete", {}),
    "Euler a": ("EulerAncestralDiscrete", {}),
    "Heun": ("HeunDiscrete", {}),
    "LMS": ("LMSDiscrete", {}),
    "DPM2": ("KDPM2Discrete", {}),
    "DPM2 a": ("KDPM2AncestralDiscrete", {}),
    "DPM++ 2M": ("DPMSolverMultistep", {}),
    "DPM++ 2M SDE": ("DPMSolverMultistep", SDE),
    "DPM++ 2M SDE Heun": ("DPMSolverMultistep", SDE | {"solver_type": "heun"}),
    "DPM 2M": (
        "DPMSolverMultistep",
        {"algorithm_type": "dpmsolver", "final_sigmas_type": "sigma_min"},
    ),
    "DPM++ 2S": ("DPMSolverSinglestep", {}),
    "UniPC": ("UniPCMultistep", {}),
    "DEIS": ("DEISMultistep", {}),
    "DDIM": ("DDIM", {}),
    "DDPM": ("DDPM", {}),
    "PNDM": ("PNDM", {}),
    "LCM": ("LCM", {}),
}
K_DIFFUSION = {
    "Euler a": "sample_euler_ancestral",
    "DPM++ 2S a": "sample_dpmpp_2s_ancestral",
    "DPM++ SDE": "sample_dpmpp_sde",
    "DPM++ 3M SDE": "sample_dpmpp_3m_sde",
}
WORDS = {
    "Karras": {"use_karras_sigmas": True},
    "Exponential": {"use_exponential_sigmas": True},
    "Trailing ZSNR": {"timestep_spacing": "trailing", "rescale_betas_zero_snr": True},
}


class Toy:
    """The model of run_sampler.c, with guidance. It keeps what it was asked."""

    def __init__(self, guidance=3.0, rescale=0.0):
        self.guidance, self.rescale, self.asked = guidance, rescale, []
        self.generators = [torch.Generator().manual_seed(SEED + i) for i in range(2)]

    def draw(self, *_):
        return torch.cat([torch.randn(SHAPE, generator=g) for g in self.generators])

    def __call__(self, x, timestep):
        t = float(timestep.flatten()[0])
        self.asked.append((t, x))
        negative, own = (x * (0.2 + 0.0008 * t) + 0.1 * (x + 0.01 * t + i).sin() for i in (0, 1))
        if self.guidance <= 1:
            return own
        return rescale_noise_cfg(negative + self.guidance * (own - negative), own, self.rescale)


def cancels(config):
    """From zero SNR, DPM's first step is a difference of terms hundreds of times its size. In f32,
    diffusers is then 1e-4 from its own result in f64, more or less by processor."""
    return config.get("algorithm_type") == "dpmsolver" and config.get("rescale_betas_zero_snr")


def run_diffusers(toy, config, steps):
    scheduler = getattr(diffusers, config["_class_name"]).from_config(config)
    scheduler.set_timesteps(steps)
    if hasattr(scheduler, "set_begin_index"):
        scheduler.set_begin_index(0)
    x = toy.draw() * scheduler.init_noise_sigma
    draws = "generator" in scheduler.step.__code__.co_varnames
    options = {"generator": toy.generators} if draws else {}
    with pytest.MonkeyPatch.context() as patch:
        if cancels(config):
            x, scheduler.sigmas = x.double(), scheduler.sigmas.double()
            patch.setattr(torch, "float32", torch.float64)  # which step() casts to
        for t in scheduler.timesteps:
            x = scheduler.step(toy(scheduler.scale_model_input(x, t), t), t, x, **options)[0]
    return x


@pytest.fixture(scope="module")
def k_diffusion():
    """Its samplers alone: the whole package imports a dozen libraries for training."""
    package = importlib.util.module_from_spec(importlib.util.find_spec("k_diffusion"))
    package.utils = types.ModuleType("k_diffusion.utils")
    package.utils.append_dims = lambda x, rank: x[(...,) + (None,) * (rank - x.ndim)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "k_diffusion", package)
        patch.setitem(sys.modules, "k_diffusion.utils", package.utils)
        importlib.import_module("k_diffusion.external")
    return package


def brownian_path(toy):
    """Unit noise for an interval of sigma, from one path that is drawn as far as it is asked."""
    path = {}

    def increment(start, end):
        if not path:
            path.update(sigma=float(start), start=None)
        if path["start"] is None or abs(start / path["start"] - 1) > 1e-4:
            path.update(start=float(start), sum=0)
        path["sum"] = path["sum"] + toy.draw() * (path["sigma"] - end) ** 0.5
        path["sigma"] = float(end)
        return path["sum"] / (start - end) ** 0.5

    return increment


def sample(tool, config, name="", steps=5, guidance=3, rescale=0, device="ref", extra=(), status=0):
    arguments = [device, json.dumps(config), name, steps, guidance, rescale, SEED, *extra]
    result = tool("run_sampler", *arguments, status=status)
    return result.stderr if status else json.loads(result.stdout)


def assert_follows(ours, toy, final):
    def assert_close(values, expected, what):
        expected = expected.permute(0, 2, 3, 1).flatten().numpy()
        error = np.abs(values - expected).max() / np.abs(expected).max()
        assert error < TOLERANCE, f"{what}: {error:.2g}"

    evaluations = ours["evaluations"]
    assert [e["timestep"] for e in evaluations] == pytest.approx(
        [t for t, _ in toy.asked], abs=5e-3
    )
    for i, (evaluation, (_, x)) in enumerate(zip(evaluations, toy.asked, strict=True)):
        assert_close(evaluation["input"], x, f"input {i}")
    assert_close(evaluations[-1]["latent"], final, "result")


def as_config(model, name, **keys):
    class_name, implied = DIFFUSERS[name]
    return model | implied | {"_class_name": class_name + "Scheduler"} | keys


def check(tool, config, name, reference, steps, guidance=3, rescale=0, device="ref"):
    toy = Toy(guidance, rescale)
    final = run_diffusers(toy, reference, steps)
    assert_follows(sample(tool, config, name, steps, guidance, rescale, device), toy, final)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", DIFFUSERS)
def test_matches_diffusers(tool, name, model):
    # In two steps, diffusers' f32 takes DPM2 a's midpoint from a difference with two good digits.
    for steps in (1, 3 if name == "DPM2 a" else 2, 7, 20):
        check(tool, MODELS[model], name, as_config(MODELS[model], name), steps)


def takes(name, key):
    scheduler = getattr(diffusers, DIFFUSERS[name][0] + "Scheduler")
    return key in scheduler._get_init_keys(scheduler)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "words"),
    [
        (name, words)
        for name in DIFFUSERS
        for words in WORDS
        if name != "LCM" and all(takes(name, key) for key in WORDS[words])
    ],
)
def test_words_match_diffusers_options(tool, name, words):
    for model in [SD2] if "ZSNR" in words else [SD1, SDXL]:
        for steps in (6, 17):
            check(tool, model, f"{name} {words}", as_config(model, name, **WORDS[words]), steps)


@pytest.mark.parametrize("curve", ["Uniform", "Karras", "Exponential"])
@pytest.mark.parametrize("model", ["sd1", "sd2"])
@pytest.mark.parametrize("name", K_DIFFUSION)
def test_matches_k_diffusion(tool, k_diffusion, name, model, curve):
    # Ten steps fall on whole timesteps, where diffusers' and k-diffusion's interpolations agree.
    steps = 10 if (name, curve) == ("Euler a", "Uniform") else 13
    toy, sampling, external = Toy(), k_diffusion.sampling, k_diffusion.external
    wrapper = external.DiscreteVDDPMDenoiser if model == "sd2" else external.DiscreteEpsDDPMDenoiser
    denoiser = wrapper(toy, diffusers.DDIMScheduler(**BETAS).alphas_cumprod, quantize=False)
    span = steps, float(denoiser.sigma_min), float(denoiser.sigma_max)
    sigmas = {
        "Uniform": denoiser.get_sigmas(steps),
        "Karras": sampling.get_sigmas_karras(*span),
        "Exponential": sampling.get_sigmas_exponential(*span),
    }[curve]
    final = getattr(sampling, K_DIFFUSION[name])(
        denoiser,
        toy.draw() * sigmas[0],
        sigmas,
        disable=True,
        noise_sampler=brownian_path(toy) if name == "DPM++ SDE" else toy.draw,
    )
    assert_follows(sample(tool, MODELS[model], f"{name} {curve}", steps), toy, final)


ORDER_3 = {"solver_order": 3}
SIGMA_MIN = {"final_sigmas_type": "sigma_min"}
CONFIG_KEYS = [
    ("Euler", SIGMA_MIN),
    ("Euler", {"use_karras_sigmas": True, "sigma_min": 0.1, "sigma_max": 9}),
    ("Euler", {"beta_schedule": "linear", "beta_start": 0.0001, "beta_end": 0.02}),
    ("Euler", {"beta_schedule": "squaredcos_cap_v2", "timestep_spacing": "leading"}),
    ("Euler", {"trained_betas": np.linspace(0.01, 0.2, 50).tolist(), "num_train_timesteps": 50}),
    ("Euler", {"prediction_type": "sample"}),
    ("Euler a", {"use_karras_sigmas": True}),  # a key that this class does not read
    ("Heun", {"clip_sample": True, "clip_sample_range": 2}),
    ("DDIM", {"clip_sample": True, "set_alpha_to_one": True, "steps_offset": 0}),
    ("DDIM", {"timestep_spacing": "linspace", "prediction_type": "sample"}),
    ("DDPM", {"variance_type": "fixed_large", "clip_sample": True}),
    ("DDPM", {"variance_type": "fixed_small_log", "steps_offset": 0}),
    ("PNDM", {"skip_prk_steps": False}),
    (
        "PNDM",
        {"skip_prk_steps": False, "prediction_type": "v_prediction", "set_alpha_to_one": True},
    ),
    ("LCM", {"original_inference_steps": 30, "timestep_scaling": 0.01, "clip_sample": True}),
    ("LCM", {"rescale_betas_zero_snr": True, "prediction_type": "v_prediction"}),
    ("DPM++ 2M", ORDER_3),
    ("DPM++ 2M", {"solver_order": 1}),
    ("DPM++ 2M", {"solver_type": "heun", "lambda_min_clipped": -2.0}),
    ("DPM++ 2M", {"lambda_min_clipped": -float("inf"), "variance_type": None}),
    ("DPM++ 2M", SIGMA_MIN | {"lower_order_final": False}),
    ("DPM++ 2M", SIGMA_MIN | {"euler_at_final": True}),
    ("DPM++ 2M SDE", ORDER_3),
    ("DPM 2M", ORDER_3 | {"solver_type": "heun"}),
    ("DPM++ 2S", ORDER_3),
    ("DPM++ 2S", ORDER_3 | {"solver_type": "heun"}),
    ("DPM++ 2S", SDE),
    ("DPM++ 2S", SIGMA_MIN | {"algorithm_type": "dpmsolver"}),
    ("DPM++ 2S", SIGMA_MIN | ORDER_3 | {"lower_order_final": True}),
    ("UniPC", ORDER_3),
    ("UniPC", SIGMA_MIN | {"solver_type": "bh1", "lower_order_final": False}),
    ("UniPC", SIGMA_MIN | ORDER_3 | {"predict_x0": False}),
    ("DEIS", ORDER_3),
]


@pytest.mark.parametrize(("name", "keys"), CONFIG_KEYS)
def test_a_config_alone_chooses_and_its_keys_are_honoured(tool, name, keys):
    config = as_config(SD1, name, **keys)
    for steps in (8, 9, 16):
        check(tool, config, "", config, steps)


def test_published_configs(tool, published):
    paths = sorted(published.glob("configs/*/scheduler/scheduler_config.json"))
    assert paths
    for path in paths:
        config = json.loads(path.read_text())
        check(tool, config, "", config, 12)


@pytest.mark.parametrize(("guidance", "rescale"), [(1, 0), (7.5, 0), (7.5, 0.7), (2, 1)])
def test_guidance_on_each_device(tool, device, guidance, rescale):
    for name in ("DPM++ 2M SDE", "PNDM"):
        check(tool, SD2, name, as_config(SD2, name), 6, guidance, rescale, device)


@pytest.mark.parametrize("name", ["Euler Linspace", "Euler a Trailing", "DPM++ 3M SDE"])
def test_a_single_step_can_start_from_pure_noise(tool, name):
    assert [e["timestep"] for e in sample(tool, SDXL, name, 1)["evaluations"]] == [999]


def test_prediction_overrides_the_config(tool):
    assert sample(tool, SD1, "Euler", extra=["v"]) == sample(tool, SD2, "Euler")
    assert sample(tool, SD2, "Euler", extra=["epsilon"]) == sample(tool, SD1, "Euler")


@pytest.mark.parametrize("name", ["Heun", "PNDM", "DPM++ SDE", "Euler"])
def test_evaluations_count_through_the_steps(tool, name):
    steps = [e["step"] for e in sample(tool, SD1, name, 5)["evaluations"]]
    assert steps == sorted(steps)
    assert set(steps) == set(range(5))


NAMES = {
    "PNDM": ["pndm", "PLMS", "PNDMScheduler"],
    "Euler": ["EulerDiscrete", "SharkEulerDiscrete", "k_euler", "euler", "Euler Automatic"],
    "Euler a": ["EulerAncestralDiscrete", "SharkEulerAncestralDiscrete", "euler-ancestral"],
    "DDIM": ["ddim"],
    "LMS": ["LMSDiscrete", "k_lms"],
    "Heun": ["HeunDiscrete", "heun"],
    "DPM2": ["KDPM2Discrete", "k_dpm_2"],
    "DPM2 a": ["KDPM2AncestralDiscrete", "k_dpm_2_a"],
    "DPM2 Karras": ["k_dpm_2_ka", "DPM2 Automatic"],
    "DPM2 a Karras": ["k_dpm_2_a_ka"],
    "LCM": ["LCMScheduler"],
    "DDPM": ["ddpm"],
    "DEIS": ["DEISMultistep"],
    "UniPC": ["UniPCMultistepScheduler", "uni_pc"],
    "DPM++ 2S": ["DPMSolverSinglestep"],
    "DPM 2M": ["DPMSolverMultistep"],
    "DPM++ 2M": ["DPMSolverMultistep++", "k_dpmpp_2m", "dpmpp2m", "dpm"],
    "DPM++ 2M Karras": ["DPMSolverMultistepKarras", "DPMSolverMultistepKarras++", "k_dpmpp_2m_ka"],
    "DPM++ 2M SDE": ["DPMSolverSDE++"],
    "DPM++ 2M SDE Karras": ["DPMSolverSDEKarras++", "dpmpp_2m_sde karras"],
    "DPM++ 2M SDE Exponential": ["k_dpmpp_2m_sde_exp", "DPM++ 2M SDE automatic"],
    "DPM++ 2S a Karras": ["k_dpmpp_2s_a_ka"],
    "Euler a Trailing": ["k_euler_a sgm_uniform"],
}


@pytest.mark.parametrize("name", NAMES)
def test_every_spelling_gives_the_same_schedule(tool, name):
    expected = sample(tool, SD1, name, 3)
    assert expected["name"] == name
    for alias in NAMES[name]:
        assert sample(tool, SD1, alias, 3) == expected, alias


def test_the_reported_name_gives_the_schedule_again(tool):
    config = as_config(SD1, "DPM++ 2M SDE", use_karras_sigmas=True)
    own = sample(tool, config)
    assert own["name"] == "DPM++ 2M SDE Karras"
    assert sample(tool, config, own["name"]) == own
    uniform = sample(tool, config, "DPM++ 2M SDE Uniform")
    assert uniform["evaluations"] == sample(tool, SD1, "DPM++ 2M SDE")["evaluations"]


@pytest.mark.parametrize(
    "keys",
    [
        {"thresholding": True},
        {"use_beta_sigmas": True},
        {"use_lu_lambdas": True},
        {"use_flow_sigmas": True},
        {"interpolation_type": "log_linear"},
        {"timestep_type": "continuous"},
        {"prediction_type": "flow_prediction"},
        {"algorithm_type": "sde-dpmsolver"},
        {"variance_type": "learned_range"},
        {"beta_schedule": "sigmoid"},
        {"beta_start": None},
        {"solver_order": 4},
        {"steps_offset": "1"},
        {"disable_corrector": [0]},
        {"trained_betas": [0.1, 0.2]},
        {"sigma_data": 0.5},
    ],
    ids=str,
)
def test_other_keys_are_refused_by_name(tool, keys):
    assert next(iter(keys)) in sample(tool, SDXL | keys, status=1)


@pytest.mark.parametrize(
    ("config", "name", "steps", "words"),
    [
        (SD1, "DPM fast", 5, "choose one of Euler, Euler a"),
        (SD1, "Euler Karras Exponential", 5, "no scheduler"),
        (SD1, "DDIM Karras", 5, "no Karras"),
        (SD1, "LCM", 51, "1 to 50 steps"),
        (SD1, "Euler", 0, "1 to 1000"),
        (SD1, "DDIM Trailing ZSNR", 5, "set the prediction to v"),
        (SD1 | {"skip_prk_steps": False}, "", 3, "4 to"),
        (SD1 | {"_class_name": "TCDScheduler"}, "", 5, "TCDScheduler"),
    ],
)
def test_what_cannot_run_says_why(tool, config, name, steps, words):
    assert words in sample(tool, config, name, steps, status=1)
