"""Which of the listed files a study uses, and under which labels."""

from dataclasses import replace

from meddistill.config.ingest import Ingest
from meddistill.data.listing import Entry
from meddistill.errors import UserError


def choose(entries: list[Entry], settings: Ingest) -> list[Entry]:
    """Apply `label_map` and `domains`."""
    for key, wanted, found in (
        ("label_map", settings.label_map, {entry.label for entry in entries}),
        ("domains", settings.domains, {entry.domain for entry in entries}),
    ):
        if unknown := sorted(set(wanted) - found):
            names = ", ".join(sorted(found - {""})[:50]) or "none"
            raise UserError(f"ingest.{key} names `{unknown[0]}`, which is not in the data. It has: {names}.")

    def selected(entry: Entry) -> Entry:
        label = settings.label_map.get(entry.label, entry.label)
        if label is None:
            return replace(entry, skipped="its class is dropped by ingest.label_map")
        if settings.domains and entry.domain not in settings.domains and not entry.skipped:
            return replace(entry, skipped="its domain is not in ingest.domains")
        return entry if label == entry.label else replace(entry, label=label)

    return [selected(entry) for entry in entries]
