"""The C API for ctypes. Each struct is the one of its name in include/lamna, or the start of it."""

import ctypes
import enum
import functools
import os
from ctypes import CFUNCTYPE, POINTER
from ctypes import c_bool as flag
from ctypes import c_char_p as text
from ctypes import c_double as double
from ctypes import c_int as integer
from ctypes import c_size_t as size
from ctypes import c_uint64 as uint64
from ctypes import c_void_p as pointer
from pathlib import Path
from typing import Any


class Code(enum.IntEnum):
    """Why a call failed: lamna_code, in error.h."""

    INVALID = 1
    NOT_FOUND = 2
    DAMAGED = 3
    UNSUPPORTED = 4
    UNAVAILABLE = 5
    DENIED = 6
    NO_MEMORY = 7
    IO = 8
    CANCELLED = 9
    BUSY = 10
    NUMERIC = 11
    DEVICE = 12
    INTERNAL = 13
    DEVICE_LOST = 14
    NOT_RUN = 15


class Error(Exception):
    """The library's own message. A `code` that is not in Code comes from a newer library."""

    def __init__(self, message: str, code: int = Code.INTERNAL) -> None:
        super().__init__(message)
        self.code = code


def encode(value: str | os.PathLike[str] | None) -> bytes | None:
    data = None if value is None else os.fspath(value).encode(errors="surrogateescape")
    if data and b"\0" in data:
        raise ValueError(f"{value!r} holds a zero byte")
    return data


def decode(data: bytes) -> str:
    return data.decode(errors="replace")


def choose(name: str, value: str, choices: tuple[str, ...]) -> int:
    """The number of a C enum whose members are `choices`."""
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; it must be one of {', '.join(choices)}")
    return choices.index(value)


class Struct(ctypes.Structure):
    """Knows its size, takes str for text, and refuses what C would silently cut short."""

    def __init__(self, **values: Any) -> None:
        super().__init__()
        if hasattr(self, "struct_size"):
            self.struct_size = ctypes.sizeof(self)
        self.update(values)

    def update(self, values: dict[str, Any]) -> None:
        kinds = {field[0]: field[1] for field in self._fields_}
        for name, value in values.items():
            try:
                setattr(self, name, encode(value) if kinds[name] is text else value)
            except TypeError as error:
                raise TypeError(f"{name}: {error}") from None
            if kinds[name] in (integer, size, uint64) and getattr(self, name) != value:
                raise ValueError(f"{name} cannot be {value}")


def struct(name: str, /, **fields: Any) -> type[Struct]:
    return type(f"lamna_{name}", (Struct,), {"_fields_": list(fields.items())})


# fmt: off
error = struct("error", code=integer, message=ctypes.c_char * 512)
device_info = struct("device_info", present=flag, uri=text, text=text)
progress = struct("progress", phase=integer, done=uint64, total=uint64, item=text)

on_device = CFUNCTYPE(None, pointer, POINTER(device_info))
on_notice = CFUNCTYPE(None, pointer, text)
on_progress = CFUNCTYPE(None, pointer, POINTER(progress))
on_cancelled = CFUNCTYPE(flag, pointer)
on_piece = CFUNCTYPE(None, pointer, pointer, size)

callbacks = struct(
    "callbacks", struct_size=size, progress=on_progress, cancelled=on_cancelled, context=pointer)
session_options = struct(
    "session_options", struct_size=size, device=text, precision=integer, dump=text,
    skip_passes=text, profile=flag, notice=on_notice, context=pointer, most_plans=size,
    memory_limit=size, ondemand=flag, target=text)
model_options = struct(
    "model_options", struct_size=size, callbacks=POINTER(callbacks), vae=text, ema=flag)
bitmap = struct("bitmap", width=integer, height=integer, channels=integer, pixels=pointer)
lora = struct("lora", path=text, unet_weight=double, text_weight=double)
margins = struct("margins", left=integer, top=integer, right=integer, bottom=integer)
control = struct(
    "control", struct_size=size, model=text, image=POINTER(bitmap), weight=double, start=double,
    end=double, mode=integer, hint=integer, low=double, high=double)
request = struct(
    "request", struct_size=size, prompt=text, negative_prompt=text, width=integer, height=integer,
    steps=integer, batch_size=integer, guidance=double, seed=uint64, scheduler=text,
    prediction=text, guidance_rescale=double, clip_skip=integer, noise=integer,
    variation_strength=double, variation_seed=uint64, embeddings=text, loras=POINTER(lora),
    lora_count=size, lora_folder=text, init=POINTER(bitmap), strength=double, resample=integer,
    mask=POINTER(bitmap), mask_blur=double, area=integer, mask_padding=integer, outpaint=margins,
    controls=POINTER(control), control_count=size, hires_scale=double, hires_strength=double,
    hires_steps=integer, hires_upscaler=text, refiner=text, refiner_start=double,
    noise_level=integer, script=text, script_options=text)
picture = struct(
    "picture", width=integer, height=integer, pixels=pointer, seed=uint64, variation_seed=uint64)
chat_options = struct(
    "chat_options", struct_size=size, callbacks=POINTER(callbacks), quant=integer,
    chat_template=text, context=integer, endless=flag, sinks=integer, window=integer)
message = struct("message", role=integer, text=text)
chat_request = struct(
    "chat_request", struct_size=size, messages=POINTER(message), message_count=size, prompt=text,
    max_tokens=integer, temperature=double, top_k=integer, top_p=double, min_p=double,
    repetition_penalty=double, presence_penalty=double, frequency_penalty=double, seed=uint64,
    stops=POINTER(text), stop_count=size, stream=on_piece, context=pointer)
# fmt: on

# The result, and then the parameters.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "lamna_version": (text,),
    "lamna_devices": (None, on_device, pointer),
    "lamna_phase_name": (text, integer),
    "lamna_precision_parse": (flag, text, pointer, pointer),
    "lamna_session_open": (flag, pointer, pointer, pointer),
    "lamna_session_close": (None, pointer),
    "lamna_session_device": (POINTER(device_info), pointer),
    "lamna_model_open": (flag, pointer, text, pointer, pointer, pointer),
    "lamna_model_close": (None, pointer),
    "lamna_model_defaults": (None, pointer, pointer),
    "lamna_image_decode": (flag, pointer, size, integer, pointer, pointer),
    "lamna_image_free": (None, pointer),
    "lamna_generate": (flag, pointer, pointer, pointer, pointer, pointer),
    "lamna_result_count": (size, pointer),
    "lamna_result_picture": (POINTER(picture), pointer, size),
    "lamna_result_free": (None, pointer),
    "lamna_chat_open": (flag, pointer, text, pointer, pointer, pointer),
    "lamna_chat_close": (None, pointer),
    "lamna_chat_defaults": (None, pointer, pointer),
    "lamna_chat_reply": (flag, pointer, pointer, pointer, pointer, pointer),
    "lamna_reply_free": (None, pointer),
}


@functools.cache
def library() -> ctypes.CDLL:
    """$LAMNA_LIBRARY, or the one that was built with this package."""
    bundled = Path(__file__).parent / "lib" / "liblamna.so"
    loaded = ctypes.CDLL(os.environ.get("LAMNA_LIBRARY") or str(bundled))
    for name, (result, *parameters) in SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, parameters
    return loaded


def call(name: str, *arguments: Any) -> None:
    """Calls a function whose last parameter is a lamna_error."""
    report = error()
    if not getattr(library(), name)(*arguments, ctypes.byref(report)):
        raise Error(decode(report.message), report.code)
