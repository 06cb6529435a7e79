"""Python's garbage collector, for commands that import much."""

import gc


def collect_rarely() -> None:
    """Imports make millions of lasting objects, which the collector would walk again and again."""
    gc.set_threshold(200_000, 20, 20)
