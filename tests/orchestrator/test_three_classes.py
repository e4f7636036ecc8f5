"""A served classifier of three classes, whose reason is known: the strongest of red, green and blue."""

import numpy as np
import pytest
import torch
from torch import nn
from torchvision import transforms

import alterscope
from samples import texture

NAMES = ["red", "green", "blue"]


def tinted(label, seed):
    gains = np.roll([1, 0.6, 0.45], label)
    return (texture("dots", seed).mean(2, keepdims=True) * gains).astype(np.uint8)


@pytest.fixture(scope="module")
def model():
    copy, score = nn.Conv2d(3, 3, 4, 4, bias=False), nn.Linear(3, 3, bias=False)
    copy.weight.data = torch.eye(3)[:, :, None, None].repeat(1, 1, 4, 4) / 16
    score.weight.data = 30 * torch.eye(3)
    module = nn.Sequential(copy, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), score)
    transform = transforms.Compose([transforms.Resize((64, 64)), transforms.ToTensor()])
    examples = [tinted(seed % 3, seed) for seed in range(24)]
    with alterscope.wrap(module, transform, classes=NAMES, task="multiclass", examples=examples) as model:
        yield model


@pytest.mark.parametrize("label", range(3))
def test_each_class_is_explained_and_turned_to_either_other(model, label):
    image = tinted(label, 100)
    runner_up, last = NAMES[(label + 1) % 3], NAMES[(label + 2) % 3]
    assert model.classify(image).label == NAMES[label]
    assert model.explain(image, method="gradients").target == NAMES[label]
    for target, wanted in [(None, runner_up), (last, last)]:
        result = model.counterfactual(image, target=target, frames=2)
        assert (result.found, result.cause, result.prediction.label) == (True, "colour", wanted)


def test_its_audit_has_a_share_for_each_class(model):
    result = model.audit([tinted(seed % 3, seed) for seed in range(100, 118)], quick=True)
    by_class = {f.of: f.value for f in result.figures if f.section == "reliance" and f.measure == "colour"}
    assert by_class == pytest.approx(dict.fromkeys(["", *NAMES], 1), abs=0.15)
