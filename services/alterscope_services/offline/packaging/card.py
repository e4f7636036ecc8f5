"""Model cards. Their figures are measured on the stored bundle, through the code that serves it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from skimage.metrics import peak_signal_noise_ratio
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from alterscope.errors import AlterscopeError
from alterscope.results import Region
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope_services.classifier.admission import is_outside
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.manifest import ROC
from alterscope_services.core.bundles.writer import inherit_card
from alterscope_services.core.estimates import proportion
from alterscope_services.core.imaging.change import ssim
from alterscope_services.core.imaging.fit import fit
from alterscope_services.counterfactuals.editor import Editor
from alterscope_services.offline.datasets.dataset import Dataset, Example, at_most
from alterscope_services.offline.evaluation.classification import (
    calibration_error,
    mean_auc,
    measure_classes,
    plot_roc,
)
from alterscope_services.offline.packaging.figures import headline, table
from alterscope_services.orchestrator.backends import Model
from alterscope_services.orchestrator.embedded import embedded_model
from alterscope_services.orchestrator.subject import Subject

GENERATOR_HEADING = "\n## Generator\n"
MAX_IMAGES = 2000
REDRAWN_IMAGES = 84

CARDS = Environment(
    loader=PackageLoader("alterscope_services.offline.packaging"),
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


@dataclass(frozen=True)
class Origin:
    """Where a bundle came from."""

    command: str
    about: str  # Markdown on the data and its credit


class HeldOut(NamedTuple):
    """Images, and the logits of a model that was trained without them."""

    examples: Sequence[Example]
    logits: np.ndarray


@dataclass(frozen=True)
class Trial:
    """How a classifier was trained, and what it is measured on."""

    data: Dataset
    origin: Origin
    external: Sequence[Example]
    folds: Sequence[HeldOut]
    left_out: dict[str, HeldOut]  # by source
    synthetic: int
    unlocated: int  # photographs in which the locator found nothing


def classifier_card(bundle: Bundle, trial: Trial) -> str:
    """The card's text. Its ROC plot is written into the bundle's folder."""
    data, model, head = trial.data, embedded_model(bundle), bundle.head
    split, examples = data.held_out[0], at_most(MAX_IMAGES, data.held_out[1])
    scores = [model.score(example.pixels(bundle.classifier.preprocessing)[None])[0] for example in examples]
    logits = np.array([list(s.logits) for s in scores])
    sources = np.array([example.source for example in examples])
    by_source = {
        source: headline(head, [e for e in examples if e.source == source], logits[sources == source])
        for source in sorted(set(sources.tolist()))
    }
    folds = [headline(head, *fold) for fold in trial.folds]
    return CARDS.get_template("classifier.md").render(
        bundle=bundle,
        trial=trial,
        split=split,
        count=len(examples),
        in_domain=proportion([not is_outside(s) for s in scores]),
        classes=_class_figures(bundle, data, examples, logits) if head.exclusive else None,
        overall=table({"value": headline(head, examples, logits)}),
        by_source=table(by_source) if len(data.sources) > 1 else "",
        left_out=table({source: headline(head, *held) for source, held in trial.left_out.items()}),
        folds=table({f"fold {number}": figures for number, figures in enumerate(folds, 1)}),
        external=table({"value": _external(model, trial.external)}) if trial.external else "",
    )


def _class_figures(
    bundle: Bundle, data: Dataset, examples: Sequence[Example], logits: np.ndarray
) -> dict[str, object]:
    def colours(examples: Sequence[Example]) -> list[np.ndarray]:
        images = (example.pixels(bundle.classifier.preprocessing) for example in examples)
        return [np.concatenate([image.mean((0, 1)), image.std((0, 1))]) for image in images]

    probabilities, labels = bundle.head.probabilities(logits), _labels(examples)
    train = at_most(MAX_IMAGES, data.train)
    baseline = make_pipeline(StandardScaler(), LogisticRegression()).fit(colours(train), _labels(train))
    by_colour = baseline.predict_proba(colours(examples))
    (bundle.folder / ROC).write_bytes(plot_roc(labels, probabilities, data.classes))
    called = probabilities.argmax(1)
    return {
        "each": measure_classes(labels, probabilities),
        "calibration": calibration_error(labels, probabilities),
        "accuracy": proportion(called == labels),
        "auc": mean_auc(labels, probabilities),
        "colour_accuracy": proportion(by_colour.argmax(1) == labels),
        "colour_auc": mean_auc(labels, by_colour),
        "confusion": confusion_matrix(labels, called, labels=range(len(data.classes))).tolist(),
    }


def generator_card(
    bundle: Bundle, data: Dataset, origin: Origin, classifier: Bundle, chosen: tuple[int, float] | None
) -> str:
    """The classifier's card, followed by a section on the generator."""
    model = embedded_model(bundle)
    split, examples = data.held_out[0], at_most(REDRAWN_IMAGES, data.held_out[1])
    psnr, similarity, flips, turns = zip(*(_redraw(model, example) for example in examples), strict=True)
    section = CARDS.get_template("generator.md").render(
        bundle=bundle,
        origin=origin,
        split=split,
        count=len(examples),
        psnr=np.mean(psnr),
        ssim=np.mean(similarity),
        flips=proportion(flips),
        turns=proportion(turns),
        chosen=chosen,
    )
    return inherit_card(classifier, bundle).split(GENERATOR_HEADING)[0] + GENERATOR_HEADING + section


def _external(model: Model, examples: Sequence[Example]) -> dict[str, str]:
    """Figures on images from elsewhere, each found and cropped as a request's would be."""
    scores, located, changes = [], [], []
    spec, head = model.bundle.classifier, model.bundle.head
    for example in examples:
        try:
            subject = Subject.open(pb.Subject(image=example.read()), model)
        except AlterscopeError:  # the locator found nothing
            continue
        scores.append(model.score(subject.view.pixels[None])[0])
        located.append(example)
        if spec.locator and head.exclusive:
            regions = _nudged(subject.view.region, subject.source.size)
            uncropped = spec.preprocessing.model_copy(update={"crop": None})  # the region is cut already
            moved = np.stack([fit(subject.source, uncropped, region).pixels for region in regions])
            changes.extend(model.decide(moved) != head.decide(np.array(scores[-1].logits)))
    inside = np.arange(len(examples)) < sum(not is_outside(s) for s in scores)
    figures = {"located and inside the domain": str(proportion(inside))}
    if located:
        figures |= headline(head, located, np.array([list(s.logits) for s in scores]))
    if changes:
        figures["a 10% shift or zoom of the crop changes the label"] = str(proportion(changes))
    return figures


def _nudged(region: Region, size: tuple[int, int]) -> Iterator[Region]:
    for right, down, zoom in ((0.1, 0, 1), (-0.1, 0, 1), (0, 0.1, 1), (0, -0.1, 1), (0, 0, 0.9), (0, 0, 1.1)):
        side = min(round(region.width * zoom), *size)
        corner = np.add(region[:2], (np.array([right, down]) + 0.5) * region.width - side / 2)
        x, y = corner.clip(0, np.subtract(size, side))
        yield Region(int(x), int(y), side, side)


def _redraw(model: Model, example: Example) -> tuple[float, float, bool, bool]:
    image = example.pixels(model.bundle.classifier.preprocessing)
    source = int(model.decide(image[None])[0])
    editor = Editor(model, image, source, target=(source + 1) % len(model.bundle.classes))
    switched = editor.draw(editor.random_edits(1, np.random.default_rng(0))[0])
    rebuilt, edited = model.decide(np.stack([editor.reconstruction, switched]))
    psnr = peak_signal_noise_ratio(image, editor.reconstruction)
    return psnr, ssim(image, editor.reconstruction), rebuilt != source, edited == editor.target


def _labels(examples: Sequence[Example]) -> np.ndarray:
    return np.array([example.label for example in examples])
