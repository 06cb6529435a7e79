"""Patient ids in the names of files and folders.

Names that say so, like `patient012`, are kept together. Any other id that comes back stops the run with its pattern.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from meddistill.config.paste import NeedsSetting
from meddistill.data.listing import Entry, Listing, some, split_within
from meddistill.data.masks import stem
from meddistill.data.readers import nifti, picture

PATIENT = re.compile(
    r"(?<![a-z])(?:(?:patient|pat|pt|pid|person|subject|subj|sub|participant)(?:[ _-]?id)?(?:[ _-][a-z]{0,3})?\d+"
    r"|TCGA-\w\w-\w{4})",
    re.IGNORECASE,
)
SHORT_PATIENT = re.compile(r"(?<![^/])(?:case[ _-]?\d+|p[ _-]?\d+(?![.\d]))", re.IGNORECASE)
BATCH = re.compile(
    r"(?<![a-z])(part|batch|fold|folder|chunk|images|imgs|(sub)?set|zip|dis[ck])[ _-]?\d+$", re.IGNORECASE
)
NOT_A_PATIENT = re.compile(
    r"(?<![a-z])(slice|frame|tile|patch|aug|class|label|grade|batch|fold|row|col|[xyz])[ _-]?\d+$"
    r"|(?<!\d)(19|20)\d\d([_.-]?)(0[1-9]|1[0-2])(\3[0-3]\d(?!\d)|(?<=[_.-]\d\d)$)",  # A date.
    re.IGNORECASE,
)
COPY_MARK = re.compile(r" ?\(\d+\)|[ _-]+copy( \d+)?", re.IGNORECASE)
# Of the files. Fewer that share an id are only reported, as names also coincide.
SHARED_FROM = 0.01
LEAST_FOLDERS = 8

_NUMBERED = r"[^/\d]*\d[^/_ -]*"


class Form(NamedTuple):
    """Where an id may stand in a name."""

    pattern: str
    shared_from: float = 0
    """Of the names of this form. Below it, ids that come back are taken for chance."""
    least_ids: int = 4


# In the order of likelihood. A number that ends a name is a running number, unless most names share theirs.
FORMS = (
    Form(r"[^/\d]*(\d{5,})[_ -]"),  # CNV-1016042-1, where a patient may be in two classes.
    Form(rf"({_NUMBERED})[_ -]"),  # 1288_OD_f_2
    *(Form(rf"((?:{_NUMBERED}[_ -]){{{before}}}{_NUMBERED})[_ -]") for before in (1, 2)),  # SOB_B_A-14-22549-40-001
    Form(r"([^/\d]*\d+)[A-Za-z]{1,5}\b", 0.2),  # 1023L
    Form(r"([^/\d]*\d+)\.[^/.]+\."),  # 1023.left.png
    Form(rf"{_NUMBERED}[_ -][^/\d]*?([A-Za-z]+\d{{2,}}|[1-9]\d{{3,}})(?![^/_ .-])", 0.5),  # 0001_P023
    Form(r"([^/\d]*[^\W\d_])[_ -]+\d", 0.5, 10),  # smith_01
)


class _Named(NamedTuple):
    entry: Entry
    path: str
    """Relative to the root."""
    name: str
    """The name that may hold an id: of a folder, or of the file."""


def find_patients(listing: Listing, pattern: str | None) -> Listing:
    """Fill in the groups that names state. `pattern` is the user's, and is applied later. If empty, there are none."""
    if pattern == "":
        return listing
    images = [
        _Named(entry, path, (entry.group or path).rpartition("/")[2])
        for entry in listing.entries
        for path in [entry.path.removeprefix(listing.root).lstrip("/")]
        if not entry.skipped and not (pattern and re.search(pattern, path))
    ]
    images = _without_known_dicom(images)
    stated = _stated(images)
    findings = []
    if pattern is None:
        rest = [image for image in images if image.entry.path not in stated]
        loose = [image for image in rest if not image.entry.group]
        by_folder = [image._replace(name=image.path.split("/")[-2]) for image in loose if "/" in image.path]
        for named in ([image for image in rest if image.entry.group], by_folder, loose):
            findings += _refuse_unstated(named, len(images))
    if not stated:
        return replace(listing, findings=(*listing.findings, *findings))
    entries = [replace(entry, group=stated.get(entry.path, entry.group)) for entry in listing.entries]
    reading = f"{listing.reading}, and patients from names such as `{min(stated.values())}`"
    return Listing(listing.root, reading, entries, (*listing.findings, *findings))


def _without_known_dicom(images: list[_Named]) -> list[_Named]:
    """DICOM names count series and instances, and matter only where the headers tell no patients apart."""
    others = [image for image in images if picture.claims(file := Path(image.path)) or nifti.claims(file)]
    if len(others) == len(images):
        return images
    import pydicom

    paths = sorted({image.entry.path for image in images} - {image.entry.path for image in others})
    ids = set()
    for path in paths[:: len(paths) // 20 + 1]:
        try:
            ids.add(str(pydicom.dcmread(path, force=True, specific_tags=["PatientID"]).get("PatientID") or ""))
        except Exception:  # Ingest reports a damaged file, with the reason.
            continue
    return others if len(ids - {""}) > 1 else images


def _stated(images: list[_Named]) -> dict[str, str]:
    """Path to patient, if some patient has several files or several group folders."""
    # A folder that holds all the images is nobody's.
    start = os.path.commonprefix([image.path for image in images]).rfind("/") + 1  # noqa: RUF071
    stated = {image.entry.path: match[0] for image in images if (match := PATIENT.search(image.path, start))}
    rest = [image for image in images if image.entry.path not in stated]
    short = {image.entry.path: max(ids, key=len) for image in rest if (ids := SHORT_PATIENT.findall(image.path, start))}
    # Fewer are rather stains or classes, such as p16 and p53.
    if len(set(short.values())) > max(3, len({image.entry.label for image in rest})):
        stated |= short
    units = {
        (stated[image.entry.path].casefold(), image.entry.group or image.path)
        for image in images
        if image.entry.path in stated
    }
    if len({patient for patient, _ in units}) == len(units):
        return {}
    if len({group for _, group in units}) < len(units):
        if not any(PATIENT.search(patient) for patient, _ in units):
            return {}
        # A pattern joins these patients and leaves each folder whole too.
        raise NeedsSetting(
            f"patients such as `{min(stated.values())}` are named in several of the folders that are taken as groups.",
            group_pattern=f"(?i){PATIENT.pattern}",
        )
    return stated


def _refuse_unstated(images: list[_Named], total: int) -> list[str]:
    """Stop if images share an id. If hardly any do, give a finding."""
    stop, findings, most = None, [], (0, 0)
    for pattern, ids, shared_from in _candidates(images):
        sharing, distinct, matched = _sharing(images, ids), sorted(set(ids) - {""}), sum(map(bool, ids))
        count = sum(map(len, sharing))
        if not count or count < shared_from * matched:
            continue
        example = some(sharing[0], 2)
        if count < SHARED_FROM * total or len(sharing) < 2:
            findings.append(
                f"{count:,} images have names that are alike, such as {example}. "
                f"If these show one patient, set ingest.group_pattern to '{pattern}'."
            )
        elif matched > most[0] and len(distinct) > most[1]:
            most = matched, len(distinct)
            stop = NeedsSetting(
                f"the names seem to hold patient ids, which must each stay on one side of the split: "
                f"{len(distinct):,} ids ({some(distinct, 3)}), with one id in {example}. "
                "If they are not patients, lesions or slides, set ingest.group_pattern to ''.",
                group_pattern=pattern,
            )
    if stop:
        raise stop
    return findings[:1]


def _candidates(images: list[_Named]) -> Iterator[tuple[str, list[str], float]]:
    """A pattern for the whole path, the id that it gives each image, and the share of them that must come back."""
    # Any fewer ids are rather prefixes for the classes.
    least = 2 * len({image.entry.label for image in images} - {""})
    paths = [image.path.split("/")[:-1] for image in images]
    depths = Counter(parts.index(image.name) for image, parts in zip(images, paths, strict=True) if image.name in parts)
    start, end = (f"^(?:[^/]+/){{{depths.most_common(1)[0][0]}}}", "") if depths else ("(?:^|/)", "[^/]*$")
    for form, shared_from, least_ids in FORMS:
        find = re.compile(form).match
        ids = [match[1] if (match := find(image.name)) else "" for image in images]
        possible = {own for own in set(ids) if own and not NOT_A_PATIENT.search(own)}
        # A year or a class in front does not make the rest an id: the last word must vary too.
        if len({re.split("[_ -]", own)[-1] for own in possible}) >= max(least, least_ids):
            yield f"{start}{form}{end}", [own if own in possible else "" for own in ids], shared_from
    if not depths:
        for depth in range(max(map(len, paths), default=0)):
            ids = [
                _folder_id(image.entry, parts[: depth + 1], depth) for image, parts in zip(images, paths, strict=True)
            ]
            if len(set(ids) - {""}) >= max(least, LEAST_FOLDERS):
                yield f"^(?:[^/]+/){{{depth}}}([^/]+)/", ids, 0


def _folder_id(entry: Entry, parts: list[str], depth: int) -> str:
    name = parts[depth] if depth < len(parts) else ""
    numbers_its_parent = depth and name.rstrip("0123456789 _-") in parts[:depth]
    return "" if name in (entry.label, entry.domain) or BATCH.search(name) or numbers_its_parent else name


def _sharing(images: list[_Named], ids: list[str]) -> list[list[str]]:
    """The names under each id that comes back, the longest list first.

    Running numbers start again in each class, as in 1_benign and 1_malignant. So across classes, an id counts only
    where the rest of the name does not go with the class.
    """
    repeated = {own for own, count in Counter(ids).items() if own and count > 1}
    named = [
        (image, own, COPY_MARK.sub("", stem(image.name)).replace(own, "", 1))
        for image, own in zip(images, ids, strict=True)
        if own in repeated
    ]
    classes = defaultdict(set)
    for image, _, rest in named:
        classes[rest].add(image.entry.label)
    names: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for (entry, _, name), own, rest in named:
        key = (own, entry.domain, split_within(rest))
        names[*key, entry.label][rest] = name
        if len(classes[rest]) > 1:
            names[key][rest] = name
    sharing: dict[str, set[str]] = defaultdict(set)
    for (own, *_), found in names.items():
        if len(found) > 1:
            sharing[own].update(found.values())
    return sorted(map(sorted, sharing.values()), key=lambda own: -len(own))
