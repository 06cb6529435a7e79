"""What is kept of one image: a grey thumbnail and its SIFT keypoints, in a record of fixed size."""

from itertools import product

import cv2
import numpy as np

SIDE = 80  # of the thumbnail, which is square whatever the image's shape
KEYPOINT_SIDE = 96  # keypoints are sought at about this many pixels a side
MAX_ASPECT = 4.0
KEYPOINTS = 128
DIMENSIONS = 64
BLANK_DEVIATION = 2.0  # grey levels; an image that varies less is blank,
BLANK_SPECKS = 0.005  # and so is one that is flat but for this share of its pixels
MIN_KEYPOINT_CONTRAST = 0.01  # a quarter of SIFT's default, since scans are smoother than photographs

RECORD = np.dtype(
    [
        ("resolution", "<u2"),  # the image's shorter side, at most SIDE; 0 for a blank image
        ("count", "<u2"),  # of the keypoints in use, strongest first
        ("outline", "i1", DIMENSIONS),  # the whole picture, unchanged by flips and quarter turns
        ("thumbnail", "u1", (SIDE, SIDE)),
        ("points", "<f2", (KEYPOINTS, 2)),  # x and y in the thumbnail
        ("angles", "u1", KEYPOINTS),  # in 256ths of a turn
        ("descriptors", "i1", (KEYPOINTS, DIMENSIONS)),
    ]
)


def _descriptor_basis() -> tuple[np.ndarray, np.ndarray]:
    """The smoothest waves over SIFT's 4 x 4 x 8 bins (128 x DIMENSIONS), and their signs in a mirror.

    They halve the descriptor without training, and mirroring an image only negates some coefficients.
    """
    row, column, direction = np.indices((4, 4, 8)).reshape(3, -1)
    orders = [order for order in product(range(4), range(4), range(4), (0, 1)) if order[2:] != (0, 1)]
    waves, signs = [], []
    for down, across, harmonic, sine in sorted(orders, key=lambda order: sum(order[:3]))[1 : DIMENSIONS + 1]:
        wave = np.cos((row + 0.5) * down * np.pi / 4) * np.cos((column + 0.5) * across * np.pi / 4)
        wave *= np.cos(direction * harmonic * np.pi / 4 - sine * np.pi / 2)
        waves.append(wave / np.linalg.norm(wave))
        signs.append((-1) ** (down + sine))
    return np.stack(waves, axis=1).astype(np.float32), np.array(signs, np.int8)


_BASIS, MIRROR = _descriptor_basis()


def signature(pixels: np.ndarray) -> bytes:
    """Sum up a uint8 H x W x 3 RGB image of any size for `find_copies`. Thread-safe."""
    grey = cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_RGB2GRAY)
    thumbnail = resize(grey, SIDE, SIDE)
    record = np.zeros((), RECORD)
    specks = np.mean(np.abs(thumbnail - np.median(thumbnail)) > BLANK_DEVIATION)
    if thumbnail.std() < BLANK_DEVIATION or specks < BLANK_SPECKS:
        return record.tobytes()
    record["resolution"] = min(SIDE, *grey.shape)
    record["thumbnail"] = thumbnail
    # A flip changes only the signs of a cosine transform, and a quarter turn also transposes it.
    spectrum = np.abs(cv2.dct(thumbnail.astype(np.float32))[:11, :11])
    spectrum = (spectrum + spectrum.T) * np.add.outer(range(11), range(11))
    record["outline"] = _quantise(spectrum[np.triu_indices(11)][1 : DIMENSIONS + 1])

    stretch = np.clip(grey.shape[1] / grey.shape[0], 1 / MAX_ASPECT, MAX_ASPECT) ** 0.5
    width, height = round(KEYPOINT_SIDE * stretch), round(KEYPOINT_SIDE / stretch)
    small = resize(grey, width, height)
    small = cv2.normalize(small, np.empty_like(small), 0, 255, cv2.NORM_MINMAX)
    # Without precise upscaling, keypoints sit a fraction of a pixel off, which a flip doubles.
    sift = cv2.SIFT.create(3 * KEYPOINTS // 2, contrastThreshold=MIN_KEYPOINT_CONTRAST, enable_precise_upscale=True)
    keypoints, descriptors = sift.detectAndCompute(small, None)
    if keypoints:
        found = np.array([(*point.pt, point.angle, point.response * point.size) for point in keypoints])
        # Large keypoints go first: the fine ones of an enlarged crop have no match in its source.
        best = np.lexsort(found.T)[::-1][:KEYPOINTS]
        record["count"] = count = len(best)
        record["points"][:count] = (found[best, :2] + 0.5) * SIDE / (width, height) - 0.5
        record["angles"][:count] = np.round(found[best, 2] * 256 / 360) % 256
        # `@` would wake the BLAS threads, whose spinning halves the speed of the caller's own threads.
        record["descriptors"][:count] = _quantise(np.einsum("kb,bd->kd", np.sqrt(descriptors[best]), _BASIS))
    return record.tobytes()


def unpack(packed: bytes) -> np.void:
    """View a signature as a RECORD."""
    record: np.void = np.frombuffer(packed, RECORD)[0]
    return record


def resize(grey: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize an H x W image, without aliasing when it shrinks or blocks when it grows."""
    shrunk = (min(width, grey.shape[1]), min(height, grey.shape[0]))
    grey = cv2.resize(grey, shrunk, interpolation=cv2.INTER_AREA)
    return cv2.resize(grey, (width, height), interpolation=cv2.INTER_CUBIC)


def _quantise(vectors: np.ndarray) -> np.ndarray:
    """Scale ... x DIMENSIONS vectors to length 127 and round them, so that all later products are exact."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(np.round(127 * vectors / np.maximum(lengths, 1e-6)), np.int8)
