"""The copy finder links every kind of copy, and nothing that only looks alike."""

import io
from collections.abc import Callable, Iterable
from pathlib import Path

import cv2
import faiss
import numpy as np
import pytest
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet

from meddistill.data.copies import Link, find_copies, search, signature

LUNG_CT = Path(__file__).parents[3] / "shared" / "data" / "lung-ct"
Change = Callable[[np.ndarray], np.ndarray]


def tissue(seed: int, side: int = 160, grey: bool = False) -> np.ndarray:
    """Random blobs of several sizes, side x side x 3."""
    rng = np.random.default_rng(seed)
    layers = [rng.normal(size=(cells, cells, 3)) for cells in (6, 16, 40)]
    field = np.sum([cv2.resize(layer, (side, side), interpolation=cv2.INTER_CUBIC) for layer in layers], 0)
    return np.asarray(np.clip(128 + 30 * (field[..., [0, 0, 0]] if grey else field), 0, 255), np.uint8)


def jpeg(pixels: np.ndarray, quality: int = 75) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def resized(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).resize((width, height)))


def framed(pixels: np.ndarray, side: int) -> np.ndarray:
    """A dim scan on a screen whose border and text are always the same."""
    screen = np.zeros((224, 224, 3), np.uint8)
    start = (224 - side) // 2
    screen[start : start + side, start : start + side] = resized(pixels, side, side) // 2
    cv2.rectangle(screen, (3, 3), (220, 220), (255, 255, 255), 3)
    for y in (22, 38, 54, 180, 196, 212):
        cv2.putText(screen, f"GENERAL {y} kV L 4.5 MHz", (8, y), 0, 0.5, (255, 255, 255))
    return screen


def find(images: Iterable[np.ndarray]) -> list[Link]:
    return find_copies([signature(pixels) for pixels in images])


def components(links: Iterable[Link]) -> list[list[int]]:
    sets = DisjointSet()
    for first, second, _ in links:
        sets.add(first)
        sets.add(second)
        sets.merge(first, second)
    return sorted(sorted(subset) for subset in sets.subsets())


WHOLE: dict[str, Change] = {
    "identical": lambda pixels: pixels,
    "jpeg": jpeg,
    "flipped": np.fliplr,
    "turned": lambda pixels: jpeg(np.rot90(pixels)),
    "enlarged": lambda pixels: resized(pixels, 500, 400),
}
PARTIAL: dict[str, Change] = {
    "rotated": lambda pixels: np.asarray(Image.fromarray(pixels).rotate(37, Image.Resampling.BILINEAR)),
    "padded": lambda pixels: np.pad(pixels, ((30, 30), (0, 0), (0, 0))),
    "corner": lambda pixels: pixels[:80, 80:],
    "stretched crop": lambda pixels: resized(pixels[20:120, 30:150], 160, 160),
    "flipped crop": lambda pixels: jpeg(pixels[10:130, 140:20:-1]),
}


@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize("name", [*WHOLE, *PARTIAL])
def test_a_copy_links_to_its_source_only(name: str, grey: bool) -> None:
    images = [tissue(seed, grey=grey) for seed in range(6)]
    assert find([*images, (WHOLE | PARTIAL)[name](images[2])]) == [Link(2, 6, name in WHOLE)]


@pytest.mark.parametrize("name", WHOLE)
def test_small_copies_are_the_same_picture(name: str) -> None:
    images = [resized(tissue(seed, grey=True), 28, 28) for seed in range(20)]
    assert find([*images, WHOLE[name](images[2])]) == [Link(2, 20, True)]


def test_blank_images_never_link() -> None:
    black = np.zeros((64, 64, 3), np.uint8)
    speck = black.copy()
    speck[9, 9] = 255
    noise = np.random.default_rng(0).integers(100, 103, black.shape, np.uint8)
    assert find([black, black + 255, speck, noise] * 2) == []
    assert find([]) == []


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (1, 700), (700, 3), (1500, 2000)])
def test_any_shape_is_accepted(shape: tuple[int, int]) -> None:
    signatures = [signature(resized(tissue(seed), *shape)) for seed in (0, 1)]
    assert len(signatures[0]) <= 16_000
    assert find_copies(signatures) == []


@pytest.mark.parametrize("side", [90, 150, 224])
def test_a_shared_frame_is_no_copy(side: int) -> None:
    images = [framed(tissue(seed, grey=True), side) for seed in range(12)]
    assert find([*images, jpeg(images[0], 90)]) == [Link(0, 12, True)]


def test_neighbouring_slices_are_not_the_same_picture() -> None:
    slices = [cv2.addWeighted(tissue(0), 1 - depth, tissue(1), depth, 0) for depth in (0.3, 0.4, 0.5)]
    assert not any(link.same for link in find(slices))


def test_adjacent_fields_are_no_copies() -> None:
    slide = tissue(0, 240)
    assert find([slide[:160, :160], slide[80:, 80:]]) == []


def test_same_links_alone_span_a_crowd_of_copies() -> None:
    source = tissue(0)
    signatures = [signature(jpeg(source, quality)) for quality in range(60, 100)] * 50
    links = find_copies([signature(source[:120, :120]), *signatures])
    assert components(link for link in links if link.same) == [list(range(1, 2001))]
    assert components(links) == [list(range(2001))]


@pytest.fixture(scope="module")
def mixed() -> list[bytes]:
    """Thirty pictures, then a copy of each of the first ten."""
    images = [tissue(seed) for seed in range(30)]
    copies = [change(pixels) for change, pixels in zip((WHOLE | PARTIAL).values(), images, strict=False)]
    return [signature(pixels) for pixels in images + copies]


def test_a_resumed_search_compares_only_new_images(mixed: list[bytes], monkeypatch: pytest.MonkeyPatch) -> None:
    earlier = find_copies(mixed[:37])
    compared: list[set[bytes]] = []

    def recording(compare: Callable[[np.void, np.void], bool]) -> Callable[[np.void, np.void], bool]:
        def record(first: np.void, second: np.void) -> bool:
            compared.append({first.tobytes(), second.tobytes()})
            return compare(first, second)

        return record

    for name in ("is_same", "overlaps"):
        monkeypatch.setattr(search, name, recording(getattr(search, name)))
    steps: list[tuple[int, int]] = []
    links = find_copies(mixed, 37, earlier, lambda done, total: steps.append((done, total)))
    assert components(links) == [[image, image + 30] for image in range(10)]
    assert compared and all(pair & set(mixed[37:]) for pair in compared)
    assert steps == sorted(steps) and steps[-1] == (3, 3)
    assert find_copies(mixed, len(mixed), links) == links


def test_links_do_not_depend_on_the_thread_count(mixed: list[bytes]) -> None:
    threads = faiss.omp_get_max_threads()
    try:
        faiss.omp_set_num_threads(1)
        alone = find_copies(mixed)
        faiss.omp_set_num_threads(3)
        assert find_copies(mixed) == alone
    finally:
        faiss.omp_set_num_threads(threads)


@pytest.mark.skipif(not LUNG_CT.is_dir(), reason="the lung-ct images are not in ../shared/data")
def test_one_real_slice_under_two_labels_is_the_same_picture() -> None:
    paths = [next(LUNG_CT.rglob(name)) for name in ("l4.png", "sq2.png")]
    assert find(np.asarray(Image.open(path).convert("RGB")) for path in paths) == [Link(0, 1, True)]
