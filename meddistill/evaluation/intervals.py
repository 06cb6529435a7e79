"""95% intervals from a Bayesian bootstrap of whole groups.

A plain bootstrap can't draw a kind of patient that it has not seen, so with few groups its interval is too narrow,
and with no error it has no width. Here the lower limit also draws part of a group that is all wrong, and the upper
limit part of one that is all right. For single images and a whole such group, that is Clopper and Pearson's interval.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from meddistill.evaluation.metrics import Ratios

DRAWS = 2000
TAIL = 0.025
# Both were chosen by the simulation in benchmarks/intervals.py. In a pair, the unseen group counts against each model.
UNSEEN_GROUP, UNSEEN_IN_A_PAIR = 0.35, 0.1


class Draws(NamedTuple):
    low: np.ndarray
    high: np.ndarray


def resample(ratios: Ratios, unseen_share: float) -> Draws:
    """Models on the same groups get the same resamples, so their draws pair up."""
    weights, columns = _weights(len(ratios.trials)), ratios.trials.shape[1]
    successes, trials = weights @ ratios.successes, weights @ ratios.trials
    group_size = np.maximum(np.square(ratios.trials).sum(0) / np.maximum(ratios.trials.sum(0), 1), 1)
    # The errors of several columns add in quadrature, and so should their allowances.
    unseen = group_size * np.random.default_rng(1).gamma(unseen_share / ratios.spread / columns**0.5, 1, trials.shape)
    low, high = (((successes + right) / (trials + unseen + 1e-300)).mean(1) for right in (0, unseen))
    return Draws(*(ratios.value + ratios.spread * (draws - ratios.value) for draws in (low, high)))


def interval(ratios: Ratios) -> list[float]:
    return _limits(resample(ratios, UNSEEN_GROUP), ratios.value, lowest=0)


def difference(first: Ratios, second: Ratios) -> Draws:
    one, other = resample(first, UNSEEN_IN_A_PAIR), resample(second, UNSEEN_IN_A_PAIR)
    return Draws(one.low - other.high, one.high - other.low)


def difference_interval(first: Ratios, second: Ratios) -> list[float]:
    return _limits(difference(first, second), first.value - second.value, lowest=-1)


def _limits(draws: Draws, value: float, lowest: float) -> list[float]:
    low, high = np.quantile(draws.low, TAIL), np.quantile(draws.high, 1 - TAIL)
    return [float(np.clip(low, lowest, value)), float(np.clip(high, value, 1))]


@lru_cache(maxsize=1)
def _weights(groups: int) -> np.ndarray:
    return np.random.default_rng(0).exponential(size=(DRAWS, groups))
