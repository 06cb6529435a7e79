"""Approximate nearest neighbours at a bounded cost per query, however crowded the vectors are."""

import faiss
import numpy as np

from meddistill.data.copies.features import DIMENSIONS

CELLS_VISITED = 32
VECTORS_VISITED = 1000
BATCH = 16384


class Neighbours:
    """An inverted multi-index over N x DIMENSIONS int8 vectors, N >= 1.

    Vectors and centres are whole numbers, so distances are exact and no result depends on the thread count.
    """

    def __init__(self, vectors: np.ndarray) -> None:
        bits = int(np.clip(np.log2(len(vectors)) / 2 - 2, 1, 9))
        sample = vectors[np.random.default_rng(0).integers(len(vectors), size=32 << bits)][:, _DEALT]
        centres = [_centres(half, 1 << bits) for half in np.hsplit(sample.astype(np.float32), 2)]
        self._cells = faiss.MultiIndexQuantizer(DIMENSIONS, 2, bits)
        faiss.copy_array_to_vector(np.ravel(centres), self._cells.pq.centroids)
        self._cells.is_trained, self._cells.ntotal = True, 4**bits
        self._index = faiss.IndexIVFScalarQuantizer(
            self._cells, DIMENSIONS, 4**bits, faiss.ScalarQuantizer.QT_8bit_direct_signed, faiss.METRIC_L2, False
        )
        self._index.is_trained = True
        self._index.nprobe, self._index.max_codes = CELLS_VISITED, VECTORS_VISITED
        for start in range(0, len(vectors), BATCH):
            self._index.add(vectors[start : start + BATCH, _DEALT])

    def search(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Squared distances and rows (both Q x count, nearest first); a row is -1 where too few were found."""
        distances, rows = self._index.search(queries[:, _DEALT], count)
        return distances, rows


# The leading dimensions vary most, so they are dealt out to both halves of the index.
_DEALT = np.r_[0:DIMENSIONS:2, 1:DIMENSIONS:2]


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
