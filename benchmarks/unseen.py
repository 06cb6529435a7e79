"""A study's reported figures beside those on a fifth of the groups, set aside before it saw them.

python benchmarks/unseen.py skin-lesions FOLDER --set 'ingest.columns={path: image_id, label: dx, group: lesion_id}'
"""

import argparse
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score

from meddistill.data.source import list_files
from meddistill.files import read_json
from meddistill.scaffold import compose
from meddistill.serving.predictor import Predictor


def compare(study: Path, aside: pd.DataFrame) -> None:
    evaluation = read_json(study / "reports/evaluation.json")
    reported = evaluation["models"][evaluation["best"]]["test"]
    predictions = list(Predictor(study / "models/student").predict(*aside["path"]))
    called, probabilities = [one.label for one in predictions], pd.DataFrame([one.probabilities for one in predictions])
    found = {
        "accuracy": (aside["label"] == called).mean(),
        "balanced_accuracy": balanced_accuracy_score(aside["label"], called),
    }
    for name, value in found.items():
        low, high = reported["intervals"][name]
        print(f"{name}: reported {reported['overall'][name]:.3f} ({low:.3f} to {high:.3f}), set aside {value:.3f}")
    shares = {"share": aside["label"].value_counts(normalize=True), "mean probability": probabilities.mean()}
    print(f"Of the {len(aside):,} images set aside:", pd.DataFrame(shares).round(3), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    params, folder = compose(options.data, None, options.set), options.folder.resolve()
    entries = list_files(Path(params.data), params.ingest).entries
    rows = pd.DataFrame([vars(entry) for entry in entries if not entry.skipped])[["path", "label", "group"]]
    groups = np.unique(rows["group"])
    is_aside = rows["group"].isin(np.random.default_rng(options.seed).choice(groups, len(groups) // 5, replace=False))
    (folder / "table").mkdir(parents=True)
    rows[~is_aside].to_csv(folder / "table/labels.csv", index=False)
    seeds = [f"--set={key}={options.seed}" for key in ("seed", "ingest.seed")]
    subprocess.run(["meddistill", "init", folder / "study", "--data", folder / "table/labels.csv", *seeds], check=True)
    subprocess.run(["dvc", "repro"], cwd=folder / "study", check=True)
    compare(folder / "study", rows[is_aside])
