"""Time and peak memory of scan, ingest and preprocess through `dvc repro`, on drawn images, and after adding 1%.

python benchmarks/scale.py 6000 60000
"""

import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from meddistill.data import demo


def timed(study: Path) -> float:
    started = time.perf_counter()
    subprocess.run(["dvc", "repro", "preprocess"], cwd=study, check=True, capture_output=True)
    return time.perf_counter() - started


def measure(images: int, scratch: Path) -> None:
    table = demo.draw_set(scratch / "images", patients=images * 101 // 100 // demo.IMAGES_A_PATIENT)
    lines = table.read_text().splitlines(keepends=True)
    table.write_text("".join(lines[: images + 1]))
    # With no pretrained teacher, scan has no weights to look for.
    options = ["--data", table, "--set", "teachers={small: {model: compact}}"]
    subprocess.run(["meddistill", "init", scratch / "study", *options], check=True, capture_output=True)
    full, idle = timed(scratch / "study"), timed(scratch / "study")
    table.write_text("".join(lines))
    more = timed(scratch / "study")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"| {images:,} | {full:.0f} s | {more:.0f} s | {idle:.1f} s | {peak:.1f} GiB |", flush=True)


if __name__ == "__main__":
    print("| images | first run | 1% more | nothing new | peak memory |\n|---|---|---|---|---|")
    for count in sorted(map(int, sys.argv[1:])):
        with TemporaryDirectory() as folder:
            measure(count, Path(folder))
