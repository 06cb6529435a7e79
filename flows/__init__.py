"""Prefect flows over the DVC graph."""

import os

from meddistill import study

# Prefect reads these on import. Its database holds logs, which can name source files, so it stays in the study.
os.environ.setdefault("PREFECT_HOME", str(study.home() / ".prefect"))
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "120")
os.environ.setdefault("PREFECT_SERVER_ALLOW_EPHEMERAL_MODE", "true")
