"""PNG, JPEG, BMP, WebP and plain TIFF, through Pillow."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from meddistill.config.data import ReadingRules
from meddistill.data.readers.reasons import other_content
from meddistill.data.readers.slices import Slices, Unreadable, check_size, percentile_range, window

NAME = "picture"
SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".webp"}
CODECS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")


def claims(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def read(path: Path, rules: ReadingRules) -> Slices:
    with load(path) as image:
        kind = f"{image.format} {image.mode}"
        pixels = (deep_colour(path) if has_deep_colour(image) else page(image))[None]
    if pixels.dtype != np.uint8:
        pixels = window(pixels, *percentile_range(pixels, rules.percentiles))
    return Slices(pixels, kind)


def load(path: Path) -> ImageFile.ImageFile:
    """An open picture within the limits, not yet decoded."""
    try:
        image = Image.open(path, formats=CODECS)
    except UnidentifiedImageError as error:
        raise other_content(path, "not a PNG, JPEG, TIFF, BMP, WebP, DICOM or NIfTI image") from error
    except Image.DecompressionBombError as error:
        raise Unreadable("it is far past the pixel limit: tile or shrink it") from error
    try:
        check_size(1, image.height, image.width)
    except Unreadable:
        image.close()
        raise
    return image


def page(image: Image.Image) -> np.ndarray:
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith(("I", "F")):
        return np.asarray(upright)
    if upright.has_transparency_data:
        upright = Image.alpha_composite(Image.new("RGBA", upright.size, "black"), upright.convert("RGBA"))
    return np.asarray(upright if upright.mode in ("L", "RGB") else upright.convert("RGB"))


def has_deep_colour(image: ImageFile.ImageFile) -> bool:
    return image.mode in ("RGB", "RGBA") and any(";16" in str(tile.args) for tile in image.tile)


def deep_colour(path: Path) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour, which leaves 12-bit data 16 levels."""
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
    if pixels is None:
        raise Unreadable("its 16-bit pixels are damaged")
    return pixels
