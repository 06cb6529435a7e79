"""The preprocessed set that every later step reads: pixels, labels, sides and class weights. It holds no paths."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from meddistill.config.data import Intensity, PixelRules, Preprocess
from meddistill.data.listing import SPLITS
from meddistill.data.manifest import read_rows, write_rows
from meddistill.data.store import Store, update_store
from meddistill.errors import UserError
from meddistill.files import digest, file_digest, read_json, write_json

UNLABELLED = -1
AUTO_SIZES = (64, 224)
# Labelled training images a class.
SCARCE_BELOW = 1000


class Dataset:
    def __init__(self, folder: Path) -> None:
        facts = read_json(folder / "dataset.json")
        self.rows = read_rows(folder / "rows.csv")
        self.store = Store(folder / "pixels", self.rows["key"])
        self.rules = PixelRules.model_validate(facts["rules"])
        self.classes: list[str] = facts["classes"]
        self.class_weights: list[float] = facts["class_weights"]
        self.coloured: bool = facts["coloured"]
        self.scarce: bool = facts["scarce"]
        self.target: str | None = facts["target_domain"]
        self.patients_known: bool = facts["patients_known"]
        self.unit = "patient or given group" if self.patients_known else "image and its copies"
        self.hash: str = facts["hash"]
        self.labels: np.ndarray = pd.Index(self.classes).get_indexer(pd.Index(self.rows["label"]))
        self.groups: np.ndarray = pd.factorize(self.rows["group"])[0]
        self.domains: np.ndarray = pd.factorize(self.rows["domain"], sort=True)[0]
        self.in_target: np.ndarray = (self.rows["domain"] == self.target).to_numpy()

    def select(self, split: str, domains: Sequence[str] = ()) -> np.ndarray:
        """Row numbers on one side. `domains` holds names, `target` or `source` (all others); empty is all."""
        chosen = self.rows["domain"].isin(domains).to_numpy() | (not domains)
        chosen = chosen | (self.in_target & ("target" in domains)) | (~self.in_target & ("source" in domains))
        return np.flatnonzero(chosen & (self.rows["split"] == split).to_numpy())

    def scored(self, split: str) -> np.ndarray:
        """The rows that models are compared on."""
        return self.select(split, ["target"] if self.target else [])

    def labelled(self, rows: np.ndarray) -> np.ndarray:
        return rows[self.labels[rows] != UNLABELLED]


def build_dataset(
    manifest: pd.DataFrame,
    folder: Path,
    settings: Preprocess,
    intensity: Intensity,
    target: str | None = None,
    private: bool = False,
    seed: int = 0,
) -> None:
    """Write or update the set in `folder`. With `private`, nothing is measured on the target's images."""
    rows = manifest[manifest["split"].isin(SPLITS)].sort_values(["key", "label"], kind="stable", ignore_index=True)
    classes = sorted(set(rows["label"]) - {""})
    focus = rows["domain"] == target if target else pd.Series(True, rows.index)
    if target:
        _check_target(rows[focus], target)
    if settings.labels_per_class:
        rows["label"] = _hide_labels(rows, focus, settings.labels_per_class, seed)

    measured = rows[(rows["split"] == "train") & ~(focus & private)]
    if measured.empty:
        raise UserError(f"privacy needs training images from outside the protected domain `{target}`.")
    side = measured[["width", "height"]].max(axis=1).median() * settings.crop
    size = settings.size or int(np.clip(16 * round(side / 16), *AUTO_SIZES))
    rules = PixelRules.model_validate(
        settings.model_dump(include=set(PixelRules.model_fields)) | {"size": size, "intensity": intensity}
    )
    update_store(folder / "pixels", manifest[manifest["split"].isin(SPLITS)], rules)
    # A group's name can be a patient's id, and can change as data arrives: number the groups instead.
    rows["group"] = pd.factorize(rows["group"])[0].astype(str)
    write_rows(rows[["key", "label", "group", "domain", "split"]], folder / "rows.csv")
    facts = {
        "classes": classes,
        "class_weights": cost_weights(measured["label"], classes) if settings.cost_weights else [1.0] * len(classes),
        "coloured": bool(measured["coloured"].mean() > 0.5),
        "scarce": bool((measured["label"] != "").sum() < SCARCE_BELOW * len(classes)),
        "target_domain": target,
        "private": private,
        "patients_known": bool((rows["patient"] != "").all()),
        "rules": rules.model_dump(),
        "hash": digest(file_digest(folder / "rows.csv"), rules),
    }
    write_json(folder / "dataset.json", facts)


def cost_weights(labels: pd.Series, classes: list[str]) -> list[float]:
    """Class c weighs N / (classes · N_c). A class with no image here weighs 1."""
    counts = [int((labels == name).sum()) for name in classes]
    return [sum(counts) / (sum(map(bool, counts)) * count) if count else 1.0 for count in counts]


def _hide_labels(rows: pd.DataFrame, focus: pd.Series, keep: int, seed: int) -> pd.Series:
    """Keep the first of each class in the order of a hash: a random sample that is stable as data arrives."""
    pool = rows[focus & (rows["split"] == "train")]
    pool = pool.sort_values("key", key=lambda keys: keys.map(lambda key: digest(seed, key)))
    return rows["label"].mask(rows.index.isin(pool.index[pool.groupby("label").cumcount() >= keep]), "")


def _check_target(rows: pd.DataFrame, target: str) -> None:
    for split in SPLITS[1:]:
        if rows.loc[rows["split"] == split, "label"].nunique() < 2:
            raise UserError(
                f"target_domain `{target}` has labelled {split} images of fewer than two classes, so models "
                "can't be compared on it. Label more of its images, or raise ingest.val_share and test_share."
            )
