"""What all sections of params.yaml share."""

import re
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def _as_typed(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _plain_name(name: str) -> str:
    """Names become folders, DVC stage names and shell words."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", name):
        raise ValueError(f"the name `{name}` must be 1 to 60 letters (a to z), digits, - or _")
    return name


Text = Annotated[str, BeforeValidator(_as_typed)]
Name = Annotated[str, AfterValidator(_plain_name)]
Side = Annotated[int, Field(ge=32, le=1024)]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        faults = []
        for key in values if isinstance(values, dict) else ():
            if key not in known:
                near = get_close_matches(str(key).lower(), known, n=1)
                hint = f"did you mean `{near[0]}`?" if near else f"the keys are {', '.join(known)}"
                faults.append(f"unknown key `{key}` ({hint})")
        if faults:
            raise ValueError("; ".join(faults))
        return values
