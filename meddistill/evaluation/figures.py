"""The report's charts, each as a data URI."""

import base64
import io
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from sklearn.manifold import TSNE
from sklearn.metrics import roc_curve

from meddistill.evaluation.calibration import reliability
from meddistill.evaluation.faithfulness import DELETED_SHARES
from meddistill.evaluation.predictions import Predictions

ROLE_COLOURS = {"teacher": "#c77700", "student": "#0b6e75", "control": "#7a8794"}
# Past this many classes, legends and cell counts would hide the picture.
MOST_LABELLED = 12
# A class named with dollar signs is text, not a formula.
matplotlib.rcParams.update(
    {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
)
warnings.filterwarnings("ignore", message="Glyph .* missing")


def _axes(xlabel: str, ylabel: str) -> Axes:
    return Figure((4.4, 3.4), layout="constrained").add_subplot(xlabel=xlabel, ylabel=ylabel)


def _uri(axes: Axes) -> str:
    handles, labels = axes.get_legend_handles_labels()
    if 0 < len(handles) <= MOST_LABELLED:
        axes.figure.legend(handles, labels, loc="outside upper center", ncols=3, frameon=False, fontsize=8)
    axes.figure.savefig(encoded := io.BytesIO(), format="png", dpi=150)  # type: ignore[union-attr]
    return f"data:image/png;base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _short(name: str) -> str:
    return name if len(name) <= 18 else f"{name[:17]}…"


def cost_chart(models: list[dict[str, Any]], cost: str, title: str) -> str:
    axes = _axes(title, "balanced accuracy")
    for number, model in enumerate(models):
        score, (low, high) = (
            model["test"]["overall"]["balanced_accuracy"],
            model["test"]["intervals"]["balanced_accuracy"],
        )
        x = model[cost] * (1.08 if model["role"] == "control" else 1)  # Or it would hide its student.
        axes.vlines(x, low, high, ROLE_COLOURS[model["role"]], alpha=0.5)
        axes.plot(
            x,
            score,
            "osD^v<>Ph*"[number % 10],
            color=ROLE_COLOURS[model["role"]],
            label=_short(model["name"]),
        )
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x / 1e6:g} M" if cost == "parameters" else f"{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    return _uri(axes)


def confusion_chart(counts: list[list[int]], classes: list[str]) -> str:
    axes, matrix = _axes("predicted", "true"), np.array(counts)
    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    axes.imshow(shares, cmap="GnBu", vmin=0, vmax=1)
    if len(classes) <= MOST_LABELLED:
        axes.set_xticks(range(len(classes)), map(_short, classes), rotation=30, ha="right")
        axes.set_yticks(range(len(classes)), map(_short, classes))
        for (row, column), count in np.ndenumerate(matrix):
            axes.text(
                column,
                row,
                str(count),
                ha="center",
                va="center",
                color="w" if shares[row, column] > 0.6 else "k",
            )
    return _uri(axes)


def class_chart(by_class: dict[str, dict[str, float]]) -> str:
    axes, places = _axes("", "one class against the rest"), np.arange(len(by_class))
    for number, key in enumerate(("accuracy", "precision", "recall", "f1")):
        axes.bar(places + 0.2 * (number - 1.5), [scores[key] for scores in by_class.values()], 0.2, label=key)
    axes.set_xticks(places, map(_short, by_class), rotation=30, ha="right")
    return _uri(axes)


def roc_chart(probabilities: np.ndarray, labels: np.ndarray, classes: list[str]) -> str:
    axes = _axes("1 − specificity", "recall")
    axes.plot([0, 1], [0, 1], ":", color="grey")
    for index in np.unique(labels):
        axes.plot(*roc_curve(labels == index, probabilities[:, index])[:2], label=_short(classes[index]))
    return _uri(axes)


def reliability_chart(predictions: Predictions) -> str:
    axes = _axes("stated confidence (dot size: share of images)", "share right")
    confidence, accuracy, share = reliability(predictions).T
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.plot(confidence, accuracy, color=ROLE_COLOURS["student"], linewidth=0.8)
    axes.scatter(confidence, accuracy, s=10 + 200 * share, c=ROLE_COLOURS["student"])
    return _uri(axes)


def tsne_charts(features: np.ndarray, colourings: list[np.ndarray]) -> list[str]:
    """One embedding, drawn once for each array of names."""
    jitter = np.random.default_rng(0).normal(0, 1e-6, features.shape)  # Identical features break its start.
    points = TSNE(perplexity=min(30, (len(features) - 1) / 3), max_iter=500, random_state=0).fit_transform(
        features + jitter
    )
    charts = []
    for names in colourings:
        axes = _axes("", "")
        for name in np.unique(names):
            axes.scatter(points[names == name, 0], points[names == name, 1], s=9, label=_short(name))
        axes.set_axis_off()
        charts.append(_uri(axes))
    return charts


def deletion_chart(curves: dict[str, list[float]]) -> str:
    axes = _axes("share of the image blurred", "probability of the predicted class")
    for key, title in (("map", "hottest first"), ("random", "in random order")):
        axes.plot((0, *DELETED_SHARES), curves[key], "o-", label=title)
    return _uri(axes)
