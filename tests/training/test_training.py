import shutil

import numpy as np
import pytest
import torch

import alterscope
from alterscope_services.bundles.bundle import Bundle
from alterscope_services.training import run as runs
from alterscope_services.training.ada import MAX_PROBABILITY, AdaptiveAugmentation
from alterscope_services.training.classifier import ClassifierRecipe, fit_classifier
from alterscope_services.training.dataset import read_dataset
from alterscope_services.training.packaging import summarise
from support import SIZE, fails, run, texture

RECIPE = ClassifierRecipe("test_resnet", False, SIZE, SIZE, "histology", 4, 1e-3, 0)
CPU = torch.device("cpu")


def test_the_classifier_command_learns_and_leaves_a_card_and_sheets(tiny):
    assert "| accuracy | 100.0%" in Bundle.open(tiny).card
    assert list(tiny.with_name("tiny.training").glob("classifier-*.png"))


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(textures, tmp_path, monkeypatch):
    data, save, saves = read_dataset(textures), runs.Run._save, []
    whole = fit_classifier(data, RECIPE, 6, tmp_path / "whole", CPU)

    def save_then_die(self, state, number):
        save(self, state, number)
        saves.append(number)
        if number == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(runs, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(runs.Run, "_save", save_then_die)
    with pytest.raises(KeyboardInterrupt):
        fit_classifier(data, RECIPE, 6, tmp_path / "broken", CPU)
    resumed = fit_classifier(data, RECIPE, 6, tmp_path / "broken", CPU)
    assert saves == [1, 2, 3, 4, 5, 6]
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_a_checkpoint_of_other_options_is_not_resumed(tmp_path):
    runs.Run(tmp_path, "net", 1, 0, "one recipe").loop({}, lambda *_: {})
    with fails("ALREADY_EXISTS", "other data or options"):
        runs.Run(tmp_path, "net", 2, 0, "another").loop({}, lambda *_: {})


def test_divergence_stops_the_run(tmp_path):
    with fails("DIVERGED", "step 3: loss is nan"):
        runs.Run(tmp_path, "net", 9, 0, "").loop({}, lambda number, _: {"loss": np.nan if number == 3 else 1})


def test_the_generator_command_makes_a_bundle_that_serves_and_resumes(tiny, textures, tmp_path, monkeypatch):
    monkeypatch.setenv("ALTERSCOPE_ENGINE", "torch")
    folder = tmp_path / "drawn"
    command = [
        "train",
        "generator",
        textures,
        "-o",
        folder,
        "--classifier",
        tiny,
        "--no-pretrained",
        "--batch",
        4,
    ]
    run(*command, "--steps", 8)
    assert "--force" in run(*command, "--steps", 80, status=1).stderr
    assert "generator: resuming after step 8" in run(*command, "--steps", 80, "--force").stderr
    assert (tmp_path / "drawn.training/generator-000080.png").is_file()
    assert Bundle.open(folder).card.count("## Generator") == 1
    with alterscope.local(folder) as client:
        image = texture("dots", seed=100)
        rebuilt = client.reconstruct(image, "drawn").image
        assert np.corrcoef(rebuilt.ravel(), image.ravel())[0, 1] > 0.5
        assert client.counterfactual(image, "drawn").target == "stripes"
        assert client.generate("drawn").image.shape == image.shape


def test_groups_stay_together_and_the_table_may_be_a_spreadsheets(textures, tmp_path):
    folder = shutil.copytree(textures, tmp_path / "data")
    rows = [f"{path.parent.name}\\{path.name};Müller {int(path.stem) // 2}" for path in folder.glob("*/*")]
    (folder / "labels.csv").write_bytes(
        "\r\n".join(["My cases;", "", " File ;Group", *rows, ";"]).encode("utf-16")
    )
    data = read_dataset(folder)
    assert len(data.train) + len(data.validation) == 42
    assert {e.group for e in data.validation}.isdisjoint(e.group for e in data.train)
    assert len({e.group for e in data.train + data.validation}) == 11


def test_bad_data_is_named_before_training(textures, tmp_path):
    folder = shutil.copytree(textures, tmp_path / "data")
    with fails("BAD_DATA", "found .*dots"):
        read_dataset(folder, ["dots", "spots"])
    (folder / "dots/3.png").write_text("text")
    (folder / "stripes/4.png").write_bytes(b"")
    with fails("BAD_DATA", r"3\.png.*4\.png"):
        read_dataset(folder)


@pytest.mark.parametrize(("count", "means"), [(4, 1), (9, 2), (31, 4), (200, 8)])
def test_the_background_holds_no_single_image(count, means):
    images = np.random.default_rng(0).integers(256, size=(count, 16, 16, 3), dtype=np.uint8)
    background = summarise(images)
    assert len(background) == means
    assert all(mean.std() < 0.55 * images.std() for mean in background)


def test_ada_starts_as_the_identity_adapts_and_passes_gradients():
    ada, images = AdaptiveAugmentation(), torch.rand(8, 3, 32, 32, requires_grad=True)
    torch.testing.assert_close(ada.draw(8, 32)(images), images, atol=1e-4, rtol=0)
    for _ in range(1000):
        ada.adapt(real_sign=0.9)
    assert ada.probability == pytest.approx(MAX_PROBABILITY)
    augmented = ada.draw(8, 32)(images)
    assert (augmented - images).abs().mean() > 0.1
    assert torch.autograd.grad(augmented.sum(), images)[0].abs().sum() > 0
    ada.adapt(real_sign=0.3)
    assert ada.probability < MAX_PROBABILITY
