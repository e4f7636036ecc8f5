"""`calibrate` and `train refusal`, which fit something further to a finished bundle."""

import numpy as np
import pytest

from alterscope_services.classifier.admission import is_outside
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.heads import MultiLabel, Regression, Softmax
from alterscope_services.offline.datasets.dataset import Example
from alterscope_services.offline.packaging.calibration import fit_calibration
from alterscope_services.offline.packaging.card import Origin
from alterscope_services.offline.packaging.site import calibrate_bundle
from alterscope_services.offline.training.refusal import Lesson, train_refusal
from alterscope_services.orchestrator.embedded import embedded_model
from samples import CLASSES, encode, texture
from support import fails, run_here

ORIGIN = Origin("the command", "")


@pytest.fixture(autouse=True)
def no_export(monkeypatch):
    monkeypatch.setenv("ALTERSCOPE_ENGINE", "torch")


def save(folder, kinds, draw, count=12):
    for kind in kinds:
        (folder / kind).mkdir(parents=True)
        for seed in range(count):
            (folder / kind / f"{seed}.png").write_bytes(encode(draw(kind, 200 + seed)))
    return folder


def outside(bundle, images):
    return np.mean([is_outside(scores) for scores in embedded_model(bundle).score(np.stack(images))])


def greenish(kind, seed):
    return (texture(kind.lower(), seed) * [0.1, 0.7, 0.1]).astype(np.uint8)


def test_a_site_comes_into_the_domain_and_the_old_bundle_is_kept(tiny, tmp_path):
    site, old = save(tmp_path / "site", [name.title() for name in CLASSES], greenish), Bundle.open(tiny)
    assert "| passes the domain check | 0.0%" in run_here("calibrate", tiny, site, cwd=tmp_path)
    new = Bundle.open(tmp_path / "tiny-calibrated")
    unseen = [greenish(kind, seed) for kind in CLASSES for seed in range(300, 310)]
    assert outside(old, unseen) == 1
    assert outside(new, unseen) <= 0.1
    assert outside(new, [texture("dots", 300)]) == 0
    assert outside(new, [np.zeros_like(unseen[0])]) == 1
    assert np.mean(embedded_model(new).decide(np.stack(unseen)) == [0] * 10 + [1] * 10) >= 0.8
    assert (Bundle.open(tiny).hash, new.card.startswith(old.card)) == (old.hash, True)

    again, _ = calibrate_bundle(new, site, (), ORIGIN, tmp_path / "again", False)
    logits = [embedded_model(bundle).logits(np.stack(unseen)) @ [-1, 1] for bundle in (new, again)]
    np.testing.assert_allclose(*logits, atol=0.02)


def test_too_few_or_swapped_labels_are_refused(tiny, tmp_path):
    few = save(tmp_path / "few", CLASSES, texture, count=4)
    swapped = save(
        tmp_path / "swapped", CLASSES, lambda kind, seed: texture(CLASSES[kind == CLASSES[0]], seed)
    )
    for site, cause in [
        (few, "4 usable images or groups of 'dots'"),
        (swapped, "AUC on these images is 0.00"),
    ]:
        with fails("BAD_DATA", cause):
            calibrate_bundle(Bundle.open(tiny), site, (), ORIGIN, tmp_path / "out", False)
    assert not (tmp_path / "out").exists()


def test_a_known_drift_is_undone_for_every_task():
    rng = np.random.default_rng(0)
    truth = rng.normal(0, 2, 4000)
    present = rng.random(4000) < 1 / (1 + np.exp(-truth))
    drifted = 3 * (truth + 1)[:, None]

    labelled = [Example(None, int(label), "") for label in present]
    logits = np.hstack([np.zeros_like(drifted), drifted])
    for weights, shift in [((), -1), ((9, 1), -1 - np.log(9))]:
        fitted = fit_calibration(Softmax("ab"), logits, labelled, weights)
        assert (fitted.temperature, np.diff(fitted.offsets)[0]) == pytest.approx((3, shift), abs=0.25)
    findings = [Example(None, 0, "", targets=(float(label),)) for label in present]
    fitted = fit_calibration(MultiLabel("a"), drifted, findings)
    assert (fitted.temperature, *fitted.offsets) == pytest.approx((3, -1), abs=0.25)
    values = [Example(None, 0, "", targets=(value,)) for value in truth]
    assert fit_calibration(Regression("a"), truth[:, None] + 5, values).offsets == pytest.approx((-5,))


def test_examples_teach_what_to_refuse_and_change_no_answer(tiny, textures, tmp_path):
    def blend(_, seed):
        return texture("dots", seed) // 2 + texture("stripes", seed) // 2

    old, refuse = Bundle.open(tiny), save(tmp_path, ["blends"], blend, count=30) / "blends"
    new = train_refusal(old, Lesson(textures, refuse, [], "photograph"), ORIGIN, tmp_path / "new", False)
    blends = [blend("", seed) for seed in range(300, 320)]
    usual = [texture(kind, seed) for kind in CLASSES for seed in range(300, 310)]
    assert outside(old, blends) <= 0.5
    assert outside(new, blends) >= 0.8
    assert outside(new, usual) <= 0.1
    np.testing.assert_array_equal(*(embedded_model(bundle).logits(np.stack(usual)) for bundle in (old, new)))
    assert "| blends | not | 5 |" in new.card
