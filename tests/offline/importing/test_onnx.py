"""ONNX files, as tf2onnx writes them from Keras and as PyTorch does. keras/make.py made the former."""

import functools
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch import nn

import alterscope
import zoo
from alterscope.client import METHODS
from alterscope_services.classifier.scoring import classifier_network
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.imaging.arrays import to_planes
from marks import count_hits, marked
from samples import every_map
from support import fails, run_here

KERAS = Path(__file__).with_name("keras")
SIZE = 96
BYTES = ["--mean", 0, "--std", 1 / 255]
KERAS_OPTIONS = {
    "vgg16": ["--classes", "clean,marked", *BYTES],
    "blocks": ["--classes", "a,b,c"],
    "vit": ["--classes", "a,b", *BYTES],
}


class Exported(nn.Module):
    def __init__(self, network, finish):
        super().__init__()
        self.network, self.finish = network, finish

    def forward(self, x):
        return self.finish(self.network(x))


def torch_models():
    """Each with the shape that it is exported for, and whether by the older exporter."""
    torch.manual_seed(0)
    vit = zoo.torchvision.models.VisionTransformer(SIZE, 16, 2, 2, 16, 32, num_classes=2)
    vit.heads.head.weight.data.normal_()
    own_softmax = Exported(zoo.small_resnet(), lambda z: z.exp() / z.exp().sum(1, keepdim=True))
    no_gradient = Exported(zoo.small_resnet(), lambda z: z.cumsum(1).softmax(1))
    return {
        "wide": (zoo.small_resnet(), (1, 3, 48, SIZE), False),
        "timm_vit": (zoo.small_vit(img_size=SIZE, depth=2, patch_size=16), (1, 3, SIZE, SIZE), False),
        "batch_of_two": (vit, (2, 3, SIZE, SIZE), True),
        "own_softmax": (own_softmax, (1, 3, SIZE, SIZE), True),
        "black_box": (no_gradient, (2, 3, 48, SIZE), True),
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("onnx"), np.random.default_rng(0)
    (folder / "background").mkdir()
    for index in range(4):
        Image.fromarray(marked(rng, SIZE, mark=False)[0]).save(folder / f"background/{index}.png")
    return folder


def import_file(path, folder, *options):
    run_here(
        "import",
        "classifier",
        path,
        "--background",
        folder / "background",
        "-o",
        folder / path.stem,
        *options,
    )
    return folder / path.stem


@pytest.fixture(scope="module")
def models():
    return torch_models()


@pytest.fixture(scope="module")
def client(folder, models):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ALTERSCOPE_ENGINE", "torch")
        bundles = [
            import_file(KERAS / f"{name}.onnx", folder, *given) for name, given in KERAS_OPTIONS.items()
        ]
        for name, (module, shape, is_older) in models.items():
            path = folder / f"{name}.onnx"
            torch.onnx.export(module.eval(), (torch.zeros(shape),), path, dynamo=not is_older, verbose=False)
            bundles.append(import_file(path, folder, "--classes", "a,b", "--mean", 0, "--std", 1))
        client = alterscope.local(bundles)
    with client:
        yield client


def check(client, name, wanted, methods=METHODS):
    """`wanted` takes two images to their last class's probabilities."""
    model, rng = next(model for model in client.models() if model.name == name), np.random.default_rng(2)
    images = np.stack(
        [marked(rng, SIZE, mark)[0][: model.input_shape[0], : model.input_shape[1]] for mark in (0, 1)]
    )
    images = images[..., 0] if name == "vit" else images
    ours = [
        client.classify(i, name, allow_out_of_domain=True).probabilities[model.classes[-1]] for i in images
    ]
    assert ours == pytest.approx(wanted(images), abs=1e-4)
    assert {method.name for method in model.methods} == set(methods)
    every_map(functools.partial(client.explain, model=name), images[1], model, methods)
    return model


@pytest.mark.parametrize("name", KERAS_OPTIONS)
def test_a_keras_export_gives_keras_outputs_and_every_map(client, name):
    outputs = json.loads((KERAS / "outputs.json").read_text())[name]
    model = check(client, name, lambda _: [row[-1] for row in outputs])
    assert model.task == ("multilabel" if name == "blocks" else "multiclass")


@pytest.mark.parametrize("name", ["wide", "timm_vit", "batch_of_two", "own_softmax", "black_box"])
def test_a_pytorch_export_gives_its_outputs_and_maps(client, models, folder, name):
    module, shape, _ = models[name]

    def wanted(images):
        outputs = module(torch.from_numpy(to_planes(images))).detach()
        return (outputs if isinstance(module, Exported) else outputs.softmax(1))[:, 1].tolist()

    model = check(client, name, wanted, ["lime", "occlusion"] if name == "black_box" else METHODS)
    assert tuple(model.input_shape) == shape[2:]


def test_a_black_box_says_why_it_has_no_gradients(client, folder):
    assert "no gradient for CumSum" in Bundle.open(folder / "black_box").card
    with fails("UNSUPPORTED_BY_MODEL", "needs gradients.*lime, occlusion and counterfactuals work"):
        client.explain(np.zeros((48, SIZE), np.uint8), "black_box")


@pytest.mark.usefixtures("client")
def test_a_black_box_needs_no_graph(folder, tmp_path):
    printed = run_here("export", folder / "black_box", "--format", "graphs", "-o", tmp_path)
    assert "stays on ONNX Runtime" in printed
    assert not list(tmp_path.iterdir())
    assert classifier_network(Bundle.open(folder / "black_box")).weights == "classifier.onnx"


def test_maps_of_a_keras_vgg16_peak_on_a_planted_mark(client):
    for method, samples in {"scim": 4, "gradcam": None, "layercam": None, "shap": 4}.items():
        options = {"model": "vgg16", "method": method, "samples": samples, "allow_out_of_domain": True}
        assert count_hits(functools.partial(client.explain, **options), SIZE, cell=32) >= 18, method


@pytest.mark.parametrize(
    ("name", "options", "reason", "cause"),
    [
        ("blocks", ["--classes", "a,b,c", "--task", "multiclass"], "INVALID_ARGUMENT", "it is multilabel"),
        ("blocks", ["--classes", "a,b,c", "--size", 96], "BAD_DATA", "takes 96 x 48 px"),
        ("blocks", ["--classes", "a,b,c", "--std", 0.5], "INVALID_ARGUMENT", "takes uint8"),
        ("blocks", ["--classes", "a,b"], "BAD_DATA", "3 outputs"),
        ("vit", ["--classes", "a,b"], "INVALID_ARGUMENT", "one channel"),
    ],
)
def test_options_that_contradict_the_file_are_refused(folder, tmp_path, name, options, reason, cause):
    onnx.save(onnx.load(KERAS / f"{name}.onnx"), tmp_path / "other.onnx")
    with fails(reason, cause):
        import_file(tmp_path / "other.onnx", folder, *options)
