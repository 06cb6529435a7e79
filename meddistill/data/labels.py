"""Labels that are no class: one value spelt two ways, a sign for "not known", or several findings."""

import re
import unicodedata
from collections import Counter, defaultdict

from meddistill.config.ingest import Ingest
from meddistill.config.paste import NeedsSetting
from meddistill.data.listing import some

SEVERAL = "*|*"
"""In label_map, stands for every label of several findings."""
NOT_KNOWN = {"-", "--", "–", "—", "?", "n/a", "#n/a", "nan", "null"}
SYNONYMS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def number(cell: str) -> str:
    """One spelling for 1, 01 and 1.0. Other text stays as it is."""
    match = re.fullmatch(r"(-?)0*(\d+?)(?:[.,](\d*?)0*)?", cell)
    return f"{match[1]}{match[2]}.{match[3] or ''}" if match else cell


def several_findings(labels: set[str]) -> set[str]:
    """`Edema|Mass`; and `Edema, Mass` or `Edema;Mass` where each part is also a label."""
    return {
        label
        for label in labels
        for parts in [{part.strip() for part in re.split("[,;]", label)}]
        if "|" in label or (len(parts) > 1 and parts <= labels and number(label) == label)
    }


def lookalikes(counts: Counter[str]) -> dict[str, str]:
    """Each label's commonest spelling among those that look the same on a screen."""
    first: dict[str, str] = {}
    return {label: first.setdefault(_visible(label), label) for label, _ in counts.most_common()}


def refuse_several_findings(labels: set[str], settings: Ingest) -> None:
    if found := sorted(several_findings(labels) - settings.label_map.keys()):
        raise NeedsSetting(
            f"some labels hold several findings ({some(found, 3)}), and a study can't be trained on those yet. "
            "Give each image one class, in the table or with ingest.label_map, or leave these images out.",
            label_map=settings.label_map | {SEVERAL: None},
        )


def refuse_not_known(labels: set[str], settings: Ingest) -> None:
    values = set(map(number, labels))
    signs = NOT_KNOWN - ({"-"} if "+" in labels else set())
    # CheXpert and others mark an uncertain finding as -1.
    signs |= {number("-1")} if set(map(number, "01")) <= values and number("-2") not in values else set()
    if found := sorted(label for label in labels - settings.label_map.keys() if number(label).lower() in signs):
        raise NeedsSetting(
            f"the label {some(f'`{label}`' for label in found)} seems to mean “not known”, and would become a class. "
            "If it is one, give it a name with ingest.label_map.",
            unknown=[*settings.unknown, *found],
        )


def refuse_spellings(counts: Counter[str], settings: Ingest) -> None:
    """`counts` are of the labels after label_map, in which the user may also keep two spellings apart."""
    spellings = defaultdict(list)
    for label, _ in counts.most_common():
        shown = unicodedata.normalize("NFKC", _visible(label))
        words = re.sub(r"(?<=[^\W\d])[ _.-]+(?=\w)|(?<=\d)[ _-]+(?=[^\W\d])|(?<=[^\W\d])\.$", "", shown)
        spellings[number(SYNONYMS.get(words.casefold(), words.casefold()))].append(label)
    twins = [own for own in spellings.values() if len(own) > 1 and not set(own) <= settings.label_map.keys()]
    if twins:
        merged = {label: own[0] for own in twins for label in own[1:]}
        renamed = {old: merged.get(new or "", new) for old, new in settings.label_map.items()}
        made = set(settings.label_map.values())
        raise NeedsSetting(
            "some labels differ only in letter case or spelling: "
            f"{some(' and '.join(f'`{label}`' for label in own) for own in twins)}. "
            "To keep them apart, name each in ingest.label_map.",
            label_map={old: new for old, new in merged.items() if old not in made} | renamed,
        )


def _visible(label: str) -> str:
    shown = "".join(sign for sign in unicodedata.normalize("NFC", label) if unicodedata.category(sign) != "Cf")
    return " ".join(shown.split())
