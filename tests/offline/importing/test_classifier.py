import os
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from PIL import Image
from torch import nn
from torchvision import transforms

import alterscope
from alterscope_services.classifier.network import load_model
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.core.bundles.manifest import ClassifierSpec, Preprocessing
from alterscope_services.offline.importing.check import read_expected
from alterscope_services.offline.importing.classifier import Import, import_classifier
from alterscope_services.offline.importing.pytorch import read_classifier
from alterscope_services.offline.packaging.card import Origin
from samples import CLASSES, SIZE, encode, texture
from support import fails, run

SPEC = ClassifierSpec(arch="test_resnet", preprocessing=Preprocessing(size=SIZE))
MIXED = [
    (texture("dots", 50) * share + texture("stripes", 50) * (1 - share)).astype(np.uint8)
    for share in (0.5, 0.6, 0.7, 0.8)
]


@pytest.fixture(autouse=True)
def no_exports(monkeypatch):
    monkeypatch.setenv("ALTERSCOPE_ENGINE", "torch")


@pytest.fixture(scope="module")
def model(tiny):
    return load_model(Bundle.open(tiny))


def job(weights, textures, **changes):
    return replace(Import(weights, SPEC, CLASSES, textures, None, None, {}, Origin("", "")), **changes)


def owners_probabilities(model, *steps):
    prepare = transforms.Compose(
        [*steps, transforms.ToTensor(), transforms.Normalize(SPEC.preprocessing.mean, SPEC.preprocessing.std)]
    )
    return model(torch.stack([prepare(Image.fromarray(image)) for image in MIXED])).softmax(1)[:, 1].tolist()


@pytest.mark.parametrize("prefix", ["", "module.", "model.backbone._orig_mod."])
def test_wrappers_prefixes_are_stripped(model, tmp_path, prefix):
    torch.save(
        {"epoch": 3, "state_dict": {prefix + k: v for k, v in model.state_dict().items()}},
        tmp_path / "last.ckpt",
    )
    torch.testing.assert_close(
        read_classifier(tmp_path / "last.ckpt", SPEC, 2)[0].state_dict(), model.state_dict()
    )


@pytest.mark.parametrize(
    ("library", "arch", "outputs"), [("torchvision", "efficientnet_b0", 3), ("timm", "efficientnet_b0", 1)]
)
def test_the_library_and_the_head_are_read_off_the_keys(tmp_path, library, arch, outputs):
    create = torchvision.models.get_model if library == "torchvision" else timm.create_model
    safetensors.torch.save_model(create(arch, num_classes=outputs), tmp_path / "w.safetensors")
    _, spec = read_classifier(
        tmp_path / "w.safetensors", SPEC.model_copy(update={"arch": arch}), max(2, outputs)
    )
    assert (spec.library, spec.one_logit) == (library, outputs == 1)


def test_a_missing_unused_or_misshapen_key_is_an_error(model, tmp_path):
    state = {**model.state_dict(), "extra.weight": torch.ones(1)}
    del state["bn1.bias"]
    torch.save(state, tmp_path / "w.pt")
    with fails(
        "BAD_DATA", r"fc.weight is \[2, 96\], not \[3, 96\].*bn1.bias is missing; extra.weight is unused"
    ):
        read_classifier(tmp_path / "w.pt", SPEC, 3)


def test_code_in_the_file_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": Trap()}, tmp_path / "w.pt")
    with fails("BAD_DATA", "could run code"):
        read_classifier(tmp_path / "w.pt", SPEC, 2)
    assert not (tmp_path / "ran").exists()


def test_the_check_passes_with_the_owners_preprocessing_and_fails_without(model, textures, tmp_path):
    torch.save(model.state_dict(), tmp_path / "w.pt")
    rows = ["file,stripes"]
    for index, probability in enumerate(
        owners_probabilities(model, transforms.Resize(128), transforms.CenterCrop(SIZE))
    ):
        (tmp_path / f"{index}.png").write_bytes(encode(MIXED[index]))
        rows.append(f"{index}.png,{probability:.5f}")
    (tmp_path / "check.csv").write_text("\n".join(rows))
    command = [
        "import",
        "classifier",
        "w.pt",
        "--arch",
        "test_resnet",
        "--classes",
        "dots, stripes",
        "--size",
        SIZE,
    ]
    command += ["--background", textures, "--check", "check.csv", "-o", "mine"]
    assert "the check failed" in run(*command, status=1, cwd=tmp_path).stderr
    assert not (tmp_path / "mine").exists()
    run(*command, "--crop", 0.5, cwd=tmp_path)
    assert "differ from its owner's by at most 0.0000" in Bundle.open(tmp_path / "mine").card


def test_the_table_may_have_decimal_commas_and_percentages(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.png").write_bytes(encode(MIXED[0]))
    (tmp_path / "t.csv").write_text("sep=;\nFile;Stripes\na.png;0,25\nb.png;12,5 %\n", encoding="utf-8-sig")
    assert list(read_expected(tmp_path / "t.csv", CLASSES).values()) == [
        {"stripes": 0.25},
        {"stripes": 0.125},
    ]
    (tmp_path / "t.csv").write_text("file,stripes\na.png,25\n")
    with fails("BAD_DATA", "'25', not a probability"):
        read_expected(tmp_path / "t.csv", CLASSES)


class Exported(nn.Module):
    def __init__(self, model, channels_last, finish):
        super().__init__()
        self.model, self.channels_last, self.finish = model, channels_last, finish

    def forward(self, x):
        return self.finish(self.model(x.permute(0, 3, 1, 2) if self.channels_last else x))


@pytest.mark.parametrize(
    ("channels_last", "finish"),
    [
        (False, lambda z: z),
        (True, lambda z: z.softmax(1)),
        (True, lambda z: (z[:, 1] - z[:, 0]).sigmoid()),
        (False, lambda z: z.exp() / z.exp().sum(1, keepdim=True)),
    ],
    ids=["logits", "keras-softmax", "keras-sigmoid", "own-softmax"],
)
def test_an_onnx_file_classifies_and_runs_lime(model, textures, tmp_path, channels_last, finish):
    example = torch.zeros((1, SIZE, SIZE, 3) if channels_last else (1, 3, SIZE, SIZE))
    torch.onnx.export(
        Exported(model, channels_last, finish).eval(), (example,), tmp_path / "m.onnx", verbose=False
    )
    spec = SPEC.model_copy(update={"library": "onnx"})
    import_classifier(job(tmp_path / "m.onnx", textures, spec=spec), tmp_path / "box", force=False)
    with alterscope.local(tmp_path / "box") as client:
        ours = [client.classify(image, "box").probabilities["stripes"] for image in MIXED]
        assert ours == pytest.approx(owners_probabilities(model), abs=1e-4)
        assert client.explain(MIXED[0], "box", method="lime", samples=32).values.any()
        with fails("UNSUPPORTED_BY_MODEL", "needs gradients.*lime, occlusion and counterfactuals work"):
            client.explain(MIXED[0], "box")


def test_an_attached_generator_follows_the_mapping(client, tmp_path, monkeypatch):
    """With the outputs swapped, a generator that ignored the mapping would edit the wrong way."""
    monkeypatch.delenv("ALTERSCOPE_ENGINE")
    colon = Catalog().named("colon")
    state = {k: v.flip(0) if k.startswith("fc.") else v for k, v in load_model(colon).state_dict().items()}
    torch.save(state, tmp_path / "w.pt")
    for seed in range(4):
        (tmp_path / f"{seed}.png").write_bytes(
            client.generate("colon", label=colon.classes[seed % 2], seed=seed).png
        )
    spec = ClassifierSpec(arch="resnet18", preprocessing=Preprocessing())
    attach = job(tmp_path / "w.pt", tmp_path, spec=spec, classes=["tumour", "normal"], generator=colon)
    with fails("INVALID_ARGUMENT", "--map must pair"):
        import_classifier(attach, tmp_path / "mine", force=False)
    mapping = {"tumour": "adenocarcinoma", "normal": "benign"}
    card = import_classifier(replace(attach, mapping=mapping), tmp_path / "mine", force=False).card
    assert "| normal to tumour | 100.0%" in card
    assert "| tumour to normal | 100.0%" in card
