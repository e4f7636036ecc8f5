"""Measuring counterfactuals, reconstructions and fresh samples, through the SDK."""

import time
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from skimage.metrics import peak_signal_noise_ratio

from alterscope import Client, Counterfactual
from alterscope.client import OnProgress
from alterscope_services.classifier.network import Plain
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.imaging.change import ssim
from alterscope_services.core.imaging.jpeg import disturb
from alterscope_services.offline.datasets.dataset import Example, at_most
from alterscope_services.offline.evaluation import controls
from alterscope_services.offline.evaluation.measures import fid, kid, realism_gap
from alterscope_services.offline.evaluation.observers import Inception, Judge, Lpips
from alterscope_services.offline.evaluation.sections import Column, Section
from alterscope_services.orchestrator.backends import Model
from alterscope_services.orchestrator.embedded import embedded_model

JUDGE_IMAGES = 1000
REFERENCE_IMAGES = 200  # of each class, for FID and KID
COUT_STEPS = 50


def cout(model: Model, original: np.ndarray, edited: np.ndarray, source: int, target: int) -> float:
    """COUT (Khorram and Fuxin, 2022), from -1 to 1: how early the most changed pixels turn the decision."""
    change = np.abs(edited.astype(int) - original).sum(2)
    rank = (-change).argsort(axis=None, kind="stable").argsort().reshape(change.shape)[:, :, None]
    steps = np.stack(
        [np.where(rank < cut, edited, original) for cut in np.linspace(0, rank.size, COUT_STEPS + 1)]
    )
    probabilities = model.bundle.head.probabilities(model.logits(steps))
    return float(np.trapezoid(probabilities[:, target] - probabilities[:, source]) / COUT_STEPS)


class CounterfactualEvaluation:
    """`train` fits the judge and is the real side of FID and KID, so it holds no counterfactual's source."""

    def __init__(
        self, client: Client, bundle: Bundle, train: Sequence[Example], strategy: str, detailed: int
    ) -> None:
        self._client, self._bundle, self._strategy, self._detailed = client, bundle, strategy, detailed
        self._model = embedded_model(bundle)
        self._has_upright = bool(bundle.manifest.prior and not bundle.prior.rearranges)
        self._after_jpeg = f"after JPEG 75 and a {'mirror' if self._has_upright else 'quarter turn'}"
        self._differentiable = Plain(bundle) if bundle.classifier.has_gradients else None
        how, fitting = bundle.classifier.preprocessing, at_most(JUDGE_IMAGES, train)
        self._judge = Judge((e.pixels(how) for e in fitting), [e.label for e in fitting])
        self._inception, self._lpips = Inception(), Lpips()
        self._real, self._colours = [], []
        for label in range(len(bundle.classes)):
            images = [e.pixels(how) for e in fitting if e.label == label][:REFERENCE_IMAGES]
            self._real.append(np.array([self._inception(image) for image in images]))
            self._colours.append(np.mean([controls.colours(image) for image in images], 0))
        self._drawn: dict[tuple[str, int], list[np.ndarray]] = defaultdict(list)
        self._seen_by_judge: dict[tuple[str, int, int], list[np.ndarray]] = defaultdict(list)
        self._real_labels = np.array([e.label for e in fitting])

        self._edits = Section(
            "Counterfactuals",
            "A direction starts from the classifier's own decision. The judge is scored on originals that "
            "both it and the classifier get right. Diversity is the LPIPS from a counterfactual to its "
            "first alternative. FID and KID use torchvision's Inception, so they don't compare with "
            "published ones. The realism gap is 0 for real images of the target, and 1 for the originals.",
            "Rows: original, counterfactual, first alternative (blank if none).",
        )
        self._controls = Section(
            "Controls",
            "Neither shows another diagnosis, so the judge should not agree.",
            "Rows: original, colour shift, pixel attack.",
        )
        self._rebuilt = Section(
            "Reconstructions",
            "These pass through full-size maps, so their PSNR doesn't compare with a one-vector latent's.",
            "Rows: original, reconstruction.",
        )
        self._fresh = Section("Fresh samples", "Drawn from noise, with seeds from 0 up.")

    def run(self, examples: Sequence[Example], progress: OnProgress) -> list[Section]:
        for index, example in enumerate(examples):
            progress("Counterfactuals", index / len(examples))
            image = example.pixels(self._bundle.classifier.preprocessing)
            source = self._label(image)
            judged = self._judge(image) == example.label == source
            self._reconstruct(image, source)
            for target in set(range(len(self._bundle.classes))) - {source}:
                self._edit(image, source, target, judged, warm=index > 0)
        for (direction, target), features in self._drawn.items():
            self._compare(self._edits.columns[direction], features, target)
        for (direction, source, target), features in self._seen_by_judge.items():
            real = (self._judge.features[self._real_labels == label] for label in (target, source))
            self._edits.columns[direction].computed["realism gap"] = realism_gap(np.array(features), *real)
        for label, name in enumerate(self._bundle.classes):
            progress("Fresh samples", label / len(self._bundle.classes))
            self._sample(label, name, min(REFERENCE_IMAGES // 2, len(examples)))
        return [self._edits, self._controls, self._rebuilt, self._fresh]

    def _edit(self, image: np.ndarray, source: int, target: int, judged: bool, warm: bool) -> None:
        names = self._bundle.classes
        direction, start = f"{names[source]} to {names[target]}", time.perf_counter()
        result = self._client.counterfactual(
            image, self._bundle.name, target=names[target], strategy=self._strategy, allow_out_of_domain=True
        )
        column, seconds = self._edits.columns[direction], time.perf_counter() - start
        column.add("flip rate", result.found)
        column.add(
            self._after_jpeg, result.found and self._label(disturb(result.image, self._has_upright)) == target
        )
        for name, disturbance in controls.DISTURBANCES.items():
            column.add(f"after {name}", result.found and self._label(disturbance(result.image)) == target)
        column.add("the cause is structure", result.cause == "structure")
        features = self._judge.describe(result.image)
        self._seen_by_judge[direction, source, target].append(features)
        if judged:
            column.add("judge agrees", self._judge.decide(features) == target)
        column.add("SSIM", result.ssim)
        column.add("L1", result.change.mean())
        column.add("share of pixels changed", (result.change > 0).mean())
        column.add("stain shift, grey levels", np.abs(result.image.mean((0, 1)) - image.mean((0, 1))).max())
        column.add("alternatives", len(result.alternatives))
        if warm:
            column.add("seconds", seconds)
        column.show(
            image, result.image, result.alternatives[0].image if result.alternatives else 0 * image + 255
        )
        self._drawn[direction, target].append(self._inception(result.image))
        if len(column.observed["flip rate"]) <= self._detailed:
            self._detail(column, result, source, target)
            self._control(self._controls.columns[direction], image, target, judged)

    def _detail(self, column: Column, result: Counterfactual, source: int, target: int) -> None:
        features = self._lpips.describe(result.image)
        column.add("LPIPS", self._lpips.distance(features, self._lpips.describe(result.original)))
        column.add("COUT", cout(self._model, result.original, result.image, source, target))
        for alternative in result.alternatives[:1]:
            column.add("diversity", self._lpips.distance(features, self._lpips.describe(alternative.image)))

    def _control(self, column: Column, image: np.ndarray, target: int, judged: bool) -> None:
        changed = {"colour shift": controls.shift_colours(image, self._colours[target])}
        if self._differentiable:
            changed["pixel attack"] = controls.attack(self._differentiable, image, target)
        for name, control in changed.items():
            column.add(f"{name}: flip rate", self._label(control) == target)
            column.add(
                f"{name}: {self._after_jpeg}", self._label(disturb(control, self._has_upright)) == target
            )
            if judged:
                column.add(f"{name}: judge agrees", self._judge(control) == target)
        column.show(image, *changed.values())

    def _reconstruct(self, image: np.ndarray, source: int) -> None:
        result = self._client.reconstruct(image, self._bundle.name, allow_out_of_domain=True)
        column = self._rebuilt.columns[self._bundle.classes[source]]
        column.add("PSNR", peak_signal_noise_ratio(image, result.image))
        column.add("SSIM", ssim(image, result.image))
        column.add("flip rate", result.prediction.label != result.original_prediction.label)
        if len(column.observed["SSIM"]) <= self._detailed:
            column.add("LPIPS", self._lpips.distance(*map(self._lpips.describe, (image, result.image))))
        column.show(image, result.image)

    def _sample(self, label: int, name: str, count: int) -> None:
        column, features = self._fresh.columns[name], []
        for seed in range(count):
            image = self._client.generate(self._bundle.name, label=name, seed=seed).image
            column.add("classifier agrees", self._label(image) == label)
            column.add("judge agrees", self._judge(image) == label)
            column.show(image)
            features.append(self._inception(image))
        self._compare(column, features, label)

    def _compare(self, column: Column, features: list[np.ndarray], label: int) -> None:
        column.computed["FID"] = fid(np.array(features), self._real[label])
        column.computed["KID"] = kid(np.array(features), self._real[label])

    def _label(self, image: np.ndarray) -> int:
        return int(self._model.decide(image[None])[0])
