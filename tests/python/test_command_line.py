"""The program as a user or a script meets it, on the sample model."""

import csv
import json
import os
import pty
import re
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from adapters import write_lora
from stand_in_hub import Hub, Repository

SMALL = ["--size", "64x64", "--steps", "2", "--device", "cpu"]
QUICK = ["--model", "sample", *SMALL]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, tmp_path_factory, monkeypatch):
    """An empty working folder, and no way to the user's models or to the real hub."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HOME", str(tmp_path_factory.mktemp("hub")))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for name in ("LAMNA_MODELS", "HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_CACHE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def hub(monkeypatch):
    hub = Hub()
    monkeypatch.delenv("HF_HUB_OFFLINE")
    monkeypatch.setenv("HF_ENDPOINT", hub.endpoint)
    yield hub
    hub.close()


@pytest.fixture
def generate(lamna):
    """Gives the pictures of a run with --json."""

    def generate(*arguments, base=QUICK):
        return json.loads(lamna("generate", *base, *arguments, "--json").stdout)["images"]

    return generate


def pixels(image):
    return np.asarray(Image.open(image["path"])).astype(int)


def content(image):
    return Path(image["path"]).read_bytes()


def files():
    return sorted(str(path) for path in Path().rglob("*"))


def test_a_picture_goes_to_a_dated_folder_with_its_records(lamna):
    result = lamna("generate", "a fox, été on blue", "--negative", "a cat", *QUICK)
    path = Path(result.stdout.removesuffix("\n"))
    named = re.fullmatch(r"generated_imgs/\d{8}/\d{6}_a_fox___t__on_b_(\d+)\.png", str(path))
    seed = int(named[1])
    assert "sample" in result.stderr
    assert not re.search("[\r\033]", result.stderr)

    picture = Image.open(path)
    assert (picture.size, picture.mode) == ((64, 64), "RGB")
    assert picture.text["parameters"].startswith(
        "a fox, été on blue\nNegative prompt: a cat\nSteps: 2, Sampler: Euler, CFG scale: 2, "
        f"Seed: {seed}, Size: 64x64, Model: sample, RNG: CPU, "
    )
    assert picture.text["parameters"].endswith("Lamna format: 1")
    sidecar = json.loads(path.with_suffix(".json").read_text())
    assert sidecar == json.loads(picture.text["lamna"])
    assert (sidecar["version"], sidecar["seed"]) == (1, seed)
    (row,) = rows(path.parent / "imgs_details.csv")
    assert (row["version"], row["file"]) == ("1", path.name)
    assert {key: row[key] for key in sidecar} == {key: str(sidecar[key]) for key in sidecar}


def rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_json_is_one_value(lamna):
    result = json.loads(lamna("generate", "a fox", *QUICK, "--seed", 2**64 - 1, "--json").stdout)
    (image,) = result["images"]
    assert image["seed"] == 2**64 - 1
    assert Path(image["path"]).is_file()
    assert {"prepare", "denoise", "decode", "total"} <= result["seconds"].keys()
    assert (result["model"], result["device"]) == ("sample", "cpu://0")


@pytest.mark.parametrize("scheduler", ["Euler", "DPM++ SDE Karras"])
def test_picture_i_of_a_batch_is_the_picture_of_seed_plus_i(generate, scheduler):
    base = [*QUICK, "a fox", "--scheduler", scheduler]
    batch = generate("--seed", 5, "--batch-size", 2, "--batch-count", 2, base=base)
    assert [image["seed"] for image in batch] == [5, 6, 7, 8]
    (alone,) = generate("--seed", 8, base=base)
    assert np.abs(pixels(alone) - pixels(batch[3])).max() <= 1
    assert np.abs(pixels(alone) - pixels(batch[2])).max() > 20


def test_a_list_gives_each_batch_its_seed(generate):
    Path("s.json").write_text('{"prompt": ["a fox"], "seed": "[10,20]", "batch_count": 3}')
    seeds = [image["seed"] for image in generate("--settings", "s.json")]
    assert seeds[:2] == [10, 20]
    assert seeds[2] not in (11, 21, 30)


def test_variations_share_the_seed(generate):
    (base,) = generate("a fox", "--seed", 1)
    (other,) = generate("a fox", "--seed", 7)
    arguments = ["a fox", "--seed", 1, "--variation-seed", 6, "--batch-count", 2]
    near = generate(*arguments, "--variation-strength", 0.05)
    far = generate(*arguments, "--variation-strength", 1)
    assert [(image["seed"], image["variation_seed"]) for image in near] == [(1, 6), (1, 7)]
    assert np.abs(pixels(far[1]) - pixels(other)).max() <= 1
    distances = [np.abs(pixels(image) - pixels(base)).mean() for image in (near[1], other)]
    assert 0 < distances[0] < distances[1] / 2


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--batch-size", 3, "--scheduler", "euler_a", "--noise", "gpu", "--seed", 2**63],
        ["--batch-size", 2, "--batch-count", 2, "--variation-strength", 0.3, "--clip-skip", 2],
        ["--guidance", 3.3333333333333335, "--guidance-rescale", 0.7, "--precision", "bf16"],
        ["--guidance", 0, "--size", "70x90", "--prediction", "v"],
    ],
    ids=str,
)
def test_a_picture_makes_itself_again(generate, device, flags):
    prompt = ' a "fox",\r\nNegative prompt: 猫\nSteps: 9, Seed: 1, Size: 8x8 \n'
    made = generate(prompt, "--negative", "dog\n\nSteps: 1", *flags, "--device", device)[-1]
    for source in (made["path"], made["path"].replace(".png", ".json")):
        (again,) = generate("--settings", source, "--device", device, "-o", "again.png", base=[])
        assert content(again) == content(made)


def test_the_parameters_text_alone_makes_the_picture_again(generate):
    flags = ["--negative", "dog,\ncat", "--noise", "gpu", "--scheduler", "UniPC Karras"]
    (made,) = generate("a (fox:1.2),\non blue", *flags, "--variation-strength", 0.5)
    Path("p.txt").write_text(Image.open(made["path"]).text["parameters"])
    assert content(generate("--settings", "p.txt", "--device", "cpu", base=[])[0]) == content(made)


def test_flags_win_over_the_settings(generate):
    made = generate("a fox", "--batch-size", 2)[1]
    (again,) = generate("a cat", "--seed", 3, "--settings", made["path"], "--width", 72)
    record = json.loads(Image.open(again["path"]).text["lamna"])
    assert (record["prompt"], record["seed"], record["width"]) == ("a cat", 3, 72)


def test_a_joined_sampler_name_is_the_sampler_and_its_schedule(generate):
    pictures = []
    for sampler in ("DPM++ 2M Karras", "DPM++ 2M, Schedule type: Karras", "DPM++ 2M"):
        Path("p.txt").write_text(f"a fox\nSteps: 3, Sampler: {sampler}, Seed: 1")
        pictures += generate("--settings", "p.txt")
    assert content(pictures[0]) == content(pictures[1])
    assert (pixels(pictures[0]) != pixels(pictures[2])).any()


def test_a_word_after_token_75_changes_the_picture(generate):
    fox, bus = (generate("a " * 80 + word, "--seed", 1)[0] for word in ("fox", "bus"))
    assert (pixels(fox) != pixels(bus)).any()


def test_an_unbalanced_prompt_generates_with_one_warning(lamna, generate):
    result = lamna("generate", "((fox)", *QUICK, "--seed", 1, "--batch-count", 2, "-o", "a.png")
    assert result.stderr.count("leaves a bracket open") == 1
    assert (pixels({"path": "a.png"}) == pixels(generate("((fox))", "--seed", 1)[0])).all()


@pytest.mark.parametrize(
    ("asked", "made"), [("56x72", (56, 72)), ("63x65", (56, 64)), ("3", (8, 8))]
)
def test_sizes_round_down_with_a_notice(lamna, asked, made):
    result = lamna("generate", "a fox", *QUICK, "--size", asked, "-o", "a.png")
    assert Image.open("a.png").size == made
    assert (f"The size is {made[0]}x{made[1]}" in result.stderr) == (asked != "56x72")


@pytest.mark.parametrize(("spacing", "warns"), [("Leading", True), ("Trailing", False)])
def test_a_single_step_that_leaves_noise_gets_a_notice(lamna, spacing, warns):
    result = lamna("generate", "a fox", *QUICK, "--steps", 1, "--scheduler", f"Euler {spacing}")
    assert ("leaves noise" in result.stderr) == warns


def test_the_sample_lists_its_subjects_when_the_prompt_has_none(lamna):
    assert "zebra" in lamna("generate", "an astronaut", *QUICK).stderr
    assert "zebra" not in lamna("generate", "two Foxes", *QUICK).stderr


def test_only_a_named_file_is_overwritten(generate):
    Path("новая").mkdir()
    for name in ("a.png", "a-2.png", "a.json"):
        Path("новая", name).write_text("mine")
    images = generate("a fox", "--batch-size", 2, "-o", "новая/a.png")
    assert [image["path"] for image in images] == ["новая/a.png", "новая/a-3.png"]
    assert Image.open("новая/a.png").size == (64, 64)
    assert Path("новая/a-2.png").read_text() == Path("новая/a.json").read_text() == "mine"
    assert generate("a fox", "-o", "new/folders/b.PNG")[0]["path"] == "new/folders/b.PNG"


def test_runs_side_by_side_lose_nothing(build):
    Path("s.json").write_text('{"prompt": "a fox", "seed": [1, 1, 1], "batch_count": 3}')
    command = [build / "lamna", "generate", *QUICK, "--settings", "s.json", "-o", "out"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    paths = [Path(line) for run in runs for line in run.communicate()[0].splitlines()]
    assert len(set(paths)) == 9
    assert all(path.with_suffix(".json").is_file() for path in paths)
    listed = [row["file"] for table in Path().glob("out/*/*.csv") for row in rows(table)]
    assert sorted(listed) == sorted(path.name for path in paths)


def test_another_programs_list_is_left_alone(generate):
    table = Path(generate("a fox")[0]["path"]).with_name("imgs_details.csv")
    table.write_text("prompt,seed\n['a cat'],1\n")
    folder = Path(generate("a bus")[0]["path"]).parent
    assert table.read_text() == "prompt,seed\n['a cat'],1\n"
    name = "imgs_details-2.csv" if folder == table.parent else "imgs_details.csv"  # past midnight
    assert [row["prompt"] for row in rows(folder / name)] == ["a bus"]


@pytest.mark.parametrize("prompt", ['=HYPERLINK("a","b")', "+1", "-fox", "@a", "\t=1", " =1", "'a"])
def test_cells_stay_text_in_a_spreadsheet(lamna, prompt):
    path = Path(lamna("generate", *QUICK, "--seed", 10**17 + 1, "--", prompt).stdout.strip())
    (row,) = rows(path.with_name("imgs_details.csv"))
    assert (row["prompt"], row["seed"]) == ("'" + prompt, "'100000000000000001")


@pytest.mark.parametrize("place", ["models/checkpoints", "webui/Stable-diffusion/sub"])
def test_names_are_found_in_a_models_folder(generate, sample, monkeypatch, place):
    Path(place).mkdir(parents=True)
    Path(place, "моя").symlink_to(sample)
    Path("s.json").write_text(json.dumps({"prompt": "a fox", "custom_weights": "D:\\sd\\моя"}))
    folder = [] if place.startswith("models") else ["--models", "webui"]
    (made,) = generate("--settings", "s.json", *folder, base=SMALL)
    assert "Model: моя," in Image.open(made["path"]).text["parameters"]

    picture = Path(made["path"]).resolve()
    monkeypatch.chdir(picture.parent)
    assert content(generate("--settings", picture, base=SMALL)[0]) == picture.read_bytes()


@pytest.fixture
def ink(sample):
    """A LoRA for the sample's attention, as models/Lora/ink.safetensors."""
    write_lora(sample, Path("models/Lora/ink.safetensors"))
    return "models/Lora/ink.safetensors"


def test_a_lora_by_path_by_name_and_in_the_prompt(generate, ink):
    base = [*QUICK, "--seed", 1]
    (plain,) = generate("a fox", base=base)
    (by_path,) = generate("a fox", "--lora", f"{ink}:0.8", base=base)
    assert (pixels(by_path) != pixels(plain)).any()
    assert 'LoRA: "ink:0.8"' in Image.open(by_path["path"]).text["parameters"]
    for arguments in (
        ["a fox", "--lora", "ink:0.8"],
        ["a fox", "--lora", "ink.safetensors:0:0.8"],
        ["a fox", "--lora", "ink:0.4", "--lora", "ink:0.4"],
        ["a fox<lora:ink:0.8>"],
    ):
        (made,) = generate(*arguments, base=base)
        assert np.abs(pixels(made) - pixels(by_path)).max() <= 1
        assert content(generate("--settings", made["path"], base=SMALL)[0]) == content(made)


def test_settings_from_another_machine_give_way_with_notices(lamna):
    settings = {"prompt": "a fox", "device": "RX 7900 => vulkan://7", "embeddings_folder": "/gone"}
    Path("s.json").write_text(json.dumps(settings | {"\033[2J": 1}))
    result = lamna("generate", "--settings", "s.json", "--model", "sample", "--size", "8x8")
    assert "device cannot be used" in result.stderr
    assert "/gone is not here" in result.stderr
    assert "\033" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "say what to draw"),
        (["a", "fox"], 2, "in quotes"),
        (["a", "--step", "3"], 2, "did you mean --steps?"),
        (["a", "--tiling", "on"], 2, "no flag --tiling"),
        (["a", "--steps"], 2, "--steps needs a value"),
        (["a", "--negative", "--json"], 2, "--negative needs a value"),
        (["a", "--steps=many"], 2, "from 1 to 1000"),
        (["a", "--guidance", "nan"], 2, "--guidance"),
        (["a", "--size", "512*512"], 2, "such as 512x768"),
        (["a", "--size", "0x64"], 2, "--size"),
        (["a", "--seed", "12ab"], 2, "--seed"),
        (["a", "--scheduler", "Eular"], 2, "choose one of Euler"),
        (["a", "--json=yes"], 2, "takes no value"),
        (["a", "-o", "a.gif"], 2, "name a .png, .jpg or .webp file"),
        ([os.fsdecode(b"caf\xe9")], 2, "not UTF-8"),
        (["a", "--model", "absent.safetensors"], 1, "no such file"),
        (["a", "--lora", "absent"], 1, "no LoRA of that name"),
        (["a", "--embeddings", "absent"], 1, "no such folder"),
        (["a", "--settings", "absent.json"], 1, "sdxl-turbo"),
        (["a", "--device", "cuda://63"], 1, "cuda"),
    ],
    ids=range(20),
)
def test_a_mistake_gets_one_message_and_no_file(lamna, arguments, status, words):
    result = lamna("generate", *QUICK, *arguments, status=status)
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1
    assert words in result.stderr
    assert files() == []


@pytest.mark.parametrize("output", ["taken/a.png", "taken/deeper/", "/proc/a.png"])
def test_an_unwritable_output_is_found_before_sampling(lamna, output):
    Path("taken").touch()
    result = lamna("generate", "a fox", *QUICK, "-o", output, status=1)
    assert result.stderr.startswith("lamna: writing ")
    assert files() == ["taken"]


def test_a_missing_picture_is_found_before_the_model_is_downloaded(lamna):
    result = lamna("generate", "a fox", "--init", "absent.jpg", env={"HF_HUB_OFFLINE": 1}, status=1)
    assert result.stderr.startswith("lamna: ") and "absent.jpg: no such file" in result.stderr


def test_a_failed_write_keeps_the_old_file(lamna):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    Path("a.png").write_text("mine")
    result = lamna("generate", "a fox", *QUICK, "-o", "a.png", status=1, preexec_fn=limit)
    assert "choose another place" in result.stderr
    assert (files(), Path("a.png").read_text()) == (["a.png"], "mine")


@pytest.mark.parametrize(("filler", "samples"), [(8192, False), (4096, True)])
def test_a_full_disk(build, filler, samples):
    namespace = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=8k none disk"
    Path("disk").mkdir()
    if not shutil.which("unshare") or subprocess.run([*namespace, mount]).returncode:
        pytest.skip("cannot mount a small disk")
    script = f'{mount}; head -c {filler} /dev/zero >disk/filler; "$@"; echo $?; ls -A disk'
    command = [build / "lamna", "generate", "a fox", *QUICK, "--size", "128", "-o", "disk/a.png"]
    result = subprocess.run([*namespace, script, "sh", *command], capture_output=True, text=True)
    assert result.stdout.split() == ["1", "filler"]
    assert "the disk is full; free some space" in result.stderr
    assert ("denoise" in result.stderr) == samples


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupt_stops_the_job_and_leaves_nothing(build, number, status):
    command = [build / "lamna", "generate", "a fox", *QUICK, "--steps", "1000", "--size", "512"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        assert any(line.startswith("denoise") for line in run.stderr)
        run.send_signal(number)
        assert run.stderr.read().splitlines()[-1] == "lamna: interrupted"
    assert run.returncode == status
    assert files() == []


def test_a_terminal_gets_a_progress_bar(build):
    screen, terminal = pty.openpty()
    command = [build / "lamna", "generate", "a fox", *QUICK, "-o", "a.png"]
    environment = os.environ | {"TERM": "xterm"}
    run = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=environment)
    shown = b""
    while b"1 picture" not in shown and run.returncode == 0:
        shown += os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
    assert run.stdout == b"a.png\n"
    assert re.search(rb"\rdenoise \[[# ]+\] \d/2", shown)


def test_dump_and_profile(lamna):
    result = lamna("generate", "a fox", *QUICK, "--dump", "dump", "--profile", "--json")
    assert "conv" in json.loads(result.stdout)["profile"]
    assert any("unet" in name for name in files())


def publish(hub, name, sample, gated=False):
    paths = [path for path in sample.rglob("*") if path.is_file()]
    contents = {str(path.relative_to(sample)): path.read_bytes() for path in paths}
    hub.models[name] = Repository(contents, {"license": "a-test-licence"}, gated)


def test_the_default_model_is_downloaded_with_its_licence_named(lamna, hub, sample):
    publish(hub, "stabilityai/sd-turbo", sample)
    result = lamna("generate", "a fox", *SMALL, "--json")
    assert json.loads(result.stdout)["model"] == "stabilityai/sd-turbo"
    assert "a-test-licence" in result.stderr
    assert re.search(r"download \d+/\d+ MB", result.stderr)


@pytest.mark.parametrize("trouble", ["absent", "gated", "offline"])
def test_only_the_default_model_falls_back(lamna, hub, sample, monkeypatch, trouble):
    if trouble == "gated":
        publish(hub, "stabilityai/sd-turbo", sample, gated=True)
    if trouble == "offline":
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    named = lamna("generate", "a fox", *SMALL, "--model", "stabilityai/sd-turbo", status=1)
    assert "sample" not in named.stderr
    assert files() == []

    result = lamna("generate", "a fox", *SMALL, "--json")
    assert json.loads(result.stdout)["model"] == "sample"
    assert "The sample model runs instead" in result.stderr
    assert "--model" in result.stderr


def test_pull_prints_where_the_model_is(lamna, hub, sample):
    publish(hub, "someone/model", sample)
    path = lamna("pull", "someone/model").stdout.removesuffix("\n")
    assert Path(path, "model_index.json").is_file()
    assert json.loads(lamna("pull", "someone/model", "--json").stdout)["path"] == path
    assert "someone/other" in lamna("pull", "someone/other", status=1).stderr


def test_devices(lamna):
    assert re.search(r"^.+ => cpu://0$", lamna("devices").stdout, re.M)
    listed = json.loads(lamna("devices", "--json").stdout)["devices"]
    assert all(entry["name"] if entry["present"] else entry["missing"] for entry in listed)
    assert "ref://0" in [entry["device"] for entry in listed]


def test_bench(lamna):
    arguments = ["bench", "turbo-step", "--model", "sample", "--runs", 1, "--device", "cpu"]
    (case,) = json.loads(lamna(*arguments, "--json").stdout)["cases"]
    assert (case["name"], case["runs"]) == ("turbo-step", 1)
    assert case["median_seconds"] > 0
    assert re.search(r"median +[\d.]+ ms", lamna(*arguments).stdout)
    assert "lamna help cases" in lamna("bench", "nothing", status=2).stderr
    assert "turbo-step" in lamna("help", "cases").stdout


def test_help_and_version(lamna):
    assert lamna("generate", "--help").stdout == lamna("help", "generate").stdout
    assert "DPM++ 3M SDE" in lamna("help", "schedulers").stdout
    assert "did you mean generate?" in lamna("genrate", status=2).stderr
    assert "lamna help" in lamna(status=2).stderr
    version = json.loads(lamna("version", "--json").stdout)["version"]
    assert lamna("--version").stdout == f"lamna {version}\n"


def test_the_manual_has_every_command_and_flag(lamna, root):
    manual = "".join(page.read_text() for page in (root / "docs").glob("*.md"))
    commands = re.findall(r"^  (\w+)  +", lamna("help").stdout.split("\n`")[0], re.M)
    assert "generate" in commands
    for command in commands:
        assert f"lamna {command}" in manual
        for flag in re.findall(r"^  (?:-\w, )?(--[\w-]+)", lamna("help", command).stdout, re.M):
            assert flag in manual
