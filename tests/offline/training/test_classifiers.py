from dataclasses import replace

import numpy as np
import pytest
import timm
import torch

from alterscope_services.core.bundles.heads import Softmax
from alterscope_services.offline.datasets.dataset import Example, read_dataset
from alterscope_services.offline.packaging.calibration import fit_temperature
from alterscope_services.offline.packaging.card import HeldOut, Origin
from alterscope_services.offline.training.classifier import ClassifierRecipe, fit_classifier, rescale
from alterscope_services.offline.training.jobs import Extras, Job, soften, train_classifier
from alterscope_services.offline.training.stopping import EarlyStopping
from alterscope_services.orchestrator.embedded import embedded_model
from samples import CLASSES, SIZE, texture

RECIPE = ClassifierRecipe("test_resnet", False, SIZE, SIZE, "photograph", 12, 3e-3, 0)
EXTRAS = Extras(None, {}, None, None, None, None, None, 0)


@pytest.fixture(autouse=True)
def no_export(monkeypatch):
    monkeypatch.setenv("ALTERSCOPE_ENGINE", "torch")


def train(textures, folder, header, cells, steps, **extras):
    rows = [f"{textures / kind}/{n}.png,{cells(kind, n)}" for kind in CLASSES for n in range(21)]
    (folder / "a.csv").write_text("\n".join([f"file,{header}", *rows]))
    job = Job(folder / "a.csv", folder / "model", False, steps, "cpu", Origin("", ""))
    return train_classifier(job, RECIPE, replace(EXTRAS, **extras))


def predictions(bundle):
    images = np.stack([texture(kind, seed=100) for kind in ("dots", "stripes")])
    return [bundle.head.predict(logits) for logits in embedded_model(bundle).logits(images)]


def test_findings_are_learnt_each_on_its_own(textures, tmp_path):
    labels = {"dots": "round|small", "stripes": ""}
    bundle = train(textures, tmp_path, "label", lambda kind, _: labels[kind], 50, task="multilabel")
    assert [list(p.labels) for p in predictions(bundle)] == [["round", "small"], []]
    assert "| round, AUC | 1.000 |" in bundle.card


def test_values_are_learnt_in_their_own_units(textures, tmp_path):
    counts = {"dots": 90_000, "stripes": 110_000}
    bundle = train(
        textures, tmp_path, "count", lambda kind, _: counts[kind], 50, task="regression", classes=["count"]
    )
    assert [p.values[0].value for p in predictions(bundle)] == pytest.approx(list(counts.values()), abs=5000)
    assert "| count, mean absolute error |" in bundle.card


def test_the_card_reports_each_source_left_out(textures, tmp_path):
    card = train(textures, tmp_path, "label,source", lambda kind, n: f"{kind},{'ab'[n % 2]}", 2).card
    assert "| measure | a | b |\n| --- | --- | --- |\n| images | 22 | 20 |" in card


def overconfident():
    """Examples, and logits that are all but certain of them, and wrong in one of four."""
    examples = [Example(None, n % 2, str(n)) for n in range(400)]
    called = [1 - e.label if n % 8 < 2 else e.label for n, e in enumerate(examples)]
    return examples, 9 * np.eye(2)[called]


def test_a_temperature_makes_confidence_match_accuracy():
    head, (examples, logits) = Softmax(CLASSES), overconfident()
    fitted = head.probabilities(logits / fit_temperature(head, logits, examples))
    assert fitted.max(1) == pytest.approx(0.75, abs=0.01)


@torch.no_grad()
def test_a_model_is_only_as_sure_as_it_could_be_on_a_source_left_out():
    model, images = timm.create_model("test_resnet", num_classes=2).eval(), torch.rand(2, 3, 32, 32)
    before = model(images)
    soften(model, Softmax(CLASSES), {"east": HeldOut(*overconfident())})
    torch.testing.assert_close(model(images), before * np.log(3) / 9, rtol=0.02, atol=0)


@torch.no_grad()
@pytest.mark.parametrize("arch", ["deit_tiny_distilled_patch16_224", "levit_128s", "test_resnet"])
def test_outputs_are_rescaled_in_networks_of_one_head_or_two(arch):
    model, images = timm.create_model(arch, num_classes=2).eval(), torch.rand(1, 3, 224, 224)
    before = model(images)
    rescale(model, np.array([2.0, 3.0]), np.array([1.0, -1.0]))
    torch.testing.assert_close(model(images), before * torch.tensor([2, 3]) + torch.tensor([1, -1]))


def test_training_stops_when_validation_no_longer_gains_and_stays_stopped(textures, tmp_path, capsys):
    data, recipe = read_dataset(textures), replace(RECIPE, patience=2)
    first, again = (fit_classifier(data, recipe, 2000, tmp_path, torch.device("cpu")) for _ in range(2))
    assert torch.load(tmp_path / "classifier.pt")["step"] <= 100
    assert "2000 steps take about" in capsys.readouterr().err
    torch.testing.assert_close(first.state_dict(), again.state_dict())


@torch.no_grad()
def test_the_best_weights_are_kept():
    model = torch.nn.Linear(1, 1)
    stopping, over = EarlyStopping(model, patience=2), []
    for check, loss in enumerate([0.9, 0.5, 0.7, 0.8]):
        model.bias.fill_(check)
        stopping.consider(loss)
        over.append(stopping.is_over())
    stopping.restore()
    assert (over, model.bias.item()) == ([False, False, False, True], 1)


@torch.no_grad()
def test_the_compact_network_ignores_each_colours_gain_and_offset():
    model, images = (
        timm.create_model("compact_dinov2", num_classes=2, img_size=56).eval(),
        4 * torch.randn(2, 3, 56, 56),
    )
    tinted = images * torch.tensor([2, 1, 0.7]).view(3, 1, 1) + torch.tensor([1, -1, 0]).view(3, 1, 1)
    first, second = model(images)
    assert (model(tinted)[0] - first).abs().max() < 0.1 * (second - first).abs().max()
