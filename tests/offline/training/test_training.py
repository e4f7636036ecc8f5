import functools
import os
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch

import alterscope
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.counterfactuals.editor import Editor
from alterscope_services.generator.prior import Prior
from alterscope_services.offline.datasets.dataset import read_dataset
from alterscope_services.offline.importing.checkpoints import read_checkpoint
from alterscope_services.offline.importing.generator import import_generator
from alterscope_services.offline.packaging.card import Origin
from alterscope_services.offline.packaging.classifier import summarise
from alterscope_services.offline.training import run as runs
from alterscope_services.offline.training.ada import MAX_PROBABILITY, AdaptiveAugmentation, Views
from alterscope_services.offline.training.batches import Batches
from alterscope_services.offline.training.classifier import (
    ClassifierRecipe,
    fit_classifier,
)
from alterscope_services.offline.training.gan import Autoencoder
from alterscope_services.offline.training.generator import GeneratorRecipe, first_networks
from alterscope_services.offline.training.jobs import Extras, Job, train_classifier, train_generator
from alterscope_services.offline.training.moments import MomentMatching
from alterscope_services.offline.training.presets import adopt, specify_encoder, specify_generator
from alterscope_services.offline.training.prior import specify_prior
from alterscope_services.orchestrator.embedded import embedded_model
from samples import CLASSES, SIZE, bundle_of, encode, texture
from support import fails, free_port, run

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


def test_batches_drawn_ahead_as_for_a_gpu_give_the_same_weights(textures, tmp_path, monkeypatch):
    data = read_dataset(textures)
    alone = fit_classifier(data, RECIPE, 4, tmp_path / "alone", CPU)
    monkeypatch.setattr(runs.Run, "_loaders", 1)
    ahead = fit_classifier(data, RECIPE, 4, tmp_path / "ahead", CPU)
    torch.testing.assert_close(ahead.state_dict(), alone.state_dict())


def test_a_generators_batches_can_go_to_another_process(textures):
    batches = Batches.of(read_dataset(textures), RECIPE.preprocessing, "slide", None)
    draw = pickle.loads(pickle.dumps(functools.partial(batches.for_step, 8, 32)))
    shapes = [draw(number, np.random.default_rng(0)).images.shape for number in (3, 4)]
    assert shapes == [(8, 3, 32, 32), (2, 3, SIZE, SIZE)]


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


def test_folds_weights_and_synthetic_images_reach_the_card(textures, data, tmp_path):
    drawn = tmp_path / "drawn"
    conditional = next(
        path
        for path in sorted(data.glob("checkpoints/*.pkl"))
        if read_checkpoint(path)[0].get("mapping.embed.weight") is not None
    )
    labels = read_checkpoint(conditional)[0]["mapping.embed.weight"].shape[1]
    import_generator(conditional, [*CLASSES, *map(str, range(labels - 2))], Origin("", ""), drawn, False)
    recipe = replace(RECIPE, size=32, window=32)

    def card(name, **extras):
        usual = Extras(None, {"dots": 2}, None, 0.5, None, None, None, 0.3)
        job = Job(textures, tmp_path / name, False, 3, "cpu", Origin("", ""))
        return train_classifier(job, recipe, replace(usual, **extras)).card

    assert "| images | 14 | 14 | 14 |" in card("folded", folds=3)
    assert "36 images and 10 synthetic ones" in card("mixed", synthetic=Bundle.open(drawn))
    assert (tmp_path / "mixed/roc.png").read_bytes().startswith(b"\x89PNG")
    with fails("UNKNOWN_CLASS", "names 'spots'"):
        card("unknown", class_weights={"spots": 2})


def test_two_ranks_train_one_generator(tiny, textures, tmp_path):
    script = tmp_path / "rank.py"
    script.write_text(f"""
import os, pathlib, sys, torch
from alterscope.cli import main
from alterscope_services.offline.training import generator
step = generator.Gan.step
def watched(self, batch, *rest):
    figures = step(self, batch, *rest)
    weights = [*self.model.parameters(), *self.discriminator.parameters()]
    torch.save((batch.images, weights), f"{tmp_path}/rank-{{os.environ['RANK']}}.pt")
    return figures
generator.Gan.step = watched
main()
""")
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        f"--master-port={free_port()}",
    ]
    command = [
        "train",
        "generator",
        textures,
        "-o",
        tmp_path / "out",
        "--classifier",
        tiny,
        "--no-pretrained",
    ]
    options = ["--steps", "4", "--batch", "2", "--stages", "1", "--weighting", "pixel"]
    environment = os.environ | {"ALTERSCOPE_ENGINE": "torch", "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([*torchrun, script, *command, *options], check=True, env=environment)
    (images, weights), (other_images, other_weights) = (torch.load(tmp_path / f"rank-{n}.pt") for n in (0, 1))
    assert not torch.equal(images, other_images)
    torch.testing.assert_close(weights, other_weights, rtol=0, atol=0)
    assert Bundle.open(tmp_path / "out").manifest.encoder


@pytest.mark.parametrize(("preset", "size"), [("two-core", 64), ("wide", 64), ("thesis", 32)])
def test_each_preset_draws_from_its_encoder_and_its_prior_fits(preset, size):
    spec = specify_generator(preset, size, 3)
    model, images = Autoencoder(spec, specify_encoder(spec)), torch.rand(1, 3, size, size)
    z, palette, *maps = model.encoder(images)
    assert model.draw(z, torch.tensor([2]), palette, maps).shape == images.shape
    prior = Prior(specify_prior(model), spec, model.spec)
    assert prior(prior.fold(maps), torch.zeros(1, 1), torch.eye(3)[:1]).shape == prior.fold(maps).shape
    assert specify_generator("thesis", 256, 2).channels == [512] * 4 + [256, 128, 64]


def test_an_imported_generator_gets_an_encoder_and_a_class_condition(textures, data, tmp_path, monkeypatch):
    monkeypatch.setenv("ALTERSCOPE_ENGINE", "torch")
    source = import_generator(
        sorted(data.glob("checkpoints/*.pt"))[0], None, Origin("", ""), tmp_path / "source", False
    )
    assert not source.generator.labels
    network = timm.create_model("test_resnet", num_classes=2)
    classifier = bundle_of(network, "test_resnet", textures, tmp_path / "classifier", size=source.size)
    recipe = GeneratorRecipe("photograph", 2, 1e-3, False, 0, "one-gpu", "balanced", 2, 0.1, source)
    bundle = train_generator(
        Job(textures, tmp_path / "out", False, 4, "cpu", Origin("", "")), recipe, classifier
    )
    constants = [b.arrays("generator")["synthesis.constant"] for b in (source, bundle)]
    np.testing.assert_allclose(*constants, atol=0.02)
    model = embedded_model(bundle)
    z, layout = model.encode(texture("dots", size=source.size))
    first, second = (model.render(layout, model.map_latents(z[None], label)) for label in (0, 1))
    assert np.abs(first.astype(int) - second).mean() > 1


def test_a_bundled_generator_and_its_encoder_start_one_of_another_size_and_other_classes():
    colon = Catalog().named("colon")
    recipe = GeneratorRecipe("slide", 2, 1e-3, False, 0, "two-core", "balanced", 2, 0.1, colon)
    model = first_networks(recipe, 96, ["a", "b", "c"])
    rng = np.random.default_rng(0)
    images = torch.tensor(rng.uniform(0.3, 0.9, (1, 3, 24, 24))).float()
    images = torch.nn.functional.interpolate(images, 96, mode="bilinear")
    z, palette, *maps = model.encoder(images)
    drawn = model.draw(z, torch.tensor([2]), palette, maps).detach()
    assert np.corrcoef(drawn.ravel(), images.ravel())[0, 1] > 0.5
    with fails("UNSUPPORTED_BY_MODEL", "a multiple of 16"):
        first_networks(recipe, 150, ["a", "b"])


@pytest.mark.parametrize(
    ("classes", "close_ups", "origins"),
    [
        (["benign", "adenocarcinoma"], True, [0, 1, 2, 3]),
        (["adenocarcinoma", "benign"], False, [1, 0]),  # the order of class folders
        (["Adenocarcinoma", "low_grade", "Benign"], True, [1, None, 0, 3, None, 2]),
    ],
)
def test_a_generator_that_is_trained_further_keeps_each_class_that_it_knows(classes, close_ups, origins):
    colon = Catalog().named("colon")
    before = torch.from_numpy(colon.arrays("generator")["mapping.embed.weight"]).float()
    after = adopt(colon, colon.size, classes, close_ups)[1]["mapping.embed.weight"]
    kept = [next((k for k, old in enumerate(before.T) if old.equal(new)), None) for new in after.T]
    assert kept == origins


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


def test_ada_stays_at_its_least_probability():
    ada = AdaptiveAugmentation(least=0.25)
    ada.adapt(real_sign=0)
    assert ada.probability == 0.25


def test_an_augmentation_under_autocast_keeps_every_column():
    images = torch.rand(1, 3, 4, 512)
    with torch.autocast("cpu", torch.bfloat16):
        same = Views(torch.eye(2, 3)[None], torch.eye(3, 4)[None])(images)
    assert (same - images).abs().max() < 0.01


def test_moment_matching_pulls_each_labels_drawings_towards_its_own_real_images():
    torch.manual_seed(0)
    labels, means = torch.arange(8) % 2, torch.tensor([-1.0, 2.0])
    drawn = torch.zeros(2, requires_grad=True)

    def features(levels):
        return [levels[labels].view(-1, 1, 1, 1) + torch.randn(8, 4, 6, 6)]

    matching, optimizer = MomentMatching(2, features(means)), torch.optim.SGD([drawn], 0.05)
    for _ in range(600):
        optimizer.zero_grad()
        matching(features(means), labels, features(drawn), labels).backward()
        optimizer.step()
    torch.testing.assert_close(drawn.detach(), means, atol=0.15, rtol=0)


def test_a_transformers_generator_learns_close_ups_and_the_paleness_of_each_class(
    textures, tmp_path, monkeypatch
):
    """A transformer can't take the windows that tissue is trained on."""
    monkeypatch.setenv("ALTERSCOPE_ENGINE", "torch")

    def near(kind, seed):
        return texture(kind, seed)[: SIZE // 3 + 1, : SIZE // 3 + 1].repeat(3, 0).repeat(3, 1)[:SIZE, :SIZE]

    for kind in CLASSES:
        (tmp_path / kind).mkdir()
        for seed in range(21):
            (tmp_path / f"{kind}/{seed}.png").write_bytes(encode(near(kind, seed)))
    network = timm.create_model("test_vit", num_classes=2, img_size=SIZE)
    classifier = bundle_of(network, "test_vit", textures, tmp_path.with_name("transformer"), size=SIZE)
    recipe = GeneratorRecipe("slide", 4, 1e-3, False, 0, "two-core", "balanced", 1, 0.1, None, tmp_path)
    job = Job(textures, tmp_path.with_name("with-close-ups"), False, 4, "cpu", Origin("", ""))
    bundle = train_generator(job, recipe, classifier)
    assert (bundle.generator.labels, bundle.generator.conditions, bundle.prior.shades) == (2, 4, True)

    model = embedded_model(bundle)
    assert bundle.has("magnification")
    editor = Editor(model, texture("dots", 100), 0, 1)
    edit = editor.random_edit(0, np.random.default_rng(0))()
    paler = editor.draw(replace(edit, shift=np.float32([0.1] * 3 + [0] * 3)))
    assert paler.mean() - editor.draw(replace(edit, shift=None)).mean() == pytest.approx(25, abs=8)
    assert np.array_equal(editor.draw(edit, 0), editor.original)
