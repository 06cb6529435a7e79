import shutil

import pytest
from helpers import call, init


@pytest.fixture(scope="session")
def finished(table, tmp_path_factory):
    """A study that a real `dvc repro` has run. Tests take a copy."""
    folder = init(tmp_path_factory.mktemp("studies") / "first", table)
    call("dvc", "repro", cwd=folder)
    return folder


@pytest.fixture
def study(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "moved here", symlinks=True)
