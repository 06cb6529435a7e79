"""One page that needs no network: the verdict first, then the evidence."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from meddistill.config.params import Explain
from meddistill.data.balance import differences
from meddistill.data.dataset import Dataset
from meddistill.data.shortcuts import shortcuts
from meddistill.evaluation import figures
from meddistill.evaluation.calibration import predictions_on
from meddistill.evaluation.faithfulness import deletion
from meddistill.evaluation.gallery import explained_cases, preprocessing_steps
from meddistill.evaluation.scoring import run
from meddistill.pages import render
from meddistill.serving.predictor import Predictor

DELETION_IMAGES = 48
TSNE_IMAGES = 500


def report(
    evaluation: dict[str, Any],
    ranking: list[dict[str, Any]],
    data: Dataset,
    manifest: pd.DataFrame,
    bundles: Path,
    settings: Explain,
    heatmaps: Path,
    synthetic: bool,
) -> str:
    """The page's HTML. `bundles` holds one for each key of the evaluation's models."""
    models = evaluation["models"]
    best = models[evaluation["best"]]
    # Where a control ships, the story is that of the best student that it beat.
    rivals = [model for model in models.values() if model["control"] == evaluation["best"]]
    student = max(rivals, key=lambda model: model["val"]["score"]) if rivals else best
    teacher_key = student["comparison"]["teacher"]
    predictor, teacher = Predictor(bundles / evaluation["best"]), Predictor(bundles / teacher_key)

    rows = data.scored("test")
    tested = predictions_on(run(predictor.network, data, rows)[0], data, rows, predictor.card.calibration)
    removed = deletion(predictor, data.store.batch(rows[:DELETION_IMAGES]))
    charts = {
        "size": figures.cost_chart(list(models.values()), "parameters", "parameters"),
        "latency": figures.cost_chart(list(models.values()), "latency_ms", "milliseconds an image, one thread"),
        "confusions": {
            model["name"] + f" ({model['role']})": figures.confusion_chart(model["test"]["confusion"], data.classes)
            for model in (student, models[student["control"]], models[teacher_key])
        },
        "classes": figures.class_chart(best["test"]["by_class"]),
        "roc": figures.roc_chart(tested.probabilities, tested.labels, data.classes),
        "reliability": figures.reliability_chart(tested),
        "deletion": figures.deletion_chart(removed),
        "tsne": _embeddings(predictor, data),
    }
    return render(
        Path(__file__).with_suffix(".html"),
        **evaluation | {"best": best},
        student=student,
        teacher=models[teacher_key],
        ranking=ranking,
        card=predictor.card,
        data=data,
        synthetic=synthetic,
        sides={
            side: {"images": len(part), "groups": len(np.unique(data.groups[part]))}
            for side, part in (("train", data.select("train")), ("val", data.scored("val")), ("test", rows))
        },
        unlabelled=int((data.labels < 0).sum()),
        shortcuts=shortcuts(manifest),
        differences=differences(manifest),
        charts=charts,
        deletion={order: float(np.mean(curve[1:])) for order, curve in removed.items()},
        cases=explained_cases(data, rows, tested, predictor, teacher, settings, heatmaps),
        steps=preprocessing_steps(manifest, data.rules),
    )


def _embeddings(predictor: Predictor, data: Dataset) -> dict[str, str]:
    # Rows are in the order of their hashes, so the first are a random sample.
    rows = np.sort(np.concatenate([data.select("val"), data.select("test")]))[:TSNE_IMAGES]
    columns = {"class": "label"} | ({"domain": "domain"} if data.domains.max() else {})
    names = [data.rows[column].to_numpy()[rows] for column in columns.values()]
    return dict(zip(columns, figures.tsne_charts(run(predictor.network, data, rows)[1], names), strict=True))
