"""Each way of editing against its diffusers pipeline, within one level in fp32."""

import functools

import cv2
import diffusers
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from scipy import ndimage

from diffusion import (
    SMALL,
    lamna_draws,
    levels_apart,
    make_pipeline,
    make_scheduler,
    psnr,
    save,
    seeded,
)
from editing import (
    EDIT,
    controlnet,
    edits,
    enlarges,
    esrgan_weights,
    patch,
    photo,
    saved,
    spandrel_loads,
    x4_upscaler,
)

pytestmark = pytest.mark.slow

SD15, SD21, SDXL = SMALL.values()
NINE = {"in_channels": 9}
MODELS = SMALL | {"sd15 nine": SD15.but(unet=NINE), "sdxl nine": SDXL.but(unet=NINE)}
SCHEDULERS = {
    "Euler a": {"_class_name": "EulerAncestralDiscreteScheduler"},
    "Heun": {"_class_name": "HeunDiscreteScheduler"},
    "DPM++ 2M Karras": {"_class_name": "DPMSolverMultistepScheduler", "use_karras_sigmas": True},
}
WHOLE, MASKED = 1, 2
CANNY, SCRIBBLE = 1, 2


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    @functools.cache
    def make(name):
        pipeline = make_pipeline(MODELS[name])
        return pipeline, EDIT | {"model": save(pipeline, tmp_path_factory.mktemp("model"))}

    return make


@pytest.fixture
def file(tmp_path):
    return lambda image: saved(image, tmp_path / f"{len(list(tmp_path.iterdir()))}.png")


def scheduler_for(pipeline, job):
    name = job.get("scheduler")
    config = dict(pipeline.scheduler.config) | {"_use_default_values": []}  # as it is once saved
    return name and make_scheduler(config, **SCHEDULERS[name])


def repaints(pipeline, job, image, mode="Img2Img", **more):
    scheduler = scheduler_for(pipeline, job)
    return edits(pipeline, mode, job, scheduler, image=image, strength=job["strength"], **more)


def pasted(painting, picture, mask):
    return np.where(np.asarray(mask)[..., None] > 127, painting, np.asarray(picture))


@pytest.mark.parametrize("name", SMALL)
def test_image_to_image(model, file, name):
    pipeline, job = model(name)
    changes = [{}, {"strength": 1}, {"strength": 0.8}, {"strength": 0.2}]
    changes += [{"scheduler": scheduler} for scheduler in SCHEDULERS if name == "sd15"]
    jobs = [job | {"init": file(photo()), "strength": 0.6} | change for change in changes]
    plain, *outcomes = lamna_draws([job, *jobs])
    for job, outcome in zip(jobs, outcomes, strict=True):
        assert levels_apart(outcome.pixels, repaints(pipeline, job, photo())) <= 1, job
    # The UNet's plan is the one that draws from text, and no strength needs another.
    assert plain.preparations > 0
    assert [o.preparations for o in outcomes] == [3] + [0] * (len(jobs) - 1)


def test_a_picture_is_resized_and_each_of_a_batch_is_its_own(model, file):
    pipeline, job = model("sd21")
    job = job | {"init": file(photo(101, 50)), "strength": 0.6, "batch": 2}
    (outcome,) = lamna_draws([job])
    fitted = photo(101, 50).resize((64, 48), Image.LANCZOS)
    assert levels_apart(outcome.pixels, repaints(pipeline, job, fitted)) <= 1
    assert "101x50, and was stretched to 64x48" in outcome.notices[0]


def test_the_tiny_encoder(model, file, tmp_path):
    pipeline, job = model("sd21")
    widths = {f"{side}_block_out_channels": [16] * 4 for side in ["encoder", "decoder"]}
    vae = seeded(lambda: diffusers.AutoencoderTiny(**widths), 9)
    vae.decoder.layers[-1].weight.mul_(0.25)
    vae.decoder.layers[-1].bias.fill_(0.5)
    vae.save_pretrained(tmp_path / "vae")
    job = job | {"init": file(photo()), "strength": 0.6, "vae": tmp_path / "vae"}
    theirs = repaints(pipeline, job, photo(), parts={"vae": vae})
    assert levels_apart(lamna_draws([job])[0].pixels, theirs) <= 1


@pytest.mark.parametrize("name", MODELS)
def test_inpainting(model, file, name):
    pipeline, job = model(name)
    job = job | {"init": file(photo()), "mask": file(patch())}
    jobs = [job | {"strength": 1}, job | {"strength": 0.6}]
    jobs += [job | {"strength": s, "scheduler": "Euler a"} for s in (1, 0.6) if "sd15" in name]
    kept = np.asarray(patch()) == 0
    for job, outcome in zip(jobs, lamna_draws(jobs), strict=True):
        theirs = repaints(pipeline, job, photo(), "Inpaint", mask_image=patch())
        assert levels_apart(outcome.pixels, pasted(theirs, photo(), patch())) <= 1, job
        assert np.array_equal(outcome.pixels[0][kept], np.asarray(photo())[kept])


@pytest.mark.parametrize("name", ["sd21", "sd15 nine"])
def test_a_masked_picture_of_a_batch_can_be_made_alone(model, file, name):
    job = model(name)[1] | {"init": file(photo()), "mask": file(patch())}
    batch, alone = lamna_draws([job | {"batch": 2}, job | {"seed": job["seed"] + 1}])
    assert levels_apart(batch.pixels[1:], alone.pixels) <= 1


def test_only_the_masked_area_is_painted_at_full_size(model, file):
    pipeline, job = model("sd15 nine")
    picture, mask = photo(203, 151), patch(203, 151, (150, 40, 170, 60))
    job = job | {"init": file(picture), "mask": file(mask), "strength": 1}
    (outcome,) = lamna_draws([job | {"area": MASKED, "padding": 5}])

    box = diffusers.image_processor.VaeImageProcessor.get_crop_region(mask, 64, 48, pad=5)
    part, marks = (x.crop(box).resize((64, 48), Image.LANCZOS) for x in (picture, mask))
    (painting,) = repaints(pipeline, job, part, "Inpaint", mask_image=marks)
    theirs = picture.copy()
    size = (box[2] - box[0], box[3] - box[1])
    theirs.paste(Image.fromarray(painting).resize(size, Image.LANCZOS), box)
    assert levels_apart(outcome.pixels[0], pasted(theirs, picture, mask)) <= 1


def test_a_blurred_mask_fades_out_and_leaves_the_rest(model, file):
    pipeline, job = model("sd21")
    job = job | {"init": file(photo()), "mask": file(patch()), "strength": 1, "mask_blur": 2}
    marked = np.asarray(patch()) / 255
    halo = 2 * ndimage.gaussian_filter(marked, 2, mode="nearest", truncate=3)
    alpha = np.maximum(np.minimum(halo, 1), marked)
    (painting,) = repaints(
        pipeline, job, photo(), "Inpaint", mask_image=Image.fromarray(alpha >= 0.5)
    )
    theirs = np.asarray(photo()) * (1 - alpha[..., None]) + painting * alpha[..., None]
    (ours,) = lamna_draws([job])[0].pixels
    assert levels_apart(ours, theirs.round().astype(np.uint8)) <= 1
    assert np.array_equal(ours[alpha == 0], np.asarray(photo())[alpha == 0])


def test_outpainting(model, file):
    pipeline, job = model("sd15 nine")
    picture = photo(43, 40)
    job = job | {"init": file(picture), "outpaint": [5, 0, 16, 8], "strength": 0.8}
    margins = [(0, 8), (5, 16)]
    extended = Image.fromarray(np.pad(picture, [*margins, (0, 0)], "edge"))
    mask = Image.fromarray(np.pad(np.zeros((40, 43), np.uint8), margins, constant_values=255))
    theirs = repaints(pipeline, job, extended, "Inpaint", mask_image=mask)
    assert levels_apart(lamna_draws([job])[0].pixels, pasted(theirs, extended, mask)) <= 1


@pytest.fixture
def control(model, tmp_path):
    def make(name, seed=20):
        network = controlnet(model(name)[0], seed)
        network.save_pretrained(tmp_path / f"{name}-{seed}")
        return network, {"model": tmp_path / f"{name}-{seed}"}

    return make


def steers(pipeline, job, network, mode="", **more):
    return edits(pipeline, "ControlNet" + mode, job, parts={"controlnet": network}, **more)


@pytest.mark.parametrize("name", SMALL)
def test_a_controlnet_with_its_weight_span_and_modes(model, control, file, name):
    (pipeline, job), (network, unit) = model(name), control(name)
    unit |= {"image": file(photo())}
    cases = [
        ({}, {}),
        (
            {"weight": 0.7, "start": 0.2, "end": 0.7},
            {
                "controlnet_conditioning_scale": 0.7,
                "control_guidance_start": 0.2,
                "control_guidance_end": 0.7,
            },
        ),
        ({"mode": 2}, {"guess_mode": True}),
    ]
    plain, *outcomes = lamna_draws([job] + [job | {"controls": [unit | c]} for c, _ in cases])
    for (_, more), outcome in zip(cases, outcomes, strict=True):
        theirs = steers(pipeline, job, network, image=photo(), **more)
        assert levels_apart(outcome.pixels, theirs) <= 1, more
        assert levels_apart(plain.pixels, theirs) > 10
    assert [(o.preparations, o.loads) for o in outcomes[1:]] == [(0, 0), (0, 0)]


def test_a_controlnet_is_not_computed_outside_its_span(model, control, file, tmp_path):
    job, (network, unit) = model("sd21")[1], control("sd21")
    with torch.no_grad():
        network.conv_in.weight.fill_(torch.nan)  # which no weight of 0 would hide
    network.save_pretrained(tmp_path / "broken")
    sound = unit | {"image": file(photo()), "end": 0.6}
    broken = sound | {"model": tmp_path / "broken", "start": 0.45, "end": 0.55}  # within one step
    lists = [[], [broken], [sound], [broken, sound], [broken | {"end": 0.8}]]
    job = job | {"prompt": "a [fox:cat:0.7]", "scheduler": "DPM++ 2M Karras"}
    plain, idle, steered, both, active = lamna_draws([job | {"controls": c} for c in lists])
    assert np.array_equal(idle.pixels, plain.pixels)
    assert np.array_equal(both.pixels, steered.pixels)
    assert levels_apart(steered.pixels, plain.pixels) > 10
    assert "not finite" in active.error


def test_a_span_costs_one_more_load_where_networks_take_turns(model, control, file):
    unit = control("sd21")[1] | {"image": file(photo())}
    whole, short = (model("sd21")[1] | {"controls": [unit | {"end": end}]} for end in (1, 0.5))
    _, first, second = lamna_draws([short | {"ondemand": True}, whole, short])
    assert second.loads <= first.loads + 1
    assert np.array_equal(second.pixels, lamna_draws([short])[0].pixels)


def test_controlnets_with_more_turns_than_a_job_has_plans(model, control, file):
    pipeline, job = model("sd15")
    spans = [(0, 0.4), (0.2, 0.6), (0.4, 0.8)]
    networks, units = zip(*(control("sd15", 20 + i) for i in range(3)), strict=True)
    units = [
        unit | {"image": file(photo()), "start": start, "end": end}
        for unit, (start, end) in zip(units, spans, strict=True)
    ]
    job = job | {"scheduler": "Euler a"}
    starts, ends = map(list, zip(*spans, strict=True))
    more = {"control_guidance_start": starts, "control_guidance_end": ends, "image": [photo()] * 3}
    theirs = steers(pipeline, job, list(networks), scheduler=scheduler_for(pipeline, job), **more)
    assert levels_apart(lamna_draws([job | {"controls": units}])[0].pixels, theirs) <= 1


def test_the_mode_that_favours_the_prompt(model, control, file, monkeypatch):
    (pipeline, job), (network, unit) = model("sd21"), control("sd21")
    job = job | {"controls": [unit | {"image": file(photo()), "mode": 1}], "batch": 2}
    forward = network.forward  # whose guess mode only weighs the levels
    monkeypatch.setattr(network, "forward", lambda *a, **k: forward(*a, **k | {"guess_mode": True}))
    theirs = steers(pipeline, job, network, image=photo())
    assert levels_apart(lamna_draws([job])[0].pixels, theirs) <= 1


def test_two_controlnets_with_computed_hints(model, control, file):
    pipeline, job = model("sd15")
    (first, a), (second, b) = control("sd15"), control("sd15", 21)
    a |= {"image": file(photo()), "hint": CANNY}
    b |= {"image": file(photo(32, 24, 1)), "hint": SCRIBBLE, "weight": 0.5}
    edges = cv2.Canny(np.asarray(photo()), 100, 200)
    strokes = np.asarray(photo(32, 24, 1).resize((64, 48), Image.LANCZOS)).min(2) < 127
    hints = [Image.fromarray(hint).convert("RGB") for hint in (edges, strokes)]
    assert edges.any()

    swapped = [a | {"model": b["model"]}, b | {"model": a["model"]}]
    outcomes = lamna_draws([job | {"controls": [a, b]}, job | {"controls": swapped}])
    for networks, outcome in zip([[first, second], [second, first]], outcomes, strict=True):
        theirs = steers(
            pipeline, job, networks, image=hints, controlnet_conditioning_scale=[1, 0.5]
        )
        assert levels_apart(outcome.pixels, theirs) <= 1
    assert "32x24, and was fitted to 64x48" in outcomes[0].notices[0]
    assert outcomes[1].preparations == 0


@pytest.mark.parametrize("name", ["sd21", "sdxl"])
def test_a_controlnet_over_a_picture_and_through_hires_fix(model, control, file, name):
    (pipeline, job), (network, unit) = model(name), control(name)
    hint = photo(seed=2)
    job = job | {"controls": [unit | {"image": file(hint), "end": 0.7}]}
    edited, small, large = lamna_draws(
        [
            job | {"init": file(photo()), "strength": 0.6},
            job,
            job | {"hires": 1.5, "upscaler": "resample"},
        ]
    )
    more = {"control_image": hint, "control_guidance_end": 0.7, "strength": 0.6}
    more |= {"controlnet_conditioning_scale": 1.0}
    theirs = steers(pipeline, job, network, "Img2Img", image=photo(), **more)
    assert levels_apart(edited.pixels, theirs) <= 1
    start = Image.fromarray(small.pixels[0]).resize((96, 72), Image.LANCZOS)
    job |= {"width": 96, "height": 72}
    theirs = steers(pipeline, job, network, "Img2Img", image=start, **more)
    assert levels_apart(large.pixels, theirs) <= 1


def test_a_controlnet_beside_an_inpainting_model(model, control, file):
    (pipeline, job), (network, unit) = model("sd15 nine"), control("sd15 nine")
    hint = photo(seed=2)
    job = job | {"init": file(photo()), "mask": file(patch()), "strength": 1}
    (outcome,) = lamna_draws([job | {"controls": [unit | {"image": file(hint)}]}])
    more = {"mask_image": patch(), "control_image": hint, "controlnet_conditioning_scale": 1.0}
    theirs = steers(pipeline, job, network, "Inpaint", image=photo(), **more)
    assert levels_apart(outcome.pixels, pasted(theirs, photo(), patch())) <= 1


def original_names(network):
    """The ControlNet's tensors as the research code names them."""
    names = {"conv_in": "input_blocks.0.0", "controlnet_mid_block": "middle_block_out.0"}
    names |= {f"time_embedding.linear_{i + 1}": f"time_embed.{2 * i}" for i in (0, 1)}
    names |= {f"add_embedding.linear_{i + 1}": f"label_emb.0.{2 * i}" for i in (0, 1)}
    hint = ["conv_in", *(f"blocks.{i}" for i in range(6)), "conv_out"]
    for i, layer in enumerate(hint):
        names[f"controlnet_cond_embedding.{layer}"] = f"input_hint_block.{2 * i}"
    for i, layer in enumerate(["resnets.0", "attentions.0", "resnets.1"]):
        names[f"mid_block.{layer}"] = f"middle_block.{i}"
    for i in range(6):
        names[f"controlnet_down_blocks.{i}"] = f"zero_convs.{i}.0"
        names[f"down_blocks.{i}.resnets.0"] = f"input_blocks.{2 * i + 1}.0"
        names[f"down_blocks.{i}.attentions.0"] = f"input_blocks.{2 * i + 1}.1"
        names[f"down_blocks.{i}.downsamplers.0.conv"] = f"input_blocks.{2 * i + 2}.0.op"
    resnet = {"norm1": "in_layers.0", "conv1": "in_layers.2", "time_emb_proj": "emb_layers.1"}
    resnet |= {"norm2": "out_layers.0", "conv2": "out_layers.3", "conv_shortcut": "skip_connection"}

    def rename(name):
        block = next(block for block in names if name.startswith(block + "."))
        layer, _, rest = name[len(block) + 1 :].partition(".")
        return f"{names[block]}.{resnet.get(layer, layer)}.{rest}".rstrip(".")

    return {rename(name): tensor for name, tensor in network.state_dict().items()}


@pytest.mark.parametrize("name", ["sd15", "sdxl"])
def test_a_controlnet_in_a_single_file(model, control, file, tmp_path, name):
    job, (network, unit) = model(name)[1], control(name)
    original = original_names(network)
    paths = [unit["model"], tmp_path / "a.safetensors", tmp_path / "b.pth", tmp_path / "c.bin"]
    save_file(original, paths[1])
    torch.save({"control_model." + key: tensor for key, tensor in original.items()}, paths[2])
    torch.save(network.state_dict(), paths[3])
    hint = file(photo())
    folder, *files = lamna_draws([job | {"controls": [{"model": p, "image": hint}]} for p in paths])
    assert all(np.array_equal(outcome.pixels, folder.pixels) for outcome in files)


def test_hires_fix(model, tmp_path):
    pipeline, job = model("sd21")
    torch.save(esrgan_weights(), tmp_path / "x4.pth")
    job = job | {"hires": 1.5, "hires_steps": 4, "batch": 2}
    ways = [None, "resample", tmp_path / "x4.pth"]
    small, *outcomes = lamna_draws([job | {"hires": 0}] + [job | {"upscaler": w} for w in ways])

    generators = [torch.Generator().manual_seed(job["seed"] + i) for i in range(2)]
    latents = pipeline(
        job["prompt"], 48, 64, 5, guidance_scale=3.5, negative_prompt=job["negative"],
        num_images_per_prompt=2, generator=generators, output_type="latent",
    ).images  # fmt: skip
    network = spandrel_loads(ways[2])
    starts = [torch.nn.functional.interpolate(latents, (9, 12), mode="bilinear")]
    for pictures in (small.pixels, [enlarges(network, p) for p in small.pixels]):
        starts.append([Image.fromarray(p).resize((96, 72), Image.LANCZOS) for p in pictures])
    for start, outcome in zip(starts, outcomes, strict=True):
        theirs = repaints(pipeline, job | {"steps": 4, "strength": 0.6}, start)
        assert levels_apart(outcome.pixels, theirs) <= 1


@pytest.mark.parametrize("name", ["sd21", "sd15 nine"])
def test_hires_fix_under_a_mask(model, file, name):
    pipeline, job = model(name)
    marks = patch(box=(18, 10, 44, 36))  # whose edges stay between pixels as it grows
    job = job | {"init": file(photo()), "mask": file(marks), "strength": 1}
    hires = job | {"hires": 1.5, "hires_steps": 4}
    small, large, whole = lamna_draws([job, hires, hires | {"area": WHOLE}])
    (painting,) = repaints(pipeline, job, photo(), "Inpaint", mask_image=marks)
    painting, picture, mask = (
        x.resize((96, 72), Image.LANCZOS) for x in (Image.fromarray(painting), photo(), marks)
    )
    start = Image.fromarray(pasted(np.asarray(painting), picture, mask))
    second = job | {"steps": 4, "strength": 0.6, "width": 96, "height": 72}
    theirs = repaints(pipeline, second, start, "Inpaint", mask_image=mask)
    assert levels_apart(large.pixels, pasted(theirs, picture, mask)) <= 1

    kept = np.asarray(marks) == 0
    assert np.array_equal(whole.pixels[0][kept], np.asarray(photo())[kept])
    assert levels_apart(whole.pixels, small.pixels) > 10


def test_the_refiner(model, file, tmp_path):
    base, job = model("sdxl")
    unet = {"cross_attention_dim": 48, "projection_class_embeddings_input_dim": 24 + 5 * 8}
    parts = make_pipeline(SDXL.but(unet=unet), seed=1).components
    parts |= {"text_encoder": None, "tokenizer": None, "vae": base.vae}
    refiner = diffusers.StableDiffusionXLImg2ImgPipeline(
        **parts,
        requires_aesthetics_score=True,
        force_zeros_for_empty_prompt=False,
        add_watermarker=False,
    )
    folder = save(refiner, tmp_path / "refiner")
    job = job | {"refiner": folder, "refiner_start": 0.6}
    alone = EDIT | {"model": folder, "init": file(photo()), "strength": 0.4}
    *outcomes, edited, idle = lamna_draws(
        [job, job | {"scheduler": "Euler a"}, alone, EDIT | {"model": folder}]
    )

    for name, outcome in zip([None, "Euler a"], outcomes, strict=True):
        scheduler = scheduler_for(base, {"scheduler": name})
        generator, words = torch.Generator().manual_seed(job["seed"]), job["prompt"]
        shared = {"negative_prompt": job["negative"], "num_inference_steps": 5}
        shared |= {"guidance_scale": 3.5, "generator": generator}
        first = type(base)(**base.components | {"scheduler": scheduler or base.scheduler})
        latent = first(
            words, height=48, width=64, denoising_end=0.6, output_type="latent", **shared
        )
        refiner.scheduler = first.scheduler
        (theirs,) = refiner(words, image=latent.images, denoising_start=0.6, **shared).images
        assert levels_apart(outcome.pixels[0], np.asarray(theirs)) <= 1, name
    scores = {"requires_aesthetics_score": True, "scheduler": base.scheduler}
    assert levels_apart(edited.pixels, repaints(refiner, alone, photo(), parts=scores)) <= 1
    assert "--refiner" in idle.error


def test_a_model_can_hand_a_masked_job_on_to_itself(model, file):
    job = model("sdxl")[1] | {"init": file(photo()), "mask": file(patch()), "scheduler": "Euler a"}
    whole, split = lamna_draws([job, job | {"refiner": job["model"], "refiner_start": 0.5}])
    assert levels_apart(split.pixels, whole.pixels) <= 1


def test_the_x4_upscaler(lamna, file, tmp_path):
    pipeline = x4_upscaler()
    small = photo(20, 12)
    job = EDIT | {"model": save(pipeline, tmp_path / "x4"), "init": file(small), "width": 80}
    levels = [20, 300, 351]
    *outcomes, refused, idle = lamna_draws(
        [job | {"noise_level": n} for n in levels] + [job | {"init": None}]
    )

    for level, outcome in zip(levels, outcomes, strict=False):
        (theirs,) = pipeline(
            job["prompt"], small, 5, 3.5, level, job["negative"],
            generator=torch.Generator().manual_seed(job["seed"]),
        ).images  # fmt: skip
        assert levels_apart(outcome.pixels[0], np.asarray(theirs)) <= 1, level
    assert "from 0 to 350" in refused.error
    assert "--init" in idle.error

    flags = ["--model", job["model"], "--init", job["init"], "--steps", 1, "--device", "cpu"]
    lamna("generate", "a fox", *flags, "-o", tmp_path / "large.png")
    assert Image.open(tmp_path / "large.png").size == (80, 48)


def test_bad_requests_are_refused_before_any_work(model, control, file):
    job, picture = model("sd15")[1], file(photo())
    unit = control("sd15")[1] | {"image": picture}
    edit = {"init": picture}
    cases = [
        ({"mask": file(patch())}, "--init"),
        (edit | {"mask": file(Image.new("L", (64, 48)))}, "marks nothing"),
        (edit | {"strength": 1.5}, "strength must be from 0 to 1"),
        (edit | {"outpaint": [0, -8, 0, 0]}, "margins"),
        (edit | {"outpaint": [2**31 - 1] * 4}, "margins"),
        ({"hires": 0.5}, "hires fix: the scale"),
        (
            {"hires": 2, "upscaler": job["model"] / "vae/diffusion_pytorch_model.safetensors"},
            "ESRGAN",
        ),
        ({"controls": [unit | control("sdxl")[1]]}, "for SDXL, and does not fit this SD 1.5"),
        ({"controls": [unit | control("sd21")[1]]}, "does not fit this SD 1.5"),
        ({"controls": [unit | {"model": job["model"] / "unet"}]}, "not a ControlNet"),
        ({"controls": [unit | {"start": 0.6, "end": 0.5}]}, "start before it ends"),
        ({"controls": [unit | {"image": None}]}, "needs pixels"),
        ({"refiner": model("sdxl")[1]["model"]}, "cannot read the latents"),
        ({"refiner": job["model"], "steps": 1}, "2 or more"),
        (model("sd15 nine")[1], "inpainting model"),
    ]
    for (_, message), outcome in zip(cases, lamna_draws([job | c for c, _ in cases]), strict=True):
        assert message in outcome.error
        assert (outcome.preparations, outcome.loads) == (0, 0)


@pytest.mark.parametrize("where", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_each_mode_in_fp16(model, control, file, tmp_path, request, where):
    device = request.getfixturevalue("gpu") if where == "gpu" else "cpu"
    torch.save(esrgan_weights(), tmp_path / "x4.pth")
    edit = {"init": file(photo(90, 70)), "mask": file(patch()), "mask_blur": 2}
    job = model("sdxl")[1] | {"steps": 3}
    jobs = [
        job | edit | {"controls": [control("sdxl")[1] | {"image": edit["init"], "hint": SCRIBBLE}]},
        model("sd15 nine")[1] | edit | {"area": WHOLE, "outpaint": [8, 0, 0, 3]},
        job | {"hires": 1.5},
        job | {"hires": 1.5, "upscaler": tmp_path / "x4.pth"},
    ]
    for narrow, exact in zip(lamna_draws(jobs, device, "fp16"), lamna_draws(jobs), strict=True):
        assert psnr(narrow.pixels, exact.pixels) > 35
