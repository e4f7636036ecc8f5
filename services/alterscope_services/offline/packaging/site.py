"""Fitting a finished bundle's thresholds, temperature and domain to one site's labelled images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy
from sklearn.model_selection import GroupKFold

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.audit.stored import survey
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.heads import Head, choose_head
from alterscope_services.core.bundles.manifest import Calibration
from alterscope_services.core.bundles.writer import check_destination
from alterscope_services.core.estimates import proportion
from alterscope_services.offline.datasets.dataset import Example, at_most, read_examples
from alterscope_services.offline.datasets.discs import crop_to_discs
from alterscope_services.offline.evaluation.classification import mean_auc
from alterscope_services.offline.packaging.calibration import calibrated, fit_calibration
from alterscope_services.offline.packaging.card import CARDS, MAX_IMAGES, Origin
from alterscope_services.offline.packaging.domain import add_site
from alterscope_services.offline.packaging.figures import headline, table
from alterscope_services.offline.packaging.revising import Observer, revise
from alterscope_services.offline.packaging.upgrade import MOST_IMAGES

FEWEST = 5  # groups of each class; also the folds that test the fit
LEAST_AUC = 0.6  # below it the model can't tell the site's classes apart, and no threshold will help


def calibrate_bundle(
    bundle: Bundle, data: Path, weights: Sequence[float], origin: Origin, output: Path, force: bool
) -> tuple[Bundle, str]:
    """The new bundle, and a table of its figures before and after."""
    check_destination(output, force)
    head, spec = bundle.head, bundle.classifier
    given = at_most(MAX_IMAGES, read_examples(data, bundle.classes, spec.task))
    examples = crop_to_discs(given) if spec.locator else given
    _check_counts(head, examples, data)
    observe = Observer(bundle)
    seen = observe(example.pixels(spec.preprocessing) for example in examples)
    if head.exclusive:
        _check_ranking(head, examples, seen.logits)

    # The figures after come from fits that didn't see the image's group.
    tested, inside = np.empty_like(seen.logits), np.ones(len(examples), bool)
    domain = bundle.arrays("domain") if bundle.has("domain") else None
    for rest, fold in GroupKFold(FEWEST).split(seen.logits, groups=[e.group for e in examples]):
        fitted = fit_calibration(head, seen.logits[rest], [examples[i] for i in rest], weights)
        tested[fold] = calibrated(seen.logits[fold], fitted)
        if domain:
            known = seen[rest]
            inside[fold] = seen[fold].inside(add_site(domain, known.descriptors, known.outputs))
    before, after = headline(head, examples, seen.logits), headline(head, examples, tested)
    if domain:
        before["passes the domain check"] = str(proportion(seen.inside(domain)))
        after["passes the domain check"] = str(proportion(inside))
    figures = table({"before": before, "after": after})

    fitted = fit_calibration(head, seen.logits, examples, weights)
    typical = [round(value / fitted.temperature, 3) for value in spec.typical_log_odds]
    spec = spec.model_copy(
        update={"calibration": _chained(spec.calibration, fitted), "typical_log_odds": typical}
    )
    section = CARDS.get_template("calibration.md").render(
        origin=origin, figures=figures, folds=FEWEST, missed=len(given) - len(examples)
    )
    files = survey(
        choose_head(spec, bundle.classes),
        lambda images: calibrated(observe(images).logits, fitted),
        np.stack([example.pixels(spec.preprocessing) for example in examples[:MOST_IMAGES]]),
        calibrated(seen.logits[:MOST_IMAGES], fitted),
    )
    if domain:
        files["domain.safetensors"] = safetensors.numpy.save(add_site(domain, seen.descriptors, seen.outputs))
    manifest = bundle.manifest.model_copy(update={"classifier": spec})
    return revise(bundle, manifest, files, section, output, force), figures


def _chained(first: Calibration | None, second: Calibration) -> Calibration:
    if first is None:
        return second
    offsets = calibrated(np.array(first.offsets), second)
    return Calibration(temperature=first.temperature * second.temperature, offsets=tuple(offsets))


def _check_counts(head: Head, examples: Sequence[Example], data: Path) -> None:
    if head.exclusive:
        kinds = {f"of {name!r}": [e for e in examples if e.label == k] for k, name in enumerate(head.classes)}
    elif head.gives_probabilities:
        kinds = {
            f"{word} {name!r}": [e for e in examples if e.targets[k] == present]
            for k, name in enumerate(head.classes)
            for word, present in (("with", 1), ("without", 0))
        }
    else:
        kinds = {"in all": list(examples)}
    for kind, members in kinds.items():
        if (count := len({example.group for example in members})) < FEWEST:
            raise AlterscopeError(
                Reason.BAD_DATA,
                f"{data} has {count} usable images or groups {kind}; it needs {FEWEST} or more",
            )


def _check_ranking(head: Head, examples: Sequence[Example], logits: np.ndarray) -> None:
    auc = mean_auc(np.array([example.label for example in examples]), head.probabilities(logits))
    if auc < LEAST_AUC:
        raise AlterscopeError(
            Reason.BAD_DATA,
            f"the model's AUC on these images is {auc:.2f}, which no threshold can mend; "
            "check their labels, or train a classifier on them",
        )
