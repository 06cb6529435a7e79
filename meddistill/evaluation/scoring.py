"""Running an exported file over rows of the set. It takes no torch."""

import time

import numpy as np

from meddistill.data.dataset import Dataset
from meddistill.progress import progress
from meddistill.serving.network import Network
from meddistill.threads import in_threads


def run(network: Network, data: Dataset, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Logits and features, an image at a time as `predict` computes them."""
    outputs = in_threads(lambda row: network(data.store[row][None])[::2], rows)
    logits, features = zip(*progress(outputs, "Scoring", len(rows)), strict=True)
    return np.concatenate(logits), np.concatenate(features)


def latency_ms(network: Network, image: np.ndarray, budget_s: float = 0.3) -> float:
    """For one image on one thread. It counts processor time in the quickest runs, which other work disturbs least."""
    times: list[float] = []
    while len(times) < 5 or sum(times) < budget_s:
        started = time.thread_time()
        network(image[None])
        times.append(time.thread_time() - started)
    return 1000 * float(np.quantile(times, 0.1))
