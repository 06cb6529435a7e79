"""Bringing a study of format 1 up to date. The ledger migrates its own files."""

import io
from functools import reduce
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from meddistill import history, study
from meddistill.files import digest, file_digest, write_text

GRAPH, LOCK = Path("dvc.yaml"), Path("dvc.lock")
NEW_DEPS = {"preprocess": "data/splits/id", "register": "data/scan/turn"}


def migrate() -> None:
    """Edit dvc.yaml in place, so that the user's own stages and comments stay. The run in progress needs neither."""
    text = GRAPH.read_text(encoding="utf-8")
    if NEW_DEPS["register"] in text:
        return
    if _is_reproduced():
        write_text(history.folder() / "upgraded", _inputs())
    yaml = YAML()
    yaml.width, yaml.preserve_quotes = 200, True
    yaml.indent(sequence=4, offset=2)
    graph = yaml.load(text.replace("# format: 1", "# format: 2"))
    if "register" not in graph["stages"]:
        return
    for name, path in NEW_DEPS.items():
        if name in graph["stages"] and path not in graph["stages"][name]["deps"]:
            graph["stages"][name]["deps"].append(path)
    outs, decision = graph["stages"]["register"]["outs"], str(study.DECISION)
    outs[:] = [{out: {"persist": True}} if out == decision else out for out in outs]
    yaml.dump(graph, migrated := io.StringIO())
    write_text(GRAPH, migrated.getvalue())
    print(f"Updated {GRAPH} to format 2. Commit it.")


def only_upgraded() -> bool:
    """Whether the data and the params are still those of the last run in format 1."""
    note = history.folder() / "upgraded"
    return note.exists() and note.read_text() == _inputs()


def _inputs() -> str:
    return digest(file_digest(study.DATASET / "rows.csv"), file_digest(study.PARAMS))


def _is_reproduced() -> bool:
    """Whether the last run had today's params."""
    if not LOCK.exists() or not (study.DATASET / "rows.csv").exists():
        return False
    yaml = YAML(typ="safe", pure=True)
    params, stages = yaml.load(study.PARAMS), yaml.load(LOCK)["stages"]

    def today(key: str) -> Any:
        return reduce(lambda section, name: (section or {}).get(name), key.split("."), params)

    recorded = [stage.get("params", {}).get(str(study.PARAMS), {}) for name, stage in stages.items() if "@" not in name]
    return all(today(key) == value for own in recorded for key, value in own.items())
