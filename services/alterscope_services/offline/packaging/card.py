"""Model cards. Their figures are measured on the stored bundle, through the code that serves it."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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
from alterscope_services.core.estimates import proportion
from alterscope_services.core.imaging.fit import fit
from alterscope_services.counterfactuals.editor import Editor
from alterscope_services.offline.datasets.dataset import Dataset, Example, at_most
from alterscope_services.offline.evaluation.classification import (
    calibration_error,
    mean_auc,
    measure_classes,
    plot_roc,
)
from alterscope_services.offline.evaluation.measures import ssim
from alterscope_services.orchestrator.backends import Model
from alterscope_services.orchestrator.embedded import embedded_model
from alterscope_services.orchestrator.subject import Subject

GENERATOR_HEADING = "\n## Generator\n"
MAX_IMAGES = 2000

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


@dataclass(frozen=True)
class Trial:
    """How a classifier was trained, and what it is measured on."""

    data: Dataset
    origin: Origin
    external: Sequence[Example]
    folds: Sequence[tuple[Sequence[Example], np.ndarray]]  # each fold's images, and its own model's logits
    synthetic: int


def classifier_card(bundle: Bundle, trial: Trial) -> str:
    """The card's text. Its ROC plot is written into the bundle's folder."""
    data, external = trial.data, trial.external
    model, preprocessing = embedded_model(bundle), bundle.classifier.preprocessing
    split, examples = data.held_out[0], at_most(MAX_IMAGES, data.held_out[1])
    scores = [model.score(example.pixels(preprocessing)[None])[0] for example in examples]
    probabilities, labels = (
        bundle.head.probabilities(np.array([list(s.logits) for s in scores])),
        _labels(examples),
    )

    def colours(examples: Sequence[Example]) -> list[np.ndarray]:
        images = (example.pixels(preprocessing) for example in examples)
        return [np.concatenate([image.mean((0, 1)), image.std((0, 1))]) for image in images]

    train = at_most(MAX_IMAGES, data.train)
    baseline = make_pipeline(StandardScaler(), LogisticRegression()).fit(colours(train), _labels(train))
    by_colour = baseline.predict_proba(colours(examples))
    (bundle.folder / ROC).write_bytes(plot_roc(labels, probabilities, data.classes))
    folds = [(_labels(fold), bundle.head.probabilities(logits)) for fold, logits in trial.folds]
    return CARDS.get_template("classifier.md").render(
        bundle=bundle,
        data=data,
        origin=trial.origin,
        synthetic=trial.synthetic,
        folds=[(len(y), proportion(p.argmax(1) == y), mean_auc(y, p)) for y, p in folds],
        by_class=measure_classes(labels, probabilities),
        calibration=calibration_error(labels, probabilities),
        split=split,
        count=len(examples),
        accuracy=proportion(probabilities.argmax(1) == labels),
        auc=mean_auc(labels, probabilities),
        in_domain=proportion([not is_outside(s) for s in scores]),
        colour_accuracy=proportion(by_colour.argmax(1) == labels),
        colour_auc=mean_auc(labels, by_colour),
        external=_external(model, external) if external else {},
        external_count=len(external),
        confusion=confusion_matrix(labels, probabilities.argmax(1), labels=range(len(data.classes))).tolist(),
    )


def generator_card(
    bundle: Bundle, data: Dataset, origin: Origin, classifier: Bundle, fids: dict[int, float]
) -> str:
    """The classifier's card, followed by a section on the generator."""
    model = embedded_model(bundle)
    if (classifier.folder / ROC).is_file():
        shutil.copy(classifier.folder / ROC, bundle.folder)
    split, examples = data.held_out[0], at_most(MAX_IMAGES, data.held_out[1])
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
        fids=fids,
    )
    return classifier.card.split(GENERATOR_HEADING)[0] + GENERATOR_HEADING + section


def _external(model: Model, examples: Sequence[Example]) -> dict[str, object]:
    """Figures on images from elsewhere, each found and cropped as a request's would be."""
    scores, labels, changes, how = [], [], [], model.bundle.classifier.preprocessing
    for example in examples:
        try:
            subject = Subject.open(pb.Subject(image=example.read()), model)
        except AlterscopeError:  # the locator found nothing
            continue
        scores.append(model.score(subject.view.pixels[None])[0])
        labels.append(example.label)
        if model.bundle.classifier.locator:
            moved = [
                fit(subject.source, how, region).pixels
                for region in _nudged(subject.view.region, subject.source.size)
            ]
            changes.extend(
                model.decide(np.stack(moved)) != model.bundle.head.decide(np.array(scores[-1].logits))
            )
    figures: dict[str, object] = {
        "located and inside the domain": proportion(
            np.arange(len(examples)) < sum(not is_outside(s) for s in scores)
        )
    }
    if len(set(labels)) > 1:
        probabilities, truth = (
            model.bundle.head.probabilities(np.array([list(s.logits) for s in scores])),
            np.array(labels),
        )
        right = probabilities.argmax(1) == truth
        figures |= {"accuracy": proportion(right), "AUC": f"{mean_auc(truth, probabilities):.3f}"}
        names = [f"recall of {name}" for name in model.bundle.classes]
        if len(names) == 2:
            names = [f"specificity ({names[0]})", f"sensitivity ({names[1]})"]
        figures |= {name: proportion(right[truth == label]) for label, name in enumerate(names)}
    if changes:
        figures["a 10% shift or zoom of the crop changes the label"] = proportion(changes)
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
