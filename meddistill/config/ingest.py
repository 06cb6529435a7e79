"""The section that says how a source is read, grouped and split."""

import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from meddistill.config.section import Section, Text

Role = Literal["path", "label", "group", "case", "domain", "split"]


class Ingest(Section):
    columns: dict[Role, Text | list[Text] | None] = {}
    """Names a table's columns, such as {path: image_id, label: dx, group: lesion_id}."""
    unknown: list[Text] = []
    """A table's cells that mean "not known", such as ["-", "-1"]."""
    layout: str | None = Field(None, pattern=r"^((group|domain|split|any)/)*label(/(group|domain|split|any))*$")
    """What nested folders mean, such as domain/label or label/group."""
    label_map: dict[Text, Text | None] = {}
    """Renames or merges classes; null drops one."""
    domains: list[Text] = []
    """Keep these domains only; empty keeps all."""
    group_pattern: str | None = None
    """A regular expression that finds the patient in a path; '' says that paths hold none."""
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

    @field_validator("columns")
    @classmethod
    def _one_column_each(cls, columns: dict[Role, Any]) -> dict[Role, Any]:
        for role, name in columns.items():
            if isinstance(name, list) and (role != "label" or not name):
                raise ValueError(f"`{role}` takes the name of one column")
            if isinstance(name, list):
                raise ValueError(
                    "a list of 0/1 columns gives an image several findings, which can't be trained on yet. "
                    f"Name one of them, such as `label: {name[0]}`, or add a column with each image's class"
                )
            if not name and role == "path":
                raise ValueError(f"`{role}` needs the name of a column")
        return columns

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
