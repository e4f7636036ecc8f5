import os
import pickle

import numpy as np
import pytest
import torch

import alterscope
from alterscope_services.core.engines.engine import Engines
from alterscope_services.core.engines.network import Network
from alterscope_services.core.settings import Settings
from alterscope_services.generator.blueprints import MAPPING, SYNTHESIS
from alterscope_services.generator.layouts import Sampler
from alterscope_services.offline.importing.generator import import_generator
from alterscope_services.offline.packaging.card import Origin
from support import fails, run_here


def convert(path, tmp_path):
    return import_generator(path, None, Origin("", ""), tmp_path / "imported", force=False)


@pytest.mark.parametrize(
    "name", ["nvlabs_conditional.pkl", "nvlabs_plain.pkl", "rosinality_cgan.pt", "rosinality_plain.pt"]
)
def test_a_checkpoint_reproduces_its_reference_images(data, tmp_path, name):
    path, engines = data / "checkpoints" / name, Engines(Settings(engine="torch"))
    bundle, reference = convert(path, tmp_path), np.load(path.with_suffix(".npz"))
    labels = np.eye(2, dtype=np.float32)[reference.get("label", [0] * 4)]
    (w,) = engines[Network(bundle, MAPPING)](reference["z"], labels)
    palette, maps = Sampler(engines, bundle, 0, np.random.default_rng()).fresh(own_noise=True)
    layout = [np.stack([part] * 4) for part in (palette, *(m[None] for m in maps))]

    def draw(w):
        styles = np.repeat(w[:, None], bundle.generator.style_layers, 1)
        return engines[Network(bundle, SYNTHESIS)](styles, *layout)[0] * 2 - 1

    np.testing.assert_allclose(draw(w), reference["image"], atol=1e-4)
    if "image_psi07" in reference:
        mean = bundle.arrays("published")["mean_w"]
        np.testing.assert_allclose(draw(mean + 0.7 * (w - mean)), reference["image_psi07"], atol=1e-4)


def test_an_imported_generator_samples_at_once(data, tmp_path):
    checkpoint = data / "checkpoints/nvlabs_conditional.pkl"
    run_here("import", "generator", checkpoint, "--classes", "a,b", "-o", tmp_path / "g")
    with alterscope.local(tmp_path / "g") as client:
        first, second = (client.generate("g", label=label, truncation=0.7) for label in "ab")
        assert first.image.shape == (32, 32, 3)
        assert first.png != second.png
        with fails("UNSUPPORTED_BY_MODEL", "no classifier"):
            client.classify(first.image, "g")


def test_an_unknown_tensor_is_an_error(data, tmp_path):
    checkpoint = torch.load(data / "checkpoints/rosinality_plain.pt", weights_only=False)
    checkpoint["g_ema"]["attention.weight"] = torch.ones(1)
    torch.save(checkpoint, tmp_path / "odd.pt")
    with fails("BAD_DATA", "attention.weight is unknown"):
        convert(tmp_path / "odd.pt", tmp_path)


@pytest.mark.parametrize("name", ["g.pkl", "g.pt"])
def test_a_checkpoint_that_names_anything_else_is_refused_unrun(tmp_path, name):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with (tmp_path / name).open("wb") as file:
        (pickle.dump if name.endswith("pkl") else torch.save)({"G_ema": Trap()}, file)
    with fails("BAD_DATA", "mkdir"):
        convert(tmp_path / name, tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_tensorflow_checkpoint_is_refused_with_the_reason(tmp_path):
    (tmp_path / "old.pkl").write_bytes(b"cdnnlib.tflib.network\nNetwork\n.")
    with fails("BAD_DATA", "TensorFlow-era"):
        convert(tmp_path / "old.pkl", tmp_path)
