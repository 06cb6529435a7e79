"""Where things lie in a study. Paths are relative to its folder, as in dvc.yaml."""

import os
from pathlib import Path

PARAMS = Path("params.yaml")
SCAN = Path("data/scan")
LISTING = SCAN / "files.json"
MANIFEST = Path("data/manifest.csv")
SPLITS = Path("data/splits")
DATASET = Path("data/dataset")
BANKS = Path("data/banks")
MODELS = Path("models")
TEACHERS = MODELS / "teachers"
RANKING = MODELS / "ranking"
STUDENTS = MODELS / "students"
CONTROLS = MODELS / "controls"
EXPORTED = MODELS / "exported"
BUNDLE = MODELS / "student"
REPORTS = Path("reports")
AUDIT = REPORTS / "audit.html"
TEACHER_TABLE = REPORTS / "teachers.json"
EVALUATION = REPORTS / "evaluation.json"
METRICS = REPORTS / "metrics.json"
PLOTS = REPORTS / "plots"
HEATMAPS = REPORTS / "heatmaps"
REPORT = REPORTS / "report.html"
DECISION = REPORTS / "register.json"
HISTORY = Path("history")
CACHE = Path(".cache")
FLOW_LOCK = CACHE / "flow.lock"
CHECKPOINTS = CACHE / "checkpoints"


def in_experiment() -> bool:
    """Whether `dvc exp run` started this process."""
    return "DVC_EXP_NAME" in os.environ


def home() -> Path:
    """The study itself, also from the throwaway copy in which `dvc exp run --queue` or `--temp` works."""
    here = Path.cwd()
    return next((parent.parents[2] for parent in here.parents if parent.parts[-3:] == (".dvc", "tmp", "exps")), here)
