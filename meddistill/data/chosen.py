"""Which of the listed files a study uses, and under which labels."""

from collections import Counter
from dataclasses import replace

from meddistill.config.ingest import Ingest
from meddistill.data import labels
from meddistill.data.listing import Entry, some
from meddistill.errors import UserError


def choose(entries: list[Entry], settings: Ingest) -> list[Entry]:
    """Apply `label_map` and `domains`, and stop at labels that are no class."""
    counts = Counter(entry.label for entry in entries)
    for key, wanted, found in (
        ("label_map", settings.label_map.keys() - {labels.SEVERAL}, set(counts)),
        ("domains", set(settings.domains), {entry.domain for entry in entries}),
    ):
        if unknown := sorted(wanted - found):
            names = some(sorted(found - {""}), 50)
            raise UserError(f"ingest.{key} names `{unknown[0]}`, which is not in the data. It has: {names}.")

    label_map = settings.label_map
    if labels.SEVERAL in label_map:
        label_map = dict.fromkeys(labels.several_findings(set(counts)), label_map[labels.SEVERAL]) | label_map
    label_map = {label: label_map.get(usual, usual) for label, usual in labels.lookalikes(counts).items()} | label_map

    def selected(entry: Entry) -> Entry:
        label = label_map[entry.label]
        if label is None:
            return replace(entry, skipped="its class is dropped by ingest.label_map")
        if settings.domains and entry.domain not in settings.domains and not entry.skipped:
            return replace(entry, skipped="its domain is not in ingest.domains")
        return entry if label == entry.label else replace(entry, label=label)

    chosen = [selected(entry) for entry in entries]
    classes = Counter(entry.label for entry in chosen if entry.label and not entry.skipped)
    labels.refuse_several_findings(set(classes) - set(settings.label_map.values()), settings)
    labels.refuse_spellings(classes, settings)
    return chosen
