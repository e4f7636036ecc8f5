import numpy as np
import pytest
import torch
from torch.nn import functional as F

from alterscope.wire import unpack
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.core.bundles.manifest import GeneratorSpec
from alterscope_services.generator import layouts
from alterscope_services.generator.layouts import _fold, _unfold
from alterscope_services.generator.network import Generator, StyledConv
from alterscope_services.orchestrator.embedded import embedded_model

SMALL = GeneratorSpec(
    size=16, labels=2, z_dim=4, w_dim=8, mapping_layers=2, channels=[8, 6, 4], residual_layers=1
)


def test_scaling_activations_equals_the_papers_modulated_weights():
    torch.manual_seed(0)
    layer, x, w, noise = (
        StyledConv(5, 7, SMALL),
        torch.randn(1, 5, 6, 6),
        torch.randn(1, 8),
        torch.randn(1, 1, 6, 6),
    )
    weight = layer.weight * layer.affine(w).view(1, 5, 1, 1)
    weight = weight / weight.square().sum((1, 2, 3), keepdim=True).sqrt()
    wanted = (
        F.leaky_relu(F.conv2d(x, weight, padding=1) + noise * layer.noise_strength + layer.bias, 0.2) * 2**0.5
    )
    torch.testing.assert_close(layer(x, w, noise), wanted)


def test_the_output_size_follows_the_maps():
    maps = [torch.randn(1, 1, 24 // stride, 40 // stride) for stride in SMALL.map_strides]
    assert Generator(SMALL)(torch.randn(1, 4), torch.eye(2)[:1], torch.ones(1, 2, 3), *maps).shape == (
        1,
        3,
        24,
        40,
    )


def test_it_holds_a_full_size_published_network():
    """NVlabs' 256 px configuration, with a channel base of 16384, has 24.77 million parameters."""
    channels = [min(512, 16384 // 2**level) for level in range(2, 9)]
    spec = GeneratorSpec(
        size=256, labels=0, z_dim=512, w_dim=512, mapping_layers=8, channels=channels, constant_size=4
    )
    with torch.device("meta"):
        generator = Generator(spec)
    assert spec.style_layers == 14
    assert sum(p.numel() for p in generator.parameters()) == pytest.approx(24.77e6, rel=0.001)


def test_serving_folds_maps_as_training_does():
    values = np.arange(36.0).reshape(6, 6)
    assert np.array_equal(_fold(values, 2), F.pixel_unshuffle(torch.tensor(values)[None], 2))
    assert np.array_equal(_unfold(_fold(values, 2)), values)


def test_a_fresh_layout_is_near_where_many_more_steps_lead(monkeypatch):
    model = embedded_model(Catalog().named("colon"))
    usual = unpack(model.sample_layout(1, seed=3).maps[0])
    monkeypatch.setattr(layouts, "PRIOR_STEPS", 60)
    exact = unpack(model.sample_layout(1, seed=3).maps[0])
    assert 0 < (usual - exact).std() < 0.15 * exact.std()


def test_the_label_alone_changes_the_image_and_the_prediction():
    model, z = embedded_model(Catalog().named("colon")), np.ones((1, 8))
    images = model.render(
        model.sample_layout(0, seed=0), np.concatenate([model.map_latents(z, k) for k in (0, 1)])
    )
    assert np.abs(images[0].astype(int) - images[1]).mean() > 10
    assert model.logits(images).argmax(1).tolist() == [0, 1]
