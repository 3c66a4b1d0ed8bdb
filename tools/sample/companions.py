"""Trains a small network that goes with the sample model, for the tests of editing.

usage: companions.py PICTURES.npz SAMPLE FOLDER controlnet|esrgan|upscaler [--seconds S]
"""

import argparse
import json
import time
from pathlib import Path

import torch
from diffusers import ControlNetModel, DDPMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

from dataset import BACKGROUNDS, SIDE, Pictures
from train import RATE, TEXT_WIDTH, new_scheduler, silence_branches
from trainer import Loss, Trainer, narrow

# So few that minutes on a processor are enough. The ESRGAN sees them all.
SUBJECTS = ["fox", "panda", "strawberry", "sailboat", "frog", "banana"]
BATCH = 6
CROP_BATCH = 16
MOST_NOISE_LEVEL = 100
LEAST_IN_FP8 = 4096  # numbers in a tensor that is stored as fp8


class Lessons:
    """The subjects as the sample sees them. Row i is subject i // 8 on background i % 8."""

    @torch.no_grad()
    def __init__(self, pictures: Pictures, sample: Path) -> None:
        self.device = pictures.device
        pipeline = StableDiffusionPipeline.from_pretrained(sample, dtype=torch.float32)
        pipeline.to(self.device)
        self.unet = pipeline.unet.requires_grad_(False)
        self.signal = new_scheduler().alphas_cumprod.to(self.device)

        backgrounds = torch.arange(len(BACKGROUNDS), device=self.device)
        subjects = backgrounds.new_tensor([pictures.names.index(name) for name in SUBJECTS])
        self.pixels = pictures.paint(*torch.cartesian_prod(subjects, backgrounds).T)
        means = [pipeline.vae.encode(part).latent_dist.mean for part in self.pixels.split(8)]
        self.latents = torch.cat(means) * pipeline.vae.config.scaling_factor

        # Most captions leave the subject out, so that it has to come from the picture.
        forms = ["", "on {1}", "on {1}", "a {0} on {1}"]
        captions = [f.format(n, b) for n in SUBJECTS for b in BACKGROUNDS for f in forms]
        ids = torch.tensor(pipeline.tokenizer(captions, padding="max_length").input_ids)
        texts = pipeline.text_encoder(ids.to(self.device))[0]
        self.texts = narrow(texts.unflatten(0, (-1, len(forms))))
        self.unet.to(self.texts.dtype)

    def draw(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Returns random rows, their noisy latents, timesteps and texts, and what to predict."""
        rows = torch.randint(len(self.latents), (BATCH,), device=self.device)
        # Mostly noisy ones: that is where a picture is decided.
        times = (torch.rand(BATCH, device=self.device).sqrt() * (len(self.signal) - 1)).long()
        texts = self.texts[rows, torch.randint_like(rows, self.texts.shape[1])]
        clean, noise = self.latents[rows], torch.randn_like(self.latents[rows])
        signal = self.signal[times]
        noisy = narrow(add_noise(clean, noise, signal))
        return rows, noisy, times, texts, add_noise(noise, -clean, signal)


def add_noise(clean: Tensor, noise: Tensor, signal: Tensor) -> Tensor:
    signal = signal.view(-1, 1, 1, 1)
    return signal.sqrt() * clean + (1 - signal).sqrt() * noise


def shrink(pixels: Tensor, factor: int) -> Tensor:
    side = pixels.shape[-1] // factor
    return functional.interpolate(pixels, side, mode="bicubic", antialias=True).clamp(-1, 1)


def edges(pixels: Tensor) -> Tensor:
    """Close to Canny's at 100 and 200, but thinned only across and down."""
    sobel = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]], device=pixels.device)
    padded = functional.pad(127.5 * pixels.flatten(0, 1)[:, None], [1] * 4, "replicate")
    slopes = functional.conv2d(padded, torch.stack([sobel, sobel.T])[:, None]).abs()
    across, down = slopes.unflatten(0, (-1, 3)).amax(1).chunk(2, 1)
    steepness = across + down
    ridge = steepness == torch.where(
        across > down,
        functional.max_pool2d(steepness, (1, 3), 1, (0, 1)),
        functional.max_pool2d(steepness, (3, 1), 1, (1, 0)),
    )
    weak, found = ridge & (steepness > 100), ridge & (steepness > 200)
    for _ in range(16):
        found = weak & functional.max_pool2d(found.float(), 3, 1, 1).bool()
    return found


def fit(network: nn.Module, loss: Loss, end: float) -> None:
    trainer = Trainer(network, RATE, end)
    trainer.run(loss, end)
    trainer.finish()
    print(f"{trainer.steps} steps")


def save_small(network: ControlNetModel | UNet2DConditionModel, folder: Path) -> None:
    network.save_config(folder)
    tensors = {
        name: tensor.to(torch.float8_e4m3fn if tensor.numel() >= LEAST_IN_FP8 else torch.half)
        for name, tensor in network.state_dict().items()
    }
    save_file(tensors, folder / "diffusion_pytorch_model.safetensors")


def train_controlnet(pictures: Pictures, sample: Path, folder: Path, end: float) -> None:
    """It follows edges. Without attention it is a quarter of the UNet's size."""
    lessons = Lessons(pictures, sample)
    hints = narrow(edges(lessons.pixels).float())
    network = ControlNetModel(
        block_out_channels=lessons.unet.config.block_out_channels,
        down_block_types=("DownBlock2D",) * 3,
        mid_block_type="UNetMidBlock2D",
        layers_per_block=1,
        norm_num_groups=8,
        cross_attention_dim=TEXT_WIDTH,
        conditioning_embedding_out_channels=(4, 16, 32, 48),
    ).to(pictures.device)
    network.load_state_dict(lessons.unet.state_dict(), strict=False)
    # As diffusers starts it, a hint fades away within its encoder, and takes long to be noticed.
    for layer in network.controlnet_cond_embedding.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)

    def loss() -> Tensor:
        rows, noisy, times, texts, target = lessons.draw()
        hint = hints[rows].expand(-1, 3, -1, -1)
        skips, middle = network(noisy, times, texts, hint, return_dict=False)
        steering = {"down_block_additional_residuals": skips}
        steering |= {"mid_block_additional_residual": middle}
        velocity = lessons.unet(noisy, times, texts, **steering).sample
        return functional.mse_loss(velocity.float(), target)

    fit(network, loss, end)
    save_small(network, folder / "controlnet")


def train_upscaler(pictures: Pictures, sample: Path, folder: Path, end: float) -> None:
    """Works as the x4 upscaler does, but through the sample's VAE, and so enlarges eight times."""
    lessons = Lessons(pictures, sample)
    small = shrink(lessons.pixels, 8)
    scheduler = DDPMScheduler(beta_schedule="scaled_linear")
    signal = scheduler.alphas_cumprod.to(pictures.device)
    network = UNet2DConditionModel(
        sample_size=SIDE // 8,
        in_channels=7,
        num_class_embeds=MOST_NOISE_LEVEL + 1,
        block_out_channels=(40, 48),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        mid_block_type="UNetMidBlock2D",
        only_cross_attention=True,
        layers_per_block=1,
        norm_num_groups=8,
        cross_attention_dim=TEXT_WIDTH,
        attention_head_dim=2,
        use_linear_projection=True,
    ).to(pictures.device)
    silence_branches(network)

    def loss() -> Tensor:
        rows, noisy, times, texts, target = lessons.draw()
        levels = torch.randint_like(rows, MOST_NOISE_LEVEL + 1)
        shown = narrow(add_noise(small[rows], torch.randn_like(small[rows]), signal[levels]))
        velocity = network(torch.cat([noisy, shown], 1), times, texts, class_labels=levels).sample
        return functional.mse_loss(velocity.float(), target)

    fit(network, loss, end)
    save_small(network, folder / "upscaler/unet")
    scheduler.save_pretrained(folder / "upscaler/low_res_scheduler")
    index = json.loads((sample / "model_index.json").read_text(encoding="utf-8"))
    del index["requires_safety_checker"]
    index |= {"_class_name": "StableDiffusionUpscalePipeline", "max_noise_level": MOST_NOISE_LEVEL}
    index |= {"low_res_scheduler": ["diffusers", "DDPMScheduler"]}
    (folder / "upscaler/model_index.json").write_text(json.dumps(index, indent=2) + "\n")


def conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


def leaky(x: Tensor) -> Tensor:
    return functional.leaky_relu(x, 0.2)


class DenseBlock(nn.ModuleDict):
    def __init__(self, width: int, growth: int) -> None:
        outputs = [growth] * 4 + [width]
        super().__init__(
            {f"conv{i + 1}": conv(width + i * growth, count) for i, count in enumerate(outputs)}
        )

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.values()
        seen = x
        for layer in hidden:
            seen = torch.cat([seen, leaky(layer(seen))], 1)
        change: Tensor = last(seen)
        return x + 0.2 * change


class Esrgan(nn.Module):
    """A Real-ESRGAN of one block, under BasicSR's names."""

    def __init__(self, width: int = 32, growth: int = 8) -> None:
        super().__init__()
        self.conv_first, self.conv_last = conv(3, width), conv(width, 3)
        blocks = {f"rdb{i}": DenseBlock(width, growth) for i in (1, 2, 3)}
        self.body = nn.ModuleList([nn.ModuleDict(blocks)])
        self.conv_body, self.conv_up1, self.conv_up2, self.conv_hr = (
            conv(width, width) for _ in range(4)
        )

    def forward(self, picture: Tensor) -> Tensor:
        x = first = self.conv_first(picture)
        for block in self.body[0].children():
            x = block(x)
        x = first + self.conv_body(first + 0.2 * x)
        for layer in (self.conv_up1, self.conv_up2):
            x = leaky(layer(functional.interpolate(x, scale_factor=2)))
        large: Tensor = self.conv_last(leaky(self.conv_hr(x)))
        return large


def train_esrgan(pictures: Pictures, _sample: Path, folder: Path, end: float) -> None:
    network = Esrgan().to(pictures.device)

    def loss() -> Tensor:
        large = pictures.paint(*pictures.choose(CROP_BATCH), SIDE // 2)
        made = network(narrow((shrink(large, 4) + 1) / 2))
        error = 2 * made.float() - 1 - large
        total: Tensor = (error.abs() + 2 * error.square()).mean()
        return total

    fit(network, loss, end)
    save_file(network.half().state_dict(), folder / "esrgan.safetensors")


def main() -> None:
    kinds = {"controlnet": train_controlnet, "esrgan": train_esrgan, "upscaler": train_upscaler}
    parser = argparse.ArgumentParser(description="Trains a companion of the sample model.")
    parser.add_argument("pictures", type=Path, help="the file that pictures.py wrote")
    parser.add_argument("sample", type=Path)
    parser.add_argument("folder", type=Path, help="receives the network, under its kind's name")
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("--seconds", type=float, default=600, help="wall time")
    arguments = parser.parse_args()

    end = time.monotonic() + arguments.seconds
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    train = kinds[arguments.kind]
    train(Pictures(arguments.pictures, device), arguments.sample, arguments.folder, end)


if __name__ == "__main__":
    main()
