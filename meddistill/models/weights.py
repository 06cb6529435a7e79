"""Weights from a file of the user's."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from meddistill.errors import UserError


def weights_file(model: str, pretrained: str) -> Path:
    path = Path(pretrained).expanduser()
    if path.suffix != ".safetensors" or not path.is_file():
        raise UserError(f"the weights of `{model}` must be an existing .safetensors file, and {path} is not.")
    return path


def load_body(network: nn.Module, model: str, pretrained: str) -> None:
    """Start one of our own networks from the weights.safetensors of an earlier study. Its head starts anew."""
    path = weights_file(model, pretrained)
    try:
        stored = load_file(path)
        network.load_state_dict({key.removeprefix("body."): stored[key] for key in stored if key.startswith("body.")})
    except (RuntimeError, SafetensorError) as error:
        raise UserError(
            f"{path} does not fit `{model}`. Give the weights.safetensors of that model at this size, "
            "or set `pretrained` to false."
        ) from error
