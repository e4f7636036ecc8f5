"""Reading what `torch.save` wrote, without running anything that the file holds.

PyTorch reads only its zip format safely. The stream format of versions before 1.6 is still that of many
published weights, and of every tensor in an NVlabs checkpoint.
"""

import argparse
import collections
import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

HEADERS = 3  # pickles before the content: a magic number, a version and the sizes of C's types
COUNT_BYTES = 8  # before each storage's values
_STORAGES = {
    "Double": torch.float64,
    "Float": torch.float32,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
}


def _view(values: Tensor, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any) -> Tensor:
    return values.as_strided(shape, strides, offset)  # which refuses a view that leaves the values


# What stands for each name that a pickle of tensors may hold. A storage is a flat tensor.
NAMES: dict[tuple[str, str], object] = {
    ("argparse", "Namespace"): argparse.Namespace,
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("torch._utils", "_rebuild_tensor"): _view,
    ("torch._utils", "_rebuild_tensor_v2"): _view,
    ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
    **{("torch", f"{name}Storage"): dtype for name, dtype in _STORAGES.items()},
}


def read_torch_file(path: Path) -> Any:
    """A file that holds more than tensors and plain values raises `pickle.UnpicklingError`."""
    if zipfile.is_zipfile(path):
        return torch.load(path, map_location="cpu", weights_only=True)
    return read_stream(path.read_bytes())


def read_stream(content: bytes) -> Any:
    file, storages = io.BytesIO(content), dict[str, Tensor]()

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) not in NAMES:
                raise pickle.UnpicklingError(f"it names {module}.{name}")
            return NAMES[module, name]

        def persistent_load(self, reference: Any) -> Tensor:
            _, dtype, key, _device, count, view = reference
            if key not in storages:
                if count * dtype.itemsize + sum(held.nbytes for held in storages.values()) > len(content):
                    raise EOFError("it is cut short")
                storages[key] = torch.zeros(count, dtype=dtype)
            if view:
                raise ValueError("it has a view of a storage, which only PyTorch 0.3 and earlier wrote")
            return storages[key]

    *_, result, keys = (Unpickler(file, encoding="utf-8").load() for _ in range(HEADERS + 2))
    if sorted(keys) != sorted(storages):
        raise ValueError("it doesn't hold the values of its tensors")
    for key in keys:
        file.seek(COUNT_BYTES, io.SEEK_CUR)
        if file.readinto(storages[key].view(torch.uint8).numpy().data) < storages[key].nbytes:
            raise EOFError("it is cut short")
    return result
