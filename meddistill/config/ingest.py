"""The section that says how a source is read, grouped and split."""

import re
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from meddistill.config.section import Section, Text


class Ingest(Section):
    layout: str | None = Field(None, pattern=r"^((group|domain|any)/)*label(/(group|domain|any))*$")
    """What nested folders mean, such as domain/label or label/group."""
    label_map: dict[Text, Text | None] = {}
    """Renames or merges classes; null drops one."""
    domains: list[Text] = []
    """Keep these domains only; empty keeps all."""
    group_pattern: str | None = None
    """A regular expression that finds the patient in a path."""
    find_copies: bool = True
    """Keep rotated, flipped, resized and cropped copies together."""
    val_share: float = Field(0.15, gt=0, lt=1)
    test_share: float = Field(0.1, gt=0, lt=1)
    seed: int = Field(0, ge=0)
    """Another seed, or other shares, start a fresh split."""
    ignore_split: bool = False
    """Split anew, although the table or the folders give a split."""
    skip_unreadable: bool = False
    """Report unreadable files and go on without them."""
    expectations: list[dict[str, Any]] = []
    """Your own Great Expectations checks on the manifest."""

    @field_validator("group_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from error
        return pattern

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if self.val_share + self.test_share > 0.9:
            raise ValueError("val_share and test_share together must be 0.9 or less")
        return self
