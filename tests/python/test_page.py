"""The page, in the system's Chromium. $LAMNA_SCREENSHOTS names a folder for pictures of it."""

import base64
import io
import json
import os
import re
import shutil
import threading

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, PngImagePlugin
from playwright.sync_api import expect, sync_playwright
from safetensors.torch import save_file

from diffusion import load_pipeline
from editing import controlnet, esrgan_weights, photo, saved
from serving import ENDLESS, QUICK, Server, eventually, write_chat_model
from stand_in_hub import Hub

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)
MARKUP = "<img src=x id=injected> a fox"
COLOUR = (10, 120, 200)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or pytest.skip("there is no chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def hub(sample):
    hub = Hub()
    hub.share("some/model", sample)
    yield hub
    hub.close()


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory, sample, hub):
    models = tmp_path_factory.mktemp("models")
    write_chat_model(models / "llm/tiny")
    controlnet(load_pipeline(sample), 3).save_pretrained(models / "ControlNet/control_canny")
    shutil.copytree(sample / "vae", models / "VAE/other")
    layer = "unet.mid_block.attentions.0.transformer_blocks.0.attn2.to_v"
    lora = {f"{layer}.lora_A.weight": torch.eye(2, 64), f"{layer}.lora_B.weight": torch.eye(96, 2)}
    for name, weights in {f"Lora/{MARKUP}": lora, "ESRGAN/fourfold": esrgan_weights()}.items():
        (models / name).parent.mkdir()
        save_file(weights, models / f"{name}.safetensors")
    environment = hub.environment(tmp_path_factory.mktemp("home"))
    with Server(tmp_path_factory.mktemp("output"), "--models", models, **environment) as running:
        yield running


@pytest.fixture
def page(browser, server):
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda r: r.url.startswith(server.url) or faults.append(r.url))
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(server.url)
    expect(page.get_by_label("Width")).to_have_attribute("placeholder", "256")
    yield page
    assert page.locator("#injected").count() == 0 and faults == []
    page.close()
    for job in server.ask("/api/jobs")["jobs"]:
        server.cancel(job["id"])


def fill(page, **fields):
    for name, value in fields.items():
        page.locator(f"[name={name}]").fill(str(value))


def go(page, view):
    page.get_by_role("link", name=view, exact=True).click()
    expect(page.locator("[aria-current=page]")).to_have_text(view)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def run(page, server, **fields):
    """Submits the form, waits until the page shows the result, and gives it with its record."""
    fill(page, **fields)
    with page.expect_response("**/api/jobs") as answer:
        page.keyboard.press("Control+Enter")
    assert answer.value.ok, answer.value.text()
    job = server.events(answer.value.json()["id"])[-1]
    assert job["state"] == "done", job
    last = job["pictures"][-1]
    expect(page.locator("#stage-picture")).to_have_attribute("src", last["url"])
    expect(page.locator("#queue li")).to_have_count(0)
    return Image.open(server.output / last["file"]), last["settings"]


def fetch(server, image):
    return Image.open(io.BytesIO(server.ask("/" + image.get_attribute("src"))))


def reuse_the_result(page):
    page.locator("#stage-open").click()
    page.get_by_text("Use these settings").click()
    expect(page.locator("#form-error")).to_be_empty()


def test_generate_find_and_reuse(page, server):
    seed = 2**63 + 1
    page.get_by_label("LoRAs").select_option(label=MARKUP)
    page.get_by_label("Weight of").fill("0.5")
    page.get_by_label("Sampler").select_option("DPM++ 2M Karras")
    page.get_by_text("More settings").click()
    page.get_by_label("VAE").select_option(label="other")
    page.locator("[name=device]").select_option(index=1)
    page.get_by_label("Precision").select_option("bf16")
    first, record = run(
        page, server, prompt=MARKUP, width=64, height=96, steps=2, seed=seed, batch_size=2
    )
    expect(page.locator("#stage-caption")).to_have_text(re.compile(f"64 × 96 · seed {seed + 1} · "))
    assert record["loras"][0].endswith("a fox.safetensors:0.5") and record["vae"].endswith("other")
    assert (record["precision"], record["scheduler"]) == ("bf16", "DPM++ 2M Karras")
    page.get_by_text("Reset to").click()
    server.draw(QUICK | {"prompt": "a rocket"})

    go(page, "Gallery")
    expect(page.get_by_role("heading", name="Today")).to_be_visible()
    page.get_by_role("searchbox").fill("injected SAMPLE")
    expect(page.locator("#days .tile")).to_have_count(2)
    page.locator("#days .tile").last.click()
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#viewer-prompt")).to_have_text(MARKUP)
    page.get_by_text("Use these settings").click()
    expect(page.locator("[name=seed]")).to_have_value(str(seed + 1))

    page.reload()
    expect(page.locator("#strip .tile")).to_have_count(3)
    again, _ = run(page, server)
    assert again.filename != first.filename and again.tobytes() == first.tobytes()


def test_the_settings_of_a_web_ui_picture(page, server):
    info = PngImagePlugin.PngInfo()
    pairs = "Steps: 3, Seed: 5, Size: 64x64, Model: dusk, Denoising strength: 0.3, Hires upscale: 2"
    info.add_text("parameters", f"a heron\n{pairs}")
    (server.output / "2024-03-01").mkdir()
    photo().save(server.output / "2024-03-01/00001-5.png", pnginfo=info)
    go(page, "Gallery")
    expect(page.locator("#days h2").last).to_contain_text("2024")
    button(page, "a heron").click()
    page.get_by_text("Use these settings").click()
    expect(page.locator("#form-error")).to_contain_text("the server lacks dusk")
    picture, record = run(page, server)
    assert (picture.size, record["hires_strength"]) == ((128, 128), 0.3)


def test_tokens_and_shapes(page):
    fill(page, prompt="a (fox:1.2)")
    expect(page.get_by_label("Tokens")).to_have_text("2 / 75 tokens")
    fill(page, prompt="fox " * 80)
    expect(page.get_by_label("Tokens")).to_have_text("80 / 150 tokens")
    button(page, "16:9").click()
    expect(page.get_by_label("Width")).to_have_value("352")
    expect(page.get_by_label("Height")).to_have_value("192")


def test_previews_queue_stop_and_refusal(page):
    fill(page, **ENDLESS | {"prompt": MARKUP, "width": 64, "height": 64})
    page.keyboard.press("Control+Enter")
    expect(page.locator("#queue li")).to_contain_text(re.compile(r"Step \d+ of 200 · \d+ .* left"))
    page.wait_for_selector("#stage-picture[src*=preview]")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#queue li").nth(1)).to_contain_text("Waiting")
    for left in (1, 0):
        button(page, "Stop this job").last.click()
        expect(page.locator("#queue li")).to_have_count(left)
    expect(page.locator("#stage-picture[src*=preview]:visible")).to_have_count(0)
    fill(page, seed="nonesuch")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#form-error")).to_contain_text("nonesuch")


def test_a_preview_that_does_not_come_leaves_the_last_picture(page, server):
    run(page, server, **QUICK)
    last = page.locator("#stage-picture").get_attribute("src")
    page.route("**/preview?*", lambda route: route.abort())
    fill(page, width=256, height=256, steps=200, batch_count=100)
    with page.expect_event("requestfailed"):
        page.keyboard.press("Control+Enter")
    expect(page.locator("#stage-picture")).to_have_attribute("src", last)


def test_live_mode_saves_nothing_until_asked(page, server):
    before = set(server.output.glob("*/*.png"))
    fill(page, width=64, height=64, steps=9)
    expect(button(page, "Live")).to_be_disabled()
    fill(page, steps=1)
    button(page, "Live").click()
    page.locator("[name=prompt]").press_sequentially("a rocket on black")
    expect(page.locator("#stage-picture")).to_have_attribute("alt", "a rocket on black")
    live = fetch(server, page.locator("#stage-picture"))
    assert set(server.output.glob("*/*.png")) == before
    assert run(page, server)[0].tobytes() == live.tobytes()

    fill(page, prompt="a cat")
    expect(page.locator("#stage-picture")).to_have_attribute("alt", "a cat")
    button(page, "Transform").click()
    expect(page.locator("#source")).to_be_visible()
    go(page, "Generate")
    button(page, "Live").click()
    expect(page.locator("[name=seed]")).to_have_value("")


def hand_over(page, how, image):
    """Drops or pastes a file."""
    data = io.BytesIO()
    image.save(data, "PNG")
    page.evaluate(
        """([how, text]) => {
          const given = new DataTransfer();
          given.items.add(new File([Uint8Array.from(atob(text), (c) => c.charCodeAt(0))], "a.png"));
          document.dispatchEvent(how === "drop"
            ? new DragEvent(how, { dataTransfer: given })
            : new ClipboardEvent(how, { clipboardData: given }));
        }""",
        [how, base64.b64encode(data.getvalue()).decode()],
    )
    expect(page.locator("#source-size")).to_have_text(f"{image.width} × {image.height}")


def test_transform_what_is_dropped_or_pasted_and_upscale_it(page, server):
    fill(page, prompt="a fox", width=128)
    hand_over(page, "drop", photo(96, 64))
    hand_over(page, "paste", photo(64, 48))
    picture, record = run(page, server, strength=0.5, steps=2)
    assert (picture.size, record["strength"], record["prompt"]) == ((64, 48), 0.5, "a fox")

    button(page, "Upscale").click()
    page.locator("#upscaler").select_option(label="fourfold")
    assert run(page, server)[0].size == (256, 192)
    page.locator("#upscaler").select_option(label="Lanczos")
    page.get_by_label("Enlarge by").fill("1.5")
    assert run(page, server)[0].size == (96, 72)
    go(page, "Generate")
    expect(page.get_by_label("Width")).to_have_value("128")


def test_inpaint_an_upload_and_extend_the_result(page, server, tmp_path):
    go(page, "Edit")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#form-error")).to_contain_text("a picture first")
    source = saved(Image.new("RGB", (96, 96), COLOUR), tmp_path / "source.png")
    page.locator("#file").set_input_files(source)
    expect(page.locator("#source")).to_be_visible()
    page.get_by_role("radio", name="Inpaint").check()
    mask = page.locator("#mask")
    mask.press("Space")  # in the middle
    side = mask.bounding_box()["width"]

    def dab(x, y):
        mask.click(position={"x": side * x / 96, "y": side * y / 96})

    for spot in ((24, 24), (72, 24), (72, 72)):
        dab(*spot)
    page.keyboard.press("Control+z")
    button(page, "Undo").click()
    button(page, "Redo").click()
    button(page, "Eraser").click()
    dab(24, 24)
    button(page, "Clear the mask").click()
    button(page, "Undo").click()
    painted, _ = run(page, server, prompt="a fox", steps=2)
    spots = [(48, 48), (72, 24), (24, 24), (72, 72)]
    assert [painted.getpixel(spot) != COLOUR for spot in spots] == [True, True, False, False]

    page.reload()
    reuse_the_result(page)
    expect(mask).to_be_visible()
    assert run(page, server)[0].tobytes() == painted.tobytes()

    button(page, "Outpaint").click()
    button(page, "Extend the left").click()
    page.get_by_label("Bottom", exact=True).fill("8")
    expect(page.locator("#source-size")).to_have_text("128 × 104")
    extended, _ = run(page, server)
    assert extended.size == (128, 104)
    assert extended.crop((32, 0, 128, 96)).tobytes() == painted.tobytes()


def test_a_controlnet_shows_its_hint(page, server, tmp_path):
    source = server.draw(QUICK | {"seed": 1})["pictures"][0]["file"]
    go(page, "Gallery")
    page.locator(f'#days .tile:has([src$="{source}"])').click()
    page.locator("#viewer").get_by_role("button", name="ControlNet").click()
    hint = page.get_by_alt_text("The hint of control_canny")
    pixels = np.asarray(Image.open(server.output / source))

    def shows(low, high):
        expect(hint).to_be_visible()
        return np.array_equal(fetch(server, hint).convert("L"), cv2.Canny(pixels, low, high))

    assert shows(100, 200) and not shows(10, 20)
    page.get_by_text("Details").click()
    page.get_by_label("Low threshold").fill("10")
    page.get_by_label("High threshold").fill("20")
    eventually(lambda: shows(10, 20))
    page.get_by_label("Weight").fill("0.5")
    picture, record = run(page, server, steps=2)
    assert "init_image" not in record
    assert re.search(f"canny:.*{source}:0.5:hint=canny.*:low=10:high=20", record["controls"][0])

    page.get_by_text("Reset to").click()
    reuse_the_result(page)
    assert run(page, server)[0].tobytes() == picture.tobytes()

    with page.expect_file_chooser() as chooser:
        button(page, "Give it a picture of its own").click()
    chooser.value.set_files(saved(photo(), tmp_path / "own.png"))
    pixels = np.asarray(photo())
    eventually(lambda: shows(10, 20))
    page.get_by_role("radio", name="Transform").check()
    expect(hint).to_have_count(0)


def test_a_script(page, server):
    go(page, "Edit")
    page.get_by_role("radio", name="Script").check()
    page.locator("[name=script]").select_option("blend")
    expect(page.locator("#script-about")).to_contain_text("turn from the prompt into another")
    expect(page.get_by_label("Count")).to_have_attribute("placeholder", "5")
    page.get_by_label("To", exact=True).fill("a panda")
    page.get_by_label("Count").fill("2")
    picture, record = run(page, server, **QUICK)
    assert picture.size == (128, 64) and record["script_options"] == ["to=a panda", "count=2"]
    page.locator("[name=script]").select_option("tiles")
    expect(page.get_by_label("Overlap")).to_be_visible()
    reuse_the_result(page)
    expect(page.get_by_label("To", exact=True)).to_have_value("a panda")


def test_a_draft_from_before_the_edit_view_opens_there(page, server):
    file = server.draw(QUICK)["pictures"][0]["file"]
    draft = {"prompt": "a cat", "init_image": file, "outpaint": "16", "loras": []}
    page.evaluate("text => localStorage['lamna.1.settings'] = text", json.dumps(draft))
    page.reload()
    go(page, "Edit")
    expect(page.locator("#source-size")).to_have_text("96 × 96")
    expect(page.locator("[name=prompt]")).to_have_value("a cat")


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    with page.expect_response(lambda r: "api/chats/" in r.url and r.ok):
        page.keyboard.press("Enter")
    expect(button(page, "Send")).to_be_visible()


def test_chat(page, server):
    go(page, "Chat")
    page.get_by_label("System prompt").fill("Be brief.")
    with page.expect_request("**/chat/completions") as asked:
        say(page, MARKUP)
    assert asked.value.post_data_json["messages"][0] == {"role": "system", "content": "Be brief."}
    expect(page.locator(".assistant small")).to_contain_text("a second")
    reply = page.locator(".assistant").text_content()

    page.evaluate("localStorage.clear()")
    page.reload()
    button(page, MARKUP).click()
    expect(page.get_by_label("System prompt")).to_have_value("Be brief.")
    assert page.locator(".message").all_text_contents() == [MARKUP, reply]

    [chat] = server.ask("/api/chats")["chats"]
    server.ask(f"/api/chats/{chat['id']}", method="DELETE")


def test_a_chat_says_which_model_stands_in_for_the_default(browser, tmp_path):
    cached = tmp_path / "hub/models--HuggingFaceTB--SmolLM2-135M-Instruct"
    write_chat_model(cached / "snapshots" / ("a" * 40))
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("a" * 40)
    with Server(tmp_path / "output", HF_HUB_CACHE=tmp_path / "hub") as bare:
        page = browser.new_page()
        page.goto(f"{bare.url}#chat")
        expect(page.locator("#chat-model option")).to_have_count(1)
        say(page, "Hi")
        expect(page.locator("#chat-notice")).to_contain_text("far smaller, runs instead")
        page.close()


def test_a_conversation_that_another_window_continued_is_saved_beside_it(page, server):
    first = {
        "messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ho"}]
    }
    server.ask("/api/chats/shared", first)
    go(page, "Chat")
    button(page, "Hi").click()
    expect(page.locator(".message")).to_have_count(2)
    server.ask("/api/chats/shared", first | {"revision": 1, "system": "elsewhere"})
    say(page, "And here?")
    assert server.ask("/api/chats/shared")["system"] == "elsewhere"
    for left in (2, 1):
        expect(page.locator("#conversations li")).to_have_count(left)
        button(page, "Delete this conversation").first.click()
    expect(page.locator("#conversations li")).to_have_count(0)
    assert server.ask("/api/chats")["chats"] == []


def test_stopping_a_chat_ends_its_job(page, server):
    server.submit(ENDLESS)
    go(page, "Chat")
    page.get_by_label("Message", exact=True).fill("Hello")
    with page.expect_request("**/chat/completions"):
        page.keyboard.press("Enter")
    eventually(lambda: server.unfinished() == 2)
    page.locator("#send", has_text="Stop").click()
    eventually(lambda: server.unfinished() == 1)
    expect(page.get_by_label("Message", exact=True)).to_have_value("Hello")


def test_a_reply_that_is_stopped_is_kept(page, server):
    # The reply is held open, however soon the model ends it.
    page.evaluate(
        """() => {
          const plain = fetch;
          window.fetch = async (path, options) => {
            const response = await plain(path, options);
            if (!path.includes("completions")) return response;
            const flush = () => new Promise((_, fail) => (options.signal.onabort = fail));
            return new Response(response.body.pipeThrough(new TransformStream({ flush })));
          };
        }"""
    )
    go(page, "Chat")
    page.get_by_label("Message", exact=True).fill("Go on")
    page.keyboard.press("Enter")
    expect(page.locator(".assistant")).not_to_be_empty()
    page.locator("#send", has_text="Stop").click()
    expect(button(page, "Go on")).to_be_visible()
    [chat] = server.ask("/api/chats")["chats"]
    reply = server.ask(f"/api/chats/{chat['id']}")["messages"][1]
    assert reply["content"] and reply["remark"] == "Stopped"
    server.ask(f"/api/chats/{chat['id']}", method="DELETE")


def test_a_conversation_in_the_browser_stays_there_until_it_is_continued(page, server):
    messages = [{"role": "user", "content": "Old?"}, {"role": "assistant", "content": "Yes."}]
    old = [{"id": 1700000000000, "system": "Be kind.", "messages": messages}]
    page.evaluate("text => localStorage['lamna.1.conversations'] = text", json.dumps(old))
    go(page, "Chat")
    button(page, "Old?").click()
    expect(page.locator(".message")).to_have_text(["Old?", "Yes."])
    server.ask("/api/chats/1700000000000", status=404)
    say(page, "And now?")
    moved = server.ask("/api/chats/1700000000000")
    assert (moved["system"], moved["messages"][:2]) == ("Be kind.", messages)
    assert page.evaluate("localStorage['lamna.1.conversations']") == "[]"


def test_download_use_and_unload_a_model(page, server, hub):
    go(page, "Models")
    page.locator("#library summary", has_text=MARKUP).click()
    expect(page.locator("#library details[open] p")).to_contain_text("safetensors")
    page.get_by_label("Hub id").fill("no/such")
    page.keyboard.press("Enter")
    expect(page.locator("#download-outcome.error")).to_contain_text("no/such")

    gate = threading.Event()
    hub.spoil = lambda data: gate.wait() and data
    page.get_by_label("Hub id").fill("some/model")
    page.keyboard.press("Enter")
    expect(page.locator("#downloading")).to_contain_text(re.compile(r"B of \d+ MB"))
    button(page, "Stop this download").click()
    expect(page.locator("#download-outcome")).to_contain_text("Stopped")
    gate.set()
    button(page, "Download").click()
    expect(page.locator("#library")).to_contain_text("some/model")
    expect(page.get_by_label("Log")).to_contain_text("Downloaded some/model.")

    go(page, "Generate")
    page.locator("[name=model]").select_option("some/model")
    assert run(page, server, **QUICK)[1]["model"] == "some/model"
    go(page, "Models")
    expect(page.locator("#devices")).to_contain_text("cpu")
    button(page, "Unload some/model").click()
    expect(button(page, "Unload some/model")).to_have_count(0)
    assert "some/model" not in json.dumps(server.ask("/api/studio")["devices"])
    with page.expect_response(lambda r: r.request.method == "POST" and "index" in r.url and r.ok):
        button(page, "Rebuild its index").click()


def test_presets(page, server):
    fill(page, steps=3)
    go(page, "Models")
    text = page.get_by_label("The preset's JSON")
    expect(text).to_have_value(re.compile('"steps": "?3'))
    page.get_by_label("Name", exact=True).fill(MARKUP)
    text.fill('{"steps": 5,\n"width": }')
    button(page, "Save").click()
    expect(page.locator("#preset-outcome.error")).to_contain_text("Line 2")
    text.fill('{"steps": 5, "sampler_name": 1, "scheduler": "k_euler_a"}')
    button(page, "Save").click()
    expect(page.locator("#preset-outcome")).to_contain_text(re.compile("Saved.*sampler_name"))

    go(page, "Generate")
    page.locator("#preset").select_option("sdxl-turbo")
    expect(page.locator("#form-error")).to_contain_text("lacks sdxl-turbo")
    page.locator("#preset").select_option(MARKUP)
    expect(page.get_by_label("Steps", exact=True)).to_have_value("5")
    expect(page.get_by_label("Sampler")).to_have_value("k_euler_a")
    go(page, "Models")
    button(page, "Delete this preset").click()
    expect(page.locator("#preset-list option")).to_have_count(4)


@pytest.mark.parametrize("width", [1280, 360])
def test_every_view_fits_in_light_and_dark(page, server, width):
    server.draw(QUICK)
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme="dark")
    expect(page.locator("html.dark")).to_have_count(1)
    button(page, "Switch between light and dark").click()
    page.reload()
    expect(page.locator("html.dark")).to_have_count(0)
    button(page, "Inpaint").click()
    page.locator("#strip button").first.click()
    button(page, "Outpaint").click()
    expect(page.locator("#source")).to_be_in_viewport(ratio=0.99)
    for view in ("Generate", "Edit", "Gallery", "Chat", "Models"):
        go(page, view)
        for element in (page.locator("main:visible"), page.locator("header")):
            assert element.evaluate("element => element.scrollWidth") <= width
        if folder := os.environ.get("LAMNA_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{view.lower()}-{width}.png")
