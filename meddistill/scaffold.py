"""Making a study: a git and DVC repository with dvc.yaml and params.yaml, and no code."""

import logging
import re
import shutil
import subprocess
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from meddistill.config.file import check, override, parse, render
from meddistill.config.params import EACH, Params
from meddistill.data import medmnist
from meddistill.data.listing import Listing
from meddistill.data.scan import scan
from meddistill.data.source import list_files
from meddistill.errors import UserError
from meddistill.suitability import check_suitable, labelled_domains

IGNORED = ("data", "history", "models", "reports", "mlruns", ".cache", ".prefect", "dvc_plots")
OWN = ("dvc.yaml", "dvc.lock", "params.yaml", ".git", ".gitignore", ".dvc", *IGNORED)
# A recipe's models take the place of the default ones. Its other sections are merged key by key.
REPLACED = ("teachers", "sources", "students")


def recipes() -> list[str]:
    return sorted(
        file.name.removesuffix(".yaml") for file in files("meddistill.recipes").iterdir() if file.name.endswith(".yaml")
    )


def compose(data: str | None, recipe: str | None, assignments: Iterable[str]) -> Params:
    """The defaults, then the recipe, then the assignments."""
    values = Params().model_dump()
    if recipe:
        if recipe not in recipes():
            raise UserError(f"there is no recipe `{recipe}`. Take one of {', '.join(recipes())}.")
        for key, value in parse((files("meddistill.recipes") / f"{recipe}.yaml").read_bytes(), recipe).items():
            merged = isinstance(values.get(key), dict) and key not in REPLACED
            values[key] = values[key] | value if merged else value
    values["data"] = data
    override(values, assignments)
    if isinstance(values["data"], str) and not values["data"].startswith(medmnist.PREFIX):
        values["data"] = str(Path(values["data"]).expanduser().resolve())
    return check(values, "the params")


def create_study(folder: Path, params: Params) -> str:
    """Everything is checked before anything is written. Returns how the data is read, where that is known yet."""
    if taken := [name for name in OWN if (folder / name).exists()]:
        raise UserError(f"{folder} already holds {', '.join(taken)}. Choose a new folder.")
    if shutil.which("git") is None:
        raise UserError("a study is a git repository, and git is not installed.")
    if params.data and folder.resolve().is_relative_to(params.data):
        raise UserError(f"{folder} lies among the images in {params.data}. Choose a folder outside it.")
    listing = _preview(params)
    params = _one_teacher_a_domain(params, listing)
    check_suitable(params, listing)

    from dvc.repo import Repo

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "dvc.yaml").write_bytes((files("meddistill") / "graph.yaml").read_bytes())
    (folder / "params.yaml").write_text(render(params), encoding="utf-8")
    (folder / ".gitignore").write_text("".join(f"/{name}/\n" for name in IGNORED))
    _git(folder, "init", "--quiet")
    logging.getLogger("dvc").setLevel(logging.WARNING)
    with Repo.init(str(folder)) as repo, repo.config.edit() as config:
        config["core"].update(analytics=False, check_update=False, autostage=True)
    # `dvc exp run` needs a first commit.
    _git(folder, "add", "dvc.yaml", "params.yaml", ".gitignore", ".dvc", ".dvcignore")
    known = subprocess.run(["git", "var", "GIT_AUTHOR_IDENT"], cwd=folder, capture_output=True).returncode == 0
    author = [] if known else ["-c", "user.name=meddistill", "-c", "user.email=meddistill@localhost"]
    _git(folder, *author, "commit", "--quiet", "--no-gpg-sign", "--no-verify", "-m", "Start a meddistill study")
    return listing.reading


def _preview(params: Params) -> Listing:
    """The files, unread. MedMNIST sets have no domains, and are fetched by the first run."""
    if params.data is None:
        with TemporaryDirectory() as scratch:
            return scan(None, params.ingest, Path(scratch), Path(scratch))
    if params.data.startswith(medmnist.PREFIX):
        medmnist.known_stem(params.data.removeprefix(medmnist.PREFIX))
    elif not params.data.lower().endswith(".npz") or not Path(params.data).exists():
        return list_files(Path(params.data), params.ingest)
    return Listing("", "", [])


def _one_teacher_a_domain(params: Params, listing: Listing) -> Params:
    """Expand each teacher whose `domains` holds `each`."""
    sources = [name for name in labelled_domains(params, listing) if name != params.target_domain]
    if params.target_domain is None or not sources:
        return params
    left_out = (EACH, "target", params.target_domain) if params.privacy else (EACH,)
    teachers: dict[str, Any] = {}
    for name, teacher in params.teachers.items():
        if EACH not in teacher.domains:
            teachers[name] = teacher.model_dump()
            continue
        for number, source in enumerate(sources, start=1):
            suffix = source if re.fullmatch(r"[A-Za-z0-9_-]{1,30}", source) else number
            domains = [source, *(domain for domain in teacher.domains if domain not in left_out)]
            teachers[f"{name}-{suffix}"] = teacher.model_dump() | {"domains": domains}
    return check(params.model_dump() | {"teachers": teachers}, "the params")


def _git(folder: Path, *words: str) -> None:
    done = subprocess.run(["git", *words], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"git failed in {folder}: {done.stderr.strip()}")
