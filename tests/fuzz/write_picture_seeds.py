"""Writes seeds of the picture target with Pillow: the colour types that take paths of their own."""

from pathlib import Path
from typing import Any

from PIL import Image

SEEDS = Path(__file__).parent / "seeds" / "picture"


def main() -> None:
    picture = Image.frombytes("RGBA", (7, 5), bytes(37 * i % 256 for i in range(140)))
    exif = Image.Exif()
    exif[0x0112] = 6  # the orientation
    exif.get_ifd(0x8769)[0x9286] = b"UNICODE\0" + "a fox\nSteps: 2".encode("utf-16-be")
    kinds: dict[str, tuple[str, dict[str, Any]]] = {
        "png-palette": ("P", {}),
        "png-deep": ("I;16", {}),
        "jpeg-cmyk": ("CMYK", {}),
        "jpeg-progressive": ("L", {"progressive": True}),
        "webp-lossless": ("RGBA", {"lossless": True}),
        "webp-animated": ("RGBA", {"save_all": True, "append_images": [picture.rotate(90)]}),
    }
    for name, (mode, options) in kinds.items():
        source = picture.convert("L") if mode == "I;16" else picture
        source.convert(mode).save(SEEDS / name, name.partition("-")[0], exif=exif, **options)


if __name__ == "__main__":
    main()
