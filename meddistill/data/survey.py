"""Decode each new file once, to learn its slices, its patient and its copies."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

from meddistill.config.data import Intensity, ReadingRules
from meddistill.data import copies
from meddistill.data.groups import components
from meddistill.data.listing import Entry
from meddistill.data.manifest import bounds_cell
from meddistill.data.memo import Memo
from meddistill.data.pixels import pixel_key
from meddistill.data.readers import nifti, read
from meddistill.data.readers.header import Header
from meddistill.data.readers.series import find_series, header_of, series_bounds
from meddistill.data.readers.slices import Bounds, Unreadable
from meddistill.files import as_path, digest
from meddistill.fingerprint import fingerprint
from meddistill.progress import progress
from meddistill.threads import in_threads

FACTS = ("slice", "frame", "key", "patient", "kind", "width", "height", "brightness", "coloured", "blank")
COLOURED_ABOVE_LEVELS = 4

Found = list[dict[str, Any]] | str
"""The facts of each slice of a file, or why it can't be read."""


@dataclass(frozen=True)
class Survey:
    rows: pd.DataFrame
    """A row for each slice. `key` hashes its pixels, `frame` is its place in its file, and `slice` in its volume."""
    headers: dict[str, Header]
    """Of the DICOM files, by path."""
    skipped: dict[str, str]
    unreadable: dict[str, str]
    findings: list[str]


def open_memo(cache: Path, intensity: Intensity, sign: bool) -> Memo:
    return Memo(cache / "survey.db", digest(fingerprint(__name__), intensity, sign))


def survey(entries: Sequence[Entry], intensity: Intensity, sign: bool, memo: Memo) -> Survey:
    """`sign` also notes in `memo` what `link_copies` needs, which takes most of the time."""
    rules, digests = ReadingRules.of(intensity), {entry.path: entry.digest for entry in entries}
    reader = _Reader(digests, sign, memo)
    headers = {path: header for path in progress(digests, "Reading headers") if (header := reader.header(path))}
    scans = [path for path in digests if path not in headers or not headers[path].why_skipped()]
    # A set of nothing but localizers or dose maps is about them.
    skipped = {path: why for path, header in headers.items() if (why := header.why_skipped(keep_auxiliary=not scans))}
    headers = {path: header for path, header in headers.items() if path not in skipped}

    bounds: dict[str, Bounds | None] = {}
    places: dict[str, dict[str, Any]] = {}
    for paths in progress(find_series(headers), "Scaling series"):
        bounds |= dict.fromkeys(paths, own := reader.bounds(paths, rules))
        shared = {"series": headers[paths[0]].series, "series_bounds": bounds_cell(own, rules)}
        places |= {path: {"slice": index, **shared} for index, path in enumerate(paths)}

    found = reader.look([path for path in digests if path not in skipped], rules, bounds)
    findings = _make_nifti_agree(found, reader, rules)
    alone = {"series": "", "series_bounds": ""}
    rows = [
        vars(entry) | facts | places.get(entry.path, alone)
        for entry in entries
        if isinstance(slices := found.get(entry.path), list)
        for facts in slices
    ]
    memo.keep(["links", *reader.used, *(f"signature {row['key']}" for row in rows)])
    unreadable = {path: why for path, why in found.items() if isinstance(why, str)}
    table = pd.DataFrame(rows, columns=[*asdict(Entry("")), *FACTS, *alone])
    return Survey(table, headers, skipped, unreadable, findings)


class _Reader:
    """Reads what `memo` doesn't know yet. It knows files by their content."""

    def __init__(self, digests: dict[str, str], sign: bool, memo: Memo) -> None:
        self.digests, self.sign, self.memo = digests, sign, memo
        self.used: list[str] = []

    def header(self, path: str) -> Header | None:
        values = self._remembered("header", [path], lambda: (own := header_of(as_path(path))) and vars(own))
        return Header(**values | {"place": tuple(values["place"])}) if values else None

    def bounds(self, paths: list[str], rules: ReadingRules) -> Bounds | None:
        known = self._remembered("bounds", paths, lambda: series_bounds([as_path(path) for path in paths], rules))
        return (known[0], known[1]) if known else None

    def look(self, paths: list[str], rules: ReadingRules, bounds: dict[str, Bounds | None]) -> dict[str, Found]:
        def one(path: str) -> Found:
            scale = bounds.get(path)
            try:
                return self._remembered(
                    f"slices {scale} {rules.nifti_is_ct}", [path], lambda: self._facts(as_path(path), rules, scale)
                )
            except Unreadable as error:
                return str(error)

        return dict(zip(paths, progress(in_threads(one, paths), "Reading", len(paths)), strict=True))

    def _facts(self, path: Path, rules: ReadingRules, bounds: Bounds | None) -> list[dict[str, Any]]:
        slices, found = read(path, rules, bounds), []
        for index in range(len(slices)):
            image = slices.rgb(index)
            facts = {"slice": index, "frame": index, "patient": slices.patient, "kind": slices.kind, **_measure(image)}
            if self.sign:
                self.memo.put(f"signature {facts['key']}", copies.signature(image))
            found.append(facts)
        return found

    def _remembered(self, what: str, paths: list[str], work: Callable[[], Any]) -> Any:
        contents = [self.digests[path] for path in paths]
        if not all(contents):
            return work()
        self.used.append(key := digest(what, *contents))
        if (known := self.memo.get(key)) is not None:
            return json.loads(known)
        self.memo.put(key, json.dumps(result := work()).encode())
        return result


def _make_nifti_agree(found: dict[str, Found], reader: _Reader, rules: ReadingRules) -> list[str]:
    """Read again the NIfTI files whose own guess of CT differs from that of most, and say so."""
    kinds = {path: slices[0]["kind"] for path, slices in found.items() if isinstance(slices, list)}
    ct, others = ([path for path, kind in kinds.items() if kind == name] for name in (nifti.CT, nifti.NAME))
    if not ct or not others:
        return []
    is_ct = len(ct) >= len(others)
    found.update(reader.look(others if is_ct else ct, rules.model_copy(update={"nifti_is_ct": is_ct}), {}))
    return [
        f"{len(ct):,} of {len(ct) + len(others):,} NIfTI files look like CT, so {'all' if is_ct else 'none'} were "
        f"read as CT. If that is wrong, set intensity.modality: {'mr' if is_ct else 'ct'}."
    ]


def _measure(image: np.ndarray) -> dict[str, Any]:
    small = cv2.resize(image, (16, 16), interpolation=cv2.INTER_NEAREST)
    return {
        "key": pixel_key(image),
        "width": image.shape[1],
        "height": image.shape[0],
        "brightness": round(float(small.mean()), 1),
        "coloured": int(np.ptp(small, axis=2).mean() > COLOURED_ABOVE_LEVELS),
        "blank": bool(small.min() == small.max() and image.min() == image.max()),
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
