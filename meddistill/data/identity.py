"""Who is who among DICOM files. A PatientID may name nobody, and is unique only within its issuer."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from meddistill.data.listing import some
from meddistill.data.readers.header import NOBODY, Header

DUMMY = re.compile(r"x+|\W+|9{5,}|123456?7?8?9?0?|patient|test|null|no.?id|de.?identified|redacted", re.IGNORECASE)
# Ids that any site may hand out: 1, 017 or P017.
RUNNING_NUMBER = re.compile(r"(\D*)0*\d{1,4}")
# An id that holds most of a domain's studies, and at least this many, is not one person's.
PLACEHOLDER_STUDIES = 20


class Identity(NamedTuple):
    patient: str = ""
    """The PatientID, with its site where several people have it. Empty if no patient is known."""
    link: str = ""
    """What the files of one group share: the patient, or else the study."""
    lasting: str = ""
    """The same for the split ledger. The site in it comes from this file alone, whatever data arrives later."""


class _Record(NamedTuple):
    """What is said of the patient of one file. Any part may be empty."""

    id: str
    issuer: str
    domain: str
    institution: str
    group: str
    name: str
    birth_date: str
    sex: str
    study: str


def identify(rows: pd.DataFrame, headers: Mapping[str, Header], table_groups: bool) -> tuple[list[Identity], list[str]]:
    """Each row's identity, and findings. `table_groups`: the user wrote the `group` column, and no folder gave it."""
    records = [
        _record(headers[path], domain, group if table_groups else "") if path in headers else None
        for path, domain, group in zip(rows["path"], rows["domain"], rows["group"], strict=True)
    ]
    known = [record for record in dict.fromkeys(records) if record]
    mostly_dicom = 2 * records.count(None) < len(records)
    placeholders = _placeholders(known, mostly_dicom)
    people, findings = _people([record for record in known if (record.domain, record.id) not in placeholders])
    # One study for all files is a placeholder too, where the user names several patients.
    one_study = len({record.study for record in known}) == 1 and len({record.group for record in known}) > 1
    identities = {record: Identity("", record.study, record.study) for record in known if not one_study} | people
    if names := sorted({name for _, name in placeholders if name}):
        findings.append(
            f"The PatientID {_quoted(names)} is a placeholder, so those files are grouped by study. One patient's "
            "studies may lie on both sides: give a table with a `group` column if you know the patients."
        )
    return [identities.get(record, Identity()) if record else Identity() for record in records], findings


def _record(header: Header, domain: str, group: str) -> _Record:
    issuer, institution = (
        "" if _names_nobody(name) else re.sub(r"\W+", " ", name).strip().casefold()
        for name in (header.issuer, header.institution)
    )
    personal = header.patient_name, header.birth_date, header.sex
    return _Record(header.patient_id, issuer, domain, institution, group, *personal, header.study or header.series)


def _names_nobody(name: str) -> bool:
    return bool(NOBODY.fullmatch(name) or DUMMY.fullmatch(name))


def _placeholders(records: list[_Record], mostly_dicom: bool) -> set[tuple[str, str]]:
    """Each domain and id that is no person."""
    ids = {record.id for record in records}
    only_id = mostly_dicom and len(ids) == 1 and len({(record.study, record.group) for record in records}) > 1
    studies = Counter((domain, name) for domain, name, _ in {(one.domain, one.id, one.study) for one in records})
    in_domain = Counter(domain for domain, _ in studies.elements())
    return {
        (domain, name)
        for (domain, name), count in studies.items()
        if only_id
        or _names_nobody(name)
        or (not name.strip("0") and f"{name[:-1]}1" not in ids)  # Some sites number from 0.
        or (count >= PLACEHOLDER_STUDIES and 2 * count > in_domain[domain])
    }


def _people(records: list[_Record]) -> tuple[dict[_Record, Identity], list[str]]:
    """Tell apart the people who share an id."""
    by_id, holders = defaultdict(list), defaultdict(set)
    for record in records:
        by_id[record.id.casefold()].append(record)
        for detail in (record.name, record.birth_date):
            holders[detail].add(record.id.casefold())
    # A name or birth date that an anonymizer gave to many shows nothing.
    telling = {detail for detail, ids in holders.items() if detail and len(ids) == 1}
    identities: dict[_Record, Identity] = {}
    parted, joined = [], []
    for own in by_id.values():
        people = _same_people(own, telling)
        for person in people:
            first = min(person)
            site = first.issuer or first.domain or first.institution or first.group
            name = f"{first.id} ({site})" if len(people) > 1 else first.id
            identities |= {record: Identity(name, name, _lasting(record)) for record in person}
            if len({(one.domain, one.institution, one.group) for one in person}) > 1:
                joined.append(first.id)
        parted += [own[0].id] * (len(people) > 1)
    findings = []
    if parted:
        findings.append(
            f"{len(parted):,} PatientIDs ({_quoted(parted)}) each belong to several people, at different issuers, "
            "sites or groups, and were kept apart."
        )
    if joined:
        findings.append(
            f"{len(joined):,} PatientIDs ({_quoted(joined)}) occur at several sites or in several groups. Each was "
            "taken for one person, whose images lie on one side. To part them, set IssuerOfPatientID in the files."
        )
    return identities, findings


def _same_people(records: list[_Record], telling: set[str]) -> list[set[_Record]]:
    people = DisjointSet(records)
    first_of: dict[_Record | str, _Record] = {}
    for record in records:
        for shared in (record._replace(study=""), record.study or record):
            people.merge(record, first_of.setdefault(shared, record))
    for first, second in combinations({record._replace(study=""): record for record in records}.values(), 2):
        if not people.connected(first, second) and not _are_different(first, second, telling):
            people.merge(first, second)
    return people.subsets()


def _are_different(first: _Record, second: _Record, telling: set[str]) -> bool:
    """In doubt two records are one person: to join two people costs little, and to part one is a leak."""
    both = {part: (a, b) for part, a, b in zip(_Record._fields, first, second, strict=True) if a and b}
    agree = {part for part, (a, b) in both.items() if a == b}
    differ = both.keys() - agree
    if "issuer" in both:
        return "issuer" in differ
    if agree & {"institution", "group"} or any(both[part][0] in telling for part in agree & {"name", "birth_date"}):
        return False
    sites, details = differ & {"domain", "institution", "group"}, differ & {"name", "birth_date", "sex"}
    number = RUNNING_NUMBER.fullmatch(first.id)
    # The less likely two sites are to hand out this id, the more must speak for two people.
    needed = 3 if not number else 2 if number[1] else 1
    return bool(sites) and (len(sites) if number else 1) + len(details) >= needed


def _lasting(record: _Record) -> str:
    site = record.issuer or (record.institution or record.domain if RUNNING_NUMBER.fullmatch(record.id) else "")
    return f"{record.id} ({site})" if site else record.id


def _quoted(names: list[str]) -> str:
    return some((f"`{name}`" for name in sorted(names)), 3)
