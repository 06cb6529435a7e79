"""Find the images that are copies of each other, so that a split can keep them on one side."""

from meddistill.data.copies.features import signature
from meddistill.data.copies.search import Link, find_copies

__all__ = ["Link", "find_copies", "signature"]
