"""Reading, overriding and writing params.yaml."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.constructor import SafeConstructor

from meddistill.config.params import Params
from meddistill.errors import UserError, bullets

COMMENT_COLUMN = 32
# Entries of teachers, sources and students are written with these keys and whatever is not at its default.
EVERYDAY_KEYS = {"model", "epochs", "batch_size", "lr", "from", "views", "source", "temperature", "alpha"}
EVERYDAY_KEYS |= {"feature_weight", "min_steps", "size"}


class _KeepText(SafeConstructor):
    """Leaves `01`, `1.10` and `True` as typed, for labels. Pydantic converts them where numbers belong."""

    def scalar(self, node: Any) -> Any:
        if node.tag.endswith("timestamp"):
            return node.value
        value = SafeConstructor.yaml_constructors[node.tag](self, node)
        return value if str(value).lower() == node.value else node.value


for _kind in ("int", "float", "bool", "timestamp"):
    _KeepText.add_constructor(f"tag:yaml.org,2002:{_kind}", _KeepText.scalar)


def parse(text: str | bytes, where: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _KeepText
    try:
        return yaml.load(text)
    except (YAMLError, ValueError) as error:
        raise UserError(f"{where} is not valid YAML: {error}") from error


def check(values: Any, where: str) -> Params:
    try:
        return Params.model_validate(values)
    except ValidationError as error:
        faults = [_describe(fault) for fault in error.errors()]
        raise UserError(f"{where} can't be used:{bullets(faults)}") from error


def load(path: Path) -> Params:
    if not path.is_file():
        raise UserError(f"there is no {path} here. Go to a study's folder, or make one with `meddistill init`.")
    return check(parse(path.read_bytes(), str(path)), str(path))


def override(values: dict[str, Any], assignments: Iterable[str]) -> None:
    """Apply `KEY=VALUE` pairs in place. Keys are dotted, values are YAML, and null removes an entry."""
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f"--set {assignment}: write it as KEY=VALUE, such as students.compact.alpha=0.5")
        # Labels may hold dots, and so may a regular expression's brackets look like YAML.
        *parents, last = key.strip().split(".", 2 if key.startswith("ingest.label_map.") else -1)
        value = text if last == "group_pattern" and text not in ("null", "''", '""') else parse(text, f"--set {key}")
        section = values
        for parent in parents:
            if not isinstance(section.get(parent), dict):
                section[parent] = {}
            section = section[parent]
        if value is None and parents in (["teachers"], ["sources"], ["students"]) and last in section:
            del section[last]
        else:
            section[last] = value


def render(params: Params) -> str:
    """params.yaml, with each key's line of help."""
    document = _node(params, set(), in_entry=False)
    document.yaml_set_start_comment("docs/params.md in the meddistill repository lists every key.")
    yaml = YAML()
    yaml.width = 200
    yaml.representer.add_representer(type(None), lambda r, _: r.represent_scalar("tag:yaml.org,2002:null", "null"))
    yaml.dump(document, text := io.StringIO())
    return text.getvalue()


def _node(value: Any, explained: set[str], in_entry: bool) -> Any:
    if isinstance(value, list | tuple):
        items = CommentedSeq(value)
        items.fa.set_flow_style()
        return items
    if isinstance(value, dict):
        return CommentedMap({key: _node(item, explained, in_entry=True) for key, item in value.items()})
    if not isinstance(value, BaseModel):
        return value
    node = CommentedMap()
    for name, field in type(value).model_fields.items():
        key, item = field.alias or name, getattr(value, name)
        if in_entry and key not in EVERYDAY_KEYS and item == field.default:
            continue
        node[key] = _node(item, explained, in_entry)
        if field.description and field.description not in explained:
            explained.add(field.description)
            node.yaml_add_eol_comment(field.description, key, column=COMMENT_COLUMN)
    return node


def _describe(fault: Any) -> str:
    key = ".".join(str(part) for part in fault["loc"] if "[" not in str(part))
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] not in ("value_error", "missing"):
        message += f", not {fault['input']!r}"
    return f"{key}: {message}" if key else message
