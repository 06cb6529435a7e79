import os
from dataclasses import replace

import pytest
from hypothesis import settings

# The user's own servers must not receive a test's runs. This comes before helpers copies the environment.
for name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL"):
    os.environ.pop(name, None)

from helpers import ingested  # noqa: E402

from meddistill.config.data import Intensity, Preprocess  # noqa: E402
from meddistill.config.training import Control  # noqa: E402
from meddistill.data.dataset import Dataset, build_dataset  # noqa: E402
from meddistill.data.demo import draw_set  # noqa: E402
from meddistill.evaluation.bundling import add_novelty, make_bundle  # noqa: E402
from meddistill.training.job import Job  # noqa: E402
from meddistill.training.student import train_control  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    return draw_set(tmp_path_factory.mktemp("demo"), patients=48)


@pytest.fixture(scope="session")
def manifest(table, tmp_path_factory):
    return ingested(table, tmp_path_factory.mktemp("ingest"), find_copies=False).manifest


@pytest.fixture(scope="session")
def job(manifest, tmp_path_factory):
    build_dataset(manifest, folder := tmp_path_factory.mktemp("dataset"), Preprocess(), Intensity())
    return Job(Dataset(folder))


@pytest.fixture(scope="session")
def job_on_north(job, manifest, tmp_path_factory):
    build_dataset(manifest, folder := tmp_path_factory.mktemp("north"), Preprocess(), Intensity(), "north")
    return replace(job, data=Dataset(folder))


@pytest.fixture(scope="session")
def trained(job):
    return train_control(job, Control(epochs=3, min_steps=300))


@pytest.fixture(scope="session")
def bundle(job, trained, tmp_path_factory):
    make_bundle(trained.model, "compact", job.data, folder := tmp_path_factory.mktemp("bundle"))
    add_novelty(folder, job.data, private=False)
    return folder
