"""Any timm model as a body, and its pretrained weights."""

import logging
import math
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError
from torch import Tensor, nn

from meddistill.errors import PassingError, UserError
from meddistill.models.body import Body
from meddistill.models.weights import weights_file

# The only kind of file that is loaded: timm would fall back on a pickle.
WEIGHTS = "model.safetensors"
EARLY_STRIDE = 8


def find_weights(model: str, pretrained: bool | str) -> Path | None:
    """The local file of `model`'s weights, downloaded if need be. None for a start from random weights."""
    if not timm.is_model(model):
        near = get_close_matches(model.split(".")[0], timm.list_models(), n=3)
        raise UserError(f"timm has no model `{model}`." + (f" Did you mean {' or '.join(near)}?" if near else ""))
    if pretrained is False:
        return None
    if isinstance(pretrained, str):
        return weights_file(model, pretrained)
    fix = "Set its `pretrained` to a .safetensors file copied from elsewhere, or choose another model."
    try:
        repository = getattr(timm.models.get_pretrained_cfg(model), "hf_hub_id", None)
    except RuntimeError as error:
        raise UserError(f"{error} See `timm.list_pretrained`.") from error
    if not repository:
        raise UserError(f"timm has no pretrained weights for `{model}`. {fix}")
    if isinstance(cached := try_to_load_from_cache(repository, WEIGHTS), str):
        return Path(cached)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Path(hf_hub_download(repository, WEIGHTS))
    except Exception as error:  # The hub's client passes on the errors of its HTTP library too.
        raise PassingError(
            f"the weights of `{model}` can't be downloaded from huggingface.co/{repository} "
            f"({type(error).__name__}). Check the network. {fix}"
        ) from error


def backbone(model: str, size: int, weights: Path | None) -> Body:
    config = timm.models.get_pretrained_cfg(model) or timm.models.PretrainedCfg()
    options: dict[str, Any] = {"img_size": size} if config.fixed_input_size else {}
    if weights:
        options |= {
            "pretrained": True,
            "pretrained_cfg_overlay": {"file": str(weights), "custom_load": False},
        }
    try:
        network = _FeatureMap(timm.create_model(model, num_classes=0, **options), size)
    except (AssertionError, RuntimeError, SafetensorError, TypeError) as error:
        reason = str(error).strip().split("\n")[0]
        raise UserError(
            f"`{model}` can't be built at {size} px: {reason} Check its `size` and `pretrained`."
        ) from error
    # Inception's unpadded convolutions leave nothing of a small window.
    any_size = not config.fixed_input_size and "inception" not in model
    early = _early_weights(network.model) if weights else ()
    return Body(network, any_size, early_weights=early, mean=tuple(config.mean), std=tuple(config.std))


def _early_weights(model: Any) -> tuple[nn.Parameter, ...]:
    """Those up to the end of the last stage of EARLY_STRIDE or finer. In a plain ViT, the first third of its blocks."""
    stages = list(getattr(model, "feature_info", []))
    stages = [stage for stage in stages if stage["reduction"] <= EARLY_STRIDE] or stages[: len(stages) // 3]
    if not stages:
        return ()
    parts = list(model.modules())
    *_, last = model.get_submodule(stages[-1]["module"]).modules()
    return tuple(weight for part in parts[: parts.index(last) + 1] for weight in part.parameters(recurse=False))


class _FeatureMap(nn.Module):
    """A timm model up to its last feature map, as N×K×h×w whether it is a CNN, a ViT or a Swin."""

    def __init__(self, model: Any, size: int) -> None:
        super().__init__()
        self.model = model
        # Head layers that `num_classes=0` leaves in place would count as parameters and never train.
        used: set[nn.Module] = set()
        hooks = [part.register_forward_hook(lambda part, *_: used.add(part)) for part in model.modules()]
        with torch.no_grad():
            self.eval()(torch.zeros(1, 3, size, size))
        for hook in hooks:
            hook.remove()
        for name, child in list(model.named_children()):
            if name in ("head", "pre_logits", "conv_head", "norm_head") and used.isdisjoint(child.modules()):
                setattr(model, name, nn.Identity())

    def forward(self, x: Tensor) -> Tensor:
        found = self.model.forward_features(x)
        if found.ndim == 3:
            patches = found[:, getattr(self.model, "num_prefix_tokens", 0) :]
            side = math.isqrt(int(patches.shape[1]))
            return patches.transpose(1, 2).reshape(-1, int(patches.shape[2]), side, side)
        return found.permute(0, 3, 1, 2) if getattr(self.model, "output_fmt", "") == "NHWC" else found
