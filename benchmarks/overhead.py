"""Where the time of the demo's `dvc repro` goes, by py-spy's samples of each stage's main thread.

python benchmarks/overhead.py
"""

import re
import subprocess
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

RATE = 20
SPY = ["py-spy", "record", "--subprocesses", "--threads", "--idle", "--nonblocking", "--full-filenames", "--format=raw"]


def kind(stack: str) -> str:
    if "_find_and_load" in stack:
        return "imports"
    return "MLflow" if "/meddistill/tracking/" in stack else "real work"


if __name__ == "__main__":
    with TemporaryDirectory() as study:
        subprocess.run(["meddistill", "init", study], check=True, capture_output=True)
        started = time.perf_counter()
        command = [*SPY, f"--rate={RATE}", "--output=samples", "--", "dvc", "repro"]
        subprocess.run(command, cwd=study, check=True, capture_output=True)
        total = time.perf_counter() - started
        samples = (Path(study) / "samples").read_text()
    seconds = Counter()
    for stack, count in re.findall(r'-m meddistill\.stages[^"]*";thread \(\d+\): MainThread(.*) (\d+)', samples):
        seconds[kind(stack)] += int(count) / RATE
    seconds["DVC and starting processes"] = total - seconds.total()
    for name, value in seconds.most_common():
        print(f"{name}: {value:.1f} s")
    print(f"outside real work: {total - seconds['real work']:.1f} of {total:.1f} s")
