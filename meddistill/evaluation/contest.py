"""Export every model, pick one on validation data, and only then score them all on test data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from meddistill.data.dataset import Dataset
from meddistill.evaluation import bundling, scorecard, scoring
from meddistill.evaluation.calibration import predictions_on
from meddistill.evaluation.export import multiply_adds
from meddistill.evaluation.predictions import VAL_LOGITS, Predictions
from meddistill.evaluation.selection import clearly_better, validation_figures, validation_score
from meddistill.serving.bundle import NETWORK, Card
from meddistill.serving.network import Network
from meddistill.training.trained import load_model

COSTS = ("parameters", "multiply_adds", "bytes", "latency_ms", "train_s", "epoch_s")


@dataclass(frozen=True)
class Entrant:
    role: str
    """teacher, student or control."""
    name: str
    record: dict[str, Any]
    trained: Path
    bundle: Path
    can_ship: bool

    @property
    def key(self) -> str:
        return f"{self.role}s/{self.name}"


def hold_contest(entrants: list[Entrant], data: Dataset, metric: str, int8_max_drop: float | None) -> dict[str, Any]:
    """Write each entrant's bundle and return the evaluation. Students' records name their teachers and control."""
    val, costs = {}, {}
    # Whichever model ships was chosen against the private student, so it states that student's budget.
    privacy = next(filter(None, (entrant.record.get("privacy") for entrant in entrants)), None)
    for entrant in entrants:
        network, record = load_model(entrant.trained), entrant.record
        facts = {"mlflow_run": record.get("run_id", ""), "privacy": privacy if entrant.can_ship else None}
        # A teacher keeps the validation figures that it was ranked by.
        logits = np.load(entrant.trained / VAL_LOGITS) if entrant.role == "teacher" else None
        val[entrant.key] = bundling.make_bundle(network, entrant.name, data, entrant.bundle, logits, **facts)
        costs[entrant.key] = multiply_adds(network)

    best = pick([entrant for entrant in entrants if entrant.can_ship], val, metric)
    int8 = None if int8_max_drop is None else bundling.try_int8(best.bundle, data, val[best.key], metric, int8_max_drop)
    bundling.add_novelty(best.bundle, data, private=privacy is not None)

    models, tested = {}, {}
    for entrant in entrants:
        figures, tested[entrant.key] = _test(entrant, data)
        known = entrant.record | {"multiply_adds": costs[entrant.key]} | figures
        models[entrant.key] = {
            "role": entrant.role,
            "name": entrant.name,
            "architecture": entrant.record["architecture"]["model"],
            "val": validation_figures(val[entrant.key], metric),
            **{
                key: known.get(key) for key in (*COSTS, "test", "by_domain", "teachers", "control", "trials", "privacy")
            },
        }
    for key, model in models.items():
        if model["control"]:
            teacher = max(model["teachers"], key=lambda teacher: models[teacher]["val"]["score"])
            rivals = (tested[key], tested[model["control"]], tested[teacher])
            # Giving the control the protected images would spend the budget twice.
            model["comparison"] = scorecard.compare(*rivals, metric) | {"teacher": teacher, "same_data": not privacy}
    return {"best": best.key, "metric": metric, "int8": int8, "models": models}


def pick(finalists: list[Entrant], val: dict[str, Predictions], metric: str) -> Entrant:
    """The student with the best validation score, unless the best control is clearly better."""
    student, control = (
        max((one for one in finalists if one.role == role), key=lambda one: validation_score(val[one.key], metric))
        for role in ("student", "control")
    )
    return control if clearly_better(val[control.key], val[student.key], metric) else student


def summary(evaluation: dict[str, Any]) -> dict[str, Any]:
    """reports/metrics.json: a few test figures for each model."""
    metric = evaluation["metric"]
    found: dict[str, Any] = {"best": evaluation["models"][evaluation["best"]]["name"]}
    found |= {"students": {}, "teachers": {}, "controls": {}}
    for model in evaluation["models"].values():
        test = model["test"]
        found[f"{model['role']}s"][model["name"]] = {
            **{key: test["overall"][key] for key in ("accuracy", "balanced_accuracy", "macro_f1", "auroc")},
            "parameters": model["parameters"],
            f"val_{metric}": model["val"][metric],
            **{f"{key}_interval": test["intervals"][key] for key in ("accuracy", "balanced_accuracy", "auroc")},
        }
    return found


def _test(entrant: Entrant, data: Dataset) -> tuple[dict[str, Any], Predictions]:
    """The bundle's figures, and its predictions on the scored test rows."""
    network, rows = Network(entrant.bundle / NETWORK), data.select("test")
    everywhere = predictions_on(scoring.run(network, data, rows)[0], data, rows, Card.load(entrant.bundle).calibration)
    scored = everywhere[np.isin(rows, data.scored("test"))]
    return {
        "test": scorecard.scorecard(scored, data.classes, data.patients_known),
        "by_domain": scorecard.by_domain(everywhere, data.rows["domain"].to_numpy()[rows]),
        "bytes": (entrant.bundle / NETWORK).stat().st_size,
        "latency_ms": scoring.latency_ms(network, data.store[rows[0]]),
    }, scored
