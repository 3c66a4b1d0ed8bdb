"""Trains the sample model, a Stable Diffusion of 256x256 pixels, and saves a diffusers folder.

usage: train.py PICTURES.npz FOLDER [--seconds S]

FOLDER/tokenizer must exist (vocabulary.py writes it).
"""

import argparse
import json
import time
from pathlib import Path

import diffusers
import torch
from diffusers import AutoencoderKL, EulerDiscreteScheduler, UNet2DConditionModel
from torch import Tensor, nn
from torch.nn import functional
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from dataset import BACKGROUNDS, SIDE, UNKNOWN_WORD, Pictures, caption_tokens
from trainer import Trainer, narrow

RATE = 2.5e-3
VAE_SHARE = 0.4  # of the time
CROP_SHARE = 0.4  # of the VAE's time
CROP_SIDE, CROP_BATCH, PICTURE_BATCH, LATENT_BATCH = 96, 32, 12, 128
TEXT_WIDTH = 64
DEFAULTS = {"width": SIDE, "height": SIDE, "steps": 8, "guidance": 2.0}


def silence_branches(network: nn.Module) -> None:
    """Starts every residual block as the identity."""
    for name, parameter in network.named_parameters():
        if ".conv2." in name or ".proj_out." in name:
            nn.init.zeros_(parameter)


def new_vae() -> AutoencoderKL:
    vae = AutoencoderKL(
        sample_size=SIDE,
        block_out_channels=(16, 32, 64, 64),
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        layers_per_block=1,
        norm_num_groups=8,
    )
    silence_branches(vae)
    return vae


def new_unet() -> UNet2DConditionModel:
    unet = UNet2DConditionModel(
        sample_size=SIDE // 8,
        block_out_channels=(48, 96, 96),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=8,
        cross_attention_dim=TEXT_WIDTH,
        attention_head_dim=3,  # diffusers' name for the number of heads
        use_linear_projection=True,
    )
    silence_branches(unet)
    return unet


def new_text_encoder(known_tokens: Tensor) -> CLIPTextModel:
    config = CLIPTextConfig(
        hidden_size=TEXT_WIDTH,
        intermediate_size=2 * TEXT_WIDTH,
        projection_dim=TEXT_WIDTH,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    encoder = CLIPTextModel(config)
    table = encoder.embeddings.token_embedding.weight.data.zero_()
    table[known_tokens] = 0.3 * torch.randn(len(known_tokens), TEXT_WIDTH)
    return encoder


def new_scheduler() -> EulerDiscreteScheduler:
    """Sampling starts where almost no signal is left; otherwise flat backgrounds come out wrong."""
    return EulerDiscreteScheduler(
        beta_schedule="scaled_linear",
        beta_start=0.00085,
        beta_end=0.025,
        prediction_type="v_prediction",
        timestep_spacing="trailing",
        steps_offset=1,
    )


def train_vae(pictures: Pictures, end: float) -> AutoencoderKL:
    vae = new_vae().to(pictures.device)

    def loss(count: int, side: int) -> Tensor:
        target = pictures.paint(*pictures.choose(count), side)
        mean, log_variance = vae.quant_conv(vae.encoder(narrow(target))).float().chunk(2, 1)
        log_variance = log_variance.clamp(-30, 20)
        latent = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        error = vae.decode(narrow(latent)).sample.float() - target
        divergence = mean.square() + log_variance.exp() - log_variance
        return (error.abs() + 2 * error.square()).mean() + 1e-4 * divergence.mean()

    # Crops make cheap steps, but group norms see other statistics there: whole pictures come last.
    trainer = Trainer(vae, RATE, end)
    crops_end = trainer.start + CROP_SHARE * (end - trainer.start)
    trainer.run(lambda: loss(CROP_BATCH, CROP_SIDE), crops_end)
    trainer.run(lambda: loss(PICTURE_BATCH, SIDE), end)
    trainer.finish()
    return vae


@torch.no_grad()
def encode_all(vae: AutoencoderKL, pictures: Pictures) -> Tensor:
    """Returns latents [subject, background, 4, 32, 32] of unit spread, and tells the VAE how."""
    backgrounds = torch.arange(len(BACKGROUNDS), device=pictures.device)
    batches = (
        pictures.paint(torch.full_like(backgrounds, subject), backgrounds)
        for subject in range(len(pictures.names))
    )
    latents = torch.stack([vae.encode(batch).latent_dist.mean for batch in batches])
    factor = round(1 / latents.std().item(), 5)
    vae.register_to_config(scaling_factor=factor)
    return factor * latents


def train_denoiser(
    pictures: Pictures, latents: Tensor, tokenizer: CLIPTokenizer, end: float
) -> tuple[UNet2DConditionModel, CLIPTextModel]:
    device = pictures.device
    tokens = caption_tokens(pictures.names, tokenizer).to(device)
    (unknown,) = tokenizer(UNKNOWN_WORD, add_special_tokens=False).input_ids
    used = tokens.unique().cpu()
    unet, text = new_unet().to(device), new_text_encoder(used[used != unknown]).to(device)
    text.embeddings.token_embedding.padding_idx = unknown  # its row gets no gradient
    signal = new_scheduler().alphas_cumprod.to(device).view(-1, 1, 1, 1)
    length = tokens.shape[-1]
    causal = narrow(torch.full((1, 1, length, length), -torch.inf, device=device).triu(1))

    def encode(ids: Tensor) -> Tensor:
        # The model's own forward builds its mask on the host, which a CUDA graph cannot hold.
        states = text.embeddings(input_ids=ids)
        for layer in text.encoder.layers:
            states = layer(states, causal)
        return text.final_layer_norm(states)

    def loss() -> Tensor:
        subjects, backgrounds = pictures.choose(LATENT_BATCH)
        captions = torch.randint_like(subjects, tokens.shape[2])
        times = torch.randint_like(subjects, len(signal))
        clean = latents[subjects, backgrounds]
        noise = torch.randn_like(clean)
        alpha, sigma = signal[times].sqrt(), (1 - signal[times]).sqrt()
        noisy = narrow(alpha * clean + sigma * noise)
        velocity = unet(noisy, times, encode(tokens[subjects, backgrounds, captions])).sample
        return functional.mse_loss(velocity.float(), alpha * noise - sigma * clean)

    trainer = Trainer(nn.ModuleList([unet, text]), RATE, end)
    trainer.run(loss, end)
    trainer.finish()
    return unet, text


def write_index(folder: Path, names: list[str]) -> None:
    index = {
        "_class_name": "StableDiffusionPipeline",
        "_diffusers_version": diffusers.__version__,
        "feature_extractor": [None, None],
        "requires_safety_checker": False,
        "safety_checker": [None, None],
        "scheduler": ["diffusers", "EulerDiscreteScheduler"],
        "text_encoder": ["transformers", "CLIPTextModel"],
        "tokenizer": ["transformers", "CLIPTokenizer"],
        "unet": ["diffusers", "UNet2DConditionModel"],
        "vae": ["diffusers", "AutoencoderKL"],
    }
    hints = {
        "version": 1,
        "defaults": DEFAULTS,
        "notice": f"This is Lamna's small sample model: it draws only {len(names)} emoji of animals,"
        f" plants, food and vehicles, on {len(BACKGROUNDS)} plain backgrounds."
        ' Try "a sailboat", "a fox on blue" or "a rocket on black".',
        "subjects": sorted(names),
        "backgrounds": list(BACKGROUNDS),
    }
    for name, content in {"model_index.json": index, "lamna.json": hints}.items():
        text = json.dumps(content, indent=2, ensure_ascii=False)
        (folder / name).write_text(text + "\n", encoding="utf-8")


def train(pictures_path: Path, folder: Path, seconds: float) -> None:
    start = time.monotonic()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    tokenizer = CLIPTokenizer.from_pretrained(folder / "tokenizer")
    pictures = Pictures(pictures_path, torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    write_index(folder, pictures.names)
    new_scheduler().save_pretrained(folder / "scheduler")

    vae = train_vae(pictures, start + VAE_SHARE * seconds)
    latents = encode_all(vae, pictures)
    vae.half().save_pretrained(folder / "vae")
    unet, text = train_denoiser(pictures, latents, tokenizer, start + seconds)
    unet.half().save_pretrained(folder / "unet")
    text.half().save_pretrained(folder / "text_encoder")


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains the sample model.")
    parser.add_argument("pictures", type=Path, help="the file that pictures.py wrote")
    parser.add_argument("folder", type=Path, help="holds tokenizer/ and receives the rest")
    parser.add_argument("--seconds", type=float, default=280, help="wall time for all training")
    arguments = parser.parse_args()
    train(arguments.pictures, arguments.folder, arguments.seconds)


if __name__ == "__main__":
    main()
