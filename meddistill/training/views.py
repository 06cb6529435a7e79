"""Augmentation. A view's geometry follows from its number alone, so a bank needs to store no pixels."""

import random
from typing import Any

import albumentations
import cv2
import numpy as np

from meddistill.config.training import Augment
from meddistill.data.dataset import Dataset

# Views 0, 4, 8 and so on show the whole image, as prediction does. The rest show a window, which costs less.
WHOLE_EVERY = 4
JITTER_DRAWS = 12
GREY = np.array([0.299, 0.587, 0.114])


class Views:
    def __init__(self, data: Dataset, settings: Augment, seed: int) -> None:
        chosen = _suited_to(data) | settings.model_dump(exclude_none=True)
        self.store, self._strength, self._coloured = data.store, chosen["colour"], data.coloured
        self._seeds = [(int(key[:12], 16) + seed) << 32 for key in data.rows["key"]]
        side = min(data.store.size, max(32, 8 * round(data.store.size * settings.window / 8)))
        self._whole = _moves(settings, data.coloured, chosen["rotate_deg"], chosen["scale"])
        self._window = [albumentations.RandomCrop(side, side)] * (settings.window < 1) + self._whole
        # One pair of generators for all transforms: Compose would build a new pair for each image and transform.
        self._bits, self._random = np.random.SFC64(), random.Random()
        for move in self._window:
            move.set_random_state(np.random.Generator(self._bits), self._random)

    def render(self, rows: np.ndarray, views: np.ndarray, jitter: np.ndarray | None = None) -> np.ndarray:
        """uint8 N×S×S×3 for views of one kind.

        `jitter` is N×JITTER_DRAWS in −1..1. Only the model in training gets it: a bank sees the plain colours.
        """
        images = [self._view(row, view) for row, view in zip(rows.tolist(), views.tolist(), strict=True)]
        if jitter is None or not self._strength:
            return np.stack(images)
        batch = np.empty((len(images), *images[0].shape), np.uint8)
        for image, matrix, target in zip(images, self._colour_matrices(jitter), batch, strict=True):
            cv2.transform(image, matrix, target)
        return batch

    def _view(self, row: int, view: int) -> np.ndarray:
        self._random.seed(self._seeds[row] + view)
        words = np.frombuffer(self._random.randbytes(32), np.uint64)
        self._bits.state = {"bit_generator": "SFC64", "state": {"state": words}, "has_uint32": 0, "uinteger": 0}
        image = self.store[row]
        for move in self._window if view % WHOLE_EVERY else self._whole:
            image = move(image=image)["image"]
        return image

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
            border_mode=cv2.BORDER_REFLECT_101,
            p=1,
        )
        moves.append(affine)
    return moves
