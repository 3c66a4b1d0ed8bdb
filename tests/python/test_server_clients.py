"""Other programs' APIs, through their own unmodified clients."""

import base64
import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import cv2
import numpy as np
import openai
import pytest
import webuiapi
from PIL import Image, ImageOps

from diffusion import save
from editing import patch, photo, saved, x4_upscaler
from serving import (
    CheckedServer,
    decoded,
    encoded,
    eventually,
    png_of,
    write_chat_model,
    write_editing_models,
)

pytestmark = pytest.mark.slow
SMALL = {"prompt": "a fox", "width": 64, "height": 64, "steps": 3}
USUAL = ["--scheduler", "Euler a Automatic", "--guidance", 7, "--noise", "gpu", "--seed", 2]
ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Un café?"}]


def unit(**fields):
    return webuiapi.ControlNetUnit(**{"image": photo(64, 64), "model": "fox_canny"} | fields)


@pytest.fixture(scope="module")
def models(tmp_path_factory, sample):
    folder = tmp_path_factory.mktemp("models")
    shutil.copytree(sample, folder / "twin")
    write_chat_model(folder / "llm/tiny")
    write_editing_models(folder, sample)
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory, models):
    with CheckedServer(tmp_path_factory.mktemp("output"), "--models", models) as running:
        yield running


@pytest.fixture
def web_ui(server):
    def check(answer, **_):
        server.check(answer.request.method, answer.url, answer.status_code, answer.content)

    api = webuiapi.WebUIApi(port=server.port)
    api.session.hooks["response"].append(check)
    # The client writes each request's scripts into its default argument.
    for name in ("txt2img", "img2img"):
        setattr(api, name, with_fresh_scripts(getattr(api, name)))
    return api


def with_fresh_scripts(method):
    return lambda **fields: method(**{"alwayson_scripts": {}} | fields)


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}v1", api_key="unused", max_retries=0) as opened:
        yield opened


@pytest.fixture
def drawn(lamna, tmp_path):
    def pixels(*flags):
        common = ["--model", "sample", "--device", "cpu", "--size", 64, "--steps", 3]
        lamna("generate", "a fox", *common, *flags, "-o", tmp_path / "wanted.png")
        return Image.open(tmp_path / "wanted.png").tobytes()

    return pixels


def test_txt2img(web_ui, server, drawn):
    sampler = {"sampler_name": "DPM++ 2M", "scheduler": "karras"}
    result = web_ui.txt2img(**SMALL, **sampler, seed=5, n_iter=2, negative_prompt="blue")
    assert result.info["all_seeds"] == [5, 6] and result.parameters["prompt"] == "a fox"
    flags = ["--scheduler", "DPM++ 2M Karras", "--guidance", 7, "--negative", "blue"]
    assert result.images[1].tobytes() == drawn(*flags, "--noise", "gpu", "--seed", 6)
    assert not list(server.output.glob("*/*_6.png"))

    read = web_ui.png_info(result.images[1])
    assert read.info == result.info["infotexts"][1]
    assert (read.parameters["Seed"], read.parameters["Negative prompt"]) == ("6", "blue")
    assert web_ui.txt2img(**SMALL, seed=9, save_images=True, send_images=False).images == []
    assert len(list(server.output.glob("*/*_9.png"))) == 1


def test_hires_img2img_and_inpainting(web_ui, server, drawn, tmp_path):
    usual = USUAL.copy()
    large = web_ui.txt2img(**SMALL, seed=2, enable_hr=True, denoising_strength=0.7).image
    assert large.tobytes() == drawn(*usual, "--hires", 2, "--hires-strength", 0.7)

    source, mask = large.resize((64, 64)), Image.new("L", (64, 64))
    mask.paste(255, (0, 0, 32, 64))
    source.save(tmp_path / "source.png")
    mask.save(tmp_path / "mask.png")
    usual += ["--init", tmp_path / "source.png", "--strength", 0.75]
    assert web_ui.img2img(images=[source], **SMALL, seed=2).image.tobytes() == drawn(*usual)
    result = web_ui.img2img(images=[source], mask_image=mask, **SMALL, seed=2)
    usual += ["--mask", tmp_path / "mask.png", "--mask-blur", 4, "--mask-padding", 0]
    assert result.image.tobytes() == drawn(*usual, "--inpaint-area", "masked")
    assert "inpainting_fill" in result.info["notices"][0]
    eventually(lambda: not list(server.output.glob(".inputs/*")))
    with pytest.raises(RuntimeError, match="resize_mode"):
        web_ui.img2img(images=[source], **SMALL, resize_mode=3)


def test_a_picture_is_cropped_or_filled_and_a_mask_inverted(web_ui, drawn, tmp_path):
    wide = photo(96, 48)
    cropped = wide.resize((128, 64), Image.LANCZOS).crop((32, 0, 96, 64))
    filled = np.pad(wide.resize((64, 32), Image.LANCZOS), ((16, 16), (0, 0), (0, 0)), "edge")
    for mode, source in ((1, cropped), (2, Image.fromarray(filled))):
        flags = [*USUAL, "--init", saved(source, tmp_path / "source.png"), "--strength", 0.75]
        result = web_ui.img2img(images=[wide], **SMALL, seed=2, resize_mode=mode)
        assert result.image.tobytes() == drawn(*flags)

    common = SMALL | {"images": [cropped], "seed": 2, "inpaint_full_res": False}
    inverted = web_ui.img2img(**common, mask_image=patch(64, 64), inpainting_mask_invert=1)
    plain = web_ui.img2img(**common, mask_image=ImageOps.invert(patch(64, 64)))
    assert inverted.image.tobytes() == plain.image.tobytes()


def test_a_size_for_the_second_pass(web_ui):
    fields = SMALL | {"width": 72, "height": 48, "enable_hr": True, "hr_prompt": "a fox"}
    assert web_ui.txt2img(**fields, hr_resize_x=120, hr_upscaler="Nearest").image.size == (120, 80)


def test_switches_come_as_numbers_and_words_too(server):
    def sizes(**fields):
        return [decoded(i).size for i in server.ask("/sdapi/v1/txt2img", SMALL | fields)["images"]]

    assert sizes(enable_hr=1) == sizes(enable_hr="True") == [(128, 128)]
    assert sizes(enable_hr="false") == [(64, 64)]
    assert sizes(send_images=0) == []


def test_another_latent_mode_is_reported(web_ui):
    result = web_ui.txt2img(**SMALL, enable_hr=True, hr_upscaler="Latent (bicubic)")
    assert result.image.size == (128, 128)
    assert "Latent (bicubic) is taken as Latent, which is bilinear." in result.info["notices"]


def test_controlnet_units(web_ui, models, drawn, tmp_path):
    assert web_ui.controlnet_model_list() == ["controlnet/fox_canny"]
    assert "canny" in web_ui.controlnet_module_list() and web_ui.controlnet_version() == 3
    wide = photo(128, 64)
    edges = {"module": "canny", "threshold_a": 90, "threshold_b": 30, "guidance_end": 0.7}
    units = [
        unit(image=wide, model="fox_canny [01234567]", resize_mode=1, control_mode=2, **edges),
        unit(module="openpose", enabled=False),
        unit(module="invert", weight=0.5),
    ]
    result = web_ui.txt2img(**SMALL, seed=2, controlnet_units=units)
    first = saved(wide.crop((32, 0, 96, 64)), tmp_path / "first.png")
    second = saved(ImageOps.invert(photo(64, 64)), tmp_path / "second.png")
    flags = ["--models", models, *USUAL]
    flags += ["--control", f"fox_canny:{first}:hint=canny:low=30:high=90:end=0.7:mode=controlnet"]
    assert result.image.tobytes() == drawn(*flags, "--control", f"fox_canny:{second}:0.5")
    assert "processor_res" in result.info["notices"][0]

    common = SMALL | {"images": [photo(64, 64)], "seed": 2}
    steered = web_ui.img2img(**common, controlnet_units=[unit(image=None)]).image.tobytes()
    assert steered == web_ui.img2img(**common, controlnet_units=[unit()]).image.tobytes()
    assert steered != web_ui.img2img(**common).image.tobytes()

    found = web_ui.controlnet_detect([wide], "canny", 32, 30, 90).image
    wanted = cv2.Canny(np.asarray(wide.resize((64, 32), Image.LANCZOS)), 30, 90)
    assert wanted.any() and np.array_equal(np.asarray(found)[..., 0], wanted)


def test_extras(web_ui, models, lamna, tmp_path):
    small = photo(24, 16)
    assert [u["name"] for u in web_ui.get_upscalers()][:3] == ["None", "Lanczos", "Nearest"]
    result = web_ui.extra_single_image(small, upscaler_1="Lanczos", upscaling_resize=1.5)
    assert result.image.tobytes() == small.resize((36, 24), Image.LANCZOS).tobytes()

    flags = ["--model", "RealESRGAN_x4plus", "--models", models, "--device", "cpu"]
    lamna("upscale", saved(small, tmp_path / "small.png"), *flags, "-o", tmp_path / "large.png")
    halved = Image.open(tmp_path / "large.png").resize((48, 32), Image.LANCZOS)
    result = web_ui.extra_single_image(small, upscaler_1=webuiapi.Upscaler.ESRGAN_4x)
    assert result.image.tobytes() == halved.tobytes()

    square = {"resize_mode": 1, "upscaling_resize_w": 32, "upscaling_resize_h": 32}
    first, second = web_ui.extra_batch_images(
        [small, halved], upscaler_1="Nearest", **square
    ).images
    assert first.tobytes() == small.resize((48, 32), Image.NEAREST).crop((8, 0, 40, 32)).tobytes()
    assert second.tobytes() == halved.crop((8, 0, 40, 32)).tobytes()
    assert web_ui.extra_single_image(small, **square, upscaling_crop=False).image.size == (48, 32)
    with pytest.raises(RuntimeError, match="gfpgan"):
        web_ui.extra_single_image(small, gfpgan_visibility=0.5)


def test_sharks_routes(web_ui, models, drawn, tmp_path):
    def post(route, **fields):
        request = SMALL | {"seed": 2, "sampler_name": "DDIM", "stray": 1} | fields
        return web_ui.custom_post(route, request, baseurl=True)

    source, mask = photo(64, 64), patch(64, 64)
    uri = "data:image/png;base64," + encoded(source)
    flags = ["--scheduler", "DDIM Automatic", "--guidance", 7.5, "--seed", 2]
    flags += ["--init", saved(source, tmp_path / "source.png")]
    result = post("inpaint", image=uri, mask=encoded(mask), is_full_res=True)
    masking = ["--mask", saved(mask, tmp_path / "mask.png"), "--inpaint-area", "masked"]
    assert result.image.tobytes() == drawn(*flags, *masking)
    assert result.json["properties"] == {} and "Seed: 2" in result.info

    wider = post("outpaint", init_images=[uri], pixels=16, directions=["left", "down"], mask_blur=0)
    assert wider.image.size == (80, 80)
    assert wider.image.crop((16, 0, 80, 64)).tobytes() == source.tobytes()

    stenciled = post("img2img", init_images=[uri], use_stencil="canny", cfg_scale=7.5)
    flags += ["--strength", 0.75, "--noise", "gpu", "--models", models]
    control = f"fox_canny:{tmp_path}/source.png:hint=canny"
    assert stenciled.image.tobytes() == drawn(*flags, "--control", control)

    for route, fields, words in [
        ("outpaint", {"directions": ["north"]}, "directions"),
        ("outpaint", {"noise_q": 2}, "noise_q"),
        ("inpaint", {}, "mask"),
        ("img2img", {"use_stencil": "openpose"}, "use_stencil"),
        ("upscaler", {}, "x4 upscaler"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            post(route, init_images=[uri], **fields)


def test_sharks_upscaler(tmp_path):
    save(x4_upscaler(), tmp_path / "models/x4-upscaler")
    request = {"init_images": [encoded(photo(20, 12))], "steps": 2, "noise_level": 30, "width": 512}
    with CheckedServer(tmp_path / "output", "--models", tmp_path / "models") as server:
        answer = server.ask("/sdapi/v1/upscaler", request)
    assert decoded(answer["images"][0]).size == (80, 48) and "Noise level: 30" in answer["info"]


def test_options_last_and_overrides_do_not(web_ui):
    def model(**fields):
        return web_ui.txt2img(**SMALL, **fields).info["sd_model_name"]

    assert web_ui.util_get_model_names() == ["sample", "twin"]
    assert model(override_settings={"sd_model_checkpoint": "twin [0123456789]"}) == "twin"
    assert model() == "sample"
    web_ui.util_set_model("twin")
    assert "detail" in web_ui.set_options({"sd_model_checkpoint": "nonesuch"})
    assert (web_ui.util_get_current_model(), model()) == ("twin", "twin")
    web_ui.util_set_model("sample")


def test_the_lists_name_what_works(web_ui, models):
    assert {"Euler a", "DPM++ 2M"} <= set(web_ui.util_get_sampler_names())
    (models / "embeddings").mkdir()
    (models / "embeddings/dusk.pt").touch()
    assert list(web_ui.get_embeddings()["loaded"]) == ["dusk"]
    assert web_ui.get_memory()["ram"]["used"] > 0 and web_ui.get_cmd_flags()["api"]
    for name in web_ui.util_get_scheduler_names():
        assert web_ui.txt2img(**SMALL, sampler_name="Euler", scheduler=name).image.size == (64, 64)


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"sampler_name": "nonesuch"}, 404, "Sampler not found"),
        ({"restore_faces": True}, 422, "restore_faces"),
        ({"enable_hr": True, "hr_prompt": "a cat"}, 422, "hr_prompt"),
        ({"enable_hr": True, "hr_resize_x": 128, "hr_resize_y": 96}, 422, "proportions"),
        ({"controlnet_units": [unit(module="openpose")]}, 422, "module"),
        ({"controlnet_units": [unit(mask=patch())]}, 422, "mask"),
        ({"controlnet_units": [unit(model="None")]}, 422, "model"),
        ({"controlnet_units": [unit(model="nonesuch")]}, 404, "nonesuch"),
        ({"controlnet_units": [unit(image=None)]}, 422, "image"),
        ({"controlnet_units": [unit(weight="1:hint=canny")]}, 422, "numbers"),
        ({"controlnet_units": [unit()] * 9}, 422, "ControlNets"),
        ({"eta": 0.5}, 422, "eta"),
        ({"override_settings": {"eta_noise_seed_delta": 31337}}, 422, "eta_noise_seed_delta"),
        ({"alwayson_scripts": {"Other": {"args": [True]}}}, 422, "Other"),
        ({"batch_size": "many"}, 422, "batch_size"),
    ],
)
def test_what_txt2img_cannot_do_is_reported(web_ui, fields, status, words):
    with pytest.raises(RuntimeError) as refusal:
        web_ui.txt2img(**SMALL, **fields)
    assert refusal.value.args[0] == status and words in json.loads(refusal.value.args[1])["detail"]


def test_progress_and_interrupt(web_ui, server):
    with ThreadPoolExecutor() as pool:
        job = pool.submit(web_ui.txt2img, **SMALL | {"steps": 200}, n_iter=100)
        eventually(lambda: web_ui.get_progress()["state"]["job_no"] > 0)
        assert 0 < web_ui.get_progress()["progress"] < 1
        previews = []
        eventually(lambda: previews.append(web_ui.get_progress()["current_image"]) or previews[-1])
        assert decoded(previews[-1]).size == (8, 8)
        assert not server.ask("/sdapi/v1/progress?skip_current_image=true")["current_image"]
        web_ui.skip()
        later = web_ui.get_progress()["state"]["job_no"] + 2
        eventually(lambda: web_ui.get_progress()["state"]["job_no"] > later)
        web_ui.interrupt()
        seeds = job.result().info["all_seeds"]
        assert len(job.result().images) == len(seeds) == seeds[-1] - seeds[0] < 100
    assert web_ui.get_progress()["state"]["job_count"] == 0
    refusal = server.ask("/sdapi/v1/png-info", {"image": f"{server.url}icon.svg"}, 422)
    assert "no URL" in refusal["detail"]


def test_openai_pictures(client, server, drawn):
    request = {"prompt": "a fox", "size": "64x64", "extra_body": {"seed": 3, "steps": 3}}
    _, second = client.images.generate(**request, n=2).data
    assert Image.open(io.BytesIO(base64.b64decode(second.b64_json))).tobytes() == drawn("--seed", 4)
    [linked] = client.images.generate(**request, model="twin", response_format="url").data
    assert Image.open(io.BytesIO(server.ask(urlsplit(linked.url).path))).size == (64, 64)
    assert [model.id for model in client.models.list()] == ["llm/tiny", "sample", "twin"]
    with pytest.raises(openai.NotFoundError):
        client.images.generate(**request, model="dall-e-3")


def test_openai_edits(client, drawn, tmp_path):
    def edit(image, **fields):
        more = {"seed": 3, "steps": 3}
        answer = client.images.edit(image=image, prompt="a fox", extra_body=more, **fields)
        return decoded(answer.data[0].b64_json).tobytes()

    source, holed = photo(64, 64), photo(64, 64)
    holed.putalpha(ImageOps.invert(patch(64, 64)))
    flags = ["--seed", 3, "--init", saved(source, tmp_path / "source.png")]
    assert edit(png_of(source)) == drawn(*flags)
    flags += ["--mask", saved(patch(64, 64), tmp_path / "mask.png")]
    assert edit([png_of(source)], mask=png_of(holed), size="64x64") == drawn(*flags)
    flags[3] = saved(holed, tmp_path / "holed.png")
    assert edit(png_of(holed)) == drawn(*flags)
    for image, fields in [
        ([png_of(source)] * 2, {}),
        (b"not a picture", {}),
        (png_of(source), {"mask": png_of(source)}),
    ]:
        with pytest.raises(openai.UnprocessableEntityError):
            edit(image, **fields)


def test_openai_chat(client, lamna, models):
    flags = ["--device", "cpu", "--system", "Be brief.", "--max-tokens", 20, "--temperature", 0]
    command = lamna("chat", "Un café?", "--model", models / "llm/tiny", "--json", *flags)
    wanted = json.loads(command.stdout)
    request = {"model": "tiny", "messages": ASKED, "max_tokens": 20, "temperature": 0}

    whole = client.chat.completions.create(**request)
    assert whole.choices[0].message.content == wanted["text"]
    assert whole.choices[0].finish_reason == "length"
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (
        wanted["prompt_tokens"],
        20,
    )

    with client.chat.completions.stream(
        **request, stream_options={"include_usage": True}
    ) as stream:
        stream.until_done()
        joined = stream.current_completion_snapshot
    assert (joined.choices[0].message.role, joined.usage.completion_tokens) == ("assistant", 20)
    assert joined.choices[0].message.content == wanted["text"]

    stop = wanted["text"][8:11]
    [cut] = client.chat.completions.create(**request, stop=stop).choices
    assert (cut.message.content, cut.finish_reason) == (wanted["text"].split(stop)[0], "stop")


def test_chat_and_pictures_share_a_device(client, server):
    def take_turns():
        client.chat.completions.create(model="tiny", messages=ASKED, max_tokens=2)
        client.images.generate(prompt="a fox", size="64x64", extra_body={"steps": 1})
        return server.metric("plans_prepared_total"), server.metric("device_memory_bytes")

    assert take_turns() == take_turns()
    [device] = server.ask("/api/studio")["devices"]
    assert [model["kind"] for model in device["models"]] == ["model", "chat_model"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_openai_completions(client, server):
    request = {"model": "tiny", "prompt": "The fox", "max_tokens": 12, "temperature": 1.5}
    texts = [client.completions.create(**request, seed=seed).choices[0].text for seed in (1, 2)]
    pieces = client.completions.create(**request, seed=1, stream=True)
    assert "".join(piece.choices[0].text for piece in pieces) == texts[0] != texts[1]
    for path in ("/completions", "/chat/completions", "/v1/engines/codegen/completions"):
        assert server.ask(path, request | {"seed": 1})["choices"][0]["text"] == texts[0]


@pytest.mark.parametrize(
    "change",
    [
        {"n": 2},
        {"temperature": 3},
        {"response_format": {"type": "json_object"}},
        {"messages": [{"role": "tool", "content": "x"}]},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]},
        {"messages": [{"role": "user", "content": "x y " * 999}], "stream": True},
    ],
)
def test_what_chat_cannot_do_is_reported(client, change):
    with pytest.raises(openai.UnprocessableEntityError):
        client.chat.completions.create(**{"model": "tiny", "messages": ASKED} | change)
