"""The sections that turn source files into pixels."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from meddistill.config.section import Section, Side


class Intensity(Section):
    modality: Literal["auto", "ct", "mr"] = "auto"
    """auto, ct or mr, for DICOM and NIfTI."""
    ct_window: tuple[float, float] = (-1000, 400)
    """The Hounsfield values that become black and white."""
    percentiles: tuple[float, float] = (0.5, 99.5)
    """The same for other images deeper than 8 bits, per file."""

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if self.ct_window[0] >= self.ct_window[1]:
            raise ValueError("ct_window must be [low, high]")
        if not 0 <= self.percentiles[0] < self.percentiles[1] <= 100:
            raise ValueError("percentiles must be [low, high], within 0 to 100")
        return self


class ReadingRules(Intensity):
    """How a bundle reads files. The defaults describe a bundle of format 1, whose card has none of these keys."""

    version: Literal[1, 2] = 1
    """The readers that it was trained with."""
    nifti_is_ct: bool | None = None
    """What its NIfTI training set was. Without one, each file is judged alone."""
    keep_auxiliary: bool = False
    """It was trained on localizers or dose maps, so these are not skipped."""

    @classmethod
    def of(cls, intensity: Intensity) -> "ReadingRules":
        """A study's params mean today's readers."""
        return intensity if isinstance(intensity, ReadingRules) else cls(**intensity.model_dump(), version=2)


class Filters(Section):
    median: Literal["none", "channel", "cube"] = "none"
    """none, channel (3x3 in each colour) or cube (3x3x3)."""
    equalize: bool = False
    """Histogram equalization of Y in YCbCr."""
    crop: float = Field(1.0, ge=0.1, le=1)
    """The central share of each side that is kept."""
    aspect: Literal["pad", "crop", "stretch"] = "pad"
    """How an image becomes square: pad, crop or stretch."""


class Preprocess(Filters):
    size: Side | None = None
    """Stored side in pixels; null follows the data, from 64 to 224."""
    cost_weights: bool = True
    """Weigh rare classes up in the loss."""
    labels_per_class: int | None = Field(None, ge=1)
    """For experiments: hide all but this many training labels."""


class PixelRules(Filters):
    """Everything that decides the pixels a model sees. It travels in the bundle."""

    size: Side
    intensity: ReadingRules = ReadingRules(version=2)

    @field_validator("intensity", mode="before")
    @classmethod
    def _from_params(cls, value: Any) -> Any:
        return ReadingRules.of(value) if isinstance(value, Intensity) else value
