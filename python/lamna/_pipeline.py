"""From a prompt to PIL images."""

import ctypes
import dataclasses
import io
import os
import secrets
from collections.abc import Sequence
from typing import Any, Literal, TypedDict, Unpack

from PIL import Image, ImageOps

from lamna import _library as c
from lamna._session import Placement, Session, Watcher, check_names

Name = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Lora:
    path: Name
    weight: float = 1
    text_weight: float | None = None  # of the text encoders; None is `weight`


@dataclasses.dataclass(frozen=True)
class Control:
    """A ControlNet, and the picture that it follows."""

    model: Name
    image: Image.Image
    weight: float = 1
    start: float = 0  # the part of the steps that it steers
    end: float = 1
    mode: Literal["balanced", "prompt", "controlnet"] = "balanced"
    hint: Literal["given", "canny", "scribble"] = "given"


class Settings(TypedDict, total=False):
    """The fields of lamna_request, in generate.h. What is left out suits the model."""

    negative_prompt: str
    width: int
    height: int
    steps: int
    batch_size: int
    guidance: float
    seed: int  # random when left out
    scheduler: str
    prediction: Literal["epsilon", "v"]
    guidance_rescale: float
    clip_skip: int
    noise: Literal["cpu", "gpu"]
    variation_strength: float
    variation_seed: int
    embeddings: Name
    loras: Sequence[Lora]
    lora_folder: Name
    init: Image.Image
    strength: float
    resample: Literal["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"]
    mask: Image.Image  # white where to paint
    mask_blur: float
    area: Literal["resized", "whole", "masked"]
    mask_padding: int
    outpaint: tuple[int, int, int, int]  # left, top, right, bottom
    controls: Sequence[Control]
    hires_scale: float
    hires_strength: float
    hires_steps: int
    hires_upscaler: Name
    refiner: Name
    refiner_start: float
    noise_level: int
    script: Name
    script_options: str  # "NAME=VALUE", one a line


_PIXELS_RGB, _PIXELS_MASK = 0, 2  # of lamna_pixels
_CHOICES = {
    "noise": ("cpu", "gpu"),
    "resample": ("two_tap", "nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"),
    "area": ("resized", "whole", "masked"),
    "mode": ("balanced", "prompt", "controlnet"),
    "hint": ("given", "canny", "scribble"),
}


def _bitmap(name: str, image: Image.Image) -> Any:
    """Through the library's reader, whose rules for transparency, depth and masks then hold."""
    if not isinstance(image, Image.Image):
        raise TypeError(f"{name} must be a PIL image, not {type(image).__name__}")
    image = ImageOps.exif_transpose(image) or image
    if image.mode not in ("1", "L", "I;16", "RGB"):
        image = image.convert("RGBA")
    file, read = io.BytesIO(), ctypes.POINTER(c.bitmap)()
    image.save(file, "PNG", compress_level=0)
    kind = _PIXELS_MASK if name == "mask" else _PIXELS_RGB
    c.call("lamna_image_decode", file.getvalue(), file.tell(), kind, ctypes.byref(read))
    try:
        channels = read[0].channels
        data = ctypes.string_at(read[0].pixels, image.width * image.height * channels)
    finally:
        c.library().lamna_image_free(read)
    pixels = ctypes.cast(ctypes.create_string_buffer(data, len(data)), ctypes.c_void_p)
    bitmap = c.bitmap(width=image.width, height=image.height, channels=channels, pixels=pixels)
    return ctypes.pointer(bitmap)


def _lora(lora: Lora) -> c.Struct:
    text_weight = lora.weight if lora.text_weight is None else lora.text_weight
    return c.lora(path=lora.path, unet_weight=lora.weight, text_weight=text_weight)


def _fields(values: dict[str, Any]) -> dict[str, Any]:
    """The same values, as a C struct holds them."""
    fields = dict(values)
    for name, value in values.items():
        if name in _CHOICES:
            fields[name] = c.choose(name, value, _CHOICES[name])
        elif name in ("init", "mask", "image"):
            fields[name] = _bitmap(name, value)
        elif name == "outpaint":
            sides = zip(("left", "top", "right", "bottom"), value, strict=True)
            fields[name] = c.margins(**dict(sides))
        elif name == "loras":
            fields[name] = (c.lora * len(value))(*map(_lora, value))
            fields["lora_count"] = len(value)
        elif name == "controls":
            controls = [c.control(**_fields(vars(control))) for control in value]
            fields[name] = (c.control * len(value))(*controls)
            fields["control_count"] = len(value)
    return fields


def _image(picture: Any) -> Image.Image:
    data = ctypes.string_at(picture.pixels, picture.width * picture.height * 3)
    image = Image.frombytes("RGB", (picture.width, picture.height), data)
    image.info.update(seed=picture.seed, variation_seed=picture.variation_seed)
    return image


class Pipeline(Session):
    """A diffusion model: a file, a folder, a hub id, "sample", or None for the default."""

    def __init__(
        self,
        model: Name | None = None,
        *,
        vae: Name | None = None,
        ema: bool = False,
        on_progress: Watcher | None = None,
        **placement: Unpack[Placement],
    ) -> None:
        super().__init__("model", placement)
        self._open("model", c.encode(model), c.model_options(vae=vae, ema=ema), on_progress)

    def generate(
        self, prompt: str, *, on_progress: Watcher | None = None, **settings: Unpack[Settings]
    ) -> list[Image.Image]:
        """As many images as `batch_size`, or as a script makes. Each has its seed in `info["seed"]`."""
        check_names(dict(settings), Settings)
        seeds = {"seed": secrets.randbits(32), "variation_seed": secrets.randbits(32)}
        # As on the command line, a mask or a margin is painted afresh.
        strength = {"strength": 1} if settings.keys() & {"mask", "outpaint"} else {}
        fields = _fields({"prompt": prompt, **seeds, **strength, **settings})

        def job(callbacks: Any, _: object) -> list[Image.Image]:
            library, model = c.library(), self._handles.model
            request, result = c.request(), ctypes.c_void_p()
            library.lamna_model_defaults(model, ctypes.byref(request))
            request.update(fields)
            c.call("lamna_generate", model, ctypes.byref(request), callbacks, ctypes.byref(result))
            try:
                count = library.lamna_result_count(result)
                return [_image(library.lamna_result_picture(result, i)[0]) for i in range(count)]
            finally:
                library.lamna_result_free(result)

        return self._run(job, on_progress)
