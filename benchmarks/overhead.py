"""Where the time of the demo's `dvc repro` goes, by py-spy's samples of each stage's main thread.

python benchmarks/overhead.py
"""

import re
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

SPY = ["py-spy", "record", "--subprocesses", "--threads", "--idle", "--nonblocking", "--full-filenames", "--format=raw"]


def kind(stack: str) -> str:
    if "_find_and_load" in stack:
        return "imports"
    return "MLflow" if "/meddistill/tracking/" in stack else "real work"


def shares(samples: str, mark: str, name: Callable[[str], str]) -> dict[str, float]:
    """Among the main threads' stacks that hold `mark`, the share that has each name."""
    counts = Counter()
    for stack, count in re.findall(r"^(.*MainThread.*) (\d+)$", samples, re.MULTILINE):
        if mark in stack:
            counts[name(stack)] += int(count)
    return {key: count / counts.total() for key, count in counts.items()}


if __name__ == "__main__":
    with TemporaryDirectory() as study:
        subprocess.run(["meddistill", "init", study], check=True, capture_output=True)
        started = time.perf_counter()
        command = [*SPY, "--rate=20", "--output=samples", "--", "dvc", "repro"]
        subprocess.run(command, cwd=study, check=True, capture_output=True)
        total = time.perf_counter() - started
        samples = (Path(study) / "samples").read_text()
    # Samples get lost on a busy machine, so only their shares are used.
    own = shares(samples, "/bin/dvc:", lambda stack: "stage" if "Popen.wait" in stack else "DVC")
    in_stages = shares(samples, "-m meddistill.stages", kind)
    seconds = {name: total * own["stage"] * share for name, share in in_stages.items()}
    for name, value in (seconds | {"DVC": total * own["DVC"]}).items():
        print(f"{name}: {value:.1f} s")
    print(f"outside real work: {total - seconds['real work']:.1f} of {total:.1f} s")
