"""Taking a source to a preprocessed set and a training job without DVC, for benchmarks."""

from pathlib import Path

from meddistill.config.params import Params
from meddistill.data.dataset import Dataset, build_dataset
from meddistill.data.ingest import ingest
from meddistill.data.ledger import open_ledger
from meddistill.data.scan import scan
from meddistill.training.job import Job


def prepare(params: Params, folder: Path, cache: Path, private: bool = False) -> Job:
    listing = scan(params.data, params.ingest, folder, cache)
    with open_ledger(folder / "history", folder / "splits") as ledger:
        found = ingest(listing, params.ingest, params.intensity, ledger, cache)
    if found.problems:
        raise SystemExit("\n".join(found.problems))
    out = folder / ("private" if private else "dataset")
    build_dataset(found.manifest, out, params.preprocess, params.intensity, params.target_domain, private, params.seed)
    return Job(Dataset(out), params.augment, params.metric, params.seed)
