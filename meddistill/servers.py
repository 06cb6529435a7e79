"""Starting another project's server on loopback."""

import socket
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from subprocess import STDOUT, Popen
from tempfile import TemporaryFile

from meddistill.errors import UserError
from meddistill.tether import tethered

LOOPBACK = "127.0.0.1"
START_WITHIN_S = 180


def require_free(port: int) -> None:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        raise UserError(f"port {port} is not free. Choose another with --port.") from error


@contextmanager
def running(command: list[str], port: int, health: str) -> Iterator[Popen]:
    """Yield once the path `health` answers. The server ends with the block, or with this process."""
    require_free(port)
    with TemporaryFile() as log, tethered(command, stdout=log, stderr=STDOUT) as server:
        deadline = time.monotonic() + START_WITHIN_S
        while not _answers(port, health):
            if server.poll() is not None or time.monotonic() > deadline:
                log.seek(0)
                raise UserError(f"the server on port {port} did not start:\n{log.read().decode()[-2000:]}")
            time.sleep(0.3)
        yield server


def _answers(port: int, path: str) -> bool:
    with suppress(OSError), closing(HTTPConnection(LOOPBACK, port, timeout=5)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    return False
