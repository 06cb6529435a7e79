"""The sections that say what is trained, and how."""

import math
from itertools import product
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from meddistill.config.section import Name, Section, Side, Text

OUR_MODELS = ("compact", "dcsnet", "autoeus", "cnn", "cct")
FINETUNE_LR_FACTOR = 0.1
Metric = Literal["balanced_accuracy", "accuracy", "macro_f1", "macro_precision", "auroc"]


class Augment(Section):
    window: float = Field(0.72, ge=0.3, le=1)
    """Three views in four show a window of this share of the side."""
    flips: Literal["auto", "none", "horizontal", "all"] = "auto"
    """none, horizontal or all; auto is all for colour, none for grey."""
    rotate_deg: float | None = Field(None, ge=0, le=180)
    """null here, and for scale and colour, is stronger where labels are scarce."""
    shift_px: int = Field(0, ge=0, le=256)
    scale: float | None = Field(None, ge=0, le=0.5)
    """0.1 zooms between 0.9 and 1.1."""
    colour: float | None = Field(None, ge=0, le=1)
    """Strength of the brightness, contrast, saturation and tint jitter."""


class Training(Section):
    """How one model is built and fitted."""

    model: str = "compact"
    """compact, dcsnet, autoeus, cnn, cct or any timm model."""
    pretrained: bool | str = Field(True, union_mode="left_to_right")
    """true (for timm models), false or a .safetensors file."""
    size: Side | None = None
    """The side that the model works at; null is the stored side."""
    domains: list[Text] = []
    epochs: int = Field(20, ge=1, le=10_000)
    min_steps: int = Field(1000, ge=0)
    """Epochs on a small set are lengthened to reach this many steps."""
    batch_size: int = Field(32, ge=2, le=4096)
    lr: float | None = Field(None, gt=0, le=1)
    """null is 0.006 for compact, and 0.001 for other models."""
    weight_decay: float = Field(0.05, ge=0, le=1)
    optimizer: Literal["muon", "adamw"] | None = None
    schedule: Literal["cosine", "constant"] = "cosine"
    patience: int | None = Field(None, ge=1)
    processes: int = Field(1, ge=1, le=64)

    # Steps this large suit our own network, and would wipe out what a pretrained one knows.
    @property
    def peak_lr(self) -> float:
        return self.lr or (6e-3 if self.model == "compact" else 1e-3)

    @property
    def uses_muon(self) -> bool:
        return self.optimizer == "muon" if self.optimizer else self.model == "compact"

    @model_validator(mode="after")
    def _batch_divides(self) -> Self:
        if self.batch_size % self.processes or self.batch_size < 2 * self.processes:
            raise ValueError("batch_size must be a multiple of processes, and give each two images or more")
        return self


class Teacher(Training):
    model: str
    epochs: int = Field(2, ge=1, le=10_000)
    min_steps: int = Field(150, ge=0)
    lr: float = Field(3e-4, gt=0, le=1)
    mode: Literal["finetune", "late", "probe"] = "finetune"
    """finetune trains all layers, late all but the early ones, and probe the last alone."""
    adversarial_weight: float = Field(0, ge=0)


class SelectTeacher(Section):
    criteria: list[Metric | Literal["missed_cancers", "parameters"]] = []
    """Teachers are ordered by their mean rank over these; empty is the validation score."""
    benign_classes: list[Text] = []
    """For missed_cancers: the other classes count as cancers."""

    @model_validator(mode="after")
    def _knows_benign(self) -> Self:
        if "missed_cancers" in self.criteria and not self.benign_classes:
            raise ValueError("the criterion missed_cancers needs benign_classes")
        return self


class Source(Section):
    origin: str = Field(alias="from")
    """models/ranking/best, models/ranking/N, models/ranking (all), models/teachers/NAME or models/students/NAME."""
    views: int | None = Field(None, ge=1, le=256)
    """null banks a map of each image, which serves any view; N banks N fixed views."""
    teachers: list[Name] = []
    weights: Literal["equal", "confidence"] = "equal"
    tau: float = Field(0.1, gt=0)
    attention: bool = False


class Range(Section):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 with log")
        return self


class Sweep(Section):
    space: dict[str, list[Any] | Range] = Field(min_length=1)
    trials: int | None = Field(None, ge=1, le=10_000)
    prune: bool = True

    def grid(self) -> list[dict[str, Any]]:
        """Every setting in order. Empty with `trials`, as each setting then follows from the results before it."""
        lists = {key: values for key, values in self.space.items() if isinstance(values, list)}
        return [] if self.trials else [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]

    @model_validator(mode="after")
    def _can_be_searched(self) -> Self:
        for key, values in self.space.items():
            if key in ("source", "sweep"):
                raise ValueError(f"`{key}` can't be swept: add one student for each")
            if values == [] or (isinstance(values, Range) and self.trials is None):
                raise ValueError(f"`{key}` needs a list of values, or a range together with `trials`")
        return self


class Control(Training):
    """All of a student's settings that need no teacher."""

    pseudo_weight: float = Field(0, ge=0)
    pseudo_threshold: float = Field(0.95, gt=0, lt=1)
    finetune_epochs: int = Field(0, ge=0, le=10_000)
    sweep: Sweep | None = None

    def trial(self, values: dict[str, Any]) -> Self:
        """These settings with one setting of the sweep."""
        return self.model_validate({**self.model_dump(), **values, "sweep": None})


class Student(Control):
    source: Name = "best"
    temperature: float = Field(2, gt=0, le=1000)
    alpha: float = Field(0.3, ge=0, le=1)
    """The labels' share of the loss; the teacher has the rest."""
    feature_weight: float = Field(12, ge=0)
    """Weight of regressing the teacher's features."""

    def control(self) -> Control:
        """It is swept over those keys of the sweep that it has."""
        values = self.model_dump(include=set(Control.model_fields))
        if self.sweep:
            space = {key: own for key, own in self.sweep.space.items() if key in values}
            has_range = any(isinstance(own, Range) for own in space.values())
            grid = math.prod(len(own) for own in space.values() if isinstance(own, list))
            trials = self.sweep.trials if has_range or grid > (self.sweep.trials or grid) else None
            values["sweep"] = {"space": space, "trials": trials, "prune": self.sweep.prune} if space else None
        return Control.model_validate(values)

    @model_validator(mode="after")
    def _sweeps_valid_values(self) -> Self:
        for key, values in self.sweep.space.items() if self.sweep else ():
            for value in (values.low, values.high) if isinstance(values, Range) else values:
                try:
                    self.trial({key: value})
                except ValueError as error:
                    raise ValueError(f"sweep.space: a student can't have `{key}: {value}`") from error
        return self


class Privacy(Section):
    epsilon: float = Field(ge=0.1, le=100)
    delta: float = Field(1e-5, gt=0, le=0.01)
    clip: float = Field(1.0, gt=0)
    epochs: int = Field(10, ge=1, le=1000)
    batch_size: int = Field(128, ge=1, le=4096)
    lr: float = Field(4e-3, gt=0, le=1)
