"""Self-contained HTML pages. Templates escape all text."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image


def render(template: Path, **values: Any) -> str:
    """Templates extend pages.html, which holds the style."""
    loader = FileSystemLoader([template.parent, Path(__file__).parent])
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return pages.get_template(template.name).render(values)


def inline(image: np.ndarray, longest: int = 224) -> str:
    """uint8 H×W×3, or ×4 with transparency, as a data URI."""
    picture = Image.fromarray(image)
    picture.thumbnail((longest, longest))
    kind = "png" if picture.mode == "RGBA" else "jpeg"
    picture.save(encoded := io.BytesIO(), kind, quality=88)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"


def discard(page: Path) -> None:
    """Remove a page of ours, so that it can't pass for the result of a run that then fails."""
    if page.is_file():
        with page.open("rb") as file:
            ours = " · meddistill</title>".encode() in file.read(1000)
        if ours:
            page.unlink()
