"""One fit in several processes, a GPU each, through DistributedDataParallel."""

import os
import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import get_context, parent_process
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from meddistill.config.training import Training
from meddistill.errors import UserError
from meddistill.training.stepper import Stepper

Follow = Callable[[Stepper, int], None]


@contextmanager
def together(stepper: Stepper, settings: Training, follow: Follow) -> Iterator[None]:
    """In the block, this process is rank 0, and each other rank runs `follow(its stepper, its rank)`.

    Only rank 0 validates, logs and decides when to stop. The others are ended with the block.
    """
    if settings.processes == 1:
        yield
        return
    if 0 < torch.cuda.device_count() < settings.processes:
        raise UserError(
            f"`processes` is {settings.processes}, but this stage sees {torch.cuda.device_count()} GPUs. "
            "Lower it or, under the flow, pass --jobs 1."
        )
    # Plain bytes, through a pipe: torch would otherwise put the weights in memory that all ranks update.
    start = pickle.dumps((stepper.task, stepper.optimizer.state_dict(), follow))
    with TemporaryDirectory() as scratch:
        meeting = Path(scratch, "meeting").as_uri()
        others = [
            get_context("spawn").Process(target=_follow, args=(start, settings, meeting, rank))
            for rank in range(1, settings.processes)
        ]
        threads = torch.get_num_threads()
        try:
            for process in others:
                process.start()
            _join(stepper, settings, meeting, 0)
            yield
        finally:
            for process in others:
                process.kill()
                process.join()
            stepper.forward = stepper.task
            torch.set_num_threads(threads)
            if distributed.is_initialized():
                distributed.destroy_process_group()


def _join(stepper: Stepper, settings: Training, meeting: str, rank: int) -> None:
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    torch.set_num_threads(max(1, torch.get_num_threads() // settings.processes))
    backend = "nccl" if torch.cuda.is_available() else "gloo"
    distributed.init_process_group(backend, meeting, world_size=settings.processes, rank=rank)
    # The buffers include the bank, which is the same everywhere and large.
    stepper.forward = DistributedDataParallel(stepper.task, forward_sync_buffers=False, find_unused_parameters=True)


def _follow(start: bytes, settings: Training, meeting: str, rank: int) -> None:
    def leave_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()
    if torch.cuda.is_available():
        torch.cuda.set_device(rank)
    task, optimizer_state, follow = pickle.loads(start)
    stepper = Stepper(task, settings)
    stepper.optimizer.load_state_dict(optimizer_state)
    _join(stepper, settings, meeting, rank)
    follow(stepper, rank)
    threading.Event().wait()  # Leaving first could cut off rank 0's last exchange.
