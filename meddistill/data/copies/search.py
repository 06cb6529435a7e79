"""Choose a few pairs per image that are worth comparing, and link those that are copies."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from meddistill.data.copies.compare import is_same, overlaps
from meddistill.data.copies.features import DIMENSIONS, KEYPOINTS, MIRROR, unpack
from meddistill.data.copies.neighbours import Neighbours

OUTLINE_NEIGHBOURS = 6
OUTLINE_DISTANCE = 40**2  # squared, between outlines of length 127
KEYPOINT_NEIGHBOURS = 16
CANDIDATES = 12
MAX_FAILURES = 4  # an image's candidates are tried, best first, until this many were no copy
HAND = 26  # a descriptor coefficient that a mirror negates and that is seldom near zero
BATCH = 256  # images


class Link(NamedTuple):
    """Two copies, by index. `same` if both are one whole picture, not a crop or a free rotation of it."""

    first: int
    second: int
    same: bool


def find_copies(
    signatures: Sequence[bytes],
    settled: int = 0,
    links: Iterable[Link] = (),
    progress: Callable[[int, int], None] | None = None,
) -> list[Link]:
    """Return links whose components are the sets of copies; the `same` links alone span the same pictures.

    The first `settled` signatures were searched before and gave `links`, which the result includes. They
    are read and indexed again, but only the newer ones are looked up. `progress` counts those newer ones.
    """
    found = list(links)
    total = len(signatures)
    if settled >= total:
        return found
    pictures = DisjointSet(range(total))
    for link in found:
        if link.same:
            pictures.merge(link.first, link.second)
    found += _same_links(signatures, settled, pictures)

    groups = DisjointSet(range(total))
    for link in found:
        groups.merge(link.first, link.second)
    images = [image for image in _one_of_each(pictures, range(total)) if unpack(signatures[image])["count"]]
    for image, candidates in _candidates(signatures, settled, images):
        record, failures = unpack(signatures[image]), 0
        for other in candidates:
            if failures == MAX_FAILURES or groups.connected(image, other):
                continue
            if overlaps(record, unpack(signatures[other])):
                groups.merge(image, other)
                found.append(Link(min(image, other), max(image, other), False))
            else:
                failures += 1
        if progress:
            progress(image - settled, total - settled)
    if progress:
        progress(total - settled, total - settled)
    return found


def _one_of_each(sets: DisjointSet, images: Iterable[int]) -> list[int]:
    """The earliest of `images` in each set."""
    earliest: dict[int, int] = {}
    for image in images:
        earliest.setdefault(sets[image], image)
    return list(earliest.values())


def _same_links(signatures: Sequence[bytes], settled: int, pictures: DisjointSet) -> Iterator[Link]:
    """Link, and merge in `pictures`, the images that are one whole picture."""
    outlines = np.zeros((len(signatures), DIMENSIONS), np.int8)
    seen: dict[bytes, int] = {}
    for image in range(len(signatures)):
        packed = signatures[image]
        record = unpack(packed)
        if record["resolution"]:
            outlines[image] = record["outline"]
            twin = seen.setdefault(hashlib.sha256(packed).digest(), image)
            if pictures.merge(twin, image):
                yield Link(twin, image, True)

    images = _one_of_each(pictures, seen.values())
    refused: set[tuple[int, int]] = set()
    # Many copies of a picture hide all other neighbours, so the search repeats with one image for each.
    while new := [image for image in images if image >= settled]:
        index = Neighbours(outlines[images], len(images))
        index.add(outlines[images], np.array(images))
        distances, others = index.search(outlines[new], OUTLINE_NEIGHBOURS)
        before = pictures.n_subsets
        for query, rank in np.argwhere(distances < OUTLINE_DISTANCE):
            first, second = sorted((new[query], int(others[query, rank])))
            if pictures.connected(first, second) or (first, second) in refused:
                continue
            if is_same(unpack(signatures[first]), unpack(signatures[second])):
                pictures.merge(first, second)
                yield Link(first, second, True)
            else:
                refused.add((first, second))
        if pictures.n_subsets == before:
            break
        images = _one_of_each(pictures, images)


def _candidates(signatures: Sequence[bytes], settled: int, images: list[int]) -> Iterator[tuple[int, list[int]]]:
    """For each new one of `images`, the others that share most keypoints with it, best first."""
    new = [image for image in images if image >= settled]
    if not new:
        return
    sample, _ = _keys(signatures, images[:: len(images) // BATCH + 1])
    index = Neighbours(sample, len(images) * KEYPOINTS)
    for start in range(0, len(images), BATCH):
        index.add(*_keys(signatures, images[start : start + BATCH]))
    for start in range(0, len(new), BATCH):
        batch = new[start : start + BATCH]
        keys, owners = _keys(signatures, batch)
        distances, others = index.search(keys, KEYPOINT_NEIGHBOURS)
        distances = np.sqrt(np.where(others < 0, 0, distances))
        # A match counts by its lead over the last neighbour, so text that many images share gets no votes.
        votes = (distances.max(1, keepdims=True) - distances) ** 2
        for image in batch:
            rows = slice(*np.searchsorted(owners, (image, image + 1)))
            voted, slots = np.unique(others[rows].ravel(), return_inverse=True)
            ranked = voted[np.argsort(-np.bincount(slots, votes[rows].ravel()), kind="stable")]
            yield image, ranked[(ranked != image) & (ranked >= 0)][:CANDIDATES].tolist()


def _keys(signatures: Sequence[bytes], images: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """All descriptors of `images` (K x DIMENSIONS), mirrored to one handedness, and the image of each (K)."""
    records = [unpack(signatures[image]) for image in images]
    keys = np.concatenate([record["descriptors"][: record["count"]] for record in records])
    owners = np.repeat(images, [record["count"] for record in records])
    return np.where(keys[:, [HAND]] < 0, keys * MIRROR, keys), owners
