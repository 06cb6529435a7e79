"""Label propagation (Iscen et al. 2019): images that look alike to a teacher settle its doubts about each other."""

import faiss
import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from meddistill.data.dataset import UNLABELLED, Dataset

NEIGHBOURS = 10
NEIGHBOURS_SHARE = 0.8
ROUNDS = 20
# Finding neighbours is quadratic, so a larger set is dealt into groups of this size at most.
GROUP = 20_000


def propagate(data: Dataset, logits: Tensor, features: Tensor) -> Tensor:
    """From a bank's rows×entries×width, what to add to each row's logits. It is zero but for unlabelled rows."""
    train, shift = data.select("train"), torch.zeros_like(logits[:, 0])
    groups = -(-len(train) // GROUP)
    for rows in (train[start::groups] for start in range(groups)):
        unlabelled = data.labels[rows] == UNLABELLED
        if unlabelled.any():
            own, looks = logits[rows].mean(1), functional.normalize(features[rows].mean(1).float())
            beliefs = own.softmax(1).numpy()
            beliefs[~unlabelled] = np.eye(own.shape[1])[data.labels[rows[~unlabelled]]]
            settled = torch.from_numpy(_spread(_graph(looks.numpy()), beliefs, unlabelled))
            shift[rows[unlabelled]] = (settled.clamp(min=1e-4).log() - own)[unlabelled]
    return shift


def _graph(looks: np.ndarray) -> sparse.csr_array:
    """For unit vectors, how much each heeds each other. A row sums to 1."""
    count = min(NEIGHBOURS + 1, len(looks))
    likeness, nearest = faiss.knn(looks, looks, count, faiss.METRIC_INNER_PRODUCT)
    links = (np.arange(len(looks)).repeat(count), nearest.ravel())
    weights = likeness.ravel().clip(min=0) ** 3 * np.not_equal(*links) + 1e-6
    graph = sparse.csr_array((weights.astype(np.float32), links), (len(looks), len(looks)))
    graph += graph.T
    return sparse.diags_array(1 / graph.sum(1)) @ graph


def _spread(graph: sparse.csr_array, first: np.ndarray, free: np.ndarray) -> np.ndarray:
    beliefs = first.copy()
    for _ in range(ROUNDS):
        beliefs[free] = (NEIGHBOURS_SHARE * (graph @ beliefs) + (1 - NEIGHBOURS_SHARE) * first)[free]
    return beliefs
