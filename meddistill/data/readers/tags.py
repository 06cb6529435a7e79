"""Values of DICOM attributes, which may be absent, empty or malformed."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np


def text(item: Any, keyword: str) -> str:
    return str(item.get(keyword) or "").strip(" \0")


def numbers(item: Any, keyword: str) -> list[float]:
    """Empty unless every value is a number."""
    try:
        value = item.get(keyword)
        found = [float(one) for one in ([value] if isinstance(value, str | int | float) else value or [])]
    except (TypeError, ValueError):
        return []
    return found if all(map(math.isfinite, found)) else []


def frame_item(file: Any, frame: int, sequence: str) -> Any:
    """Where a frame's attributes are: enhanced files keep them in a functional group, and others at the top."""
    own = file.get("PerFrameFunctionalGroupsSequence") or []
    for group in [*own[frame : frame + 1], *(file.get("SharedFunctionalGroupsSequence") or [])]:
        if group.get(sequence):
            return group.get(sequence)[0]
    return file


def look_up(values: np.ndarray, descriptor: Sequence[int], data: Any, file: Any) -> np.ndarray:
    """Apply a lookup table (PS3.3 C.11.1.1.1). Values past either end get the entry at that end."""
    length, first = descriptor[0] % 2**16 or 2**16, descriptor[1]
    if isinstance(data, bytes):
        words = "<u2" if file.original_encoding[1] else ">u2"
        data = np.frombuffer(data, words if len(data) >= 2 * length else "u1")
    table = np.atleast_1d(data)[:length].astype(np.uint16)
    return table.take(np.nan_to_num(values).round().astype(np.int64) - first, mode="clip")
