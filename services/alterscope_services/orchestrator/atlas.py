"""The latent atlas: UMAPs of W and Z, each class's density in them, and the pictures at its peaks."""

import functools
import io
import itertools

import numpy as np

from alterscope.errors import AlterscopeError, Reason
from alterscope.results import spell_parameters
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.v1.common_pb2 import Progress
from alterscope_services.core.cores import side_by_side
from alterscope_services.core.imaging.jpeg import preview
from alterscope_services.core.reports.pages import report
from alterscope_services.core.serving.rpc import within
from alterscope_services.core.steps import Steps
from alterscope_services.core.umap import umap
from alterscope_services.orchestrator.backends import Model
from alterscope_services.orchestrator.messages import with_defaults

AT_ONCE = 20  # images between two reports of progress
PEAKS = 3  # of each class
BANDWIDTH = 0.06  # of the density estimate, as a share of the map's extent
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito's


def map_atlas(model: Model, given: pb.AtlasParameters) -> Steps[pb.Atlas]:
    bundle = model.bundle
    parameters = with_defaults(given, samples=300, fixed_noise=False, seed=0)
    if bundle.generator.classes:
        raise AlterscopeError(
            Reason.UNSUPPORTED_BY_MODEL,
            f"an atlas needs a generator that draws the classes of model {bundle.name!r}",
        )
    within("samples", parameters.samples, 20, 3000)
    within("seed", parameters.seed, 0)
    rng = np.random.default_rng(parameters.seed)
    z = rng.standard_normal((parameters.samples, bundle.generator.z_dim))
    seeds = rng.integers(2**62, size=len(z)).tolist()
    shared = model.sample_layout(0, parameters.seed) if parameters.fixed_noise else None

    def draw(index: int) -> tuple[np.ndarray, pb.AtlasPoint]:
        """Each has a layout of its own, since images that shared one would look almost alike."""
        label = index % max(1, len(bundle.classes))
        w = model.map_latents(z[[index]], label)
        images = model.render(shared or model.sample_layout(label, seeds[index]), w)
        prediction = bundle.head.predict(model.logits(images)[0])
        return w, pb.AtlasPoint(
            label=bundle.classes[label], prediction=prediction, preview=preview(images[0])
        )

    drawn: list[tuple[np.ndarray, pb.AtlasPoint]] = []
    for indices in itertools.batched(range(len(z)), AT_ONCE, strict=False):
        yield Progress(stage="Drawing latents", fraction=len(drawn) / len(z))
        drawn += side_by_side(functools.partial(draw, index) for index in indices)
    w, points = zip(*drawn, strict=True)

    yield Progress(stage="Running UMAP")
    positions = {"W": _umap(np.concatenate(w), parameters.seed), "Z": _umap(z, parameters.seed)}
    for point, in_w, in_z in zip(points, positions["W"], positions["Z"], strict=True):
        point.w_position.extend(in_w)
        point.z_position.extend(in_z)
    called = np.array([bundle.classes.index(point.prediction.label) for point in points])
    peaks = {space: _peaks(xy, called) for space, xy in positions.items()}
    files = {
        f"atlas-{space.lower()}.png": _plot(xy, called, peaks[space], bundle.classes)
        for space, xy in positions.items()
    }
    agreed = np.mean([point.label == point.prediction.label for point in points])
    summary = f"Of {len(points)} synthetic images, the model calls {agreed:.0%} the class they were drawn as."
    provenance = pb.Provenance(model=bundle.version)
    spaces = {space: [points[index] for index in found] for space, found in peaks.items()}
    page = report("atlas", summary, provenance, files, spaces=spaces, parameters=spell_parameters(parameters))
    return pb.Atlas(points=points, parameters=parameters, provenance=provenance, report=page)


def _umap(latents: np.ndarray, seed: int) -> np.ndarray:
    """Positions [N, 2], centred in the unit square and scaled to fit it."""
    xy = umap(latents, np.random.default_rng(seed))
    return (xy - (xy.min(0) + xy.max(0)) / 2) / np.ptp(xy, axis=0).max() + 0.5


def _density(members: np.ndarray, at: np.ndarray) -> np.ndarray:
    return np.exp(-np.square(at[..., None, :] - members).sum(-1) / (2 * BANDWIDTH**2)).sum(-1)


def _peaks(xy: np.ndarray, called: np.ndarray) -> list[int]:
    """For each class, its densest points that lie apart from one another."""
    peaks: list[int] = []
    for label in np.unique(called):
        members, own = np.flatnonzero(called == label), list[int]()
        for index in members[np.argsort(-_density(xy[members], xy[members]))]:
            if len(own) < PEAKS and all(np.linalg.norm(xy[index] - xy[peak]) > BANDWIDTH for peak in own):
                own.append(int(index))
        peaks += own
    return peaks


def _plot(xy: np.ndarray, called: np.ndarray, peaks: list[int], classes: list[str]) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 5.4), dpi=120, layout="constrained")
    axes = figure.subplots()
    x, y = np.meshgrid(*(np.linspace(axis.min() - 0.15, axis.max() + 0.15, 60) for axis in xy.T))
    for label in np.unique(called):
        members, colour = xy[called == label], COLOURS[label % len(COLOURS)]
        density = _density(members, np.stack([x, y], -1))
        axes.contour(x, y, density / density.max(), [0.2, 0.5, 0.8], colors=colour, linewidths=0.7, alpha=0.6)
        axes.scatter(
            members[:, 0],
            members[:, 1],
            s=12,
            color=colour,
            label=f"called {classes[label]}".replace("$", r"\$"),
        )
    for number, index in enumerate(peaks, 1):
        box = {"boxstyle": "circle", "facecolor": "white", "alpha": 0.9}
        axes.annotate(str(number), xy[index], ha="center", va="center", bbox=box)
    axes.set(xticks=[], yticks=[])
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
