"""The loop's state on disk. The caller names the folder after the configuration."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save as serialize
from torch import Tensor, nn

from meddistill.files import file_digest, replacing

Curves = list[dict[str, float]]


@dataclass
class State:
    curves: Curves
    """A row for each finished epoch."""
    best: dict[str, Tensor]
    """The task's weights after its best epoch."""


def snapshot(task: nn.Module) -> dict[str, Tensor]:
    return {name: value.detach().to("cpu", copy=True).contiguous() for name, value in task.state_dict().items()}


def save(folder: Path, task: nn.Module, optimizer: torch.optim.Optimizer, state: State) -> None:
    tensors = {f"task/{name}": value for name, value in snapshot(task).items()}
    tensors |= {f"best/{name}": value for name, value in state.best.items()}
    for index, moments in optimizer.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": value.cpu().contiguous() for name, value in moments.items()}
    older = list(folder.glob("*"))
    with replacing(fresh := folder / "fresh") as scratch:
        scratch.write_bytes(serialize(tensors, {"curves": json.dumps(state.curves)}))
    # The name is the checksum, as safetensors would not notice damaged values.
    named = fresh.replace(folder / f"{file_digest(fresh)}.safetensors")
    for path in set(older) - {named}:
        path.unlink(missing_ok=True)


def restore(folder: Path, task: nn.Module, optimizer: torch.optim.Optimizer) -> State | None:
    """Load an undamaged checkpoint into `task` and `optimizer`, if there is one."""
    path = next((path for path in folder.glob("*.safetensors") if file_digest(path) == path.stem), None)
    if path is None:
        return None
    parts: dict[str, dict[str, Tensor]] = {}
    with safe_open(path, "pt") as file:
        curves = json.loads(file.metadata()["curves"])
        for key in file.keys():  # noqa: SIM118 (not a dict)
            part, name = key.split("/", 1)
            parts.setdefault(part, {})[name] = file.get_tensor(key).clone()
    task.load_state_dict(parts.pop("task"))
    best = parts.pop("best")
    optimizer.load_state_dict(optimizer.state_dict() | {"state": {int(index): parts[index] for index in parts}})
    # The fused optimizer walks a weight and its moments in step, so they must share one memory layout.
    for weight, moments in optimizer.state.items():
        moments.update({name: torch.empty_like(weight).copy_(value) for name, value in moments.items() if value.ndim})
    return State(curves, best)
