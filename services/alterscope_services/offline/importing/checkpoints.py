"""Reading StyleGAN2 checkpoints without running anything that they hold."""

import argparse
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.offline.importing.torch_files import NAMES, read_stream, read_torch_file


class _Record(dict[str, Any]):
    """Stands in for NVlabs' EasyDict and for its modules, whose source text is never run."""


_NAMES: dict[tuple[str, str], object] = {
    **NAMES,
    ("dnnlib.util", "EasyDict"): _Record,
    ("torch_utils.persistence", "_reconstruct_persistent_obj"): _Record,
    ("numpy", "dtype"): np.dtype,
    ("numpy.core.multiarray", "scalar"): lambda dtype, content: np.frombuffer(content, dtype)[0].item(),
    ("numpy._core.multiarray", "scalar"): lambda dtype, content: np.frombuffer(content, dtype)[0].item(),
    ("torch.storage", "_load_from_bytes"): read_stream,  # the original is an unrestricted nested load
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("dnnlib.tflib"):
            raise AlterscopeError(
                Reason.BAD_DATA,
                "this is a TensorFlow-era checkpoint; convert it with NVlabs' legacy.py first",
            )
        if (module, name) not in _NAMES:
            raise AlterscopeError(
                Reason.BAD_DATA, f"the checkpoint names {module}.{name}, which no StyleGAN2 needs"
            )
        return _NAMES[module, name]


def read_checkpoint(path: Path) -> tuple[dict[str, Tensor], dict[str, Any] | None]:
    """The averaged generator's tensors by name and, for NVlabs' layout, its modules' attributes by name."""
    with path.open("rb") as file:
        is_torch = zipfile.is_zipfile(file) or path.suffix in (".pt", ".pth")
    try:
        if is_torch:
            with torch.serialization.safe_globals([argparse.Namespace]):
                return dict(read_torch_file(path)["g_ema"]), None
        with path.open("rb") as file:
            return _flatten(_Unpickler(file).load()["G_ema"])
    except AlterscopeError:
        raise
    except Exception as error:  # a foreign or damaged file can fail in any way
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:400]
        raise AlterscopeError(
            Reason.BAD_DATA, f"{path} is no StyleGAN2 checkpoint that can be read: {cause}"
        ) from None


def _flatten(module: _Record, prefix: str = "") -> tuple[dict[str, Tensor], dict[str, Any]]:
    state = module["state"]
    tensors = {prefix + k: v for k, v in (state["_parameters"] | state["_buffers"]).items() if v is not None}
    attributes = {prefix + name: value for name, value in state.items() if not name.startswith("_")}
    for name, child in state["_modules"].items():
        more_tensors, more_attributes = _flatten(child, f"{prefix}{name}.")
        tensors |= more_tensors
        attributes |= more_attributes
    return tensors, attributes
