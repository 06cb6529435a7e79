"""The report's pictures: explanations of test images, and what preprocessing does."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from meddistill.config.data import PixelRules
from meddistill.config.params import Explain
from meddistill.data.dataset import Dataset
from meddistill.data.pixels import prepare
from meddistill.data.store import read_row
from meddistill.evaluation.predictions import Predictions
from meddistill.pages import inline
from meddistill.progress import progress
from meddistill.serving.heatmaps import heat_layer, overlay
from meddistill.serving.predictor import Predictor
from meddistill.serving.shapley import shapley_picture, shapley_values

CLASSES_SHOWN = 12
SHAP_CLASSES = 2


def explained_cases(
    data: Dataset,
    rows: np.ndarray,
    predictions: Predictions,
    predictor: Predictor,
    teacher: Predictor,
    settings: Explain,
    folder: Path,
) -> dict[str, list[dict[str, Any]]]:
    """`examples` of each class and the worst `errors`, from different groups. Each is also saved in `folder`."""
    cases = pd.DataFrame({"row": rows, "group": data.groups[rows], "true": data.labels[rows]})
    cases = cases.assign(called=predictions.called, confidence=predictions.confidence)
    right = cases[(cases["true"] == cases["called"]) & (cases["true"] < CLASSES_SHOWN)].drop_duplicates(
        ["true", "group"]
    )
    wrong = cases[cases["true"] != cases["called"]].sort_values("confidence", ascending=False, kind="stable")
    chosen = {
        "examples": right.groupby("true").head(settings.per_class).sort_values("true", kind="stable"),
        "errors": wrong.drop_duplicates("group").head(settings.errors),
    }
    folder.mkdir(parents=True, exist_ok=True)
    found: dict[str, list[dict[str, Any]]] = {kind: [] for kind in chosen}
    for kind, part in chosen.items():
        for number, case in enumerate(progress(part.to_dict("records"), f"Explaining {kind}"), start=1):
            panels = _panels(data.store[case["row"]], predictor, teacher, settings.shap_evals)
            Image.fromarray(np.hstack(list(panels.values()))).save(folder / f"{kind}-{number:02}.png")
            names = {key: data.classes[case[key]] for key in ("true", "called")}
            found[kind].append(case | names | {"panels": {title: inline(panel) for title, panel in panels.items()}})
    return found


def _panels(pixels: np.ndarray, predictor: Predictor, teacher: Predictor, shap_evals: int) -> dict[str, np.ndarray]:
    logits, maps, _ = predictor.network(pixels[None])
    top = np.argsort(-predictor.card.weighted(logits[0]))[:SHAP_CLASSES]
    panels = {
        "image": pixels,
        "Grad-CAM": overlay(pixels, heat_layer(maps[0, top[0]], len(pixels))),
        "the teacher's Grad-CAM": overlay(
            pixels, heat_layer(teacher.network(pixels[None]).maps[0, top[0]], len(pixels))
        ),
    }
    if shap_evals:
        values = shapley_values(predictor, pixels, shap_evals)
        for index in top:
            panels[f"SHAP: {predictor.card.classes[index]}"] = shapley_picture(
                pixels, values[index], np.abs(values).max()
            )
    return panels


def preprocessing_steps(manifest: pd.DataFrame, rules: PixelRules) -> dict[str, dict[str, str]]:
    """For one test image of each class: its picture after each step that is switched on."""
    steps: dict[str, dict[str, Any]] = {"as read": {"median": "none", "equalize": False, "crop": 1.0, "aspect": "pad"}}
    if rules.median != "none":
        steps["median filter"] = {"equalize": False, "crop": 1.0, "aspect": "pad"}
    if rules.equalize:
        steps["Y equalized"] = {"crop": 1.0, "aspect": "pad"}
    steps["as the model sees it"] = {}
    found = {}
    firsts = manifest[manifest["split"] == "test"].drop_duplicates("label").sort_values("label")
    for row in firsts.head(CLASSES_SHOWN).to_dict("records"):
        image = read_row(row, rules.intensity)
        found[row["label"]] = {
            title: inline(prepare(image, rules.model_copy(update=off))) for title, off in steps.items()
        }
    return found
