"""Decode each new file once, to learn its slices, its patient and its copies."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

from meddistill.config.data import Intensity
from meddistill.data import copies
from meddistill.data.groups import components
from meddistill.data.listing import Entry
from meddistill.data.memo import Memo
from meddistill.data.pixels import pixel_key
from meddistill.data.readers import read
from meddistill.data.readers.slices import Unreadable
from meddistill.files import digest
from meddistill.fingerprint import fingerprint
from meddistill.progress import progress
from meddistill.threads import in_threads

FACTS = ("slice", "key", "patient", "kind", "width", "height", "brightness", "coloured", "blank")
COLOURED_ABOVE_LEVELS = 4


def open_memo(cache: Path, intensity: Intensity, sign: bool) -> Memo:
    return Memo(cache / "survey.db", digest(fingerprint(__name__), intensity, sign))


def survey(
    entries: Sequence[Entry], intensity: Intensity, sign: bool, memo: Memo
) -> tuple[pd.DataFrame, dict[str, str]]:
    """A row for each slice, and the reason for each path that can't be read.

    `key` hashes a slice's pixels. `sign` also notes in `memo` what `link_copies` needs, which takes most of the time.
    """

    def look(entry: Entry) -> list[dict[str, Any]] | str:
        if known := memo.get(entry.digest):
            return json.loads(known)
        try:
            slices = read(Path(entry.path), intensity)
            found = []
            for index in range(len(slices)):
                image = slices.rgb(index)
                facts = {"slice": index, "patient": slices.patient, "kind": slices.kind, **_measure(image)}
                if sign:
                    memo.put(f"signature {facts['key']}", copies.signature(image))
                found.append(facts)
        except Unreadable as error:
            return str(error)
        if entry.digest:
            memo.put(entry.digest, json.dumps(found).encode())
        return found

    rows, unreadable = [], {}
    for entry, found in zip(entries, progress(in_threads(look, entries), "Reading", len(entries)), strict=True):
        if isinstance(found, str):
            unreadable[entry.path] = found
        else:
            rows += [vars(entry) | facts for facts in found]
    memo.keep(["links", *(entry.digest for entry in entries), *(f"signature {row['key']}" for row in rows)])
    return pd.DataFrame(rows, columns=[*asdict(Entry("")), *FACTS]), unreadable


def _measure(image: np.ndarray) -> dict[str, Any]:
    small = cv2.resize(image, (16, 16), interpolation=cv2.INTER_NEAREST)
    return {
        "key": pixel_key(image),
        "width": image.shape[1],
        "height": image.shape[0],
        "brightness": round(float(small.mean()), 1),
        "coloured": int(np.ptp(small, axis=2).mean() > COLOURED_ABOVE_LEVELS),
        "blank": bool(image.min() == image.max()),
    }


def link_copies(keys: Sequence[str], memo: Memo) -> list[tuple[str, str, bool]]:
    """Pairs of keys that are copies, and whether each pair is the same whole picture. Only new keys are searched."""
    earlier = json.loads(memo.get("links") or '{"keys": [], "links": []}')
    present = set(keys)
    # A removed image may have been what held its copies together, so these are searched again.
    family = components(earlier["keys"], [link[:2] for link in earlier["links"]])
    broken = {family[key] for key in earlier["keys"] if key not in present}
    settled = [key for key in earlier["keys"] if family[key] not in broken]
    order = settled + sorted(present.difference(settled))
    index = {key: number for number, key in enumerate(order)}
    links = [copies.Link(index[a], index[b], same) for a, b, same in earlier["links"] if family[a] not in broken]
    if len(order) > len(settled):
        with progress(None, "Finding copies") as bar:

            def advance(done: int, total: int) -> None:
                bar.total = total
                bar.update(done - bar.n)

            links = copies.find_copies(_Signatures(order, memo), len(settled), links, advance)
    named = [(order[link.first], order[link.second], bool(link.same)) for link in links]
    memo.put("links", json.dumps({"keys": order, "links": named}).encode())
    return named


class _Signatures(Sequence[bytes]):
    """Read on demand: together they can be larger than memory."""

    def __init__(self, keys: list[str], memo: Memo) -> None:
        self.keys, self.memo = keys, memo

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: Any) -> Any:
        return self.memo.get(f"signature {self.keys[index]}")
