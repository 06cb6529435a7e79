"""Augmentation. A view's geometry follows from its number alone, so a bank needs to store no pixels."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from meddistill.config.training import Augment
from meddistill.data.dataset import Dataset
from meddistill.training.geometry import Geometry, draw, moves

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


class Views:
    def __init__(self, data: Dataset, settings: Augment, seed: int) -> None:
        given = {key: value for key, value in settings if value not in (None, "auto")}
        self._settings = chosen = Augment(**_suited_to(data) | given)
        self.store, self._strength, self._coloured = data.store, chosen.colour or 0, data.coloured
        self._offsets = [int(key[:12], 16) for key in data.rows["key"]]
        self._seed = seed
        self._moves: dict[str, list[Any]] = {"unmoved": []}
        self._interpolation = cv2.INTER_LINEAR if chosen.rotate_deg or chosen.scale else cv2.INTER_NEAREST
        self._drawn: dict[tuple[str, int], Geometry] = {}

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

    def _geometry(self, row: int, view: int) -> Geometry:
        kind = "unmoved" if view == UNMOVED else "window" if view % WHOLE_EVERY else "whole"
        number = (self._offsets[row] + view) % GEOMETRIES
        if (kind, number) not in self._drawn:
            if kind not in self._moves:
                self._moves[kind] = moves(self._settings, self.store.size, windowed=kind == "window")
            self._drawn[kind, number] = draw(self._moves[kind], self.store.size, self._seed * GEOMETRIES + number)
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
    # Grey images are mostly radiology, where left and right can be the very thing to tell apart.
    flips = "all" if data.coloured else "none"
    # Strong views stand in for missing labels. With enough labels they only cost time.
    if data.scarce:
        return {"flips": flips, "rotate_deg": 45 if data.coloured else 15, "scale": 0.2, "colour": 0.5}
    return {"flips": flips, "rotate_deg": 0, "scale": 0, "colour": 0.2}
