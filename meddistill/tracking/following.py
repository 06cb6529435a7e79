"""Keeping a server on whichever version an alias points to."""

import sys
import threading
import time

from meddistill.serving.predictor import Predictor
from meddistill.tracking import registry

CHECK_EVERY_S = 5


class Follower:
    """Call it for the current model. That is held in memory, so no run or crash of the study can take it away."""

    def __init__(self, uri: str) -> None:
        self._uri, self._version = uri, ""
        self._refresh()
        threading.Thread(target=self._watch, daemon=True).start()

    def __call__(self) -> Predictor:
        return self._predictor

    def _refresh(self) -> None:
        if (version := registry.pinned(self._uri)) != self._version:
            self._predictor, self._version = registry.open_model(version), version
            print(f"Serving {version}", flush=True)

    def _watch(self) -> None:
        while True:
            time.sleep(CHECK_EVERY_S)
            try:
                self._refresh()
            except Exception as error:  # Whatever is wrong with the store, the loaded model still answers.
                print(f"Still serving {self._version}: {error}", file=sys.stderr)
