"""Writes tests/tiny: a diffusers folder so small that a test can draw with it thousands of times.

Run it as `PYTHONPATH=tests/python python tests/write_tiny_model.py`.
"""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file

import diffusion as d

folder = Path(__file__).parent / "tiny"
unet = {
    "sample_size": 4,
    "block_out_channels": [8, 8],
    "down_block_types": [d.DOWN, d.DOWN],
    "up_block_types": [d.UP, d.UP],
    "layers_per_block": 1,
    "norm_num_groups": 2,
    "cross_attention_dim": 8,
    "attention_head_dim": 1,
}
text = d.clip(8, 1, 1, "quick_gelu") | {"vocab_size": 516, "bos_token_id": 514, "eos_token_id": 515}
vae = d.autoencoder([8, 8], norm_num_groups=2)
pipeline = d.make_pipeline(d.Architecture(unet, vae, [text], d.EULER))
d.convert(pipeline, torch.float16)
pipeline.save_pretrained(folder)

# CLIP's 512 tokens for single bytes, and one word.
known = json.loads((d.ROOT / "data/sample/tokenizer/vocab.json").read_text())
words = [word for word in known if known[word] < 512]
words += ["fo", "fox</w>", "<|startoftext|>", "<|endoftext|>"]
(folder / "tokenizer/tokenizer.json").unlink()
(folder / "tokenizer/vocab.json").write_text(json.dumps({w: i for i, w in enumerate(words)}))
(folder / "tokenizer/merges.txt").write_text("#version: 0.2\nf o\nfo x</w>\n")

layer = "lora_unet_mid_block_attentions_0_transformer_blocks_0_attn2_to_v"
factors = {"lora_down": torch.arange(16.0).reshape(2, 8) / 9, "lora_up": torch.eye(8, 2)}
(folder / "lora").mkdir(exist_ok=True)
save_file({f"{layer}.{k}.weight": v for k, v in factors.items()}, folder / "lora/ink.safetensors")
