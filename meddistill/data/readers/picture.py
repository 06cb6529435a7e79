"""PNG, JPEG, TIFF, BMP and WebP."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError

from meddistill.config.data import Intensity
from meddistill.data.readers.slices import Slices, Unreadable, check_size, percentile_range, window

SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".webp"}
CODECS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
PHOTOMETRIC_TAG, WHITE_IS_ZERO = 262, 0


def claims(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def read(path: Path, intensity: Intensity) -> Slices:
    try:
        image = Image.open(path, formats=CODECS)
    except UnidentifiedImageError as error:
        raise Unreadable("not a PNG, JPEG, TIFF, BMP, WebP, DICOM or NIfTI image") from error
    except Image.DecompressionBombError as error:
        raise Unreadable("it is far past the pixel limit: tile or shrink it") from error
    with image:
        kind, size = f"{image.format} {image.mode}", image.size
        count = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
        check_size(count, image.height, image.width)
        if image.mode in ("RGB", "RGBA") and any(";16" in str(tile.args) for tile in image.tile):
            pixels = _deep_colour(path)
        elif count == 1:
            pixels = _page(image)[None]
        else:  # Pages of another size are previews or pyramid levels, not slices.
            pixels = np.stack([_page(page) for page in ImageSequence.Iterator(image) if page.size == size])
        if pixels.dtype != np.uint8:
            pixels = window(pixels, *percentile_range(pixels, intensity.percentiles))
            if getattr(image, "tag_v2", {}).get(PHOTOMETRIC_TAG) == WHITE_IS_ZERO:
                pixels = 255 - pixels
    return Slices(pixels, kind)


def _page(image: Image.Image) -> np.ndarray:
    page = ImageOps.exif_transpose(image)
    if page.mode.startswith(("I", "F")):
        return np.asarray(page)
    if page.has_transparency_data:
        page = Image.alpha_composite(Image.new("RGBA", page.size, "black"), page.convert("RGBA"))
    return np.asarray(page if page.mode in ("L", "RGB") else page.convert("RGB"))


def _deep_colour(path: Path) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour, which leaves 12-bit data 16 levels."""
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
    if pixels is None:
        raise Unreadable("its 16-bit pixels are damaged")
    return pixels[None]
