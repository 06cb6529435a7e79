"""What the stages that train a model share: its job, its MLflow run and its outs."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from meddistill import history, study
from meddistill.config.params import Params
from meddistill.config.training import Training
from meddistill.data.dataset import Dataset
from meddistill.data.ledger import open_ledger
from meddistill.tracking.runs import Run, start_run
from meddistill.training.job import Job
from meddistill.training.trained import Trained


def make_job(params: Params, title: str) -> Job:
    """From here on, the images count as used, and keep their sides."""
    data = Dataset(study.DATASET)
    with open_ledger(history.folder(), study.SPLITS) as ledger:
        ledger.mark_used(data.split_id, dict(zip(data.rows["key"], data.rows["split"], strict=True)))

    def on_spend(spent: dict[str, Any]) -> None:
        history.record_spending(spent["release"], spent["epsilon"], spent["delta"])

    return Job(data, params.augment, params.metric, params.seed, params.privacy, title, on_spend=on_spend)


def checkpoints_for(out: Path) -> Path:
    return study.CHECKPOINTS / out.relative_to(study.MODELS)


def train_and_log(
    params: Params,
    name: str,
    tags: dict[str, str],
    out: Path,
    train: Callable[[Job, Run], tuple[Trained, Training]],
) -> None:
    """`train` returns the model and the settings that gave it, which a sweep knows only at its end."""
    job = make_job(params, name)
    tags = tags | {"data_hash": job.data.hash}
    with start_run(params.name, name, tags) as run:
        trained, settings = train(replace(job, on_epoch=run.log_epoch, checkpoints=checkpoints_for(out)), run)
        logged = log_outcome(run, params, settings, trained)
        trained.save(out, run_id=run.id, tags=tags, params=logged)
    shutil.rmtree(checkpoints_for(out), ignore_errors=True)
    print(f"{name}: validation {params.metric} {trained.record['val'][params.metric]:.4f}")


def log_outcome(run: Run, params: Params, settings: Training, trained: Trained | None) -> dict[str, Any]:
    """Returns the params that were logged."""
    logged = settings.model_dump(exclude={"sweep"}) | {
        "pretrained": bool(settings.pretrained),
        "seed": params.seed,
    }
    logged |= {"lr": settings.peak_lr, "optimizer": "muon" if settings.uses_muon else "adamw"}
    for section in ("preprocess", "augment", "privacy"):
        logged |= {f"{section}.{key}": value for key, value in dict(getattr(params, section) or {}).items()}
    run.log_params(logged)
    if trained:
        run.log_metrics({f"val_{key}": value for key, value in trained.record["val"].items()})
    return logged
