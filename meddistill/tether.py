"""Child processes that can't outlive their parent, however it ends.

Run as a script, this starts the command and waits on its own standard input. The parent holds the other end, so
the input closes when the parent goes, and the whole process group is then ended.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

GRACE_S = 3


@contextmanager
def tethered(command: list[str], env: dict[str, str] | None = None, **options: Any) -> Iterator[subprocess.Popen]:
    """Run `command` until the block ends, with this Python's programs first on the path."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    with subprocess.Popen(
        [sys.executable, "-m", __name__, *command],
        stdin=subprocess.PIPE,
        start_new_session=True,
        env={**os.environ, "PATH": path, **(env or {})},
        **options,
    ) as process:
        try:
            yield process
        finally:
            assert process.stdin
            process.stdin.close()


def _end_group(child: subprocess.Popen) -> None:
    os.read(sys.stdin.fileno(), 1)
    os.killpg(0, signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        child.wait(GRACE_S)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    ending = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: ending.set())
    child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
    threading.Thread(target=_end_group, args=[child], daemon=True).start()
    code = child.wait()
    if code < 0 or ending.is_set():  # Killed, so its own children may be left.
        time.sleep(0.2)
        os.killpg(0, signal.SIGKILL)
    os._exit(code)
