"""Augmentation. A view's geometry follows from its number alone, so a bank needs to store no pixels."""

import random
from typing import Any, NamedTuple

import albumentations
import cv2
import numpy as np

from meddistill.config.training import Augment
from meddistill.data.dataset import Dataset

# Views 0, 4, 8 and so on show the whole image, as prediction does. The rest show a window, which costs less.
WHOLE_EVERY = 4
UNMOVED = -1
"""The view that is the stored image itself."""
# Images share this many draws of the moves, so that rendering a view is one warp.
GEOMETRIES = 512
JITTER_DRAWS = 12
GREY = np.array([0.299, 0.587, 0.114])


class Rendered(NamedTuple):
    pixels: np.ndarray
    """uint8 N×S×S×3."""
    places: np.ndarray
    """N×2×3: from a point of the view to that point of its image, both as x and y in −1..1."""


class _Geometry(NamedTuple):
    side: int
    to_image: np.ndarray
    """2×3, in pixels."""
    place: np.ndarray


class Views:
    def __init__(self, data: Dataset, settings: Augment, seed: int) -> None:
        chosen = _suited_to(data) | settings.model_dump(exclude_none=True)
        self.store, self._strength, self._coloured = data.store, chosen["colour"], data.coloured
        self._offsets = [int(key[:12], 16) for key in data.rows["key"]]
        self._seed = seed
        side = min(data.store.size, max(32, 8 * round(data.store.size * settings.window / 8)))
        whole = _moves(settings, data.coloured, chosen["rotate_deg"], chosen["scale"])
        window = [albumentations.RandomCrop(side, side), *whole] if settings.window < 1 else whole
        self._moves = {"unmoved": [], "whole": whole, "window": window}
        self._interpolation = cv2.INTER_LINEAR if chosen["rotate_deg"] or chosen["scale"] else cv2.INTER_NEAREST
        self._drawn: dict[tuple[str, int], _Geometry] = {}

    def render(self, rows: np.ndarray, views: np.ndarray, jitter: np.ndarray | None = None) -> Rendered:
        """Views of one kind.

        `jitter` is N×JITTER_DRAWS in −1..1. Only the model in training gets it: a bank sees the plain colours.
        """
        geometries = list(map(self._geometry, rows.tolist(), views.tolist()))
        side, flags = geometries[0].side, self._interpolation | cv2.WARP_INVERSE_MAP
        pixels = np.empty((len(rows), side, side, 3), np.uint8)
        for row, geometry, image in zip(rows, geometries, pixels, strict=True):
            cv2.warpAffine(self.store[row], geometry.to_image, (side, side), image, flags, cv2.BORDER_REFLECT)
        if jitter is not None and self._strength:
            for image, matrix in zip(pixels, self._colour_matrices(jitter), strict=True):
                cv2.transform(image, matrix, image)
        return Rendered(pixels, np.stack([geometry.place for geometry in geometries]))

    def _geometry(self, row: int, view: int) -> _Geometry:
        kind = "unmoved" if view == UNMOVED else "window" if view % WHOLE_EVERY else "whole"
        number = (self._offsets[row] + view) % GEOMETRIES
        if (kind, number) not in self._drawn:
            self._drawn[kind, number] = _draw(self._moves[kind], self.store.size, self._seed * GEOMETRIES + number)
        return self._drawn[kind, number]

    def _colour_matrices(self, jitter: np.ndarray) -> np.ndarray:
        """Brightness, contrast, saturation and tint as one 3×4 matrix an image, at a fraction of ColorJitter's cost."""
        draws = jitter * self._strength
        brightness, contrast, saturation = draws.T[:3, :, None, None]
        mixing = np.eye(3)
        if self._coloured:
            mixing = (1 + saturation) * mixing - saturation * GREY + draws[:, 3:].reshape(-1, 3, 3) / 6
        return np.concatenate([mixing * (1 + contrast / 2), np.repeat(64 * (brightness - contrast), 3, axis=1)], axis=2)


def _suited_to(data: Dataset) -> dict[str, Any]:
    """Strong views stand in for missing labels. With enough labels they only cost time."""
    if data.scarce:
        return {"rotate_deg": 45 if data.coloured else 15, "scale": 0.2, "colour": 0.5}
    return {"rotate_deg": 0, "scale": 0, "colour": 0.2}


def _moves(settings: Augment, coloured: bool, rotate_deg: float, scale: float) -> list[Any]:
    # Grey images are mostly radiology, where left and right can be the very thing to tell apart.
    flips = settings.flips if settings.flips != "auto" else "all" if coloured else "none"
    moves: list[Any] = {
        "none": [],
        "horizontal": [albumentations.HorizontalFlip()],
        "all": [albumentations.D4()],
    }[flips]
    if rotate_deg or settings.shift_px or scale:
        affine = albumentations.Affine(
            scale=(1 - scale, 1 + scale),
            keep_ratio=True,
            translate_px=(-settings.shift_px, settings.shift_px),
            rotate=(-rotate_deg, rotate_deg),
            p=1,
        )
        moves.append(affine)
    return moves


def _draw(moves: list[Any], size: int, seed: int) -> _Geometry:
    """Three corners go through the moves, and so give away their one affine map."""
    corners = np.array([[0, 0], [size - 1, 0], [0, size - 1]], np.float32)
    moved: dict[str, Any] = {"image": np.zeros((size, size), np.uint8), "keypoints": np.pad(corners, ((0, 0), (0, 3)))}
    generators = np.random.default_rng(seed), random.Random(seed)
    for move in moves:
        move.set_random_state(*generators)
        moved = move(**moved)
    side, ends = len(moved["image"]), moved["keypoints"][:, :2].astype(np.float32)
    place = cv2.getAffineTransform((2 * ends + 1) / side - 1, (2 * corners + 1) / size - 1)
    return _Geometry(side, cv2.getAffineTransform(ends, corners), place.astype(np.float32))
