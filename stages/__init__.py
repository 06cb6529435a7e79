"""One short script for each stage in dvc.yaml: read params, call the library, write outs, log."""

import os
import sys
from collections.abc import Callable

from meddistill import study
from meddistill.config.file import load
from meddistill.errors import clean_exit
from meddistill.garbage import collect_rarely

collect_rarely()


def run_stage(main: Callable[..., None]) -> None:
    """Call `main` with the checked params and the words of the command line."""
    with clean_exit():
        main(load(study.PARAMS), *sys.argv[1:])
    # All is written and closed. Taking torch and MLflow apart object by object would cost two more seconds.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
