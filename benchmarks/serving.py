"""How fast a bundle answers through each door, and how often it flags images as unfamiliar.

python benchmarks/serving.py STUDY [OTHER_IMAGES]...
"""

import asyncio
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np

from meddistill.data.manifest import read_rows
from meddistill.evaluation.scoring import latency_ms
from meddistill.servers import running
from meddistill.serving.network import Network
from meddistill.serving.predictor import Predictor

CLIENTS, REQUESTS_EACH = 50, 10


def predict(bundle: Path, paths: list[str]) -> tuple[float, float]:
    """Seconds from cold, and peak MiB."""
    started = time.perf_counter()
    process = subprocess.Popen(["meddistill", "predict", bundle, *paths], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - started, usage.ru_maxrss / 1024


async def load(port: int, image: bytes, clients: int) -> list[float]:
    async def client(http: httpx.AsyncClient) -> list[float]:
        times = []
        for _ in range(REQUESTS_EACH):
            started = time.perf_counter()
            (await http.post("/api/predict", files={"file": image})).raise_for_status()
            times.append(1000 * (time.perf_counter() - started))
        return times

    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=60) as http:
        return np.percentile(await asyncio.gather(*(client(http) for _ in range(clients))), [50, 95]).round().tolist()


def against_resnet50(predictor: Predictor) -> None:
    from meddistill.evaluation.export import export
    from meddistill.models.classifier import Architecture, Classifier

    side = predictor.card.preprocessing.size
    with TemporaryDirectory() as scratch:
        export(Classifier(Architecture("resnet50", 3, side, side)), path := Path(scratch, "model.onnx"))
        image = np.zeros((side, side, 3), np.uint8)
        ours, theirs = (latency_ms(network, image, 1) for network in (predictor.network, Network(path)))
    print(f"one thread: {ours:.2f} ms against ResNet-50's {theirs:.1f} ms, {theirs / ours:.0f} times as fast")


def main(study: Path, *others: Path) -> None:
    bundle, rows = study / "models/student", read_rows(study / "data/manifest.csv")
    paths = list(rows["path"].unique())
    print(f"model.onnx: {(bundle / 'model.onnx').stat().st_size / 1024:.0f} KiB")
    for count in (1, len(paths) // 10, len(paths)):
        seconds, peak = predict(bundle, paths[:count])
        print(f"predict, {count} files: {seconds:.2f} s, {count / seconds:.0f} a second, {peak:.0f} MiB")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with running(["meddistill", "serve", str(bundle), "--port", str(port)], port, "/api/model"):
        for clients in (1, CLIENTS):
            print(
                f"HTTP, {clients} at once, median and 95% in ms:",
                asyncio.run(load(port, Path(paths[0]).read_bytes(), clients)),
            )
    predictor = Predictor(bundle)
    sets = {"own test images": rows.loc[rows["split"] == "test", "path"].unique()} | {str(p): [p] for p in others}
    for name, images in sets.items():
        print(f"unfamiliar, {name}: {np.mean([one.unfamiliar for one in predictor.predict(*images)]):.1%}")
    against_resnet50(predictor)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
