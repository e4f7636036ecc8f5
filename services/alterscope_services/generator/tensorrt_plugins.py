"""The generator's GPU kernels as TensorRT plugins. Importing this registers them."""

import numpy as np
import numpy.typing as npt
import tensorrt.plugin as plugin
import torch

from alterscope_services.generator import kernels


@plugin.register(f"{kernels.NAMESPACE}::bias_activate")
def _describe_bias_activate(
    x: plugin.TensorDesc,
    scale: plugin.TensorDesc,
    noise: plugin.TensorDesc,
    strength: plugin.TensorDesc,
    bias: plugin.TensorDesc,
) -> plugin.TensorDesc:
    return x.like()


@plugin.impl(f"{kernels.NAMESPACE}::bias_activate")
def _bias_activate(
    x: plugin.Tensor,
    scale: plugin.Tensor,
    noise: plugin.Tensor,
    strength: plugin.Tensor,
    bias: plugin.Tensor,
    outputs: tuple[plugin.Tensor],
    stream: int,
) -> None:
    with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
        kernels.launch_bias_activate(*map(_view, (x, scale, noise, strength, bias, outputs[0])))


# `steps` holds up, down and pad.
@plugin.register(f"{kernels.NAMESPACE}::resample")
def _describe_resample(x: plugin.TensorDesc, steps: npt.NDArray[np.int64]) -> plugin.TensorDesc:
    count, channels, height, width = (x.shape_expr[axis] for axis in range(4))
    sides = (kernels.resampled_side(side, *steps.tolist()) for side in (height, width))
    return plugin.from_shape_expr((count, channels, *sides), dtype=x.dtype)


@plugin.impl(f"{kernels.NAMESPACE}::resample")
def _resample(
    x: plugin.Tensor,
    steps: npt.NDArray[np.int64],
    outputs: tuple[plugin.Tensor],
    stream: int,
) -> None:
    with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
        kernels.launch_resample(_view(x), _view(outputs[0]), *steps.tolist())


def _view(tensor: plugin.Tensor) -> torch.Tensor:
    return torch.as_tensor(tensor, device="cuda")
