"""Models whose answer is a rule of the pixels, so that a test knows their true reason."""

import functools
from dataclasses import dataclass

import numpy as np

from alterscope import Counterfactual
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.v1.common_pb2 import Scores
from alterscope_services.audit.stored import survey
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.core.bundles.heads import choose_head
from alterscope_services.core.bundles.manifest import ClassifierSpec, Manifest, Preprocessing
from alterscope_services.core.bundles.writer import write_bundle
from alterscope_services.core.steps import finish
from alterscope_services.orchestrator.backends import Model
from alterscope_services.orchestrator.counterfactual import find_counterfactual
from alterscope_services.orchestrator.embedded import embedded_model
from alterscope_services.orchestrator.subject import Subject
from samples import encode


@functools.cache
def _colon():
    return embedded_model(Catalog().named("colon"))


@dataclass(frozen=True)
class Ruled(Model):
    """`colon`'s generator, before a rule that gives the logits, or the second class's margin."""

    rule: object

    def score(self, images, skip_domain_check=False):
        return [Scores(logits=_logits(self.rule, image)) for image in images]

    def contrast(self, *_):
        return None

    def encode(self, *arguments):
        return _colon().encode(*arguments)

    def map_latents(self, *arguments):
        return _colon().map_latents(*arguments)

    def sample_layout(self, *arguments):
        return _colon().sample_layout(*arguments)

    def render(self, *arguments):
        return _colon().render(*arguments)


def _logits(rule, image):
    answer = rule(image)
    return list(answer) if np.ndim(answer) else [0, answer]


def ruled(bundle, rule):
    return Ruled(bundle, None, rule)


def surveyed(rule, images, folder, classes=("no", "yes"), task="multiclass", draws=False):
    """A ruled model whose bundle knows those images, if there are any."""
    how = Preprocessing(size=224 if draws else len(images[0]))
    spec = ClassifierSpec(arch="rule", preprocessing=how, task=task, typical_log_odds=[3] * len(classes))
    manifest = Manifest(classes=list(classes), classifier=spec)
    if draws:
        manifest = _colon().bundle.manifest.model_copy(update={"classes": list(classes), "classifier": spec})

    def score(images):
        return np.array([_logits(rule, image) for image in images])

    files = survey(choose_head(spec, classes), score, np.stack(images), score(images)) if images else {}
    return ruled(write_bundle(folder / "ruled", manifest, files, lambda _: "", force=False), rule)


def find(model, image, **parameters):
    subject = Subject.open(pb.Subject(image=encode(image)), model)
    return Counterfactual(finish(find_counterfactual(subject, pb.CounterfactualParameters(**parameters))))


def roughness(image):
    """The log of the finest detail's size: blur lowers it, and noise raises it."""
    return float(np.log(np.abs(np.diff(image[..., 1].astype(np.float32), 4)).mean() / image[..., 1].std()))


def blueness(image):
    return float(image[..., 2].mean() - image[..., 0].mean())


def between(measure, without, with_it):
    """A rule that says -5 of the first images and 5 of the second, by that measure alone."""
    low, high = (np.mean([measure(image) for image in images]) for images in (without, with_it))
    return lambda image: 10 * (measure(image) - (low + high) / 2) / (high - low)
