"""A hash of the code that a module runs, so that an upgrade rebuilds what it touches."""

import ast
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from meddistill.files import digest, file_digest


def fingerprint(module: str) -> str:
    """Hash `module`, the modules of ours that it imports at any depth, and their namesake templates."""
    seen: set[str] = set()
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name not in seen:
            seen.add(name)
            waiting.extend(_read(name)[1])
    return digest(*(_read(name)[0] for name in sorted(seen)))


@cache
def _read(module: str) -> tuple[str, list[str]]:
    """The hash of one module and the names that it imports from this package."""
    source = _source(module)
    if source is None:
        return "", []
    names = []
    for node in ast.walk(ast.parse(source.read_bytes())):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("meddistill"):
            names += [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
    return digest(*map(file_digest, sorted(source.parent.glob(f"{source.stem}.*")))), names


def _source(module: str) -> Path | None:
    """Find a module's file without importing it. None for the name of a function or class."""
    _, *parts = module.split(".")
    spec = find_spec(".".join(["meddistill", *parts[:1]]))
    if spec is None or spec.origin is None:
        return None
    if len(parts) <= 1:
        return Path(spec.origin)
    if spec.submodule_search_locations is None:
        return None
    stem = Path(spec.origin).parent.joinpath(*parts[1:])
    return next((path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()), None)
