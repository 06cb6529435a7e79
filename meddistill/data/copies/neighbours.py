"""Approximate nearest neighbours at a bounded cost per query, however crowded the vectors are."""

import faiss
import numpy as np

from meddistill.data.copies.features import DIMENSIONS

CELLS_VISITED = 32
VECTORS_VISITED = 600

# The leading dimensions vary most, so they are dealt out to both halves of the index.
_DEALT = np.r_[0:DIMENSIONS:2, 1:DIMENSIONS:2]


class Neighbours:
    """An inverted multi-index for about `size` int8 vectors like those of `sample` (S x DIMENSIONS, S >= 1).

    Vectors and centres are whole numbers, so distances are exact and no result depends on the thread count.
    """

    def __init__(self, sample: np.ndarray, size: int) -> None:
        bits = int(np.clip(np.log2(size) / 2 - 2, 1, 9))  # 4**bits cells, of some tens of vectors each
        sample = sample[np.random.default_rng(0).integers(len(sample), size=32 << bits)][:, _DEALT]
        centres = [_centres(half, 1 << bits) for half in np.hsplit(sample.astype(np.float32), 2)]
        self._cells = faiss.MultiIndexQuantizer(DIMENSIONS, 2, bits)
        faiss.copy_array_to_vector(np.ravel(centres), self._cells.pq.centroids)
        self._cells.is_trained, self._cells.ntotal = True, 4**bits
        self._index = faiss.IndexIVFScalarQuantizer(
            self._cells,
            DIMENSIONS,
            4**bits,
            faiss.ScalarQuantizer.QT_8bit_direct_signed,
            faiss.METRIC_L2,
            False,
        )
        self._index.is_trained = True
        self._index.nprobe, self._index.max_codes = CELLS_VISITED, VECTORS_VISITED

    def add(self, vectors: np.ndarray, labels: np.ndarray) -> None:
        """Index N x DIMENSIONS vectors under N integer labels."""
        self._index.add_with_ids(vectors[:, _DEALT], labels)

    def search(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Squared distances and labels (both Q x count, nearest first); -1 where too few were found."""
        distances, labels = self._index.search(queries[:, _DEALT], count)
        return distances, labels


def _centres(sample: np.ndarray, count: int) -> np.ndarray:
    """A few rounds of k-means with rounded centres: S x D to count x D."""
    centres = sample[:count].copy()
    for _ in range(5):
        nearest = np.argmax(sample @ centres.T - (centres**2).sum(1) / 2, axis=1)
        sums = np.zeros_like(centres)
        np.add.at(sums, nearest, sample)
        sizes = np.bincount(nearest, minlength=count)
        centres[sizes > 0] = np.round(sums[sizes > 0] / sizes[sizes > 0, None])
    return centres
