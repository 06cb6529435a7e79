"""Augmentation. A view's geometry follows from its number alone, so a bank needs to store no pixels."""

from typing import Any

import albumentations
import cv2
import numpy as np

from meddistill.config.training import Augment
from meddistill.data.dataset import Dataset

# View 0, 4, 8 and so on show the whole image, as prediction does. The rest show a window, which costs less.
WHOLE_EVERY = 4
GREY = np.array([0.299, 0.587, 0.114])


class _ColourJitter(albumentations.ImageOnlyTransform):
    """Brightness, contrast, saturation and tint as one matrix: a tenth of ColorJitter's cost."""

    def __init__(self, strength: float, coloured: bool) -> None:
        super().__init__(p=1)
        self.strength, self.coloured = strength, coloured

    def get_params(self) -> dict[str, Any]:
        brightness, contrast, saturation, *tint = self.random_generator.uniform(-1, 1, 12) * self.strength
        matrix = np.eye(3)
        if self.coloured:
            mixing = np.reshape(tint, (3, 3)) / 6
            matrix = (1 + saturation) * matrix - saturation * GREY + mixing
        offset = np.full((3, 1), 128 * (brightness / 2 - contrast / 2))
        return {"matrix": np.hstack([matrix * (1 + contrast / 2), offset])}

    def apply(self, img: np.ndarray, matrix: np.ndarray, **params: Any) -> np.ndarray:
        return cv2.transform(img, matrix)


class Views:
    def __init__(self, data: Dataset, settings: Augment, seed: int) -> None:
        self.store = data.store
        self._seeds = [(int(key[:12], 16) + seed) << 32 for key in data.rows["key"]]
        side = min(data.store.size, max(32, 8 * round(data.store.size * settings.window / 8)))
        moves = _moves(settings, data.coloured)
        window = [albumentations.RandomCrop(side, side)] if settings.window < 1 else []
        self._whole = albumentations.Compose(moves)
        self._window = albumentations.Compose(window + moves)
        self._colour = _ColourJitter(settings.colour, data.coloured) if settings.colour else None

    def render(self, rows: np.ndarray, views: np.ndarray, colour_seed: int | None = None) -> np.ndarray:
        """uint8 N×S×S×3 for views of one kind. Only the model in training gets colour jitter; a bank does not."""
        images = []
        if self._colour and colour_seed is not None:
            self._colour.set_random_seed(colour_seed)
        for row, view in zip(rows.tolist(), views.tolist(), strict=True):
            geometry = self._window if view % WHOLE_EVERY else self._whole
            geometry.set_random_seed(self._seeds[row] + view)
            image = geometry(image=self.store[row])["image"]
            if self._colour and colour_seed is not None:
                image = self._colour(image=image)["image"]
            images.append(image)
        return np.stack(images)


def _moves(settings: Augment, coloured: bool) -> list[Any]:
    # Grey images are mostly radiology, where left and right can be the very thing to tell apart.
    flips = settings.flips if settings.flips != "auto" else "all" if coloured else "none"
    moves: list[Any] = {
        "none": [],
        "horizontal": [albumentations.HorizontalFlip()],
        "all": [albumentations.D4()],
    }[flips]
    if settings.rotate_deg or settings.shift_px or settings.scale:
        affine = albumentations.Affine(
            scale=(1 - settings.scale, 1 + settings.scale),
            keep_ratio=True,
            translate_px=(-settings.shift_px, settings.shift_px),
            rotate=(-settings.rotate_deg, settings.rotate_deg),
            border_mode=cv2.BORDER_REFLECT_101,
            p=1,
        )
        moves.append(affine)
    return moves
