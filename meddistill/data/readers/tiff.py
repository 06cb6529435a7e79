"""TIFF with any sample type and axes, such as ImageJ's and OME's stacks."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image, TiffImagePlugin

from meddistill.config.data import ReadingRules
from meddistill.data.readers import picture, worker
from meddistill.data.readers.slices import (
    CHANNEL_COLOURS,
    MAX_FILE_PIXELS,
    Slices,
    Unreadable,
    check_size,
    composite,
    percentile_range,
    window,
)

NAME = "TIFF"
STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# tifffile's names for the dialects that describe their axes, and for those of slide scanners.
DESCRIBED = {"shaped", "imagej", "ome", "lsm", "stk", "fluoview"}
SLIDES = {"svs", "ndpi", "scn", "bif", "qpi", "philips"}
# How ImageJ and tifffile say that more images follow the only page.
ONE_PAGE_STACK = re.compile(r'images=|"truncated"')
WHITE_IS_ZERO, PALETTE, YCBCR = 0, 3, 6
JPEG, ASSOCIATED_ALPHA, UNASSOCIATED_ALPHA = 7, 1, 2
PREVIEW_CORRELATION = 0.95
# For each orientation tag: whether to transpose, then the direction of the rows and of the columns.
UPRIGHT = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}


class _Stack(NamedTuple):
    values: np.ndarray
    """N×H×W×C."""
    alpha: np.ndarray | None = None
    negative: bool = False


def claims(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in STARTS


def read(path: Path, rules: ReadingRules) -> Slices:
    if _is_plain(path):
        return picture.read(path, rules)
    stacks, kind = worker.isolated(NAME, _decode, path, rules.percentiles)
    if len({stack.shape[1:] for stack in stacks}) == 1:
        return Slices(np.concatenate(stacks) if len(stacks) > 1 else stacks[0], kind)
    return Slices([page for stack in stacks for page in stack], kind)


def _is_plain(path: Path) -> bool:
    """One 8-bit picture, of which Pillow shows every channel."""
    try:
        with TiffImagePlugin.TiffImageFile(path) as image:
            tags = image.tag_v2
            return (
                not image.is_animated
                and image.info["compression"] != "webp"  # Pillow's wheels lack that codec in TIFF.
                and max(tags.get(TiffImagePlugin.BITSPERSAMPLE, [1])) <= 8
                and set(tags.get(TiffImagePlugin.SAMPLEFORMAT, [1])) == {1}
                and tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1) == len(image.getbands())
                and not ONE_PAGE_STACK.search(str(tags.get(TiffImagePlugin.IMAGEDESCRIPTION)))
            )
    except (SyntaxError, OSError, ValueError):  # Pillow's words for a layout that it doesn't know.
        return False


def _decode(path: Path, percentiles: tuple[float, float]) -> worker.Decoded:
    """uint8 stacks of grey or RGB pages, and the kind of file. Deep pages share one scale."""
    import tifffile

    # Some dialects name further files, which are images of their own here.
    with tifffile.TiffFile(path, _multifile=False, is_mmstack=False, is_ndtiff=False) as file:
        parts = _parts(file)
        if not parts:
            raise Unreadable("the TIFF file is damaged or cut short")
        for part in parts:
            height, width = part.keyframe.imagelength, part.keyframe.imagewidth
            check_size(1, height, width)
        samples = sum(part.size for part in parts)
        if sum(part.size // min(part.keyframe.samplesperpixel, 4) for part in parts) > MAX_FILE_PIXELS:
            raise Unreadable(f"its pages are past the limit of {MAX_FILE_PIXELS:,} pixels: split the file")
        worker.allow(samples)
        stacks = [_stack(part, path) for part in parts]
    deep = [stack.values.ravel() for stack in stacks if stack.values.dtype != np.uint8]
    bounds = percentile_range(np.concatenate(deep) if len(deep) > 1 else deep[0], percentiles) if deep else (0, 255)
    first, *others = _levels(stacks, bounds)
    shown = [first, *(other for other in others if not _is_preview(other, first))]
    colour = "RGB" if shown[0].ndim == 4 else "L"
    return shown, f"{NAME} {stacks[0].values.dtype.name} {colour}".replace("uint8 ", "")


def _parts(file: Any) -> list[Any]:
    """tifffile's series where the file describes its axes, else its pages. Previews and pyramid levels are left out."""
    if file.flags & SLIDES:
        return file.series[:1]
    pages = [page.aspage() for page in file.pages]
    if pages and _has_next(file, pages[-1]):
        raise Unreadable("the TIFF file is damaged or cut short: its last pages are missing")
    pages = [page for page in pages if not page.is_reduced and not page.is_mask] or pages[:1]
    if file.flags & DESCRIBED:
        series = [one for one in file.series if not one.keyframe.is_reduced]
        # Editors leave a description that no longer fits the pages.
        fits = sum(one.size for one in series) >= sum(page.size for page in pages)
        if fits and all(one.kind != "generic" and (one.dataoffset or None not in one.pages) for one in series):
            return series
    return pages


def _has_next(file: Any, page: Any) -> bool:
    """Whether the chain of pages goes on. tifffile only logs a link that leads nowhere."""
    file.filehandle.seek(file.pages.next_page_offset)
    return any(file.filehandle.read(file.tiff.offsetsize)) and not page.is_lsm


def _stack(part: Any, path: Path) -> _Stack:
    """The values of one series or page, upright."""
    page = part.keyframe
    if page.photometric > PALETTE and (page.photometric, page.compression) != (YCBCR, JPEG):
        return _Stack(np.stack([_converted(path, one.index) for one in getattr(part, "pages", None) or [part]]))
    values = _channels_last(part.asarray(maxworkers=1), part.axes)
    transpose, down, across = UPRIGHT.get(page.tags.valueof("Orientation", 1), (0, 1, 1))
    values = (values.swapaxes(1, 2) if transpose else values)[:, ::down, ::across]
    if values.dtype.kind == "c":
        values = np.abs(values)
    if page.photometric == PALETTE and values.shape[-1] == 1:
        colours = page.colormap.T
        colours = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
        return _Stack(colours.take(values[..., 0], axis=0))
    if page.bitspersample in (1, 2, 4):
        values = values.astype(np.uint8) * np.uint8(255 // (2**page.bitspersample - 1))
    alpha = None
    if page.extrasamples in ((ASSOCIATED_ALPHA,), (UNASSOCIATED_ALPHA,)):
        values, alpha = values[..., :-1], values[..., -1:] if page.extrasamples[0] == UNASSOCIATED_ALPHA else None
    return _Stack(values, alpha, page.photometric == WHITE_IS_ZERO)


def _channels_last(values: np.ndarray, axes: str) -> np.ndarray:
    """Channels (C) and samples (S) make up a pixel. Every other axis, such as depth or time, gives slices."""
    if axes == "QYX" and values.shape[2] <= len(CHANNEL_COLOURS) < min(values.shape[:2]):
        axes = "YXC"  # An H×W×C array that was saved without its axes.
    within = [axes.index(axis) for axis in "YXCS" if axis in axes]
    values = np.moveaxis(values, within, range(-len(within), 0))
    height, width, *channels = values.shape[-len(within) :]
    return values.reshape(-1, height, width, math.prod(channels))


def _converted(path: Path, index: int) -> np.ndarray:
    """A page in another colour space, such as CMYK, as RGB."""
    with Image.open(path, formats=["TIFF"]) as image:
        image.seek(index)
        return np.atleast_3d(picture.page(image))


def _levels(stacks: list[_Stack], bounds: tuple[float, float]) -> Iterator[np.ndarray]:
    for values, alpha, negative in stacks:
        levels = values if values.dtype == np.uint8 else window(values, *bounds)
        levels = 255 - levels if negative else levels
        if alpha is not None and alpha.any():
            opaque = 255 if alpha.dtype == np.uint8 else alpha.max()
            levels = (levels * (alpha.astype(np.float32) / opaque)).round().astype(np.uint8)
        yield composite(levels)


def _is_preview(stack: np.ndarray, first: np.ndarray) -> bool:
    """Whether this is the first page again, but smaller. Not every writer marks its previews."""
    if len(stack) > 1 or stack.shape[1] >= first.shape[1] or stack.shape[2] >= first.shape[2]:
        return False
    small = [cv2.resize(pages[0], (16, 16), interpolation=cv2.INTER_AREA) for pages in (stack, first)]
    return bool(np.corrcoef([np.atleast_3d(one).mean(axis=2).ravel() for one in small])[0, 1] > PREVIEW_CORRELATION)
