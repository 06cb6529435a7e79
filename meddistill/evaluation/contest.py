"""Export every model, pick one on validation data, and only then score them all on test data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from meddistill.data.dataset import Dataset
from meddistill.evaluation import bundling, scorecard, scoring
from meddistill.evaluation.export import multiply_adds
from meddistill.evaluation.metrics import headline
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
    labels = data.labels[data.scored("val")]
    val, costs = {}, {}
    # Whichever model ships was chosen against the private student, so it states that student's budget.
    privacy = next(filter(None, (entrant.record.get("privacy") for entrant in entrants)), None)
    for entrant in entrants:
        network, record = load_model(entrant.trained), entrant.record
        facts = {"mlflow_run": record.get("run_id", ""), "privacy": privacy if entrant.can_ship else None}
        val[entrant.key] = bundling.make_bundle(network, entrant.name, data, entrant.bundle, **facts)
        costs[entrant.key] = multiply_adds(network)

    def standing(entrant: Entrant) -> dict[str, float]:
        return headline(val[entrant.key] / Card.load(entrant.bundle).calibration.temperature, labels)

    standings = {entrant.key: standing(entrant) for entrant in entrants}
    best = max(
        (entrant for entrant in entrants if entrant.can_ship),
        key=lambda entrant: (standings[entrant.key][metric], -standings[entrant.key]["loss"]),
    )
    int8 = None
    if int8_max_drop is not None:
        val[best.key], int8 = bundling.try_int8(best.bundle, data, val[best.key], metric, int8_max_drop)
    bundling.add_novelty(best.bundle, data, private=privacy is not None)

    models, tested = {}, {}
    for entrant in entrants:
        figures, tested[entrant.key] = _test(entrant, data)
        known = entrant.record | {"multiply_adds": costs[entrant.key]} | figures
        models[entrant.key] = {
            "role": entrant.role,
            "name": entrant.name,
            "architecture": entrant.record["architecture"]["model"],
            "val": standing(entrant),
            **{
                key: known.get(key) for key in (*COSTS, "test", "by_domain", "teachers", "control", "trials", "privacy")
            },
        }
    for key, model in models.items():
        if model["control"]:
            teacher = max(model["teachers"], key=lambda teacher: standings[teacher][metric])
            rivals = (tested[key], tested[model["control"]], tested[teacher])
            model["comparison"] = scorecard.compare(*rivals, data, data.scored("test"), metric) | {"teacher": teacher}
    return {"best": best.key, "metric": metric, "int8": int8, "models": models}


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
            **{f"{key}_interval": test["intervals"][key] for key in ("accuracy", "balanced_accuracy")},
        }
    return found


def _test(entrant: Entrant, data: Dataset) -> tuple[dict[str, Any], np.ndarray]:
    """The bundle's figures, and its calibrated logits on the scored test rows."""
    network, rows = Network(entrant.bundle / NETWORK), data.select("test")
    logits = scoring.run(network, data, rows)[0] / Card.load(entrant.bundle).calibration.temperature
    scored = logits[np.isin(rows, data.scored("test"))]
    return {
        "test": scorecard.scorecard(scored, data, data.scored("test")),
        "by_domain": scorecard.by_domain(logits, data, rows),
        "bytes": (entrant.bundle / NETWORK).stat().st_size,
        "latency_ms": scoring.latency_ms(network, data.store[rows[0]]),
    }, scored
