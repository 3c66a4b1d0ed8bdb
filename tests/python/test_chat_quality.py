"""SmolLM2's perplexity: quantised, from llama.cpp's files, and after a long text.

LAMNA_TEXT=book.txt ./lamna test -- --full -s tests/python/test_chat_quality.py
"""

import functools
import math
import os
import re
import statistics
import subprocess
from pathlib import Path

import pytest
import torch
import transformers

import language
from language import ask, quantise

pytestmark = pytest.mark.full

CHUNK, CHUNKS = 512, 16


@pytest.fixture(scope="module")
def text():
    if "LAMNA_TEXT" not in os.environ:
        pytest.skip("set LAMNA_TEXT to a book of 20,000 tokens or more")
    return Path(os.environ["LAMNA_TEXT"])


@pytest.fixture(scope="module")
def tokens(tool, smollm2, text):
    return ask(tool, smollm2, {"do": "tokenize", "prompt": text.read_text()})[0]["tokens"]


@pytest.fixture(scope="module")
def model(smollm2):
    return transformers.AutoModelForCausalLM.from_pretrained(smollm2, dtype=torch.float32)


@pytest.fixture(scope="module")
def converted(tmp_path_factory, smollm2, model, llama_cpp):
    folder = tmp_path_factory.mktemp("gguf")
    source = language.write_gguf(folder / "source.gguf", model, smollm2, "smollm", "BF16")
    return functools.cache(lambda kind: quantise(llama_cpp, source, folder / f"{kind}.gguf", kind))


def perplexity(losses):
    return math.exp(statistics.fmean(losses))


def in_lamna(tool, model, tokens, chunks=CHUNKS, **settings):
    """As llama-perplexity measures it: over the second half of each chunk."""
    starts = range(0, chunks * CHUNK, CHUNK)
    requests = [{"do": "score", "tokens": tokens[at : at + CHUNK]} for at in starts]
    results = ask(tool, model, *requests, context=CHUNK, **settings)
    found = perplexity(loss for result in results for loss in result["losses"][CHUNK // 2 :])
    print(f"\n{model.name} {settings}: {found:.3f}, {results[0]['weight_bytes'] / 1e6:.0f} MB")
    return found


def in_llama_cpp(llama_cpp, model, text, chunks=CHUNKS):
    flags = ["-m", model, "-f", text, "-c", CHUNK, "-b", CHUNK, "--chunks", chunks, "--no-escape"]
    flags += ["-t", torch.get_num_threads(), "--no-warmup"]
    command = [llama_cpp / "bin" / "llama-perplexity", *map(str, flags)]
    output = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, errors="replace")
    found = float(re.search(r"PPL = ([\d.]+)", output)[1])
    print(f"\n{model.name} in llama.cpp: {found:.3f}, {model.stat().st_size / 1e6:.0f} MB")
    return found


def test_int8_is_within_one_percent_of_fp32(tool, smollm2, tokens):
    plain = in_lamna(tool, smollm2, tokens, precision="fp32")
    assert in_lamna(tool, smollm2, tokens, quant="int8") == pytest.approx(plain, rel=0.01)


def test_int4_is_no_worse_than_q4_0(tool, smollm2, tokens, text, converted, llama_cpp):
    theirs = in_llama_cpp(llama_cpp, converted("Q4_0"), text)
    assert in_lamna(tool, smollm2, tokens, quant="int4") <= theirs


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q8_0", "Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K"])
def test_a_file_scores_as_in_llama_cpp(tool, tokens, text, converted, llama_cpp, kind):
    path = converted(kind)
    [own] = ask(tool, path, {"do": "tokenize", "prompt": text.read_text()})
    assert own["tokens"] == tokens
    theirs = in_llama_cpp(llama_cpp, path, text, 2)
    assert in_lamna(tool, path, tokens, 2) == pytest.approx(theirs, rel=0.01)


def test_20000_tokens_in_fixed_memory(tool, smollm2, tokens):
    """The fresh context is the last window alone, whose first half has little to go on."""
    parts = [tokens[20000 - 1024 : 20000], tokens[:20000]]
    requests = [{"do": "score", "tokens": part, "stride": 256} for part in parts]
    requests[1:1] = [requests[0] | {"tokens": tokens[: 1024 + 20000 % 256]}]  # prepares every plan
    fresh, early, late = ask(tool, smollm2, *requests, sinks=4, window=1020)
    assert len(late["losses"]) == 19999
    for key in ("device_bytes", "heap_bytes"):
        print(f"\n{key}: {early[key]} early, {late[key]} late")
    for count in (1023, 512):
        found, wanted = (perplexity(result["losses"][-count:]) for result in (late, fresh))
        print(f"the last {count} tokens: {found:.3f}, and {wanted:.3f} in a fresh context")
        assert found < 1.1 * wanted
    assert late["device_bytes"] == early["device_bytes"]
    assert late["heap_bytes"] < early["heap_bytes"] + 20000  # not a byte a token


def test_fp8_bears_the_outliers_of_a_trained_model(tool, smollm2, tokens):
    """On `ref`, which rounds as Hopper does, and takes a minute for each chunk."""
    narrow, wide = (
        in_lamna(tool, smollm2, tokens, 2, device="ref", precision=p) for p in ("fp8", "fp16")
    )
    assert narrow != wide
    assert narrow < 1.05 * wide
