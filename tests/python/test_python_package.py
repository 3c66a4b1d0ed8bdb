"""The package in python/, on this build's shared library. The command line gives right answers."""

import ctypes
import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import ExifTags, Image

import interface
from lamna import Chat, Code, Control, Error, Lora, Pipeline, _library, devices
from serving import write_chat_model

pytestmark = pytest.mark.usefixtures("shared_library")

SMALL = {"width": 64, "height": 64, "steps": 3, "seed": 7}
FLAGS = ["--size", "64x64", "--steps", 3, "--seed", 7]


@pytest.fixture(scope="module")
def pipeline(shared_library):
    with Pipeline("sample", device="cpu") as opened:
        yield opened


@pytest.fixture(scope="module")
def talker(tmp_path_factory):
    return write_chat_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def drawn(lamna, tmp_path):
    def draw(*flags):
        common = ["--model", "sample", "--device", "cpu", "-o", tmp_path / "out"]
        paths = lamna("generate", "a fox", *common, *FLAGS, *flags).stdout.splitlines()
        return [Image.open(path).tobytes() for path in paths]

    return draw


def test_the_structs_and_signatures_are_the_recorded_ones():
    record = interface.RECORD.read_text()
    structs = [value for value in vars(_library).values() if hasattr(value, "_fields_")]
    assert len(structs) > 10
    for struct in structs:
        assert f"size {struct.__name__} {ctypes.sizeof(struct)}\n" in record
        for name, kind in struct._fields_:
            place = f"field {struct.__name__}.{name} at {getattr(struct, name).offset}: "
            assert place in record
            assert (place + "double\n" in record) == (kind is ctypes.c_double)
    for name, signature in _library.SIGNATURES.items():
        declared = re.search(rf"function {name}: [^(]*\((.*)\)", record)[1]
        parameters = re.sub(r"\(.*\)", "", declared)
        assert len(signature) - 1 == (0 if declared == "void" else parameters.count(",") + 1)
    for code in Code:
        assert f"lamna_code.LAMNA_{code.name} = {code.value}\n" in record


def test_pictures_are_the_programs(pipeline, drawn):
    seen = []
    images = pipeline.generate(
        "a fox", batch_size=2, noise="gpu", scheduler="DPM++ 2M", on_progress=seen.append, **SMALL
    )
    wanted = drawn("--batch-size", 2, "--noise", "gpu", "--scheduler", "DPM++ 2M")
    assert [image.tobytes() for image in images] == wanted
    assert [(image.mode, image.info["seed"]) for image in images] == [("RGB", 7), ("RGB", 8)]
    assert {progress.total for progress in seen if progress.phase == "denoise"} == {3}
    assert pipeline.device in devices()


def test_edits_are_the_programs(pipeline, drawn, tmp_path):
    init = Image.effect_mandelbrot((80, 72), (-2, -1, 1, 1), 20).convert("RGB")
    mask = Image.new("1", init.size)
    mask.paste(1, (8, 8, 40, 50))
    init.save(tmp_path / "init.png")
    mask.save(tmp_path / "mask.png")
    start = ["--init", tmp_path / "init.png"]
    for settings, flags in [
        ({"resample": "box", "strength": 0.7}, ["--resample", "box", "--strength", 0.7]),
        (
            {"mask": mask, "area": "whole"},
            ["--mask", tmp_path / "mask.png", "--inpaint-area=whole"],
        ),
    ]:
        [image] = pipeline.generate("a fox", init=init, **settings, **SMALL)
        assert [image.tobytes()] == drawn(*start, *flags)


def test_a_photo_and_a_mask_are_read_as_the_program_reads_them(pipeline, drawn, tmp_path):
    """The one lies on its side and has 16 bits; the other has faint red strokes."""
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    grey = Image.effect_mandelbrot((80, 72), (-2, -1, 1, 1), 20).tobytes()
    deep = Image.frombytes("I;16", (80, 72), bytes(byte for byte in grey for _ in range(2)))
    deep.save(tmp_path / "init.png", exif=turned)
    mask = Image.new("RGBA", (72, 80))
    mask.paste((255, 0, 0, 100), (8, 8, 40, 50))
    mask.save(tmp_path / "mask.png")
    [image] = pipeline.generate("a fox", init=Image.open(tmp_path / "init.png"), mask=mask, **SMALL)
    files = ["--init", tmp_path / "init.png", "--mask", tmp_path / "mask.png"]
    assert [image.tobytes()] == drawn(*files)


def test_a_seed_that_is_left_out_is_random_and_told(pipeline):
    [first], [second] = (pipeline.generate("", width=8, height=8, steps=1) for _ in range(2))
    [again] = pipeline.generate("", width=8, height=8, steps=1, seed=first.info["seed"])
    assert first.tobytes() == again.tobytes() != second.tobytes()


@pytest.mark.parametrize(
    ("settings", "kind", "words"),
    [
        ({"scheduler": "Oiler"}, Error, "Oiler"),
        ({"loras": [Lora("/absent/ink.safetensors", 0.5)]}, Error, "ink.safetensors"),
        ({"controls": [Control("/absent/net", Image.new("L", (8, 8)))]}, Error, "absent/net"),
        ({"stepz": 1}, TypeError, "stepz"),
        ({"steps": 1.5}, TypeError, "steps"),
        ({"steps": 2**32 + 1}, ValueError, "steps"),
        ({"seed": -1}, ValueError, "seed"),
        ({"negative_prompt": "a\0b"}, ValueError, "zero byte"),
        ({"noise": "white"}, ValueError, "cpu, gpu"),
    ],
)
def test_wrong_settings_are_named(pipeline, settings, kind, words):
    with pytest.raises(kind, match=words):
        pipeline.generate("a fox", **SMALL | settings)


def test_threads_share_a_pipeline(pipeline):
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda _: pipeline.generate("a fox", **SMALL)[0].tobytes(), range(3))
    assert len(set(results)) == 1


def test_closing_stops_the_job_and_refuses_more():
    pipeline = Pipeline("sample", device="cpu")
    with pytest.raises(Error) as caught:
        pipeline.generate("", steps=1000, on_progress=lambda _: pipeline.close())
    assert caught.value.code == Code.CANCELLED
    with pytest.raises(ValueError, match="closed"):
        pipeline.generate("")


def test_ctrl_c_stops_the_job_and_the_pipeline_goes_on(root):
    script = """if True:
        import lamna, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pipeline = lamna.Pipeline("sample", device="cpu")
        def watch(progress):
            if progress.phase == "denoise" and progress.done == 1:
                print("working", flush=True)
        try:  # minutes of work
            pipeline.generate("", steps=1000, on_progress=watch)
        except KeyboardInterrupt:
            print(pipeline.generate("", width=8, height=8, steps=1)[0].size)
    """
    env = os.environ | {"PYTHONPATH": str(root / "python")}
    with subprocess.Popen([sys.executable, "-c", script], env=env, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"working\n"
        child.send_signal(signal.SIGINT)
        assert child.stdout.read().endswith(b"(8, 8)\n")
    assert child.returncode == 0


def test_chat_is_an_iterator_over_the_programs_reply(lamna, talker):
    flags = ["--system", "Be brief.", "--max-tokens", 20, "--temperature", 1.2, "--seed", 5]
    said = lamna("chat", "Un café?", "--model", talker, "--device", "cpu", "--json", *flags)
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Un café?"}]
    with Chat(talker, device="cpu") as chat:
        pieces = list(chat.reply(messages, max_tokens=20, temperature=1.2, seed=5))
        assert len(pieces) > 1 and "".join(pieces) == json.loads(said.stdout)["text"]

        unfinished = chat.reply("Hello")
        next(unfinished)
        unfinished.close()
        whole = "".join(chat.complete("The fox", max_tokens=20, temperature=0))
        stop = re.findall("[a-z]", whole)[-1]
        cut = "".join(chat.complete("The fox", max_tokens=20, temperature=0, stops=[stop]))
        assert cut == whole.split(stop)[0]
