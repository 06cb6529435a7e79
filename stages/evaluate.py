"""Export, calibrate and pick on validation data, then score the exported files on test data."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from meddistill.stages import run_stage

from meddistill import study
from meddistill.config.params import CONTROL_SUFFIX, Params
from meddistill.data.dataset import Dataset
from meddistill.evaluation.contest import COSTS, Entrant, hold_contest, summary
from meddistill.files import read_json, replacing, write_json
from meddistill.serving.bundle import bundle_digest
from meddistill.spreadsheet import guard
from meddistill.tracking.runs import Run, find_in, start_run


def main(params: Params) -> None:
    data, entrants = Dataset(study.DATASET), _entrants(params)
    evaluation = hold_contest(entrants, data, params.metric, params.evaluate.int8_max_drop)
    for entrant in entrants:
        model, run = evaluation["models"][entrant.key], Run(entrant.record["run_id"])
        scores = {f"val_{key}": value for key, value in model["val"].items()}
        scores |= {f"test_{key}": value for key, value in model["test"]["overall"].items()}
        run.log_metrics(scores | {key: model[key] for key in COSTS})
        uri = run.log_bundle(entrant.bundle, bundle_digest(entrant.bundle))
        model |= {"uri": uri, "run": run.id, "experiment": run.experiment}
        (study.PLOTS / "curves").mkdir(parents=True, exist_ok=True)
        shutil.copyfile(entrant.trained / "curves.csv", study.PLOTS / "curves" / f"{entrant.role}-{entrant.name}.csv")
        low, high = model["test"]["intervals"]["balanced_accuracy"]
        mark = "   shipped" if entrant.key == evaluation["best"] else ""
        print(
            f"{entrant.role:8}{entrant.name:24}{model['parameters']:>12,} parameters   test balanced accuracy "
            f"{scores['test_balanced_accuracy']:.3f} ({low:.3f} to {high:.3f}){mark}"
        )
    with replacing(study.BUNDLE) as scratch:
        shutil.copytree(study.EXPORTED / evaluation["best"], scratch)
    _confusion_rows(evaluation, data.classes).to_csv(study.PLOTS / "confusion.csv", index=False)
    write_json(study.EVALUATION, evaluation)
    write_json(study.METRICS, summary(evaluation))


def _entrants(params: Params) -> list[Entrant]:
    def entrant(role: str, name: str, folder: Path, can_ship: bool, **more: str) -> Entrant:
        record = read_json(folder / "record.json") | more
        record["run_id"] = (find_in(params.name, record["run_id"]) or _log_again(params, name, record, folder)).id
        return Entrant(role, name, record, folder, study.EXPORTED / f"{role}s" / name, can_ship)

    # An assistant is a step on the way, and is neither small nor meant to be used.
    finalists = set(params.students) - params.assistants()
    owners = {name: params.control_owner(name) for name in params.students}
    found = [entrant("teacher", name, study.TEACHERS / name, False) for name in params.teachers]
    for name, owner in owners.items():
        control = f"controls/{owner}{CONTROL_SUFFIX}"
        found.append(entrant("student", name, study.STUDENTS / name, name in finalists, control=control))
    for owner in dict.fromkeys(owners.values()):
        can_ship = owner in {owners[name] for name in finalists}
        found.append(entrant("control", owner + CONTROL_SUFFIX, study.CONTROLS / owner, can_ship))
    return found


def _log_again(params: Params, name: str, record: dict[str, Any], folder: Path) -> Run:
    """The experiment lacks this model's run: the study was renamed or restored, or faces another server."""
    with start_run(params.name, name, record["tags"] | {"copy_of": record["run_id"]}) as run:
        run.log_params(record["params"])
        for _, row in pd.read_csv(folder / "curves.csv", index_col="epoch").iterrows():
            run.log_epoch({str(key): value for key, value in row.dropna().items()})
    return run


def _confusion_rows(evaluation: dict[str, Any], classes: list[str]) -> pd.DataFrame:
    """A row for each test image, as DVC's confusion template counts rows."""
    counts = np.ravel(evaluation["models"][evaluation["best"]]["test"]["confusion"])
    names = [guard(name) for name in classes]
    return pd.MultiIndex.from_product([names, names], names=["actual", "predicted"]).repeat(counts).to_frame()


if __name__ == "__main__":
    run_stage(main)
