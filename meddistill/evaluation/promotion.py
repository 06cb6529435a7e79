"""Whether a candidate may replace the champion."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from meddistill.config.params import Params
from meddistill.config.training import Privacy
from meddistill.data.store import decode
from meddistill.evaluation.metrics import headline
from meddistill.evaluation.predictions import Predictions
from meddistill.evaluation.selection import clearly_better
from meddistill.serving.predictor import Predictor


class Verdict(NamedTuple):
    promoted: bool
    reason: str


def judge(
    candidate: Predictor, champion: Predictor, manifest: pd.DataFrame, trained_on: set[str] | None, params: Params
) -> Verdict:
    """The newer model wins unless the champion is clearly better, on validation images that neither trained on.

    `trained_on` holds the keys in `manifest` that the champion trained on, or is None if they are unknown.
    """
    if champion.card.classes != candidate.card.classes:
        return Verdict(
            False,
            "The classes differ from the champion's, so its users would get answers that they don't expect. "
            "Give the study another `name`, or run `meddistill promote`.",
        )
    if params.privacy and _less_private(champion.card.privacy, candidate.card.privacy or {}, params.privacy):
        return Verdict(True, "The study asks for more privacy than the champion has.")
    by_hand = "so the two can't be compared. To replace it anyway, run `meddistill promote`."
    if trained_on is None:
        return Verdict(False, f"This study has no record of the images that the champion trained on, {by_hand}")
    val = manifest[manifest["split"] == "val"]
    val = val[val["domain"] == params.target_domain] if params.target_domain else val
    unseen = val[~val["group"].isin(manifest.loc[manifest["key"].isin(trained_on), "group"])]
    if unseen["label"].nunique() < 2:
        return Verdict(False, f"The champion trained on nearly all of today's validation images, {by_hand}")

    new, old = (_predict(predictor, unseen) for predictor in (candidate, champion))
    worse, metric = clearly_better(old, new, params.metric), params.metric
    return Verdict(
        not worse,
        f"{'Clearly worse' if worse else 'Not clearly worse'} than the champion: {metric} {headline(new)[metric]:.4f} "
        f"against {headline(old)[metric]:.4f} on {len(unseen):,} validation images"
        + (
            f", leaving out {len(val) - len(unseen):,} that the champion trained on." if len(unseen) < len(val) else "."
        ),
    )


def _less_private(champion: Mapping[str, Any] | None, candidate: Mapping[str, Any], asked: Privacy) -> bool:
    return (
        champion is None
        or champion["epsilon"] > asked.epsilon
        or champion["delta"] > asked.delta
        or champion["protected"] != candidate.get("protected")
    )


def _predict(predictor: Predictor, rows: pd.DataFrame) -> Predictions:
    """Each model reads the files by its own rules."""
    card = predictor.card
    logits = {
        key: predictor.network(pixels[None]).logits[0] for key, pixels in decode(rows, card.preprocessing, verify=False)
    }
    logs = card.calibration.log_probabilities(np.stack([logits[key] for key in rows["key"]]))
    labels = np.array([card.classes.index(label) for label in rows["label"]])
    return Predictions(logs, labels, pd.factorize(rows["group"])[0], card.costs)
