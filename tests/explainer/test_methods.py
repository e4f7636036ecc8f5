"""The methods against their peers and their definitions, on the same weights."""

import numpy as np
import pytest
import timm
import torch
from captum.attr import IntegratedGradients, NoiseTunnel, Occlusion, Saliency
from lime.lime_image import LimeImageExplainer
from pytorch_grad_cam import GradCAM, GradCAMPlusPlus, HiResCAM, LayerCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from shap import GradientExplainer
from torch.nn import functional as F

import alterscope
from alterscope_services.classifier.network import Normalise, load_model
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.manifest import Preprocessing
from alterscope_services.core.imaging.arrays import to_planes
from alterscope_services.explainer.methods import superpixels
from samples import SIZE, bundle_of, texture
from support import fails

IMAGE = np.concatenate([texture("dots", 100)[:, :32], texture("stripes", 100)[:, 32:]], 1)
CAMS = {"gradcam": GradCAM, "gradcam_plus_plus": GradCAMPlusPlus, "hirescam": HiResCAM, "layercam": LayerCAM}


def normalised(images):
    return Normalise(Preprocessing())(torch.from_numpy(to_planes(np.asarray(images))))


def correlation(a, b):
    return np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]


@pytest.fixture(scope="module")
def model(tiny):
    return load_model(Bundle.open(tiny))


@pytest.fixture(scope="module")
def background(tiny):
    return normalised(Bundle.open(tiny).arrays("background")["images"])


@pytest.fixture(scope="module")
def explain(client):
    def values(method, **options):
        return client.explain(
            IMAGE, "tiny", method=method, target="stripes", allow_out_of_domain=True, **options
        ).values

    return values


def test_cam_is_the_class_weights_on_the_last_feature_maps(explain, model):
    cells = torch.einsum(
        "c,nchw->nhw", model.fc.weight[1], model.forward_features(normalised([IMAGE]))
    ).relu()
    assert cells.max() > 0
    np.testing.assert_allclose(
        explain("cam"), F.interpolate(cells[None], SIZE, mode="bilinear")[0, 0], atol=1e-4
    )


@pytest.mark.parametrize("layer", ["layer4", "layer2", "layer3.0.conv2"])
@pytest.mark.parametrize("method", CAMS)
def test_gradcam_and_its_variants_equal_pytorch_grad_cams(explain, model, layer, method):
    with CAMS[method](model, [model.get_submodule(layer)]) as peer:
        wanted = peer(normalised([IMAGE]).requires_grad_(), [ClassifierOutputTarget(1)])[0]
    ours = explain(method, layer=layer)
    np.testing.assert_allclose((ours - ours.min()) / np.ptp(ours), wanted, atol=1e-3)


def test_gradients_equal_captums(explain, model):
    wanted = Saliency(model).attribute(normalised([IMAGE]).requires_grad_(), target=1)[0].amax(0)
    np.testing.assert_allclose(explain("gradients"), wanted, atol=1e-4 * wanted.max().item())


def test_integrated_gradients_equal_captums(textures, tmp_path):
    """On a smooth network: where the path grazes a ReLU's kink, rounding decides each engine's gradient."""
    torch.manual_seed(0)
    model = timm.create_model("test_convnext", num_classes=2, ls_init_value=1).eval()
    bundle = bundle_of(model, "test_convnext", textures, tmp_path / "smooth")
    wanted = IntegratedGradients(model).attribute(normalised([IMAGE]), target=1)[0].sum(0)
    with alterscope.local(bundle.folder) as client:
        ours = client.explain(
            IMAGE, "smooth", method="integrated_gradients", target="stripes", allow_out_of_domain=True
        )
    np.testing.assert_allclose(ours.values, wanted, atol=1e-4 * wanted.max().item())


@pytest.mark.parametrize(("samples", "stride"), [(None, 5), (49, 8)])
def test_occlusion_equals_captums(explain, model, samples, stride):
    windows = {"sliding_window_shapes": (3, 2 * stride, 2 * stride), "strides": (3, stride, stride)}
    wanted = Occlusion(model).attribute(normalised([IMAGE]), target=1, **windows)[0, 0]
    np.testing.assert_allclose(explain("occlusion", samples=samples), wanted, atol=0.01 * wanted.abs().max())


def test_gradients_explain_the_predicted_class_by_default(client):
    for kind in ("dots", "stripes"):
        default, named = (
            client.explain(texture(kind), "tiny", method="gradients", target=t) for t in (None, kind)
        )
        assert default.record == named.record
        assert np.array_equal(default.values, named.values)


def test_smoothgrad_agrees_with_captums(explain, model):
    torch.manual_seed(0)
    x = normalised([IMAGE]).requires_grad_()
    deviation = 0.15 * (x.max() - x.min()).item()
    wanted = NoiseTunnel(Saliency(model)).attribute(x, nt_samples=300, stdevs=deviation, target=1)[0].amax(0)
    assert np.abs(explain("smoothgrad", samples=300) - wanted.numpy()).mean() < 0.06 * wanted.mean()


def test_shap_is_closer_to_the_exact_values_than_the_shap_package(explain, model, background):
    x = normalised([IMAGE]).expand_as(background)
    exact = IntegratedGradients(model).attribute(x, background, target=1, n_steps=200).mean(0).sum(0).numpy()
    peer = GradientExplainer(model, background).shap_values(x[:1], nsamples=200, rseed=0)[0, ..., 1].sum(0)
    ours = explain("shap")
    assert correlation(ours, peer) > 0.95
    assert np.abs(ours - exact).mean() < np.abs(peer - exact).mean()


@pytest.mark.parametrize("layer", ["pixels", "inner", "last"])
def test_shap_adds_up_to_the_logit_difference(explain, model, background, layer):
    difference = model(normalised([IMAGE]))[0, 1] - model(background)[:, 1].mean()
    assert explain("shap", layer=layer, samples=403).sum() == pytest.approx(
        difference.item(), rel=0.02, abs=0.02
    )


def test_shap_refuses_a_layer_at_which_it_would_not_add_up(explain):
    with fails("INVALID_ARGUMENT", "has a shortcut round it"):
        explain("shap", layer="layer3.0.conv2")


def test_lime_agrees_with_the_lime_package(explain, model):
    segments = superpixels(IMAGE)
    peer = LimeImageExplainer(random_state=0).explain_instance(
        IMAGE,
        lambda images: model(normalised(images)).numpy(),
        labels=[1],
        top_labels=None,
        hide_color=0,
        num_samples=6000,
        batch_size=100,
        segmentation_fn=lambda _: segments,
    )
    wanted = np.array([weight for _, weight in sorted(peer.local_exp[1])])[segments]
    ours = explain("lime", samples=2048)
    assert correlation(ours, wanted) > 0.97
    assert ours.std() == pytest.approx(wanted.std(), rel=0.1)


@pytest.mark.parametrize("method", ["smoothgrad", "shap", "lime", "scim"])
def test_the_seed_decides(explain, method):
    first, again, other = (explain(method, samples=12, seed=seed) for seed in (5, 5, 6))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.fixture(scope="module")
def odd_heads(model, textures, tmp_path_factory):
    """The tiny classifier with three other heads, on the reference engine."""
    folder, weight = tmp_path_factory.mktemp("heads"), model.fc.weight
    heads = {"sure": weight * 1000, "single": weight[1:], "against": -weight.abs()}
    for name, head in heads.items():
        other = timm.create_model("test_resnet", num_classes=len(head))
        other.load_state_dict(model.state_dict() | {"fc.weight": head, "fc.bias": torch.zeros(len(head))})
        bundle_of(other, "test_resnet", textures, folder / name, one_logit=len(head) == 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ALTERSCOPE_ENGINE", "torch")
        client = alterscope.local([folder / name for name in heads])
    with client:
        yield lambda name, method, target: client.explain(
            IMAGE, name, method=method, target=target, allow_out_of_domain=True
        )


def test_a_saturated_softmax_still_gives_a_map(odd_heads, explain):
    result = odd_heads("sure", "gradients", "stripes")
    assert max(result.prediction.probabilities.values()) == 1
    assert correlation(result.values, explain("gradients")) > 0.9999


def test_one_logit_is_plus_for_the_second_class_and_minus_for_the_first(odd_heads, explain, model):
    second, first = (odd_heads("single", "lime", target) for target in ("stripes", "dots"))
    np.testing.assert_allclose(second.values, explain("lime"), atol=1e-4)
    np.testing.assert_allclose(odd_heads("single", "cam", "stripes").values, explain("cam"), atol=1e-4)
    for_first, for_second = (odd_heads("single", "shap", target).values for target in ("dots", "stripes"))
    assert np.array_equal(for_first, -for_second)
    np.testing.assert_allclose(first.values, -second.values, atol=1e-7)
    logit = model(normalised([IMAGE]))[0, 1] - model.fc.bias[1]
    assert second.prediction.probabilities["stripes"] == pytest.approx(logit.sigmoid().item(), abs=1e-5)


@pytest.mark.parametrize("method", ["cam", "scim"])
def test_no_evidence_is_zeros_and_is_said_in_words(odd_heads, method):
    result = odd_heads("against", method, "dots")
    assert not result.values.any()
    assert not result.mask.any()
    assert "no region that supports dots" in result.summary
