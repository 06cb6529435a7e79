"""Child processes for the decoders that can abort or hang on a damaged file, such as GDCM.

A request is a line of JSON. An answer is a line of JSON, then the bytes of the arrays that it describes. A child ends
when its input closes, so it can't outlive its parent.
"""

import atexit
import json
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from queue import Empty, LifoQueue
from typing import Any

import numpy as np

from meddistill.data.readers.reasons import plain_reasons
from meddistill.data.readers.slices import Unreadable
from meddistill.errors import PassingError

# What any file may use, and what each of its samples adds. Processor time doesn't run out on a busy machine.
CPU_S, CPU_S_A_SAMPLE = 10, 2e-6
MEMORY_BYTES, MEMORY_BYTES_A_SAMPLE = 2**30, 40

Decoded = tuple[list[np.ndarray], str]
"""Arrays, and a word on what they are."""

_idle: LifoQueue["_Child"] = LifoQueue()


def isolated(form: str, decode: Callable[..., Decoded], path: Path, *arguments: Any) -> Decoded:
    """Call `decode(path, *arguments)`, a module's function, in a child. `form` names the format, for a refusal."""
    request = [form, decode.__module__, decode.__name__, str(path.absolute()), *arguments]
    # A used child may have been killed, or harmed by an earlier file. Only a new one proves this file at fault.
    with suppress(Empty, EOFError):
        return _idle.get_nowait().ask(request)
    try:
        return _Child().ask(request)
    except EOFError as error:
        raise Unreadable(f"the {form} file is damaged: its pixels can't be decoded") from error


class _Child:
    def __init__(self) -> None:
        process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the parent.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        )
        self.process = process
        if not process.stdout.readline():
            self.end()
            raise PassingError("a process for decoding images did not start. Is memory short?")

    def ask(self, request: list[Any]) -> Decoded:
        """Raises EOFError if the child ends before it has answered."""
        try:
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
            self.process.stdin.flush()
            answer = json.loads(self.process.stdout.readline())
            arrays = [np.empty(shape, dtype) for shape, dtype in answer["arrays"]]
            if any(self.process.stdout.readinto(array.data) != array.nbytes for array in arrays):
                raise BrokenPipeError
        except (BrokenPipeError, json.JSONDecodeError) as error:
            self.end()
            raise EOFError from error
        _idle.put(self)
        if answer["refusal"]:
            raise Unreadable(answer["refusal"])
        return arrays, answer["word"]

    def end(self) -> None:
        with suppress(BrokenPipeError), self.process:
            self.process.kill()


@atexit.register
def _end_idle() -> None:
    while not _idle.empty():
        _idle.get().end()


# A forked process must not talk to its parent's children.
os.register_at_fork(after_in_child=_idle.queue.clear)


def allow(samples: int) -> None:
    """In a child: set the time and memory that the file at hand may use. The system enforces both."""
    signal.setitimer(signal.ITIMER_PROF, CPU_S + CPU_S_A_SAMPLE * samples)
    memory, most = MEMORY_BYTES + MEMORY_BYTES_A_SAMPLE * samples, resource.getrlimit(resource.RLIMIT_DATA)[1]
    resource.setrlimit(resource.RLIMIT_DATA, (memory if most == resource.RLIM_INFINITY else min(memory, most), most))


def serve() -> None:
    """A child's life."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core dump would hold a patient's image.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a decoder prints must not get among the answers.
    answers.write(b"ready\n")
    answers.flush()
    for line in sys.stdin.buffer:
        form, module, function, path, *arguments = json.loads(line)
        arrays, word, refusal = [], "", ""
        try:
            with plain_reasons(form):
                allow(Path(path).stat().st_size // MEMORY_BYTES_A_SAMPLE)
                arrays, word = getattr(import_module(module), function)(Path(path), *arguments)
        except Unreadable as error:
            refusal = str(error)
        layouts = [(array.shape, array.dtype.str) for array in arrays]
        answers.write(json.dumps({"arrays": layouts, "word": word, "refusal": refusal}).encode() + b"\n")
        answers.writelines(np.ascontiguousarray(array).data for array in arrays)
        answers.flush()
        del arrays
