"""Albumentations' random moves, each draw of them as one affine map."""

import random
from typing import Any, NamedTuple

import cv2
import numpy as np

from meddistill.config.training import Augment


class Geometry(NamedTuple):
    side: int
    to_image: np.ndarray
    """2×3: from a pixel of the view to that of its image."""
    place: np.ndarray
    """The same, with x and y in −1..1."""


def moves(settings: Augment, size: int, windowed: bool) -> list[Any]:
    import albumentations  # Stages that only score or bank maps are spared its import.

    scale, turn, shift = settings.scale or 0, settings.rotate_deg or 0, settings.shift_px
    chosen: list[Any] = []
    if windowed and settings.window < 1:
        side = min(size, max(32, 8 * round(size * settings.window / 8)))
        chosen.append(albumentations.RandomCrop(side, side))
    if settings.flips != "none":
        chosen.append(albumentations.D4() if settings.flips == "all" else albumentations.HorizontalFlip())
    if turn or shift or scale:
        limits = {"scale": (1 - scale, 1 + scale), "translate_px": (-shift, shift), "rotate": (-turn, turn)}
        chosen.append(albumentations.Affine(**limits, keep_ratio=True, p=1))
    return chosen


def draw(moves: list[Any], size: int, seed: int) -> Geometry:
    """Three corners go through the moves, and so give away their one affine map."""
    corners = np.array([[0, 0], [size - 1, 0], [0, size - 1]], np.float32)
    moved: dict[str, Any] = {"image": np.zeros((size, size), np.uint8), "keypoints": np.pad(corners, ((0, 0), (0, 3)))}
    generators = np.random.default_rng(seed), random.Random(seed)
    for move in moves:
        move.set_random_state(*generators)
        moved = move(**moved)
    side, ends = len(moved["image"]), moved["keypoints"][:, :2].astype(np.float32)
    place = cv2.getAffineTransform((2 * ends + 1) / side - 1, (2 * corners + 1) / size - 1)
    return Geometry(side, cv2.getAffineTransform(ends, corners), place.astype(np.float32))
