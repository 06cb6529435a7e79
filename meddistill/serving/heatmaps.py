"""Colouring Grad-CAM maps."""

import cv2
import numpy as np

OPACITY = 0.65


def enlarge(heat: np.ndarray, side: int) -> np.ndarray:
    """h×w to side×side, with a peak of 1."""
    large = cv2.resize(heat.astype(np.float32), (side, side), interpolation=cv2.INTER_LINEAR)
    return large / max(float(large.max()), 1e-12)


def heat_layer(heat: np.ndarray, side: int) -> np.ndarray:
    """uint8 side×side×4, transparent where the map is cold."""
    levels = (255 * enlarge(heat, side)).astype(np.uint8)
    colours = cv2.applyColorMap(levels, cv2.COLORMAP_TURBO)[..., ::-1]
    return np.dstack([colours, np.minimum(1.5 * levels, 255).astype(np.uint8)])


def overlay(pixels: np.ndarray, layer: np.ndarray) -> np.ndarray:
    share = OPACITY * layer[..., 3:] / 255
    return (share * layer[..., :3] + (1 - share) * pixels).astype(np.uint8)


def beside_heatmap(pixels: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """The image, and to its right the image under its map."""
    return np.hstack([pixels, overlay(pixels, heat_layer(heat, len(pixels)))])
