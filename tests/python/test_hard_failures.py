"""Files that change while they are in use, caches that take nothing, and the whole fault sweeps."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

from conftest import ROOT, run
from lamna import Chat, Code, Error, Pipeline
from lamna import _library as c
from serving import Server
from stand_in_hub import Hub, Repository

pytestmark = pytest.mark.usefixtures("shared_library")

TINY = ROOT / "tests/tiny"
UNET, TEXT = "unet/diffusion_pytorch_model.safetensors", "text_encoder/model.safetensors"
JOB = {"width": 8, "height": 8, "steps": 2, "seed": 1}
FLAGS = ["a fox", "--size", "8", "--steps", 2, "--seed", 1]


def draw(pipeline, **changes):
    return pipeline.generate("a fox", **JOB | changes)[0].tobytes()


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(TINY, tmp_path / "models/tiny")


@pytest.fixture(scope="module")
def wanted(shared_library):
    return draw(Pipeline(TINY, device="cpu"))


def retrained(path, to):
    save_file({name: -values for name, values in load_file(path).items()}, to)
    return to


SPOILERS = {
    "emptied": lambda path: os.truncate(path, 0),
    "halved": lambda path: os.truncate(path, path.stat().st_size // 2),
    "cut within its last page": lambda path: os.truncate(path, path.stat().st_size - 2),
    "overwritten": lambda path: path.write_bytes(retrained(path, path.with_name("b")).read_bytes()),
}


@pytest.mark.parametrize("spoil", SPOILERS)
@pytest.mark.parametrize("file", [UNET, TEXT])
def test_a_spoiled_file_is_named_and_the_process_goes_on(model, wanted, device, file, spoil):
    pipeline = Pipeline(model, device=device)
    SPOILERS[spoil](model / file)
    for _ in range(2):
        with pytest.raises(Error, match=f"{file} was changed while it was in use") as caught:
            draw(pipeline)
        assert caught.value.code == Code.DAMAGED
    shutil.copy(TINY / file, model / file)
    assert draw(Pipeline(model, device="cpu")) == wanted


def test_weights_on_the_device_outlive_their_file(model, wanted):
    pipeline = Pipeline(model, device="cpu")
    draw(pipeline)
    os.truncate(model / UNET, 0)
    assert draw(pipeline) == wanted


def test_a_file_that_is_removed_or_renamed_over_stays_whole(model, wanted):
    pipeline = Pipeline(model, device="cpu")
    retrained(model / UNET, model / "new").rename(model / UNET)
    (model / TEXT).unlink()
    assert draw(pipeline) == wanted


def test_a_chat_model_that_is_cut_short(tmp_path):
    file = shutil.copy(ROOT / "tests/fuzz/seeds/gguf/llama", tmp_path / "llama.gguf")
    chat = Chat(file, device="cpu")
    os.truncate(file, 0)
    with pytest.raises(Error, match="llama.gguf was changed"):
        next(chat.reply("Why?"))


def test_a_conversion_whose_source_is_cut_short_writes_nothing(shared_library, model, tmp_path):
    options = c.struct(
        "convert_options",
        **{"struct_size": c.size, "format": c.text, "precision": c.text, "vae": c.text},
        **{"ema": c.flag, "notice": c.pointer, "cancelled": c.on_cancelled},
    )(cancelled=c.on_cancelled(lambda _: bool(os.truncate(model / TEXT, 0))))
    c.library().lamna_convert_weights.restype = c.flag
    with pytest.raises(Error, match="was changed"):
        c.call(
            "lamna_convert_weights", bytes(model), bytes(tmp_path / "out"), ctypes.byref(options)
        )
    assert os.listdir(tmp_path) == ["models"]


def test_a_bus_error_elsewhere_still_reaches_the_program(root, tmp_path):
    script = f"""if True:
        import lamna, mmap
        lamna.Pipeline("{TINY}", device="cpu")
        with open("{tmp_path}/own", "w+b") as file:
            file.truncate(9000)
            view = mmap.mmap(file.fileno(), 0)
            file.truncate(0)
            view[8000]
    """
    env = {"PYTHONPATH": root / "python"}
    run(Path(sys.executable), "-c", script, env=env, status=-signal.SIGBUS)
    heard = run(Path(sys.executable), "-Xfaulthandler", "-c", script, env=env, status=None)
    assert heard.returncode == -signal.SIGBUS and "Bus error" in heard.stderr


def test_the_server_follows_a_models_file(model, tmp_path):
    def pixels():
        server.draw(job)
        newest = max(server.output.rglob("*.png"), key=lambda path: path.stat().st_mtime_ns)
        return Image.open(newest).tobytes()

    job = JOB | {"prompt": "a fox", "model": "tiny"}
    with Server(tmp_path / "out", "--models", model.parent) as server:
        first = pixels()
        retrained(model / UNET, tmp_path / "new").rename(model / UNET)
        assert pixels() == draw(Pipeline(model, device="cpu")) != first
        SPOILERS["halved"](model / UNET)
        ended = server.events(server.submit(job))[-1]
        assert ended["state"] == "failed" and "truncated" in str(ended)
        shutil.copy(TINY / UNET, model / UNET)
        assert pixels() == first


def with_mount(mount, *command, **options):
    """Runs the command where a shell's line has changed the mounts, for it alone."""
    enter = [Path(shutil.which("unshare")), "--map-root-user", "--mount", "sh", "-c"]
    if subprocess.run([*enter, mount]).returncode:
        pytest.skip("cannot mount")
    return run(*enter, f'{mount} && "$@"', "sh", *command, **options)


def read_only(folder):
    return f"mount --bind -o ro {folder} {folder}"


def full(folder):
    return f"mount -t tmpfs -o size=4k none {folder} && echo >{folder}/filler"


def test_a_hub_cache_that_takes_nothing(build, tmp_path):
    files = {str(path.relative_to(TINY)): path.read_bytes() for path in TINY.rglob("*.*")}
    hub, home = Hub(), tmp_path / "hf"
    hub.models["some/model"] = hub.models["other/model"] = Repository(files)
    env = dict.fromkeys(name for name in os.environ if name.startswith(("HF_", "HUGGING")))
    env |= {"HF_ENDPOINT": hub.endpoint, "HF_HOME": home, "no_proxy": "127.0.0.1,localhost"}
    generate = [build / "lamna", "generate", *FLAGS, "-o", tmp_path / "out", "--model"]
    try:
        run(*generate, "some/model", env=env)
        with_mount(read_only(home), *generate, "some/model", env=env)
        for mount, words in [(read_only(home), "read-only"), (full(home), "free")]:
            said = with_mount(mount, *generate, "other/model", env=env, status=1).stderr
            assert words in said and "HF_HOME" in said
    finally:
        hub.close()


@pytest.mark.long
@pytest.mark.parametrize("mount", [read_only, full])
def test_a_kernel_cache_that_takes_nothing(build, lavapipe, mount, tmp_path):
    kernels = lavapipe["LAMNA_CACHE"] / "kernels"
    shutil.rmtree(kernels, ignore_errors=True)
    kernels.mkdir()
    generate = [build / "lamna", "generate", *FLAGS, "--model", TINY, "--device", "vulkan", "-o"]
    with_mount(mount(kernels), *generate, tmp_path / "without.png", env=lavapipe)
    assert os.listdir(kernels) == []
    run(*generate, tmp_path / "with.png", env=lavapipe)
    assert os.listdir(kernels) != []
    assert (tmp_path / "without.png").read_bytes() == (tmp_path / "with.png").read_bytes()


@pytest.mark.long
@pytest.mark.parametrize(
    ("calls", "work"),
    [("every", work) for work in ("generation", "chat", "conversion")]
    + [("callers", work) for work in ("editing", "lora", "script")],
)
def test_calls_may_fail(tool, root, calls, work):
    print(tool("test_faults", calls, f"{work}*", cwd=root, timeout=None).stdout)


@pytest.mark.long
def test_device_allocations_may_fail_on_vulkan(tool, root, lavapipe):
    result = tool("test_faults", "callers", "chat, device", "vulkan", cwd=root, env=lavapipe)
    assert "[       OK ]" in result.stdout and "Validation" not in result.stdout + result.stderr
