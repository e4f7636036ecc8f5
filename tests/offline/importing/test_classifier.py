import argparse
import collections
import functools
import os
import shutil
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
import zoo
from alterscope_services.classifier.network import load_model
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.core.bundles.manifest import ClassifierSpec, Preprocessing
from alterscope_services.core.imaging.fit import fit
from alterscope_services.offline.importing.check import read_expected
from alterscope_services.offline.importing.classifier import Import, import_classifier
from alterscope_services.offline.importing.pytorch import read_classifier
from alterscope_services.offline.packaging.card import Origin
from alterscope_services.orchestrator.embedded import embedded_model
from samples import CLASSES, SIZE, encode, every_map, texture
from support import fails, run, run_here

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
    loaded = read_classifier(tmp_path / "last.ckpt", SPEC, 2).model
    torch.testing.assert_close(loaded.state_dict(), model.state_dict())


@pytest.mark.parametrize(
    ("library", "arch", "outputs"), [("torchvision", "efficientnet_b0", 3), ("timm", "efficientnet_b0", 1)]
)
def test_the_library_and_the_head_are_read_off_the_keys(tmp_path, library, arch, outputs):
    create = torchvision.models.get_model if library == "torchvision" else timm.create_model
    safetensors.torch.save_model(create(arch, num_classes=outputs), tmp_path / "w.safetensors")
    loaded = read_classifier(
        tmp_path / "w.safetensors", SPEC.model_copy(update={"arch": arch}), max(2, outputs)
    )
    assert (loaded.spec.library, len([*loaded.model.parameters()][-1])) == (library, outputs)


def test_a_missing_unused_or_misshapen_key_is_an_error(model, tmp_path):
    state = {**model.state_dict(), "extra.weight": torch.ones(1)}
    del state["bn1.bias"]
    torch.save(state, tmp_path / "w.pt")
    with fails(
        "BAD_DATA", r"fc.weight is \[2, 96\], not \[3, 96\].*bn1.bias is missing; extra.weight is unused"
    ):
        read_classifier(tmp_path / "w.pt", SPEC, 3)


@pytest.mark.parametrize("arch", ["ResNet18", "resent18", "resnet_18"])
def test_a_misspelt_network_gets_the_nearest_names(tmp_path, arch):
    with fails("INVALID_ARGUMENT", "the nearest names are resnet18,"):
        read_classifier(tmp_path / "w.pt", SPEC.model_copy(update={"arch": arch}), 2)


@pytest.mark.parametrize("zipped", [True, False])
def test_code_in_the_file_is_not_run(tmp_path, zipped):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": Trap()}, tmp_path / "w.pt", _use_new_zipfile_serialization=zipped)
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
    run_here(*command, "--crop", 0.5, cwd=tmp_path)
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


def test_averaged_weights_are_taken_and_named(model, tmp_path):
    averaged, latest = model.state_dict(), {k: v + 1 for k, v in model.state_dict().items()}
    prefixed = {f"model.{k}": v for k, v in latest.items()} | {
        f"ema.module.{k}": v for k, v in averaged.items()
    }
    for content, named in [
        ({"state_dict": latest, "state_dict_ema": averaged}, "state_dict_ema"),
        (prefixed, "ema.module."),
    ]:
        torch.save(content, tmp_path / "w.pt")
        loaded = read_classifier(tmp_path / "w.pt", SPEC, 2)
        assert torch.equal(loaded.model.fc.weight, model.fc.weight)
        assert named in loaded.notes[0]


def test_harmless_extras_are_passed_over(model, tmp_path):
    state = {f"model.{k}": v for k, v in model.state_dict().items()} | {"criterion.weight": torch.ones(2)}
    extras = {
        "args": argparse.Namespace(rate=0.1, folder=tmp_path),
        "best": np.float64(0.9),
        "history": np.arange(3),
        "settings": collections.defaultdict(list, a=[1]),
    }
    torch.save({"state_dict": state, **extras}, tmp_path / "w.pt")
    assert torch.equal(read_classifier(tmp_path / "w.pt", SPEC, 2).model.fc.weight, model.fc.weight)


def test_googlenet_needs_no_auxiliary_heads(tmp_path):
    googlenet = torchvision.models.googlenet(num_classes=2, aux_logits=False, init_weights=False)
    torch.save(googlenet.state_dict(), tmp_path / "w.pt")
    spec = SPEC.model_copy(update={"arch": "googlenet"})
    assert torch.equal(read_classifier(tmp_path / "w.pt", spec, 2).model.fc.weight, googlenet.fc.weight)


def imported(folder, weights, textures, *options):
    run_here(
        "import", "classifier", weights, "--background", textures, "-o", folder / "mine", "--force", *options
    )
    return Bundle.open(folder / "mine")


def outputs_of(bundle, images=MIXED):
    views = [fit(Image.fromarray(image), bundle.classifier.preprocessing).pixels for image in images]
    return embedded_model(bundle).logits(np.stack(views))


@pytest.fixture(scope="module")
def few(textures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    for path in sorted(textures.glob("dots/*.png"))[:4]:
        shutil.copy(path, folder)
    return folder


@torch.no_grad()
def test_a_constructors_arguments_can_be_passed(few, tmp_path):
    vit = timm.create_model("test_vit", num_classes=2, img_size=(48, 96), depth=2, init_values=0.5).eval()
    torch.save(vit.state_dict(), tmp_path / "w.pt")
    options = ["--arch", "test_vit", "--classes", "a,b", "--size", "48x96", "--mean", 0, "--std", 1]
    with fails("BAD_DATA", "doesn't fit.*--arg.*alterscope.wrap"):
        imported(tmp_path, tmp_path / "w.pt", few, *options)
    bundle = imported(
        tmp_path, tmp_path / "w.pt", few, *options, "--arg", "init_values=1e-5", "--arg", "depth=2"
    )
    prepare = transforms.Compose([transforms.Resize((48, 96)), transforms.ToTensor()])
    wanted = vit(torch.stack([prepare(Image.fromarray(image)) for image in MIXED]))
    np.testing.assert_allclose(outputs_of(bundle), wanted, atol=1e-4)


@torch.no_grad()
def test_one_channel_and_three_findings(few, tmp_path):
    chest = timm.create_model("test_resnet", num_classes=3, in_chans=1).eval()
    torch.save(chest.state_dict(), tmp_path / "w.pt")
    options = [
        tmp_path,
        tmp_path / "w.pt",
        few,
        "--arch",
        "test_resnet",
        "--classes",
        "a,b,c",
        "--size",
        SIZE,
    ]
    with fails("INVALID_ARGUMENT", "one channel; pass --mean"):
        imported(*options)
    options += ["--mean", 0.5, "--std", 0.25]
    with fails("INVALID_ARGUMENT", "pass --task"):
        imported(*options)
    bundle = imported(*options, "--task", "multilabel")
    grey = torch.stack([transforms.ToTensor()(Image.fromarray(image).convert("L")) for image in MIXED])
    ours = bundle.head.probabilities(outputs_of(bundle))
    np.testing.assert_allclose(ours, chest((grey - 0.5) / 0.25).sigmoid(), atol=1e-4)


def test_a_transformer_with_fine_cells_gets_a_scim(few, tmp_path):
    """Its last norm has the finest cells that are wanted, but no gradient."""
    torch.manual_seed(0)
    vit = timm.create_model("vit_small_patch8_224", num_classes=1, img_size=(32, 48))
    torch.save(vit.state_dict(), tmp_path / "w.pt")
    options = ["--arch", "vit_small_patch8_224", "--classes", "a,b", "--size", "32x48"]
    with alterscope.local(imported(tmp_path, tmp_path / "w.pt", few, *options).folder) as client:
        (model,) = (model for model in client.models() if model.name == "mine")
        every_map(functools.partial(client.explain, model="mine"), MIXED[0], model, ["scim"])


def test_a_value_is_not_taken_for_a_logit(few, tmp_path):
    ages = timm.create_model("test_resnet", num_classes=1)
    ages.fc.bias.data += 60
    torch.save(ages.state_dict(), tmp_path / "w.pt")
    options = [tmp_path, tmp_path / "w.pt", few, "--arch", "test_resnet", "--size", SIZE]
    with fails("INVALID_ARGUMENT", "over 99.9%.*regression"):
        imported(*options, "--classes", "young,old")
    options += ["--classes", "age", "--task", "regression"]
    (age,) = outputs_of(imported(*options), [np.array(Image.open(few / "0.png"))])[0]
    assert age == pytest.approx(60, abs=2)
    (tmp_path / "t.csv").write_text(f"file,age\n{few / '0.png'},{age:.2f}\n")
    assert "by at most 0.000" in imported(*options, "--check", tmp_path / "t.csv").card


def test_a_hugging_face_folder_brings_its_classes_task_and_processor(few, tmp_path):
    import transformers

    labels = {"id2label": dict(enumerate("xyz")), "problem_type": "multi_label_classification"}
    config = transformers.ViTConfig(**zoo.TRANSFORMER, num_hidden_layers=2, intermediate_size=32, **labels)
    owned = zoo.Owned(
        transformers.ViTForImageClassification(config),
        transformers.ViTImageProcessor(size=SIZE),
        finish=lambda result: result.logits.sigmoid(),
    )
    for part in (owned.module, owned.transform):
        part.save_pretrained(tmp_path / "vit")
    bundle = imported(tmp_path, tmp_path / "vit", few)
    assert (bundle.classes, bundle.classifier.task) == (["x", "y", "z"], "multilabel")
    np.testing.assert_allclose(
        bundle.head.probabilities(outputs_of(bundle)), [*map(owned.answers, MIXED)], atol=1e-3
    )


@pytest.mark.parametrize("library", ["transformers", "timm"])
def test_a_backbone_takes_a_separate_head(few, tmp_path, library):
    if library == "timm":
        backbone, head = zoo.small_resnet(0), nn.Linear(96, 2)
        owned, options = (
            zoo.Owned(nn.Sequential(backbone, head), zoo.STRETCH),
            ["--arch", "test_resnet", "--size", SIZE],
        )
        torch.save(backbone.state_dict(), tmp_path / "backbone")
    else:
        owned, options = zoo.build("dinov2_probe"), []
        head = owned.module.head
        for part in (owned.module.backbone, owned.transform):
            part.save_pretrained(tmp_path / "backbone")
        with fails("BAD_DATA", "no weights for classifier.*--head"):
            imported(tmp_path, tmp_path / "backbone", few)
    torch.save(head.state_dict(), tmp_path / "head.pt")
    bundle = imported(
        tmp_path, tmp_path / "backbone", few, "--head", tmp_path / "head.pt", "--classes", "a,b", *options
    )
    np.testing.assert_allclose(
        bundle.head.probabilities(outputs_of(bundle)), [*map(owned.answers, MIXED)], atol=1e-3
    )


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
    mapping = {"normal": "benign"}  # the other two are left for each other
    steps = []
    card = import_classifier(
        replace(attach, mapping=mapping), tmp_path / "mine", force=False, progress=lambda *s: steps.append(s)
    ).card
    assert steps[-1] == ("Trying counterfactuals", 0.75)
    assert "| normal to tumour | 100.0%" in card
    assert "| tumour to normal | 100.0%" in card
