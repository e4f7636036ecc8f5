"""`alterscope.wrap`, on models as their owners write them."""

import copy
import json
import os
import re
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pydicom
import pytest
import torch
from PIL import Image, ImageFilter
from torch import nn
from torch.nn import functional as F
from torchvision import transforms as T

import alterscope
from alterscope.client import METHODS
from alterscope.tables import read_table
from alterscope_services.classifier.network import load_model
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.core.bundles.writer import write_bundle
from alterscope_services.core.engines.eager_first import EagerFirst
from alterscope_services.core.engines.onnx_runtime import OnnxEngine
from alterscope_services.core.imaging.arrays import to_planes
from alterscope_services.orchestrator.embedded import embedded_model
from marks import count_hits, marked
from samples import dicom_file, dicom_image, every_map, texture
from support import ROOT, fails
from zoo import IMAGENET, STRETCH, ZOO, build, small_resnet, small_vit

DX = pydicom.uid.DigitalXRayImageStorageForPresentation
IMAGES = [texture("dots", 1, 150)[:101], texture("stripes", 2, 131)[:, :90]]


@pytest.fixture(autouse=True)
def no_exports(monkeypatch):
    """tests/explainer/test_architectures.py takes the same models to the default engine."""
    monkeypatch.setenv("ALTERSCOPE_ENGINE", "torch")


def answers(result):
    return list((result.values or result.probabilities).values())


@pytest.mark.parametrize("name", ZOO)
def test_a_model_gives_its_owners_outputs_and_every_map(name):
    owned = build(name)
    with alterscope.wrap(owned.module, owned.transform, **owned.options) as model:
        for image in IMAGES:
            assert answers(model.classify(image)) == pytest.approx(owned.answers(image), abs=1e-3)
        assert {method.name for method in model.info.methods} == set(METHODS)
        every_map(model.explain, IMAGES[0], model.info, METHODS)


def test_the_module_is_left_as_it_was():
    module = small_resnet().train()
    module.layer2.eval()
    module.fc.bias.requires_grad_(False)
    before, random_state = copy.deepcopy(module), torch.get_rng_state()
    with alterscope.wrap(module, STRETCH, examples=IMAGES * 2) as model:
        first = model.explain(IMAGES[0], method="gradients")
        torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)
        assert [m.training for m in module.modules()] == [m.training for m in before.modules()]
        assert [p.requires_grad for p in module.parameters()] == [
            p.requires_grad for p in before.parameters()
        ]
        assert all(p.grad is None for p in module.parameters())
        assert torch.equal(torch.get_rng_state(), random_state)

        module.fc.weight.data.zero_()  # training goes on, and the caller's modes don't matter
        with torch.inference_mode():
            assert np.array_equal(model.explain(IMAGES[0], method="gradients").values, first.values)
    with fails("UNAVAILABLE", "closed"):
        model.classify(IMAGES[0])


def outside_shares(audit):
    return [figure.value for figure in audit.figures if figure.measure == "outside the domain"]


def test_results_say_what_they_did_without(textures, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8) * np.uint8([0, 1, 0])
    with alterscope.wrap(small_resnet(), STRETCH) as model:
        assert "no domain check" in model.classify(noise).summary
        assert "blurred copy" in model.explain(noise, samples=2).summary
        assert "blurred copy" not in model.explain(noise, method="cam").summary
        audit = model.audit([noise], quick=True)
        assert outside_shares(audit) == []
        audit.save(tmp_path)
        assert read_table(tmp_path / "images.csv", "file")[0]["out_of_domain"] == ""
    with alterscope.wrap(small_resnet(), STRETCH, examples=textures) as model:
        assert "no examples" not in model.explain(texture("dots"), samples=2).summary
        with fails("OUT_OF_DOMAIN", "unlike"):
            model.classify(noise)
        assert outside_shares(model.audit([noise], quick=True)) == [1]


def test_a_saved_model_is_served_without_its_code(tmp_path):
    owned = build("wrapper_class")
    with alterscope.wrap(owned.module, owned.transform, **owned.options) as model:
        folder, wanted = model.save(tmp_path / "mine"), model.explain(IMAGES[0], samples=2)
        with fails("ALREADY_EXISTS", "force"):
            model.save(folder)
        model.save(folder, force=True)
    with alterscope.local(folder) as client:  # another process, which can't import the zoo
        served = client.explain(IMAGES[0], "mine", samples=2)
    np.testing.assert_allclose(served.values, wanted.values, atol=1e-8)
    assert "alterscope.wrap" in Bundle.open(folder).card


@pytest.mark.parametrize(
    "change",
    [
        {"operator": "from_file.default"},
        {"operator": "save.default"},
        {"operator": "__class__.mro"},
        {"arguments": [{"named": "load"}]},
        {"arguments": [{"value": 10**6}]},
    ],
)
def test_a_bundle_can_name_nothing_but_arithmetic(tmp_path, change):
    with alterscope.wrap(small_resnet(), STRETCH) as model:
        bundle = Bundle.open(model.save(tmp_path / "mine"))
    files = {name: bundle.read(name) for name in bundle.manifest.files}
    program = json.loads(files["classifier.json"])
    program["steps"]["1"] |= change
    files["classifier.json"] = json.dumps(program).encode()
    edited = write_bundle(tmp_path / "edited", bundle.manifest, files, lambda _: "", False)
    with fails("DAMAGED_BUNDLE", "classifier.json"):
        embedded_model(edited).logits(texture("dots")[None])


def test_the_first_answer_is_pytorchs_and_later_ones_are_the_exports(monkeypatch, tmp_path):
    monkeypatch.setenv("ALTERSCOPE_ENGINE", "onnx")
    monkeypatch.setenv("ALTERSCOPE_CACHE", str(tmp_path))
    upgraded, upgrade = [], EagerFirst.upgrade
    monkeypatch.setattr(EagerFirst, "upgrade", lambda *a: upgrade(*a) or upgraded.append(a[0]._engine))
    with alterscope.wrap(small_resnet(), STRETCH) as model:
        first = answers(model.classify(IMAGES[0]))
        model._client.engines.upgrades.wait()
        assert answers(model.classify(IMAGES[0])) == pytest.approx(first, abs=1e-5)
    assert [type(engine) for engine in upgraded] == [OnnxEngine]


def blur(image):
    return image.filter(ImageFilter.GaussianBlur(2))


@pytest.mark.parametrize(
    ("position", "step", "cause"),
    [
        (0, T.RandomHorizontalFlip(), "step 1 of the transform, RandomHorizontalFlip, is random"),
        (1, blur, "step 2 of the transform, blur, gives other pixels"),
        (1, T.Pad(4), "step 2 of the transform, Pad,"),
        (2, T.Lambda(lambda x: (x - x.mean()) / x.std()), "step 3 .* scales each image by its own values"),
        (2, T.Lambda(torch.sqrt), "step 3 of the transform, Lambda,"),
    ],
)
def test_a_step_that_a_bundle_cannot_follow_is_named(position, step, cause):
    steps = list(STRETCH.transforms)
    steps.insert(position, step)
    with fails("UNSUPPORTED_BY_MODEL", cause):
        alterscope.wrap(small_resnet(), T.Compose(steps))


def test_a_transform_that_fixes_no_shape_takes_only_images_that_fit():
    module, plain = small_resnet(), T.Compose([T.ToTensor(), IMAGENET])
    with fails("INVALID_ARGUMENT", "pass size="):
        alterscope.wrap(module, plain)
    for transform, fits, misfit in [(plain, 64, (96, 96)), (T.Compose([T.Resize(64), plain]), 96, (64, 96))]:
        with alterscope.wrap(module, transform, size=64) as model:
            assert model.classify(texture("dots", size=fits)).label
            with fails("INVALID_ARGUMENT", "takes only the"):
                model.classify(np.zeros(misfit, np.uint8))


def sure_in_numpy(logits):
    """So sure that the probabilities hide any change in the first logit."""
    return torch.tensor(logits.numpy() * np.float32([50, 0]) + np.float32([0, 99]))


class Then(nn.Module):
    def __init__(self, outputs, finish):
        super().__init__()
        self.network, self.finish = small_resnet(outputs), finish

    def forward(self, x):
        return self.finish(self.network(x))


@pytest.mark.parametrize(
    ("outputs", "finish", "options", "task"),
    [
        (3, lambda z: z.log_softmax(1), {}, "multiclass"),
        (3, lambda z: z.exp() / z.exp().sum(1, keepdim=True), {}, "multiclass"),
        (2, torch.sigmoid, {}, "multilabel"),
        (3, lambda z: (z.sigmoid() + (2 * z).sigmoid()) / 2, {}, "multilabel"),
        (1, torch.sigmoid, {"classes": ["effusion"]}, "multilabel"),
        (2, torch.sigmoid, {"task": "regression"}, "regression"),
    ],
)
def test_the_task_is_read_off_the_last_step(outputs, finish, options, task):
    module, image = Then(outputs, finish).eval(), texture("dots")
    wanted = module(IMAGENET(torch.from_numpy(to_planes(image[None]))))[0].detach()
    with alterscope.wrap(module, STRETCH, **options) as model:
        assert model.info.task == task
        assert answers(model.classify(image)) == pytest.approx(
            wanted.exp() if wanted.min() < 0 else wanted, abs=1e-5
        )


@pytest.mark.parametrize(
    ("outputs", "finish", "options", "reason", "cause"),
    [
        (3, nn.Identity(), {}, "INVALID_ARGUMENT", "task="),
        (1, lambda z: z + 60, {"classes": ["young", "old"]}, "INVALID_ARGUMENT", "about 60.*regression"),
        (1, nn.Identity(), {"classes": ["age"]}, "INVALID_ARGUMENT", "task="),
        (1, nn.Identity(), {"classes": ["a", "b"], "task": "regression"}, "BAD_DATA", "needs 1 class names"),
        (3, torch.sigmoid, {"task": "multiclass"}, "INVALID_ARGUMENT", "it is multilabel"),
        (2, nn.Identity(), {"classes": "ab"}, "INVALID_ARGUMENT", "list of names in the order"),
        (2, nn.Identity(), {"classes": {"a", "b"}}, "INVALID_ARGUMENT", "list of names in the order"),
        (2, nn.Identity(), {"classes": {"a": 1, "b": 2}}, "INVALID_ARGUMENT", "list of names in the order"),
        (2, lambda z: (z, 2 * z), {}, "INVALID_ARGUMENT", r"0 \[1, 2\], 1 \[1, 2\]; pass output="),
        (2, lambda z: z if z.sum() > 0 else -z, {}, "UNSUPPORTED_BY_MODEL", "depends on the image"),
        (2, lambda z: z + 50 * torch.tensor(z.numpy()), {}, "UNSUPPORTED_BY_MODEL", "no NumPy"),
        (2, lambda z: z + sure_in_numpy(z), {}, "UNSUPPORTED_BY_MODEL", "NumPy"),
        (2, lambda z: F.dropout(z), {}, "UNSUPPORTED_BY_MODEL", "random numbers"),
        (2, nn.Linear(5, 2), {}, "INVALID_ARGUMENT", r"the module fails on .* \[1, 3, 64, 64\]"),
    ],
)
def test_what_would_be_a_guess_is_refused(outputs, finish, options, reason, cause):
    torch.manual_seed(0)
    with fails(reason, cause):
        alterscope.wrap(Then(outputs, finish), STRETCH, **options)


@pytest.mark.parametrize(
    ("classes", "names"),
    [
        ({"tumour": 1, "benign": 0}, ["benign", "tumour"]),
        ({1: "tumour", 0: "benign"}, ["benign", "tumour"]),
        ({"1": "tumour", "0": "benign"}, ["benign", "tumour"]),
        ({"0": 1, "1": 0}, ["1", "0"]),
    ],
)
def test_a_dictionary_of_classes_is_read_by_its_positions(classes, names):
    with alterscope.wrap(small_resnet(), STRETCH, classes=classes) as model:
        assert list(model.info.classes) == names


@pytest.mark.parametrize(
    ("module", "advice"),
    [("weights.pt", "load the weights"), ({}, "load the weights"), (STRETCH, "before the transform")],
)
def test_what_is_no_module_gets_advice_that_fits_it(module, advice):
    with fails("INVALID_ARGUMENT", advice):
        alterscope.wrap(module, STRETCH)


def test_a_network_that_mixes_its_batch_is_run_one_image_at_a_time():
    with alterscope.wrap(Then(2, lambda z: z * z.abs().sum()), STRETCH) as model:
        tiles = np.stack([texture("dots"), texture("stripes")])
        together = [answers(tile.prediction) for tile in model.classify_tiles(tiles)]
        np.testing.assert_allclose(together, [answers(model.classify(tile)) for tile in tiles], atol=1e-6)


def test_a_tile_is_cropped_as_the_same_image_is():
    owned = build("dropout_head")
    with alterscope.wrap(owned.module, owned.transform) as model:
        for image in (texture("dots"), IMAGES[0]):
            (tile,) = model.classify_tiles(image[None])
            assert answers(tile.prediction) == pytest.approx(owned.answers(image), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "layer", "cause"),
    [
        ("timm_vit", "norm", "the output doesn't depend on"),
        ("nest", "levels.0.transformer_encoder", "no module"),
    ],
)
def test_a_layer_whose_map_would_be_blank_or_scrambled_is_refused(name, layer, cause):
    owned = build(name)
    with alterscope.wrap(owned.module, owned.transform) as model, fails("INVALID_ARGUMENT", cause):
        model.explain(IMAGES[0], method="gradcam", layer=layer)


def test_hirescam_is_taken_behind_a_transformers_norm():
    with alterscope.wrap(build("timm_vit").module, STRETCH) as model:
        assert model.explain(IMAGES[0], method="hirescam").parameters["layer"] == "blocks.2.norm1"
        with fails("INVALID_ARGUMENT", "a norm follows it"):
            model.explain(IMAGES[0], method="hirescam", layer="blocks.1")


def test_maps_of_a_vit_peak_on_a_planted_mark():
    """It has two blocks. A deeper one this small may read the mark in its first, which a CAM can't see."""
    torch.manual_seed(0)
    rng, vit = np.random.default_rng(0), small_vit(depth=2)
    optimizer, labels = torch.optim.Adam(vit.parameters(), 1e-3), torch.arange(8) % 2
    for _ in range(100):
        planes = to_planes(np.stack([marked(rng, 64, label)[0] for label in labels]))
        optimizer.zero_grad()
        F.cross_entropy(vit(IMAGENET(torch.from_numpy(planes))), labels).backward()
        optimizer.step()
    with alterscope.wrap(vit, STRETCH, classes=["clean", "marked"]) as model:
        for method, samples in {
            "scim": 4,
            "gradcam": None,
            "integrated_gradients": 4,
            "hirescam": None,
        }.items():
            hits = count_hits(lambda image: model.explain(image, method=method, samples=samples), 64, 8)  # noqa: B023
            assert hits >= 18, method


def test_a_generator_and_examples_bring_counterfactuals_and_the_audit(client, tmp_path):
    colon = Catalog().named("colon")
    module, transform = load_model(colon), T.Compose([T.Resize((224, 224)), T.ToTensor(), IMAGENET])
    tiles = [client.generate("colon", label=colon.classes[seed % 2], seed=seed).image for seed in range(4)]
    with alterscope.wrap(module, transform, classes=["benign", "tumour"], generator="colon") as model:
        result = model.counterfactual(tiles[0], frames=2, alternatives=0)
        assert (result.original_prediction.label, result.prediction.label) == ("benign", "tumour")
        assert "no domain check" in result.summary
    with alterscope.wrap(
        small_resnet(3), transform, task="multilabel", examples=tiles, generator="colon"
    ) as model:
        bundle = Bundle.open(model.save(tmp_path / "findings"))
        assert set(model.audit(tiles, quick=True).reliance) <= {"colour", "sharpness", "structure"}
    assert bundle.generator.classes == colon.classes
    assert {"audit.json", "appearance.safetensors", "domain.safetensors"} <= set(bundle.manifest.files)


def test_the_sample_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    notebook = nbformat.read(ROOT / "docs/wrap.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=str(tmp_path), startup_timeout=600, extra_arguments=["--transport=ipc"])
    shown = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in shown)
    assert "stained" in shown[-1].text
    assert (tmp_path / "scim.pdf").read_bytes().startswith(b"%PDF")


def test_the_guides_chest_radiograph_goes_from_dicom_to_dicom(data, tmp_path, monkeypatch):
    """With torchxrayvision's own network and range."""
    import torchxrayvision

    def transform(image):
        grey = np.array(image.convert("L").resize((224, 224)))
        return torchxrayvision.datasets.normalize(grey, 255)[None]

    torch.manual_seed(0)
    module = torchxrayvision.models.DenseNet(4, (2, 2, 2, 2), 8, num_classes=3).eval()
    module.features.conv0.weight.data /= 1024
    pixels = np.array(Image.open(min(data.glob("chest/test/pneumonia/*"))).convert("L"))
    source = dicom_image(pixels, "MONOCHROME2", Modality="DX", SOPClassUID=DX)
    source.file_meta.MediaStorageSOPClassUID = DX
    (tmp_path / "chest.dcm").write_bytes(dicom_file(source))
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(
        r"```python\n(with .*?chest.dcm.*?)```", (ROOT / "docs/importing.md").read_text(), re.S
    )
    names = {"alterscope": alterscope, "module": module, "transform": transform}
    exec(example, names)

    wanted = module(torch.from_numpy(transform(Image.fromarray(pixels)))[None]).sigmoid()[0]
    assert answers(names["result"].prediction) == pytest.approx(wanted.tolist(), abs=1e-3)
    objects = [pydicom.dcmread(path) for path in tmp_path.glob("out/**/*.dcm")]
    assert {"SR", "SEG"} <= {item.Modality for item in objects}
    assert {item.StudyInstanceUID for item in objects} == {source.StudyInstanceUID}
