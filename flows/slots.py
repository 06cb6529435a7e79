"""Sharing one machine's cores or GPUs among stages that run side by side."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import cycle
from pathlib import Path

from filelock import FileLock, Timeout

from meddistill import study

# A second stage fills the time that the first spends on imports and on loading data.
DEFAULT_JOBS = 2


@cache
def gpus() -> list[str]:
    """Asked of the driver, as importing torch would cost the flow seconds."""
    if "CUDA_VISIBLE_DEVICES" in os.environ or not shutil.which("nvidia-smi"):
        return list(filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")))
    listed = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True)
    return listed.stdout.split() if listed.returncode == 0 else []


@contextmanager
def slot(root: Path, jobs: int | None) -> Iterator[dict[str, str]]:
    """Wait for one of this machine's places, and yield the environment for the stage that takes it."""
    count = jobs or max(DEFAULT_JOBS, len(gpus()))
    for number in cycle(range(count)):
        lock = FileLock(root / study.CACHE / f"slot-{socket.gethostname()}-{number}.lock")
        try:
            lock.acquire(timeout=0)
            break
        except Timeout:
            time.sleep(0.05)
    env = {"PYTHONUNBUFFERED": "1"}
    if count > 1:
        # Every stage keeps all its threads, because their number shapes the model's last bits. Idle ones sleep.
        env["OMP_WAIT_POLICY"] = "PASSIVE"
        if gpus():
            env["CUDA_VISIBLE_DEVICES"] = gpus()[number % len(gpus())]
    try:
        yield env
    finally:
        lock.release()
