"""The memory of a study's splits: each image's side, and the side on which training has used it.

The ledger lies in a folder that git and DVC never rewind. A copy without patients lies among the outputs, so that it
travels with `dvc push`. Either one restores the other.
"""

import hashlib
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from filelock import FileLock
from pydantic import BaseModel

from meddistill.config.ingest import Ingest
from meddistill.data.listing import SPLITS
from meddistill.errors import UserError
from meddistill.files import DIGEST_LENGTH, digest, read_json, write_json, write_text
from meddistill.history import STUDY_ID, study_id

CURRENT = "id"
"""The file, in the copy, that names today's split."""


class Split(BaseModel):
    """One draw of the sides. Images are named by the hash of their pixels."""

    id: str = ""
    sides: dict[str, str] = {}
    used: dict[str, str] = {}
    """The earliest side that each image has had in any training."""
    from_format_1: bool = False
    unmatched: dict[str, str] = {}
    """The entries of a format 1 ledger that no image has matched yet, by their keyed hashes."""

    def use(self, key: str, side: str) -> None:
        self.used[key] = min(side, self.used.get(key, side), key=SPLITS.index)


class _Image(BaseModel):
    """Other ways to recognize an image. Names and patients are keyed hashes, kept only while they are in the data."""

    files: list[str] = []
    names: list[str] = []
    patients: list[str] = []


class _Contents(BaseModel):
    splits: dict[str, Split] = {}
    images: dict[str, _Image] = {}


@dataclass(frozen=True)
class Memory:
    """What the ledger knows of one row. Each side may be empty."""

    side: str = ""
    used: str = ""
    patient_used: frozenset[str] = frozenset()
    """The sides on which training used images of this row's patient that have left the data since."""
    hint: str = ""
    """The side of an image that has left the data, and had this row's patient or else its file name."""


class Ledger:
    def __init__(self, folder: Path, copy: Path) -> None:
        self._file, self._copy = folder / "splits.json", copy
        self._secret, self.study_id = _secret(folder / "secret"), study_id(folder, copy)
        try:
            contents = _Contents.model_validate_json(self._file.read_bytes()) if self._file.exists() else _Contents()
        except ValueError as error:
            raise UserError(f"{self._file} is damaged. Delete it, and it is restored from {copy}.") from error
        self.splits, self._images = contents.splits, contents.images
        for path in sorted(copy.glob("*.json")):
            self._adopt(path)

    def split_for(self, settings: Ingest) -> Split:
        extra = ["ignore_split"] if settings.ignore_split else []
        return self.splits.setdefault(digest(settings.seed, settings.val_share, settings.test_share, *extra), Split())

    def match_format_1(self, rows: pd.DataFrame) -> None:
        """Format 1 kept plain hashes of pixels, patient ids and paths in one map, and not what was trained on."""
        for split in self.splits.values():
            if not split.unmatched:
                continue
            matched = set()
            for key, name, ids in zip(rows["key"], rows["name"], rows["ids"], strict=True):
                patients = [digest("patient", patient.casefold()) for patient in ids]
                clues = [self._keyed(clue) for clue in (key, *patients, digest("path", name))]
                matched.update(clues)
                side = next(filter(None, map(split.unmatched.get, clues[:-1] if ids else clues)), None)
                if side and key not in split.sides:
                    split.sides[key] = split.used[key] = side
            split.unmatched = {clue: side for clue, side in split.unmatched.items() if clue not in matched}

    def recall(self, rows: pd.DataFrame, split: Split) -> list[Memory]:
        """`rows` has key, digest, slice, name and ids."""
        images = self._identify(rows)
        self._follow_files(rows["key"], images)
        present = set(rows["key"])
        by_patient, by_name = defaultdict(list), {}
        for key, gone in self._images.items():
            if key not in present and key in split.sides:
                for patient in gone.patients:
                    by_patient[patient].append(key)
                by_name.update(dict.fromkeys(gone.names, key))
        memories = []
        for key, image in zip(rows["key"], images, strict=True):
            related = [other for patient in image.patients for other in by_patient[patient]]
            used = frozenset(split.used[other] for other in related if other in split.used)
            namesake = by_name.get(image.names[0])
            # Where both have patients, a name says nothing: exports reuse their file names.
            if namesake and not (image.patients and self._images[namesake].patients):
                related.append(namesake)
            hint = split.sides[related[0]] if related else ""
            memories.append(Memory(split.sides.get(key, ""), split.used.get(key, ""), used, hint))
        return memories

    def remember(self, rows: pd.DataFrame, split: Split, sides: Iterable[str]) -> None:
        """Store today's sides, and forget the patients and file names that are no longer in the data."""
        split.sides.update(zip(rows["key"], sides, strict=True))
        split.id = split.id or digest(*sorted(key for key, side in split.sides.items() if side == "val"))
        today: dict[str, _Image] = defaultdict(_Image)
        for key, image in zip(rows["key"], self._identify(rows), strict=True):
            today[key].files += image.files
            today[key].names += image.names
            today[key].patients += image.patients
        patients = {patient for image in today.values() for patient in image.patients}
        # The same file under another key is the same image, read by other rules.
        files = {file for image in today.values() for file in image.files}
        gone = {
            key: _Image(files=image.files, patients=[patient for patient in image.patients if patient in patients])
            for key, image in self._images.items()
            if files.isdisjoint(image.files)
        }
        self._images = gone | today
        self.save()
        for name, own in self.splits.items():
            write_json(self._copy / f"{name}.json", own.model_dump(exclude={"unmatched"}))
        write_text(self._copy / CURRENT, split.id)
        write_text(self._copy / STUDY_ID, self.study_id)

    def mark_used(self, split_id: str, sides: Mapping[str, str]) -> None:
        """From now on these images can't change sides."""
        for split in self.splits.values():
            if split.id == split_id and not sides.items() <= split.used.items():
                for key, side in sides.items():
                    split.use(key, side)
                self.save()

    def trained_on(self, split_id: str, keys: Iterable[str]) -> set[str] | None:
        """Those of `keys` that a model of this split may have trained on. None if the split is unknown.

        A private bundle salts its split's id. One of format 1 names no split, so every split of that time counts.
        """
        splits = [
            own
            for own in self.splits.values()
            if (split_id in (own.id, digest(self.study_id, own.id)) if split_id else own.from_format_1)
        ]
        if not splits:
            return None
        return {
            key
            for key in keys
            if any("train" in (own.used.get(key), own.unmatched.get(self._keyed(key))) for own in splits)
        }

    def restore(self, manifest: pd.DataFrame, settings: Ingest) -> None:
        """Take the sides from the last manifest, where the ledger and its copy are both lost."""
        split, rows = self.split_for(settings), manifest[manifest["split"].isin(SPLITS)]
        split.sides = dict(zip(rows["key"], rows["split"], strict=True))
        split.used, split.from_format_1 = dict(split.sides), True

    def save(self) -> None:
        write_text(self._file, _Contents.model_construct(splits=self.splits, images=self._images).model_dump_json())

    def _adopt(self, path: Path) -> None:
        """Add what only the copy knows. It can't say what was trained on after it was written, so all of it counts."""
        try:
            values = read_json(path)
        except ValueError as error:
            raise UserError(f"{path} is damaged. Run `dvc checkout` on its folder, or delete it.") from error
        split = self.splits.setdefault(path.stem, Split())
        if "sides" not in values:
            if not split.from_format_1:
                split.unmatched = {self._keyed(name): side for name, side in values.items()}
                split.id, split.from_format_1 = split.id or digest("format 1", path.stem), True
            return
        copy = Split.model_validate(values)
        split.id, split.from_format_1 = split.id or copy.id, split.from_format_1 or copy.from_format_1
        for key in copy.sides.keys() - split.sides.keys():
            split.sides[key] = copy.sides[key]
            split.use(key, copy.used.get(key, copy.sides[key]))

    def _identify(self, rows: pd.DataFrame) -> list[_Image]:
        return [
            _Image(
                files=[digest(file, index)],
                names=[self._keyed("name", name, index)],
                patients=[self._keyed("patient", patient.casefold()) for patient in ids],
            )
            for file, index, name, ids in zip(rows["digest"], rows["slice"], rows["name"], rows["ids"], strict=True)
        ]

    def _follow_files(self, keys: Iterable[str], images: list[_Image]) -> None:
        """Other intensity rules give an unchanged file other pixels. It keeps its sides."""
        earlier = {file: key for key, image in self._images.items() for file in image.files}
        for key, image in zip(keys, images, strict=True):
            old = earlier.get(image.files[0], key)
            for split in self.splits.values() if old != key else ():
                if old in split.sides:
                    split.sides[key] = split.sides[old]
                if old in split.used:
                    split.use(key, split.used[old])

    def _keyed(self, *parts: object) -> str:
        text = "\0".join(map(str, parts)).encode(errors="replace")
        return hashlib.blake2b(text, key=self._secret, digest_size=DIGEST_LENGTH // 2).hexdigest()


@contextmanager
def open_ledger(folder: Path, copy: Path) -> Iterator[Ledger]:
    """One process at a time has it open."""
    with FileLock(folder / "splits.lock"):
        yield Ledger(folder, copy)


def _secret(path: Path) -> bytes:
    """Without it, trying every likely id finds no patient in the ledger."""
    if not path.exists():
        write_text(path, secrets.token_hex(32))
    return path.read_bytes()
