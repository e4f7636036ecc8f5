"""Fresh synthetic images to train a classifier on, after Muñoz Pinto (2025)."""

from collections import Counter
from pathlib import Path

from alterscope.files import write_atomically
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.imaging.png import png
from alterscope_services.offline.datasets.dataset import Dataset, Example
from alterscope_services.orchestrator.drawing import fresh_style
from alterscope_services.orchestrator.embedded import embedded_model


def draw_examples(source: Bundle, data: Dataset, ratio: float, work: Path) -> list[Example]:
    """Enough that every class has as many images as the largest, plus `ratio` of that."""
    model, counts, examples = embedded_model(source), Counter(e.label for e in data.train), []
    for label, drawn in enumerate([source.class_index(name) for name in data.classes]):
        for seed in range(round(max(counts.values()) * (1 + ratio)) - counts[label]):
            path = work / f"synthetic-{source.hash[:12]}" / f"{drawn}-{seed}.png"
            if not path.exists():
                (image,) = model.render(
                    model.sample_layout(drawn, seed), fresh_style(model, drawn, seed)[None]
                )
                write_atomically(path, png(image, synthetic=True))
            examples.append(Example(path, label, "synthetic"))
    return examples
