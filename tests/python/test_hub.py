"""Downloads, against a stand-in hub and, for one small model, the real one."""

import hashlib
import json
import os
import random
import resource
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import huggingface_hub
import pytest

from killing import kills
from stand_in_hub import TOKEN, Hub, Repository, etag_of

INVALID, NOT_FOUND, DAMAGED, UNSUPPORTED, UNAVAILABLE, DENIED, _, IO, CANCELLED = range(1, 10)
UNET = "unet/diffusion_pytorch_model.fp16.safetensors"
SIZE = 2_000_000
INDEX = {
    "_class_name": "StableDiffusionPipeline",
    "unet": ["diffusers", "UNet2DConditionModel"],
    "vae": ["diffusers", "AutoencoderKL"],
    "text_encoder": ["transformers", "CLIPTextModel"],
    "tokenizer": ["transformers", "CLIPTokenizer"],
    "scheduler": ["diffusers", "PNDMScheduler"],
    "safety_checker": ["stable_diffusion", "StableDiffusionSafetyChecker"],
}
SHARDS = [f"model-0000{i}-of-00002.safetensors" for i in (1, 2)]


def noise(seed, size=20_000):
    return random.Random(seed).randbytes(size)


NEEDED = {
    "model_index.json": INDEX,
    "unet/config.json": {"a": 1},
    UNET: noise(1, SIZE),
    "vae/config.json": {"a": 2},
    "vae/diffusion_pytorch_model.safetensors": noise(2),
    "text_encoder/config.json": {"a": 3},
    "text_encoder/model.safetensors.index.json": {
        "weight_map": dict(zip("ab", SHARDS, strict=True))
    },
    **{f"text_encoder/{shard}": noise(shard) for shard in SHARDS},
    "tokenizer/vocab.json": {"a": 4},
    "tokenizer/merges.txt": b"",
    "tokenizer/special_tokens_map.json": {"a": 5},
    "scheduler/scheduler_config.json": {"a": 6},
}
SPARE = {
    name: noise(name)
    for name in (
        "unet/diffusion_pytorch_model.safetensors",
        "unet/diffusion_pytorch_model.non_ema.safetensors",
        "unet/model.onnx",
        "vae/diffusion_pytorch_model.fp16.bin",
        "safety_checker/model.safetensors",
        "v1-5-pruned.safetensors",
    )
}


@pytest.fixture
def hub():
    hub = Hub()
    hub.models["some/model"] = Repository(NEEDED | SPARE)
    yield hub
    hub.close()


@pytest.fixture
def home(tmp_path):
    return tmp_path / "hf"


@pytest.fixture
def environment(hub, home):
    unset = dict.fromkeys(name for name in os.environ if name.startswith(("HF_", "HUGGING")))
    return unset | {"HF_ENDPOINT": hub.endpoint, "HF_HOME": home, "no_proxy": "127.0.0.1,localhost"}


@pytest.fixture
def pull(tool, environment):
    def pull(*words, name="some/model", code=0, preexec_fn=None, **env):
        run = tool("hub_pull", name, *words, env=environment | env, preexec_fn=preexec_fn)
        result = json.loads(run.stdout)
        assert code in (None, result["code"]), result["message"]
        return result

    return pull


@pytest.fixture
def nowhere():
    """The address of a port of our own at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def contents(result):
    top = Path(result["path"])
    return {str(p.relative_to(top)): p.read_bytes() for p in top.rglob("*") if p.is_file()}


def whole(result):
    return contents(result) == Repository(NEEDED).files


def partial_files(home):
    return list(home.rglob("*.incomplete"))


def test_only_the_needed_files_come_with_progress_and_the_licence(pull):
    result = pull()
    assert whole(result)
    done, totals = zip(*result["progress"], strict=True)
    assert list(done) == sorted(done) and set(totals) == {done[-1]} and done[-1] > SIZE
    assert "licence: mit" in result["notices"][0]


def test_a_licence_that_the_card_does_not_name_comes_from_its_file(pull, hub):
    licence = {"LICENSE.md": b"\n# SOME COMMUNITY LICENSE\n\nTerms"}
    hub.models["some/model"] = Repository(NEEDED | licence, card={"license": "other"})
    assert "licence: SOME COMMUNITY LICENSE (" in pull()["notices"][0]


def test_full_precision_takes_the_plain_weights(pull):
    pull()
    assert "unet/diffusion_pytorch_model.safetensors" in contents(pull("full"))


def test_a_cached_model_needs_no_hub(pull, hub, nowhere):
    path = pull()["path"]
    hub.requests.clear()
    for result in (pull(), pull("refresh", HF_HUB_OFFLINE="1")):
        assert (result["path"], result["notices"], result["progress"]) == (path, [], [])
    assert hub.requests == []
    unreachable = pull("refresh", HF_ENDPOINT=nowhere)
    assert unreachable["path"] == path and "in the cache" in unreachable["notices"][0]


def test_a_new_commit_shares_the_unchanged_files(pull, hub):
    old = pull()["path"]
    hub.models["some/model"].files["unet/config.json"] = b"{}"
    hub.requests.clear()
    assert pull()["path"] == old
    new = pull("refresh")
    assert contents(new)["unet/config.json"] == b"{}" and hub.store_requests() == []
    assert pull()["path"] == new["path"] != old


def test_a_removed_blob_is_fetched_again(pull):
    (Path(pull()["path"]) / UNET).resolve().unlink()
    assert whole(pull())


def test_revisions_and_renamed_models(pull, hub):
    hub.renamed["old/name"] = "some/model"
    for name in (
        "some/model@refs/pr/1",
        f"some/model@{hub.models['some/model'].commit}",
        "old/name",
    ):
        assert whole(pull(name=name))
        assert whole(pull(name=name, HF_HUB_OFFLINE="1"))


def test_python_reads_what_lamna_downloaded(pull, hub, home):
    path = Path(pull()["path"])
    hub.requests.clear()
    for offline in (True, False):
        options = {"cache_dir": home / "hub", "endpoint": hub.endpoint, "local_files_only": offline}
        found = huggingface_hub.hf_hub_download("some/model", UNET, token=False, **options)
        assert Path(found) == path / UNET
    assert [method for _, method, _, _ in hub.requests if method == "GET"] == []
    scan = huggingface_hub.scan_cache_dir(home / "hub")
    assert scan.warnings == [] and [list(repo.refs) for repo in scan.repos] == [["main"]]


def python_downloads(hub, home, names):
    options = {"cache_dir": home / "hub", "endpoint": hub.endpoint, "token": False}
    for name in names:
        huggingface_hub.hf_hub_download("some/model", name, **options)
    hub.requests.clear()


def test_lamna_reads_what_python_downloaded(pull, hub, home):
    python_downloads(hub, home, [*NEEDED.keys() - {UNET}, UNET.replace(".fp16", "")])
    assert UNET not in contents(pull()) and hub.requests == []
    assert UNET not in contents(pull("refresh")) and hub.store_requests() == []


def test_one_file_that_python_downloaded_is_not_taken_for_the_model(pull, hub, home):
    python_downloads(hub, home, ["v1-5-pruned.safetensors"])
    assert UNET in contents(pull())


def test_the_lock_of_another_download_is_respected(build, environment, hub, home):
    lock = home / "hub/.locks/models--some--model" / f"{etag_of(NEEDED[UNET])}.lock"
    lock.parent.mkdir(parents=True)
    env = {name: str(value) for name, value in (os.environ | environment).items() if value}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with filelock.FileLock(lock):
        process = subprocess.Popen([build / "tests/hub_pull", "some/model"], env=env, **pipes)
        assert any("waiting for another program" in line for line in process.stderr)
        assert hub.store_requests() == []
    assert whole(json.loads(process.communicate()[0]))


@pytest.mark.parametrize("resumes", [True, False])
def test_dropped_connections_are_resumed(pull, hub, resumes):
    hub.drops, hub.resumes = [300_000, 500_000], resumes
    assert whole(pull())
    ranges = [headers["Range"] for headers in hub.store_requests()[:3]]
    assert ranges == [None, "bytes=300000-", f"bytes={800_000 if resumes else 500_000}-"]


@pytest.mark.slow
def test_a_stalled_download_is_resumed(pull, hub):
    hub.drops, hub.stalls = [300], True
    assert whole(pull(HF_HUB_DOWNLOAD_TIMEOUT=1))
    assert hub.store_requests()[1]["Range"] == "bytes=300-"


def test_a_stalled_download_can_be_cancelled(pull, hub, home):
    hub.drops, hub.stalls = [700_000], True
    pull("cancel=700000", code=CANCELLED, HF_HUB_DOWNLOAD_TIMEOUT=100_000)
    assert len(partial_files(home)) == 1


def test_a_download_that_is_killed_anywhere_is_never_taken_for_whole(
    pull, build, environment, home, moments
):
    command = [build / "tests/hub_pull", "some/model"]
    files = Repository(NEEDED).files
    for _ in kills(command, moments, lambda: shutil.rmtree(home), environment):
        for snapshot in home.glob("hub/*/snapshots/*"):
            assert contents({"path": snapshot}).items() <= files.items()
        offline = pull(code=None, HF_HUB_OFFLINE="1")
        assert offline["code"] == UNAVAILABLE or whole(offline)
        assert whole(pull()) and partial_files(home) == []


def test_processes_that_pull_at_once_download_each_file_once(pull, hub):
    with ThreadPoolExecutor(4) as pool:
        assert all(map(whole, pool.map(lambda _: pull(), range(4))))
    assert len(hub.store_requests()) == len(hub.blobs)


def test_a_stopped_download_is_resumed_by_the_next(pull, hub, home):
    hub.drops = [700_000]
    pull("cancel=500000", code=CANCELLED)
    kept = partial_files(home)[0].stat().st_size
    assert "no whole copy" in pull(code=UNAVAILABLE, HF_HUB_OFFLINE="1")["message"]
    hub.requests.clear()
    assert whole(pull()) and partial_files(home) == []
    assert hub.store_requests()[0]["Range"] == f"bytes={kept}-"


def test_a_spoiled_partial_file_is_started_again(pull, home):
    blobs = home / "hub/models--some--model/blobs"
    blobs.mkdir(parents=True)
    (blobs / f"{etag_of(NEEDED[UNET])}.incomplete").write_bytes(b"x" * 1000)
    assert whole(pull())


@pytest.mark.parametrize("spoil", [lambda d: d[::-1], lambda d: d + b"x", lambda d: d[:-1]])
def test_wrong_bytes_are_refused_and_not_kept(pull, hub, home, spoil):
    hub.spoil = spoil
    assert UNET in pull(code=DAMAGED)["message"]
    assert partial_files(home) == [] and list(home.rglob("*.safetensors")) == []


def test_a_busy_hub_is_asked_again(pull, hub):
    hub.interruptions = [(503,), (429,)]
    assert whole(pull())


@pytest.mark.slow
def test_a_hub_that_stays_down_is_given_up(pull, hub):
    hub.interruptions = [(502,)] * 50
    assert "HTTP 502" in pull(code=UNAVAILABLE)["message"] and len(hub.requests) == 5


def test_no_network_is_not_retried(pull, nowhere):
    result = pull(code=UNAVAILABLE, HF_ENDPOINT=nowhere)
    assert f"cannot reach {nowhere}" in result["message"] and result["notices"] == []


def test_a_sign_in_page_is_not_a_hub(pull, hub):
    hub.interruptions = [(200, b"<html>Welcome to the hotel</html>")]
    assert "does not answer as a hub" in pull(code=UNAVAILABLE)["message"]


@pytest.mark.parametrize(
    ("name", "token", "code", "words"),
    [
        ("gated/model", None, DENIED, "accept its terms"),
        ("some/model", "hf_expired", DENIED, "refused the token"),
        ("no/model", None, NOT_FOUND, "no such model"),
        ("no/model", TOKEN, NOT_FOUND, "no such model"),
        ("some/model@v9", None, NOT_FOUND, "no such revision"),
        ("flux/model", None, UNSUPPORTED, "FluxPipeline"),
        ("empty/model", None, UNSUPPORTED, "no weights"),
        ("many/files", None, UNSUPPORTED, "several checkpoints"),
    ],
)
def test_refusals_are_told_apart(pull, hub, name, token, code, words):
    flux = {"_class_name": "FluxPipeline", "transformer": ["diffusers", "FluxTransformer2DModel"]}
    hub.models |= {
        "gated/model": Repository(NEEDED, gated=True),
        "flux/model": Repository(NEEDED | {"model_index.json": flux}),
        "empty/model": Repository({"README.md": b"soon"}),
        "many/files": Repository({"a.safetensors": noise(1), "b.safetensors": noise(2)}),
    }
    message = pull(name=name, code=code, HF_TOKEN=token)["message"]
    assert words in message and name.split("@")[0] in message and hub.store_requests() == []


@pytest.mark.parametrize("stored", [False, True])
def test_the_token_opens_a_gate_and_stays_with_the_hub(pull, hub, home, stored):
    hub.models["some/model"].gated = True
    home.mkdir()
    (home / "token").write_text(f"{TOKEN if stored else 'hf_older'}\n")
    assert whole(pull(HF_TOKEN=None if stored else TOKEN))
    assert {headers["Authorization"] for headers in hub.store_requests()} == {None}


def test_the_token_stays_off_another_port_of_the_same_host(pull, hub):
    data = NEEDED[UNET]
    hub.models["one/file"] = Repository({"a.safetensors": data})
    hub.forged_headers = {"Location": f"http://127.0.0.1:{hub.store.server_port}/{etag_of(data)}"}
    pull(name="one/file", HF_TOKEN=TOKEN)
    assert [headers["Authorization"] for headers in hub.store_requests()] == [None]


def test_a_redirect_to_a_local_file_is_not_followed(pull, hub, tmp_path):
    (tmp_path / "private").write_bytes(NEEDED[UNET])
    hub.models["one/file"] = Repository({"a.safetensors": NEEDED[UNET]})
    hub.forged_headers = {"Location": (tmp_path / "private").as_uri()}
    assert "Unsupported protocol" in pull(name="one/file", code=UNAVAILABLE)["message"]


@pytest.mark.parametrize("where", ["shard", "etag", "commit"])
def test_names_that_leave_the_cache_are_refused(pull, hub, tmp_path, where):
    outside = "../" * {"shard": 6, "etag": 4, "commit": 4}[where] + "outside"
    files = hub.models["some/model"].files
    if where == "shard":
        files[f"text_encoder/{outside}"] = b"x"
        files["text_encoder/model.safetensors.index.json"] = json.dumps(
            {"weight_map": {"a": outside}}
        ).encode()
    hub.forged_headers = {"X-Linked-Etag": outside} if where == "etag" else {}
    hub.forged_about = {"sha": outside} if where == "commit" else {}
    pull(code=UNAVAILABLE if where == "commit" else DAMAGED)
    assert list(tmp_path.rglob("outside*")) == []


@pytest.mark.parametrize("name", ["model", "a/b/c", "../b", "a/..", "a/b@../../c", "a/b@", "a/b?c"])
def test_what_is_not_an_id(pull, hub, name):
    assert not pull(name=name, code=INVALID)["is_id"] and hub.requests == []


def test_a_missing_file_is_not_an_id(pull):
    assert pull()["is_id"] and not pull(name="models/a.safetensors", code=NOT_FOUND)["is_id"]


def test_a_download_larger_than_the_disk_is_refused_before_it_starts(pull, hub):
    hub.forged_headers = {"X-Linked-Size": 10**15}
    assert "disk is too full" in pull(code=IO)["message"] and hub.store_requests() == []


def test_a_failed_write_leaves_no_partial_file(pull, home):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (SIZE // 2, SIZE // 2))

    assert "another place" in pull(code=IO, preexec_fn=limit)["message"]
    assert partial_files(home) == [] and whole(pull())


def test_a_withdrawn_id_leads_to_its_mirror(pull, hub):
    mirror = "stable-diffusion-v1-5/stable-diffusion-v1-5"
    hub.models[mirror] = Repository(NEEDED)
    result = pull(name="runwayml/stable-diffusion-v1-5")
    assert whole(result) and result["id"] == mirror and mirror in result["notices"][0]


def test_a_lone_checkpoint_is_given_as_a_file(pull, hub):
    hub.models["one/file"] = Repository({"é 1.safetensors": noise(1), "old.ckpt": noise(2)})
    assert Path(pull(name="one/file")["path"]).read_bytes() == noise(1)
    hub.requests.clear()
    assert pull(name="one/file")["path"].endswith("é 1.safetensors") and hub.requests == []


def test_the_cache_variables_rank_as_in_python(pull, tmp_path):
    assert pull(HF_HUB_CACHE=tmp_path / "a")["path"].startswith(f"{tmp_path}/a/models--")
    assert pull(HF_HOME=None, XDG_CACHE_HOME=tmp_path)["path"].startswith(
        f"{tmp_path}/huggingface/hub/"
    )


@pytest.mark.slow
def test_a_real_model(tool, tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        weights = huggingface_hub.hf_hub_url(name, "model.safetensors")
        about = huggingface_hub.get_hf_file_metadata(weights, timeout=60)
    except Exception as error:
        pytest.skip(f"the hub cannot be reached: {error}")

    def pull(*words):
        return json.loads(tool("hub_pull", name, *words, env={"HF_HUB_CACHE": tmp_path}).stdout)

    stopped = pull("cancel=30000000")
    assert stopped["code"] == CANCELLED and "apache-2.0" in stopped["notices"][0]
    result = pull()
    assert result["code"] == 0 and result["progress"][0][0] > 20_000_000
    path = huggingface_hub.hf_hub_download(
        name, "model.safetensors", cache_dir=tmp_path, local_files_only=True
    )
    assert Path(path).parent == Path(result["path"])
    assert hashlib.sha256(Path(path).read_bytes()).hexdigest() == about.etag
