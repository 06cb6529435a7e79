"""What a DICOM header says without its pixels: whose image it is, its place in a series, and whether it is a scan."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from meddistill.data.readers.tags import numbers, text
from meddistill.files import digest

# What anonymizers leave as the id.
NOBODY = re.compile(r"|anon(ymous|ymi[sz]ed)?|unknown|none|removed|n/?a", re.IGNORECASE)
NOT_SCANS = {
    "SEG": "segmentation mask",
    "SR": "report",
    "DOC": "report",
    "KO": "list of key images",
    "PR": "presentation state",
    "RTPLAN": "treatment plan",
    "RTSTRUCT": "structure set",
}
# Images that come with a scan and are not the scan.
LOCALIZER, DOSE_MAP, DOSE_REPORT = AUXILIARY = ("localizer", "dose map", "dose report")
# MR has no image type for a localizer, and a CT's dose screen has no standard one.
LOCALIZER_SERIES = re.compile(r"locali[sz]er|scout|topogram|surview|^(smart)?survey|3.?pl(ane)?.?loc", re.IGNORECASE)
DOSE_SERIES = re.compile(r"dose.?(report|record|info|summary)|patient.protocol", re.IGNORECASE)
TOMOGRAPHY = ("CT", "MR", "PT")
COLUMNS_TAG = 0x00280011


@dataclass(frozen=True)
class Header:
    not_a_scan: str = ""
    """What the file is instead, such as a report."""
    auxiliary: str = ""
    """One of AUXILIARY, or empty."""
    patient_id: str = ""
    issuer: str = ""
    institution: str = ""
    study: str = ""
    patient_name: str = ""
    """A hash, like `birth_date`. Empty where the file has none."""
    birth_date: str = ""
    sex: str = ""
    series: str = ""
    """A hash that the slices of one volume share. Empty unless the file is one such slice."""
    place: tuple[float, ...] = ()
    """Sorts the slices of a series: by plane, by position along its normal, then by instance number."""

    def why_skipped(self, keep_auxiliary: bool = False) -> str:
        what = self.not_a_scan or ("" if keep_auxiliary else self.auxiliary)
        return what and f"a DICOM {what}"


def read_header(path: Path) -> Header | None:
    """None for a damaged file, so that reading its pixels gives the reason."""
    from pydicom.filereader import read_partial

    try:
        with path.open("rb") as stream:
            file = read_partial(stream, lambda tag, *_: int(tag) > COLUMNS_TAG, force=True)
        name = text(file, "PatientName").strip("^ ").casefold()
        born = text(file, "PatientBirthDate").strip("0")
        qualifiers = file.get("IssuerOfPatientIDQualifiersSequence") or [{}]
        series = _series(file)
        return Header(
            not_a_scan(file),
            auxiliary(file),
            text(file, "PatientID"),
            text(file, "IssuerOfPatientID") or text(qualifiers[0], "UniversalEntityID"),
            text(file, "InstitutionName"),
            text(file, "StudyInstanceUID"),
            # A name with a digit is a pseudonym, which two sites may both have made.
            "" if NOBODY.fullmatch(name) or re.search(r"\d", name) else digest(name),
            born and digest(born),
            text(file, "PatientSex").strip("OU"),
            series,
            _place(file) if series else (),
        )
    except Exception:  # pydicom raises almost anything on a damaged file.
        return None


def patient_or_study(file: Any) -> str:
    patient = text(file, "PatientID")
    return text(file, "StudyInstanceUID") if NOBODY.fullmatch(patient) else patient


def not_a_scan(file: Any) -> str:
    modality = text(file, "Modality")
    if modality == "SEG":
        return NOT_SCANS[modality]
    classes = [file.file_meta.get("MediaStorageSOPClassUID"), file.get("SOPClassUID")]
    names = [getattr(uid, "name", "") for uid in classes if uid]
    # A file of an image class that lacks its pixels is damaged, and must not be passed over.
    if "Rows" in file or any("Image Storage" in name for name in names):
        return ""
    if modality in NOT_SCANS:
        return NOT_SCANS[modality]
    is_whole = modality or "Media Storage Directory Storage" in names
    return "file without an image" if names and is_whole else ""


def auxiliary(file: Any) -> str:
    modality, description = text(file, "Modality"), text(file, "SeriesDescription")
    types = re.findall(r"\w+", text(file, "ImageType").upper())
    if modality == "RTDOSE":
        return DOSE_MAP
    if "DOSE_INFO" in types or DOSE_SERIES.search(description):
        return DOSE_REPORT
    if "LOCALIZER" in types or (modality in TOMOGRAPHY and LOCALIZER_SERIES.search(description)):
        return LOCALIZER
    return ""


def _series(file: Any) -> str:
    """The radiographs or photographs of one series are views of their own, and no volume."""
    is_slice = text(file, "Modality") in TOMOGRAPHY or numbers(file, "ImagePositionPatient")
    if not is_slice or not text(file, "SeriesInstanceUID") or max(numbers(file, "NumberOfFrames"), default=1) > 1:
        return ""
    # Anonymizers can give several series one UID.
    keywords = ("PatientID", "StudyInstanceUID", "SeriesInstanceUID", "SeriesNumber", "Rows", "Columns")
    return digest(*(text(file, keyword) for keyword in (*keywords, "PhotometricInterpretation")))


def _place(file: Any) -> tuple[float, ...]:
    axes, corner = numbers(file, "ImageOrientationPatient"), numbers(file, "ImagePositionPatient")
    normal = np.cross(axes[:3], axes[3:]) if len(axes) == 6 else np.array([0, 0, 1])
    depth = [float(normal @ corner)] if len(corner) == 3 else numbers(file, "SliceLocation")
    instance = numbers(file, "InstanceNumber")
    return (int(np.abs(normal).argmax()), round(depth[0], 2) if depth else 0, instance[0] if instance else 0)
