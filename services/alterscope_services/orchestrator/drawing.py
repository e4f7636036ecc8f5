"""Reconstructions, fresh samples and style mixing."""

import numpy as np

from alterscope.errors import AlterscopeError, Reason
from alterscope.results import spell_parameters
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.v1.common_pb2 import Progress
from alterscope_services.core.cores import ahead
from alterscope_services.core.imaging.jpeg import preview
from alterscope_services.core.imaging.pictures import sheet
from alterscope_services.core.imaging.png import png
from alterscope_services.core.reports.pages import report, verdict
from alterscope_services.core.serving.rpc import within
from alterscope_services.core.steps import Steps
from alterscope_services.counterfactuals.editor import Editor
from alterscope_services.orchestrator.backends import Model
from alterscope_services.orchestrator.messages import with_defaults
from alterscope_services.orchestrator.subject import Subject

MEAN_STYLE_SAMPLES = 1024
GRID = 4  # rows and columns of mixed images


def reconstruct(subject: Subject) -> pb.ReconstructResponse:
    logits, provenance = subject.classify()
    bundle = subject.model.bundle
    label = 0 if bundle.generator.classes else int(bundle.head.decide(logits))
    editor = Editor(subject.model, subject.view.pixels, label, label, subject.scores.close_up)
    result = pb.ReconstructResponse(
        original=png(subject.view.pixels),
        original_prediction=subject.model.bundle.head.predict(logits),
        reconstruction=_frame(subject.model, editor.reconstruction),
        provenance=provenance,
    )
    before, after = verdict(result.original_prediction), verdict(result.reconstruction.prediction)
    summary = f"The model says {before} of the original, and {after} of its reconstruction."
    result.report.CopyFrom(report("reconstruction", summary, provenance, result=result))
    return result


def generate(model: Model, given: pb.GenerationParameters) -> pb.GenerateResponse:
    bundle, (parameters, label) = model.bundle, _checked(model, given)
    w = fresh_style(model, label, parameters.seed, parameters.truncation)
    frame = _frame(model, model.render(model.sample_layout(label, parameters.seed), w[None])[0])
    summary = f"A synthetic image of {parameters.label}." if parameters.label else "A synthetic image."
    if frame.HasField("prediction"):
        summary += f" The model says {verdict(frame.prediction)}."
    provenance = pb.Provenance(model=bundle.version)
    page = report("sample", summary, provenance, image=frame.image, parameters=spell_parameters(parameters))
    return pb.GenerateResponse(sample=frame, parameters=parameters, provenance=provenance, report=page)


def mix_styles(model: Model, given: pb.GenerationParameters) -> Steps[pb.StyleMixing]:
    """Each row keeps its layout and two thirds of its styles; the last third comes from the column."""
    bundle, (parameters, label) = model.bundle, _checked(model, given)
    seeds = np.random.default_rng(parameters.seed).integers(2**62, size=2 * GRID).tolist()
    labels = [label] * GRID + [column % max(1, len(bundle.drawn_classes)) for column in range(GRID)]
    styles = [
        fresh_style(model, k, seed, parameters.truncation) for k, seed in zip(labels, seeds, strict=True)
    ]
    layouts = [model.sample_layout(k, seed) for k, seed in zip(labels, seeds, strict=True)]
    plain = [model.render(layout, w[None])[0] for layout, w in zip(layouts, styles, strict=True)]

    layers, grids = bundle.generator.style_layers, {}
    for name, third in zip(("coarse", "middle", "fine"), np.array_split(range(layers), 3), strict=True):
        rows = [[np.full_like(plain[0], 255), *plain[GRID:]]]
        for row in range(GRID):
            yield Progress(stage=f"Mixing {name} styles", fraction=row / GRID)
            mixed = np.tile(styles[row], (GRID, layers, 1))
            mixed[:, third] = np.array(styles[GRID:])[:, None]
            rows.append([plain[row], *model.render(layouts[row], mixed)])
        grids[name] = sheet(rows)
    previews = ahead(lambda: [preview(grid, 2048) for grid in grids.values()])
    files = {f"synthetic-{name}-mixing.png": png(grid, synthetic=True) for name, grid in grids.items()}
    shown = dict(zip(grids, previews(), strict=True))
    summary = "Each image of the left column is redrawn with a third of the styles of each in the top row."
    provenance = pb.Provenance(model=bundle.version)
    page = report("mixing", summary, provenance, files, grids=shown, parameters=spell_parameters(parameters))
    return pb.StyleMixing(parameters=parameters, provenance=provenance, report=page)


def _checked(model: Model, given: pb.GenerationParameters) -> tuple[pb.GenerationParameters, int]:
    parameters = with_defaults(given, label=next(iter(model.bundle.drawn_classes), ""), seed=0, truncation=1)
    within("seed", parameters.seed, 0)
    within("truncation", parameters.truncation, 0, 2)
    names = model.bundle.drawn_classes
    if parameters.label and parameters.label not in names:
        raise AlterscopeError(
            Reason.UNKNOWN_CLASS,
            f"the generator has no class {parameters.label!r}; choose from {', '.join(names)}",
        )
    return parameters, names.index(parameters.label) if parameters.label else 0


def fresh_style(model: Model, label: int, seed: int, truncation: float = 1) -> np.ndarray:
    z_dim = model.bundle.generator.z_dim
    (w,) = model.map_latents(np.random.default_rng([seed, 1]).standard_normal((1, z_dim)), label)
    if truncation == 1:
        return w
    published = model.bundle.arrays("published") if not model.bundle.manifest.encoder else {}
    if (mean := published.get("mean_w")) is None:
        mean = model.map_latents(
            np.random.default_rng(0).standard_normal((MEAN_STYLE_SAMPLES, z_dim)), label
        ).mean(0)
    return mean + truncation * (w - mean)


def _frame(model: Model, image: np.ndarray) -> pb.Frame:
    prediction = (
        model.bundle.head.predict(model.logits(image[None])[0]) if model.bundle.manifest.classifier else None
    )
    return pb.Frame(image=png(image, synthetic=True), prediction=prediction)
