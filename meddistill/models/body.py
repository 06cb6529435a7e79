"""What a classifier needs to know of the network under its head."""

from dataclasses import dataclass

from torch import nn


@dataclass(frozen=True)
class Body:
    network: nn.Module
    """Normalized N×3×H×W to a feature map N×K×h×w."""
    any_size: bool = True
    """False if every input must be resized to the size that it was built for."""
    flatten: bool = False
    """The head weighs every position, in place of their mean."""
    early_weights: tuple[nn.Parameter, ...] = ()
    """The pretrained weights that work on fine maps. They cost most to train, and gain least from it."""
    dropout: float = 0.0
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.25, 0.25, 0.25)
