"""The preprocessed set that every later step reads: pixels, labels, sides and class weights. It holds no paths."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from meddistill.config.data import Intensity, PixelRules, Preprocess
from meddistill.data.listing import SPLITS
from meddistill.data.manifest import read_rows, reading_rules, write_rows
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
        self.class_shares = np.array(facts["class_shares"])
        """Of the images that models are scored on."""
        self.trained_shares = np.array(facts["trained_shares"])
        """Of the weighted loss."""
        self.costs: list[float] | None = facts["costs"]
        self.coloured: bool = facts["coloured"]
        self.scarce: bool = facts["scarce"]
        self.target: str | None = facts["target_domain"]
        self.patients_known: bool = facts["patients_known"]
        self.unit: str = facts["unit"]
        self.hash: str = facts["hash"]
        """May be published: it covers no test image, and nothing of a protected domain."""
        self.content: str = facts["content"]
        """A hash of everything, which stays in the study."""
        self.split_id: str = facts["split"]
        self.published_split_id: str = facts["published_split"]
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
    split_id: str = "",
    salt: str = "",
) -> None:
    """Write or update the set in `folder`. With `private`, nothing is measured on the target's images.

    The hashes that get published are then salted: the sides of all images depend on the protected labels.
    """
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
        settings.model_dump(include=set(PixelRules.model_fields))
        | {"size": size, "intensity": reading_rules(manifest, intensity)}
    )
    update_store(folder / "pixels", manifest[manifest["split"].isin(SPLITS)], rules)
    # A group's name can be a patient's id, and can change as data arrives: number the groups instead.
    rows["group"] = pd.factorize(rows["group"])[0].astype(str)
    write_rows(rows[["key", "label", "group", "domain", "split"]], folder / "rows.csv")
    weights = cost_weights(measured["label"], classes) if settings.cost_weights else [1.0] * len(classes)
    # Protected labels may not be counted, and those left by `labels_per_class` are no fair sample.
    counted = ["val"] if private or settings.labels_per_class else ["train", "val"]
    shares = class_shares(rows.loc[focus & rows["split"].isin(counted), "label"], classes)
    trained = class_shares(measured["label"], classes) * weights
    public = rows[(rows["split"] != "test") & ~(focus & private)]
    facts = {
        "classes": classes,
        "class_weights": weights,
        "class_shares": shares.tolist(),
        "trained_shares": (trained / trained.sum()).tolist(),
        "costs": (1 / shares / len(classes)).tolist() if settings.cost_weights else None,
        "coloured": bool(measured["coloured"].mean() > 0.5),
        "scarce": bool((measured["label"] != "").sum() < SCARCE_BELOW * len(classes)),
        "target_domain": target,
        "private": private,
        "patients_known": bool((rows.loc[focus, "patient"] != "").all()),
        "unit": _unit(rows[focus]),
        "rules": rules.model_dump(),
        "hash": digest(
            salt if private else "", *public["key"], *public["label"], *public["domain"], *public["split"], rules
        ),
        "content": digest(file_digest(folder / "rows.csv"), rules),
        "split": split_id,
        "published_split": digest(salt, split_id) if private else split_id,
    }
    write_json(folder / "dataset.json", facts)


def cost_weights(labels: pd.Series, classes: list[str]) -> list[float]:
    """Class c weighs N / (classes · N_c). A class with no image here weighs 1."""
    counts = [int((labels == name).sum()) for name in classes]
    return [sum(counts) / (sum(map(bool, counts)) * count) if count else 1.0 for count in counts]


def class_shares(labels: pd.Series, classes: list[str]) -> np.ndarray:
    """A class with no image counts as half of one."""
    counts = labels.value_counts().reindex(classes).fillna(0.5).to_numpy(float)
    return counts / counts.sum()


def _unit(rows: pd.DataFrame) -> str:
    """What a group is. A DICOM study is not a patient, who may have several."""
    unnamed = rows[rows["patient"] == ""]
    if unnamed.empty:
        return "patient or given group"
    dicom = unnamed["kind"].str.startswith("DICOM")
    units = ["DICOM study"] * bool(dicom.any()) + ["image or volume with its copies"] * (not dicom.all())
    return ("patient where one is named, or else " if len(unnamed) < len(rows) else "") + " or ".join(units)


def _hide_labels(rows: pd.DataFrame, focus: pd.Series, keep: int, seed: int) -> pd.Series:
    """Keep the first of each class in the order of a hash: a random sample that is stable as data arrives."""
    pool = rows[focus & (rows["split"] == "train")]
    pool = pool.sort_values("key", key=lambda keys: keys.map(lambda key: digest(seed, key)))
    return rows["label"].mask(rows.index.isin(pool.index[pool.groupby("label").cumcount() >= keep]), "")


def check_protected(manifest: pd.DataFrame, target: str | None, delta: float) -> None:
    groups = manifest.loc[(manifest["domain"] == target) & (manifest["split"] == "train"), "group"].nunique()
    if not groups:
        raise UserError(f"privacy protects the training images of `{target}`, which has none. Set privacy to null.")
    if delta >= 1 / groups:
        raise UserError(f"privacy.delta must be below 1 over the {groups:,} protected groups.")


def _check_target(rows: pd.DataFrame, target: str) -> None:
    for split in SPLITS[1:]:
        if rows.loc[rows["split"] == split, "label"].nunique() < 2:
            raise UserError(
                f"target_domain `{target}` has labelled {split} images of fewer than two classes, so models "
                "can't be compared on it. Label more of its images, or raise ingest.val_share and test_share."
            )
