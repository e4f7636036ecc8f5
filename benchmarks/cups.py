"""What `glaucoma`'s edits do to the cup and the vessels: make benchmark NAME=cups ARGS=EYES."""

from pathlib import Path

import numpy as np
import typer
from PIL import Image
from scipy import ndimage
from sklearn.metrics import roc_auc_score
from timing import row

import alterscope
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.core.imaging.jpeg import compress
from alterscope_services.offline.datasets.dataset import at_most, read_dataset
from alterscope_services.offline.datasets.discs import crop_to_discs
from alterscope_services.orchestrator.backends import Model
from alterscope_services.orchestrator.embedded import embedded_model

SIDE = 75  # pixels, of which the disc spans about 50
VESSEL = 7  # wider than any
RADIUS = np.hypot(*np.mgrid[:SIDE, :SIDE] - SIDE // 2)
DISC, INNER_DISC, RETINA = RADIUS < 24, RADIUS < 20, RADIUS > 32
GLARE = 1.25  # times the original's contrast between the disc's palest part and the retina


def describe(image: np.ndarray) -> tuple[float, float, np.ndarray]:
    """How much of the disc is pale, which stands in for the cup's size; how pale; and the vessels."""
    green = np.array(Image.fromarray(image).resize((SIDE, SIDE), Image.Resampling.BOX), float)[:, :, 1]
    filled = ndimage.grey_closing(green, VESSEL)
    pallor = ndimage.gaussian_filter(filled, 1)
    pallor -= np.median(pallor[RETINA])
    palest = max(1, np.percentile(pallor[DISC], 98))
    return pallor[INNER_DISC].mean() / palest, palest, (filled - green).ravel()


def measure(model: Model, result: alterscope.Counterfactual) -> dict[str, float]:
    cup, palest, vessels = describe(result.original)
    new_cup, new_palest, new_vessels = describe(result.image)
    copies = np.stack([compress(result.image, quality) for quality in (75, 50)])
    holds = model.decide(copies) == model.bundle.class_index(result.target)
    return {
        "turns": result.found,
        "by structure": result.cause == "structure",
        "after JPEG 75": holds[0],
        "after JPEG 50": holds[1],
        "the pale part moves the right way": (new_cup > cup) == (result.target == "glaucoma"),
        "glare": new_palest > GLARE * palest,
        "the vessels' correlation": np.corrcoef(vessels, new_vessels)[0, 1],
    }


def main(
    folder: Path, limit: int = 30, validation: bool = False, sheet: Path | None = None, tiny: bool = False
) -> None:
    bundle = Catalog().named("glaucoma")
    data, model = read_dataset(folder, bundle.classes), embedded_model(bundle)
    eyes = crop_to_discs(at_most(2 if tiny else 1000, data.validation if validation else data.test))
    cups = [describe(eye.pixels(bundle.classifier.preprocessing))[0] for eye in eyes]
    row("the pale part's AUC on real eyes", len(eyes), roc_auc_score([eye.label for eye in eyes], cups))
    with alterscope.local() as client:
        results = [
            client.counterfactual(eye.path, "glaucoma", frames=2, alternatives=0, allow_out_of_domain=True)
            for eye in at_most(1 if tiny else limit, eyes)
        ]
    if sheet:
        Image.fromarray(np.hstack([np.vstack([r.original, r.image]) for r in results])).save(sheet)
    for target in sorted({result.target for result in results}):
        figures = [measure(model, result) for result in results if result.target == target]
        for name in figures[0]:
            row(f"to {target}: {name}", len(figures), float(np.mean([each[name] for each in figures])))


if __name__ == "__main__":
    typer.run(main)
