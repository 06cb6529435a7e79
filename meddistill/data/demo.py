"""The demo set: seeded, synthetic tissue with a planted lesion. It supports no claim about accuracy."""

import csv
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from meddistill.files import replacing

SIDE = 64
PATIENTS = 90
IMAGES_A_PATIENT = 6
CLASSES = ("healthy", "cyst", "nodule")
STAINS = {"north": (226, 168, 204), "south": (204, 158, 214)}
NUCLEUS = (96, 58, 138)


def draw_set(folder: Path, patients: int = PATIENTS) -> Path:
    """Write the images and return their label table, which also gives each lesion's centre and radius."""
    rows = []
    for patient in range(patients):
        random = np.random.default_rng(patient)
        label, site = CLASSES[patient % 3], list(STAINS)[patient % 2]
        stain = np.array(STAINS[site]) + random.normal(0, 8, 3)
        for number in range(IMAGES_A_PATIENT):
            image, lesion = _draw(random, label, stain)
            path = Path(label, f"p{patient:03}_{number}.png")
            (folder / label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / path)
            rows.append([path.as_posix(), label, f"p{patient:03}", site, *lesion])
    table = folder / "labels.csv"
    with replacing(table) as scratch, scratch.open("w", newline="") as file:
        csv.writer(file).writerows([["path", "label", "group", "domain", "x", "y", "radius"], *rows])
    return table


def _draw(random: np.random.Generator, label: str, stain: np.ndarray) -> tuple[np.ndarray, list[int]]:
    fibres = cv2.GaussianBlur(random.normal(0, 90, (SIDE, SIDE)), (0, 0), 2)
    image = (stain + fibres[..., None]).astype(np.float32)
    for x, y in random.integers(0, SIDE, (22, 2)).tolist():
        cv2.circle(image, (x, y), 1, NUCLEUS, -1)
    x, y, radius = random.integers((16, 16, 6), (SIDE - 16, SIDE - 16, 10)).tolist()
    if label == "cyst":
        cv2.circle(image, (x, y), radius, (244, 236, 244), -1)
        cv2.circle(image, (x, y), radius, NUCLEUS, 1)
    elif label == "nodule":
        for dx, dy in random.normal(0, radius / 2.2, (4 * radius, 2)).astype(int).tolist():
            cv2.circle(image, (x + dx, y + dy), 1, NUCLEUS, -1)
    image = cv2.GaussianBlur(image, (0, 0), 0.7) + random.normal(0, 5, image.shape)
    return image.clip(0, 255).astype(np.uint8), [] if label == "healthy" else [x, y, radius]
