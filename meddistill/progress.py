"""Progress bars with the time left, for terminals and for logs."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(items: Iterable[Any] | None, title: str, total: int | None = None) -> Any:
    """Wrap `items` in a bar on standard error. Work that ends within two seconds shows none."""
    interval_s = 0.2 if sys.stderr.isatty() else 15
    return tqdm(items, title, total, delay=2, mininterval=interval_s, maxinterval=30, smoothing=0.05)
