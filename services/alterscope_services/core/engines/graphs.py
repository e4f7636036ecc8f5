"""Graphs: ONNX exports that leave their weights in the bundle, so they are small enough to ship.

A network that has one needs neither torch nor the wait for an export. The bundled models' come with the
package, and `alterscope export --format graphs` writes any other's.
"""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from alterscope.files import write_atomically
from alterscope_services.core.engines.cache import is_whole
from alterscope_services.core.engines.network import Network
from alterscope_services.core.settings import Settings

SHIPPED = Path(__file__).with_name("shipped")
FORMAT = 1  # raise it when a network's inputs or outputs change, so that older graphs are passed over
SMALLEST_SHARED = 128  # values; a smaller array may be a shape, which must be known before weights are read


def find_graph(network: Network, settings: Settings) -> Path | None:
    if settings.device != "cpu":  # a graph is traced for one item at a time
        return None
    folders = filter(None, (settings.graphs, SHIPPED))
    paths = (path for folder in folders for path in folder.glob(f"{_name(network)}.*.onnx"))
    return next(filter(is_whole, paths), None)


def write_graph(network: Network, export: bytes, folder: Path) -> Path:
    graph = _without_weights(export, network)
    path = folder / f"{_name(network)}.{hashlib.sha256(graph).hexdigest()}.onnx"
    write_atomically(path, graph)
    for earlier in set(folder.glob(f"{_name(network)}.*.onnx")) - {path}:
        earlier.unlink()
    return path


def _name(network: Network) -> str:
    key = repr((FORMAT, network.bundle.hash, network.arguments))
    return f"{network.kind}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"


def _without_weights(export: bytes, network: Network) -> bytes:
    """Each initialiser that the bundle's file holds becomes a reference into that file, and a cast.

    The exporter stores a linear layer's weights transposed, so those are turned again.
    """
    import onnx

    content = network.bundle.read(network.weights)
    arrays = [array for array in safetensors.numpy.load(content).values() if array.size >= SMALLEST_SHARED]
    stored = {a.T.astype(np.float32).tobytes(): (a, True) for a in arrays if a.ndim == 2}
    stored |= {a.astype(np.float32).tobytes(): (a, False) for a in arrays}
    model = onnx.load_from_string(export)
    for tensor in model.graph.initializer:
        if tensor.data_type != onnx.TensorProto.FLOAT or tensor.raw_data not in stored:
            continue
        array, is_transposed = stored[tensor.raw_data]
        if is_transposed and tuple(tensor.dims) != array.T.shape:
            continue
        if is_transposed:
            _derive(model.graph, tensor, "Transpose")
            tensor.dims.reverse()
        _derive(model.graph, tensor, "Cast", to=tensor.data_type)
        tensor.data_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        offset = content.index(array.tobytes())
        onnx.external_data_helper.set_external_data(tensor, network.weights, offset, array.nbytes)
        tensor.ClearField("raw_data")
    # The exporter's notes are most of what is left, and they quote the paths of its source files.
    model.graph.ClearField("value_info")
    graph = model.graph
    for part in (model, graph, *graph.node, *graph.initializer, *graph.input, *graph.output):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return model.SerializeToString()


def _derive(graph: Any, tensor: Any, operator: str, **attributes: Any) -> None:
    """Rename an initialiser, and have the operator make from it what bore its name."""
    import onnx

    name, tensor.name = tensor.name, f"{tensor.name}.stored"
    graph.node.insert(0, onnx.helper.make_node(operator, [tensor.name], [name], **attributes))
