"""A bundle's classifier as a PyTorch network."""

import weakref
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor, nn

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.classifier.grids import proof_images
from alterscope_services.classifier.layers import Layers
from alterscope_services.classifier.program import Program
from alterscope_services.classifier.program_file import load_program
from alterscope_services.classifier.recording import module_names, record
from alterscope_services.classifier.scoring import require_gradients
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.heads import Head, choose_head
from alterscope_services.core.bundles.manifest import ClassifierSpec, Preprocessing
from alterscope_services.core.bundles.weights import dump_weights, load_weights

_OPEN_LAYERS = weakref.WeakValueDictionary[Bundle, Layers]()


class Normalise(nn.Module):
    """RGB images in 0..1 to what the network takes."""

    mean: Tensor
    std: Tensor
    grey_shares: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.bgr, self.drops_colour = preprocessing.bgr, preprocessing.drops_colour
        for name in ("mean", "std"):
            values = getattr(preprocessing, name)[: preprocessing.channels]
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1), persistent=False)
        self.register_buffer(
            "grey_shares", torch.tensor(preprocessing.grey_shares).view(3, 1, 1), persistent=False
        )

    def forward(self, images: Tensor) -> Tensor:
        if self.drops_colour:
            images = (images * self.grey_shares).sum(1, keepdim=True)
        return ((images.flip(1) if self.bgr else images) - self.mean) / self.std


class Classifier(nn.Module):
    """Images [N, 3, H, W] in 0..1 to the outputs and a descriptor for the domain check.

    With `taps` there follow those layers' grids [N, taps, 3], each the first cell, the rows and the columns,
    and then each layer's features.
    """

    grids: Tensor

    def __init__(self, layers: Layers, preprocessing: Preprocessing, described: str, taps: list[str]) -> None:
        super().__init__()
        self.normalise = Normalise(preprocessing)
        self.tapped = layers.tap([described, *taps])
        grids = [(grid.first, grid.rows, grid.columns) for grid in map(layers.grid, taps)]
        self.register_buffer("grids", torch.tensor(grids, dtype=torch.float32), persistent=False)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        outputs, described, *features = self.tapped(self.normalise(images))
        if not features:
            return outputs, pool(described)
        return outputs, pool(described), self.grids.repeat(images.shape[0], 1, 1), *features


def pool(features: Tensor) -> Tensor:
    """Average a layer's features over their places, to [N, C]."""
    return features.mean(tuple(range(2, features.dim())))


class Logits(nn.Module):
    """`Head.logits` for tensors."""

    matrix: Tensor
    offsets: Tensor

    def __init__(self, head: Head) -> None:
        super().__init__()
        for name, values in zip(("matrix", "offsets"), head.affine, strict=True):
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs @ self.matrix + self.offsets


class Plain(nn.Sequential):
    """Images in 0..1 to one logit for each class."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(Normalise(bundle.classifier.preprocessing), load_model(bundle), Logits(bundle.head))


def create_model(spec: ClassifierSpec, classes: int) -> nn.Module:
    return create_network(spec, choose_head(spec, [""] * classes).outputs)


def create_network(spec: ClassifierSpec, outputs: int, **arguments: Any) -> nn.Module:
    """A timm or torchvision architecture with fresh weights. It takes normalised images."""
    import timm
    import torchvision

    from alterscope_services.classifier import compact  # noqa: F401  (registers its timm model)

    how = spec.preprocessing
    if spec.library == "torchvision":
        return torchvision.models.get_model(spec.arch, num_classes=outputs, **arguments)
    if not timm.is_model(spec.arch):
        raise AlterscopeError(Reason.UNSUPPORTED_BY_MODEL, f"this timm has no {spec.arch}; upgrade it")
    built_in = sizing(spec.arch, how.shape if how.width else how.size)
    built_in["in_chans"] = how.channels
    return timm.create_model(spec.arch, num_classes=outputs, **built_in | arguments)


def sizing(arch: str, size: int | tuple[int, int]) -> dict[str, Any]:
    """timm's argument for a network, such as a transformer, that has its input size built in."""
    import timm

    return {"img_size": size} if timm.get_pretrained_cfg_value(arch, "fixed_input_size") else {}


def load_model(bundle: Bundle) -> nn.Module:
    require_gradients(bundle)
    if bundle.classifier.library == "program":
        return load_program(bundle)
    return load_weights(create_model(bundle.classifier, len(bundle.classes)), bundle, "classifier")


def randomised_weights(bundle: Bundle) -> bytes:
    """A file of weights that fit the bundle's classifier and have learnt nothing."""
    if bundle.classifier.library == "program":  # which has no initialiser, so each kernel is shuffled
        rng, arrays = np.random.default_rng(0), bundle.arrays("classifier")
        for name, array in arrays.items():
            if array.dtype.kind == "f" and array.squeeze().ndim > 1:
                arrays[name] = rng.permutation(array.ravel()).reshape(array.shape)
        return safetensors.numpy.save(arrays)
    torch.manual_seed(0)
    network = create_model(bundle.classifier, len(bundle.classes))
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.reset_parameters()  # timm starts residual branches at zero, which would hide them
    return dump_weights(network)


def layers_of(model: nn.Module, how: Preprocessing) -> Layers:
    """`model` is frozen, and takes normalised images to its outputs."""
    images = Normalise(how)(proof_images(*how.shape))
    try:
        if not isinstance(model, Program):
            model = record(model, module_names(model), images)
        return Layers(model, images)
    except AlterscopeError:
        raise
    except Exception as error:  # whatever the network's own code raises
        raise AlterscopeError(
            Reason.UNSUPPORTED_BY_MODEL,
            f"the network fails on an input of {list(images.shape[1:])} ({str(error)[:200]}); check the size",
        ) from None


def open_layers(bundle: Bundle) -> Layers:
    """All of a bundle's networks that are in use share one copy of its weights."""
    if not (layers := _OPEN_LAYERS.get(bundle)):
        layers = _OPEN_LAYERS[bundle] = layers_of(load_model(bundle), bundle.classifier.preprocessing)
    return layers


def build_classifier(bundle: Bundle, *taps: str) -> tuple[Classifier, list[tuple[int, ...]]]:
    spec = bundle.classifier
    classifier = Classifier(open_layers(bundle), spec.preprocessing, spec.inner_layer, list(taps))
    return classifier, [(3, *bundle.shape)]
