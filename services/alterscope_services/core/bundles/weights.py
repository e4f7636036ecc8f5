"""A network's weights, to and from a bundle's safetensors files."""

import safetensors.torch
import torch
from torch import nn

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.bundles.bundle import Bundle


def dump_weights(network: nn.Module, half: bool = True) -> bytes:
    """With `half`, matrices and kernels go in 16 bits. Vectors, such as variances, would lose too much."""
    state = {
        name: (tensor.half() if half and tensor.dim() > 1 else tensor).contiguous()
        for name, tensor in network.state_dict().items()
    }
    return safetensors.torch.save(state)


def load_weights[Network: nn.Module](network: Network, bundle: Bundle, part: str) -> Network:
    """Fill `network` from the bundle, and freeze it."""
    state = {name: torch.from_numpy(array) for name, array in bundle.arrays(part).items()}
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:300]
        raise AlterscopeError(
            Reason.DAMAGED_BUNDLE,
            f"bundle {bundle.name!r} is damaged: {part} doesn't fit the manifest: {cause}",
        ) from None
    return network.eval().requires_grad_(False)
