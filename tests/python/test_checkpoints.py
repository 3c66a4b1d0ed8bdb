"""One model, however it is stored, gives one picture; and what Lamna converts, others read."""

import functools
import json
import resource
import shutil
import signal

import diffusers
import numpy as np
import pytest
import safetensors.torch
import torch
from diffusers.loaders import single_file_utils as converters

from containers import (
    assert_same,
    below,
    prefixed,
    read_irpa,
    without,
    write_irpa,
    write_legacy,
    write_safetensors,
    write_torch,
)
from diffusion import (
    CROSS_DOWN,
    CROSS_UP,
    DDIM_V,
    DOWN,
    EULER,
    JOB,
    PNDM,
    UP,
    Architecture,
    autoencoder,
    clip,
    copy_of,
    diffusers_draws,
    edit_json,
    lamna_draws,
    levels_apart,
    load_pipeline,
    make_pipeline,
    networks_of,
    seeded,
)
from editing import photo, saved

pytestmark = pytest.mark.slow

# A single file states no head or group counts, so these small models have their families'.
UNET = {
    "block_out_channels": [64, 128],
    "down_block_types": [CROSS_DOWN, DOWN],
    "up_block_types": [UP, CROSS_UP],
    "layers_per_block": 1,
    "cross_attention_dim": 64,
}
WIDE_HEADS = {
    "cross_attention_dim": 128,
    "attention_head_dim": [1, 2],
    "use_linear_projection": True,
}
XL = {
    "down_block_types": [DOWN, CROSS_DOWN],
    "up_block_types": [CROSS_UP, UP],
    "transformer_layers_per_block": [1, 2],
    "cross_attention_dim": 192,
    "addition_embed_type": "text_time",
    "addition_time_embed_dim": 8,
    "projection_class_embeddings_input_dim": 128 + 6 * 8,
}
THINNED = {
    "mid_block_type": "UNetMidBlock2D",
    "reverse_transformer_layers_per_block": [[2, 1], 1],
}
VAE = autoencoder([32, 32, 64, 64])
OPEN_AI, OPEN_CLIP = clip(64, 2, 1, "quick_gelu"), clip(128, 2, 2, "gelu", 128)
SDXL = Architecture(
    UNET | WIDE_HEADS | XL, VAE | {"scaling_factor": 0.13025}, [OPEN_AI, OPEN_CLIP], EULER
)
FAMILIES = {
    "sd15": Architecture(UNET, VAE, [OPEN_AI], PNDM),
    "sd21": Architecture(UNET | WIDE_HEADS, VAE, [OPEN_CLIP], DDIM_V, ("!",)),
    "sdxl": SDXL,
    "thinned": SDXL.but(unet=THINNED),
}
MAIN = ["sd15", "sd21", "sdxl"]
UNET_PREFIX, VAE_PREFIX = "model.diffusion_model.", "first_stage_model."


def hub_names(network):
    """The state dict, with the "text_model." that transformers 5 leaves out."""
    tensors = network.state_dict()
    return prefixed("text_model.", tensors) if "final_layer_norm.bias" in tensors else tensors


class Model:
    def __init__(self, family, place, lamna):
        self.pipeline = make_pipeline(FAMILIES[family])
        self.networks = {n: hub_names(m) for n, m in networks_of(self.pipeline).items()}
        self.folder, self.single = place / "folder", place / "single.safetensors"
        self.pipeline.save_pretrained(self.folder)
        lamna("convert", self.folder, self.single, "--precision", "fp16")

        # Only the names are Lamna's, and diffusers' converters vouch for those in a test below.
        self.original = safetensors.torch.load_file(self.single)
        last = "cond_stage_model.model.transformer.resblocks."
        self.original |= prefixed(last + "2.", below(last + "0.", self.original))
        (self.picture,) = draw({"model": self.folder})


def draw(*jobs):
    return [outcome.pixels for outcome in lamna_draws([JOB | job for job in jobs])]


@pytest.fixture(scope="module")
def model(tmp_path_factory, lamna):
    return functools.cache(lambda family: Model(family, tmp_path_factory.mktemp(family), lamna))


@pytest.fixture
def inspect(lamna):
    return lambda path: json.loads(lamna("inspect", path, "--json").stdout)


def assert_all_draw(picture, jobs):
    assert len(np.unique(picture)) > 32
    jobs = [job if isinstance(job, dict) else {"model": job} for job in jobs]
    for job, drawn in zip(jobs, draw(*jobs), strict=True):
        assert np.array_equal(drawn, picture), job


@pytest.mark.parametrize("family", MAIN)
def test_diffusers_reads_the_single_file(model, family):
    m = model(family)
    original, networks = safetensors.torch.load_file(m.single), networks_of(m.pipeline)
    unet = converters.convert_ldm_unet_checkpoint(dict(original), networks["unet"].config)
    assert_same(unet, m.networks["unet"])
    loaded = type(m.pipeline).from_single_file(
        str(m.single), config=str(m.folder), local_files_only=True
    )
    for name, network in networks_of(loaded).items():
        assert_same(network.state_dict(), networks[name].state_dict())


@pytest.mark.parametrize("family", FAMILIES)
def test_every_container_and_naming_draws_the_same(model, lamna, tmp_path, family):
    m = model(family)
    assert levels_apart(m.picture, diffusers_draws(m.pipeline, JOB)) <= 1
    renamed = {f"{part}.{n}": t for part, net in m.networks.items() for n, t in net.items()}
    renamed |= {name: m.original[name] for name in {"v_pred"} & m.original.keys()}
    paths = [
        m.single,
        write_safetensors(m.original, tmp_path / "модель.safetensors"),
        write_torch({"state_dict": m.original, "global_step": 7}, tmp_path / "a.ckpt"),
        write_legacy(m.original, tmp_path / "a.pt"),
        write_torch(renamed, tmp_path / "a.bin"),
    ]
    for source, name in ((paths[2], "folder"), (paths[3], "a.irpa")):
        lamna("convert", source, tmp_path / name)
        paths.append(tmp_path / name)
    assert_all_draw(m.picture, paths)


@pytest.mark.parametrize("family", MAIN)
def test_diffusers_reads_the_folder_made_from_a_single_file(model, lamna, tmp_path, family):
    m = model(family)
    lamna("convert", write_torch(m.original, tmp_path / "a.ckpt"), f"{tmp_path}/folder/")
    assert levels_apart(m.picture, diffusers_draws(load_pipeline(tmp_path / "folder"), JOB)) <= 1


@pytest.mark.parametrize("family", ["sd15", "sdxl"])
def test_sharks_folders(model, lamna, tmp_path, family):
    m = model(family)
    theirs = copy_of(m.folder, tmp_path / "theirs")
    lamna("convert", m.folder, tmp_path / "ours", "--format", "shark")
    first = "text_encoder_model_1." if family == "sdxl" else "text_encoder_model."
    prefixes = {"text_encoder": first, "text_encoder_2": "text_encoder_model_2."}
    for part, tensors in m.networks.items():
        (old,) = (theirs / part).glob("*.safetensors")
        old.unlink()
        named = prefixed(prefixes.get(part, part + "."), tensors)
        path = write_irpa(named, old.with_suffix(".irpa"))
        assert_same(read_irpa(tmp_path / "ours" / part / path.name), named)
    bare = copy_of(theirs, tmp_path / "bare")
    for config in bare.rglob("*.json"):
        config.unlink()
    for folder in ("scheduler", "tokenizer", "tokenizer_2"):
        shutil.rmtree(bare / folder, ignore_errors=True)
    assert_all_draw(m.picture, [theirs, tmp_path / "ours", bare])


def test_the_x4_upscaler_in_a_single_file(lamna, tmp_path):
    unet = {"in_channels": 7, "num_class_embeds": 400, "only_cross_attention": [True, False]}
    unet |= {"attention_head_dim": 8, "down_block_types": [CROSS_DOWN] * 2}
    unet |= {"up_block_types": [CROSS_UP] * 2}
    betas = {"beta_schedule": "scaled_linear", "beta_start": 0.0001, "beta_end": 0.02}
    vae = autoencoder([32, 32, 64], scaling_factor=0.08333)
    parts = make_pipeline(FAMILIES["sd21"].but(unet=unet, vae=vae)).components
    parts["scheduler"] = diffusers.DDIMScheduler.from_config(parts["scheduler"].config, **betas)
    pipeline = diffusers.StableDiffusionUpscalePipeline(
        **{name: part for name, part in parts.items() if part is not None},
        low_res_scheduler=diffusers.DDPMScheduler(**betas),
    )
    pipeline.save_pretrained(tmp_path / "folder")
    lamna("convert", tmp_path / "folder", tmp_path / "a.safetensors")
    original = safetensors.torch.load_file(tmp_path / "a.safetensors")
    theirs = converters.convert_ldm_unet_checkpoint(dict(original), pipeline.unet.config)
    assert_same(theirs, pipeline.unet.state_dict())

    del original["v_pred"]  # the published file has no marks, and no configs
    last = "cond_stage_model.model.transformer.resblocks."
    original |= prefixed(last + "2.", below(last + "0.", original))
    lamna(
        "convert", write_torch({"state_dict": original}, tmp_path / "a.ckpt"), f"{tmp_path}/back/"
    )
    small = photo(20, 12)
    job = {"init": saved(small, tmp_path / "small.png"), "width": 80, "height": 48}
    pictures = draw(*(job | {"model": tmp_path / name} for name in ["folder", "a.ckpt", "back"]))
    assert np.array_equal(pictures[0], pictures[1])
    assert np.array_equal(pictures[0], pictures[2])
    (theirs,) = diffusers.DiffusionPipeline.from_pretrained(tmp_path / "back")(
        JOB["prompt"], small, JOB["steps"], JOB["guidance"], 20, JOB["negative"],
        generator=torch.Generator().manual_seed(JOB["seed"]),
    ).images  # fmt: skip
    assert levels_apart(pictures[1][0], np.asarray(theirs)) <= 1


def test_every_way_of_saving_a_folder(model, tmp_path):
    m = model("sd15")
    ways = {
        "variant": {"variant": "fp16"},
        "shards": {"max_shard_size": "1MB"},
        "both": {"variant": "fp16", "max_shard_size": "1MB"},
    }
    for name, options in ways.items():
        m.pipeline.save_pretrained(tmp_path / name, **options)
    assert len(list((tmp_path / "both/unet").glob("*.safetensors"))) > 1
    pointer = tmp_path / "variant/unet/diffusion_pytorch_model.safetensors"
    pointer.write_text("version https://git-lfs.github.com/spec/v1\n")

    old = copy_of(m.folder, tmp_path / "old")
    for path in old.rglob("*.safetensors"):
        path.unlink()
    vae = m.networks["vae"]
    for new, was in {
        "to_q": "query",
        "to_k": "key",
        "to_v": "value",
        "to_out.0": "proj_attn",
    }.items():
        vae = {name.replace(new, was): tensor for name, tensor in vae.items()}
    positions = {"text_model.embeddings.position_ids": torch.arange(77)[None]}
    write_torch(vae, old / "vae/diffusion_pytorch_model.bin")
    write_torch(m.networks["unet"], old / "unet/diffusion_pytorch_model.bin")
    write_torch(m.networks["text_encoder"] | positions, old / "text_encoder/pytorch_model.bin")
    edit_json(old / "scheduler/scheduler_config.json", lambda_min_clipped=-float("inf"))
    assert_all_draw(m.picture, [*(tmp_path / name for name in ways), old])

    next((tmp_path / "shards/unet").glob("*-00002-*")).unlink()
    assert "-00002-" in lamna_draws([JOB | {"model": tmp_path / "shards"}])[0].error


def test_stored_types_and_leftovers_do_not_matter(model, tmp_path):
    m = model("sd15")
    text = "cond_stage_model.transformer."
    mixed = without(text, m.original) | prefixed(text, below(text + "text_model.", m.original))
    mixed = {n: t.double() if i % 2 else t.float() for i, (n, t) in enumerate(mixed.items())}
    mixed |= {
        text + "embeddings.position_ids": torch.arange(77)[None],
        "betas": torch.rand(9).double(),
    }
    mixed |= {"model_ema.num_updates": torch.tensor(5), VAE_PREFIX + "loss.logvar": torch.ones(1)}
    assert_all_draw(m.picture, [write_torch(mixed, tmp_path / "mixed.ckpt")])

    for dtype in (torch.float8_e4m3fn, torch.float8_e5m2):
        narrow = {name: tensor.to(dtype) for name, tensor in m.original.items()}
        wide = write_safetensors({n: t.half() for n, t in narrow.items()}, tmp_path / "wide")
        assert_all_draw(draw({"model": wide})[0], [write_safetensors(narrow, tmp_path / "narrow")])


def test_the_chosen_set_of_an_unpruned_checkpoint_is_used_and_named(model, tmp_path):
    m = model("sdxl")
    unet = below(UNET_PREFIX, m.original)
    averaged = {"model_ema.diffusion_model" + n.replace(".", ""): t for n, t in unet.items()}
    other = prefixed(UNET_PREFIX, {name: tensor * 0.9 for name, tensor in unet.items()})
    path = write_safetensors(m.original | other | averaged, tmp_path / "full.safetensors")
    plain, ema = lamna_draws([JOB | {"model": path}, JOB | {"model": path, "ema": True}])
    assert np.array_equal(ema.pixels, m.picture) and levels_apart(plain.pixels, m.picture) > 8
    assert "the non-EMA set" in "".join(plain.notices) and "the EMA set" in "".join(ema.notices)


def test_a_checkpoint_without_a_vae(model, tmp_path):
    m = model("sdxl")
    path = write_safetensors(without(VAE_PREFIX, m.original), tmp_path / "no-vae.safetensors")
    (outcome,) = lamna_draws([JOB | {"model": path}])
    assert "--vae" in outcome.error and outcome.preparations == 0
    trained = below(VAE_PREFIX, m.original) | {"model_ema.decay": torch.tensor(0.9)}
    vaes = [
        write_torch({"state_dict": trained}, tmp_path / "a.vae.pt"),
        write_safetensors(m.networks["vae"], tmp_path / "vae.safetensors"),
        m.single,
        m.folder / "vae",
        m.folder,
    ]
    emptied = copy_of(m.folder, tmp_path / "emptied")
    (emptied / "vae/diffusion_pytorch_model.safetensors").unlink()
    jobs = [{"model": path, "vae": vae} for vae in vaes] + [{"model": emptied, "vae": vaes[0]}]
    assert_all_draw(m.picture, jobs)

    wide = m.networks["vae"] | {"decoder.conv_in.weight": torch.ones(64, 16, 3, 3)}
    for words, tensors in {"16 channels": wide, "holds no VAE": m.networks["unet"]}.items():
        vae = write_safetensors(tensors, tmp_path / "wrong.safetensors")
        assert words in lamna_draws([JOB | {"model": path, "vae": vae}])[0].error


def test_taesd_under_each_of_its_namings(model, lamna, tmp_path):
    tiny = seeded(diffusers.AutoencoderTiny, 3).state_dict()
    own = {}
    for name, tensor in below("decoder.layers.", tiny).items():
        layer, rest = name.split(".", 1)
        own[f"{int(layer) + 1}.{rest}"] = tensor
    both = prefixed("taesd_decoder.", own) | prefixed(
        "taesd_encoder.", below("encoder.layers.", tiny)
    )
    for i, (stored, expected) in enumerate(
        [(tiny, tiny), (both, tiny), (own, without("encoder", tiny))]
    ):
        vae = write_torch(stored, tmp_path / "taesd.pth")
        lamna("convert", model("sd15").folder, tmp_path / str(i), "--vae", vae)
        path = tmp_path / str(i) / "vae/diffusion_pytorch_model.safetensors"
        assert_same(safetensors.torch.load_file(path), expected)
    pipeline = load_pipeline(tmp_path / "1")
    assert_same(pipeline.vae.state_dict(), tiny)
    (drawn,) = draw({"model": model("sd15").single, "vae": vae})
    assert levels_apart(drawn, diffusers_draws(pipeline, JOB)) <= 1


def test_variants_are_found_from_the_contents(model, inspect, tmp_path):
    tensors = model("sd15").original
    path = tmp_path / "sdxl-inpainting-v-pred.safetensors"

    def found(changes, metadata=None):
        report = inspect(write_safetensors(tensors | changes, path, metadata))
        scheduler = report["components"]["scheduler"]["config"]
        zero_snr = scheduler.get("rescale_betas_zero_snr", False)
        return report["family"], report["inpainting"], report["prediction"], zero_snr

    nine = {UNET_PREFIX + "input_blocks.0.0.weight": torch.ones(64, 9, 3, 3)}
    marks = {"v_pred": torch.ones(0), "ztsnr": torch.ones(0)}
    assert found({}) == ("SD 1.x", False, "epsilon", False)
    assert found(nine) == ("SD 1.x", True, "epsilon", False)
    assert found(marks) == ("SD 1.x", False, "v", True)
    assert found({}, {"modelspec.prediction_type": "v"})[2] == "v"
    for line, prediction in {
        '# parameterization: "v"': "epsilon",
        'parameterization: "v"': "v",
    }.items():
        path.with_suffix(".yaml").write_text(f"model:\n  params:\n    {line}\n")
        assert found({})[2] == prediction


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda t: without("cond_stage_model.", t), "has no text_encoder"),
        (
            lambda t: without(UNET_PREFIX + "middle_block.2.in_layers.0", t),
            "norm1.weight is missing",
        ),
        (lambda t: t | {UNET_PREFIX + "extra.weight": torch.ones(2)}, "extra.weight has no place"),
        (lambda t: t | {UNET_PREFIX + "out.2.weight_scale": torch.ones(())}, "quantised"),
    ],
)
def test_a_single_file_that_is_not_whole(model, tmp_path, change, words):
    path = write_safetensors(change(model("sd15").original), tmp_path / "a.safetensors")
    assert words in lamna_draws([JOB | {"model": path}])[0].error


def test_a_folder_of_another_family_is_named(inspect, tmp_path):
    index = {"_class_name": "StableDiffusion3Pipeline", "transformer": ["diffusers", "A"]}
    (tmp_path / "model_index.json").write_text(json.dumps(index))
    assert "StableDiffusion3Pipeline" in lamna_draws([JOB | {"model": tmp_path}])[0].error
    assert "StableDiffusion3Pipeline" in inspect(tmp_path)["problem"]


def test_a_model_of_unusual_sizes_survives_a_single_file(lamna, sample, tmp_path):
    for name in ("a.safetensors", "a.irpa"):
        lamna("convert", sample, tmp_path / name)
    lamna("convert", tmp_path / "a.irpa", tmp_path / "again")
    assert_all_draw(draw({"model": sample})[0], sorted(tmp_path.iterdir()))
    hints = [json.loads((top / "lamna.json").read_text()) for top in (sample, tmp_path / "again")]
    assert hints[0] == hints[1]


@pytest.mark.parametrize("name", ["out", "out.safetensors", "out.irpa"])
def test_a_failed_conversion_leaves_nothing(lamna, sample, tmp_path, name):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

    assert (
        "too large" in lamna("convert", sample, tmp_path / name, status=1, preexec_fn=limit).stderr
    )
    assert list(tmp_path.iterdir()) == []
    (tmp_path / name).write_text("mine")
    assert "exists already" in lamna("convert", sample, tmp_path / name, status=1).stderr
    assert (tmp_path / name).read_text() == "mine"


def test_conversions_that_are_refused(lamna, sample, tmp_path):
    huge = write_safetensors({"big": torch.tensor([1e6])}, tmp_path / "huge")
    cases = {
        "big has values beyond": (1, huge, "a.irpa", "--precision", "fp16"),
        "no precision": (2, sample, "a", "--precision", "int4"),
        "no format": (2, sample, "a", "--format", "onnx"),
        "does not write .ckpt": (2, sample, "a.ckpt"),
        "seeded": (2, "seeded:sd15", "a"),
    }
    for words, (status, source, name, *flags) in cases.items():
        assert words in lamna("convert", source, tmp_path / name, *flags, status=status).stderr
    assert list(tmp_path.iterdir()) == [huge]
