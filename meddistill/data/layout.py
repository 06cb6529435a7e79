"""Which level of a folder tree is the class, and which the patient or the site."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from meddistill.config.paste import flags
from meddistill.data.listing import some, split_within
from meddistill.data.patients import BATCH, PATIENT, SHORT_PATIENT
from meddistill.errors import UserError

CLASS = re.compile(
    r"(?<![a-z])((ab)?normal|benign|malignant|healthy|diseased?|controls?|pos(itive)?|neg(ative)?|yes|no|"
    r"tumou?r|cancer|class|label|grade|stage|type)(?![a-z])",
    re.IGNORECASE,
)
SITE = re.compile(
    r"(?<![a-z])(site|hospital|cent(er|re)|clinic|lab|scanner|vendor|domain|institut\w*|north|south|east|west)"
    r"[a-z]?(?![a-z])",
    re.IGNORECASE,
)
VIEW = re.compile(
    r"^(ax(ial)?|cor(onal)?|sag(ittal)?|left|right|[lr]|o[ds]|ap|pa|lat(eral)?|frontal|[lr]?(cc|mlo)|t[12]\w{0,3}|flair|"
    r"dwi|adc|ct|mri?|pet|anat|dicom|\d+x|x\d+|(study|series|se|st|ses|session|scan|visit|exam|day)[ _-]?\d+)$",
    re.IGNORECASE,
)
# More folders than this, each holding the same classes, are patients and not sites.
MAX_DOMAINS = 8
# Up to this many short numbers may as well be grades as patients.
MAX_GRADES = 10

Folder = tuple[str, ...]


@dataclass
class Level:
    depth: int
    folders: set[Folder]
    """The paths down to this level."""

    @cached_property
    def names(self) -> list[str]:
        return sorted({folder[-1] for folder in self.folders})

    @cached_property
    def parents(self) -> int:
        return len({folder[:-1] for folder in self.folders})

    @property
    def repeated(self) -> bool:
        """The same names come back under several parents."""
        return len(self.folders) >= 1.5 * len(self.names)

    @property
    def tells_nothing(self) -> bool:
        echoes = self.depth > 0 and all(folder[-2].lower() in folder[-1].lower() for folder in self.folders)
        return len(self.names) == 1 or (echoes and len(self.folders) == self.parents) or self.mostly(BATCH)

    @property
    def names_a_class(self) -> bool:
        return any(map(CLASS.search, self.names))

    @property
    def names_patients(self) -> bool:
        return self.mostly(PATIENT) or self.mostly(SHORT_PATIENT)

    @property
    def is_split(self) -> bool:
        splits = set(map(split_within, self.names))
        return len(splits) > 1 and "" not in splits

    @cached_property
    def holds_ids(self) -> bool:
        count = len(self.names)
        if self.names_patients:
            return True
        if self.mostly(SITE) or self.is_split or (count <= MAX_GRADES and (self.mostly(CLASS) or self.mostly(VIEW))):
            return False
        shapes = {re.sub(r"\d+", "0", name) for name in self.names}
        numbered = self.mostly(re.compile(r"\d")) and len(shapes) <= count / 2
        if self.mostly(re.compile(r"\d.*\d.*\d")) and (numbered or count > MAX_GRADES):
            return True
        if self.depth and not self.repeated:
            return count > (1 if numbered else 4) * self.parents
        return numbered and count > MAX_GRADES

    def mostly(self, pattern: re.Pattern[str]) -> bool:
        return sum(bool(pattern.search(name)) for name in self.names) >= 0.8 * len(self.names)


def find_layout(root: Path, folders: set[Folder]) -> list[str]:
    """A role for each level, where just one level can be the class."""
    levels = [
        Level(depth, {folder[: depth + 1] for folder in folders if len(folder) > depth})
        for depth in range(max(map(len, folders), default=0))
    ]
    if not levels or (len(levels) == 1 and len(levels[0].names) == 1):
        return ["label"]
    telling = [level for level in levels if not level.tells_nothing]
    if telling == levels[:1] and not levels[0].names_patients and not levels[0].mostly(re.compile(r"\d{3}")):
        return ["label"]
    _refuse_nested_copy(root, folders)
    classes = _possible_classes(telling)
    if len(classes) == 1 and classes[0].depth < min(map(len, folders)) and not classes[0].mostly(VIEW):
        roles = _roles(levels, classes[0])
        if "split" not in roles:
            return roles
    if not classes:
        why = "no level of folders looks like the classes. Give a label table, or say which level it is"
    elif len(classes) == 1:
        why = "the folders can be read in more than one way. Say which is right"
    else:
        why = "more than one level of folders could be the class. Say which it is"
    offered = (
        classes + [level for level in telling if level not in classes and not level.names_patients and len(classes) < 2]
        or levels
    )
    readings = "".join(_reading(levels, level, folders) for level in offered)
    raise UserError(
        f"in {root}, {why}, with `layout` under `ingest` in params.yaml or with --set. "
        f"For `{'/'.join(min(levels[-1].folders))}`:{readings}"
    )


def _possible_classes(levels: list[Level]) -> list[Level]:
    found = [level for level in levels if not (level.holds_ids or level.mostly(SITE) or level.is_split)]
    patients = _patients(levels)
    if patients and found and found[0].depth < patients.depth:
        # What lies inside a patient's folder is most often their views and series.
        sure = found[0].names_a_class
        found = [
            level
            for level in found
            if level.depth < patients.depth or level.names_a_class or not (sure or level.mostly(VIEW))
        ]
    if len(found) == 2:
        outer, inner = found
        if inner.depth == outer.depth + 1 and inner.repeated and inner.names_a_class and not outer.names_a_class:
            return [inner]
    return found


def _patients(levels: list[Level]) -> Level | None:
    found = [level for level in levels if level.holds_ids and not level.tells_nothing]
    return next((level for level in found if level.names_patients), found[0] if found else None)


def _roles(levels: list[Level], label: Level) -> list[str]:
    others = [level for level in levels if level is not label and not level.tells_nothing]
    roles = {label.depth: "label"}
    if patients := _patients(others):
        roles[patients.depth] = "group"
    for level in others:
        role = "any"
        if level.is_split:
            role = "split"
        elif level.mostly(SITE):
            role = "domain"
        elif level.depth < label.depth and label.repeated and not level.names_a_class:
            role = "group" if len(level.names) > MAX_DOMAINS else "domain"
        elif level.depth > label.depth and level.mostly(re.compile(r"^\d+$")):
            role = "group"
        if role not in roles.values():
            roles.setdefault(level.depth, role)
    last = max(depth for depth, role in roles.items() if role != "any")
    return [roles.get(depth, "any") for depth in range(last + 1)]


def _reading(levels: list[Level], label: Level, folders: set[Folder]) -> str:
    roles = _roles(levels, label)
    said = [f"classes {some(label.names, 6)}"]
    said += [f"{role}s {some(levels[roles.index(role)].names, 3)}" for role in ("group", "domain") if role in roles]
    if shallow := sorted("/".join(folder) for folder in folders if len(folder) <= label.depth):
        said.append(f"no label for {some(shallow, 3)}")
    return f"\n  {flags(layout='/'.join(roles))}\n      {'; '.join(said)}"


def _refuse_nested_copy(root: Path, folders: set[Folder]) -> None:
    """Archives often hold a second copy of the set, whose folder would become a class."""
    classes = {folder[0] for folder in folders if len(folder) == 1}
    twins = sorted(
        folder for folder in folders if len(folder) > 1 and folder[0] not in classes and folder[-1] in classes
    )
    if twins:
        raise UserError(
            f"in {root}, the class folder `{twins[0][-1]}` lies both inside and outside `{twins[0][0]}`. "
            "Give a folder that holds the set just once, with every class at one depth."
        )
