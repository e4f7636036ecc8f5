"""`alterscope evaluate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import alterscope
from alterscope.cli.output import print_line, progress_bar
from alterscope.client import Strategy
from alterscope_services.commands.options import BundleName, Data


def evaluate(
    bundle: BundleName,
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to save.")] = Path("evaluation"),
    only: Annotated[
        Literal["counterfactuals", "attribution"] | None,
        typer.Option(help="Default: all that the bundle can do."),
    ] = None,
    validation: Annotated[
        bool, typer.Option("--validation", help="Spare the test images, as when tuning.")
    ] = False,
    strategy: Annotated[Strategy, typer.Option(help="The search.")] = "minimal",
    limit: Annotated[int, typer.Option(min=2, help="The most images to evaluate.")] = 1000,
    detailed: Annotated[
        int,
        typer.Option(min=1, help="Images of each class for the slow measures: LPIPS, COUT, controls, maps."),
    ] = 20,
) -> None:
    """Measure a bundle's counterfactuals and attribution maps on held-out images."""
    from alterscope_services.core.bundles.catalog import open_model
    from alterscope_services.offline.datasets.dataset import at_most, read_dataset
    from alterscope_services.offline.evaluation.attributions import evaluate_attributions
    from alterscope_services.offline.evaluation.counterfactuals import CounterfactualEvaluation
    from alterscope_services.offline.evaluation.sections import save_evaluation

    model = open_model(bundle)
    dataset = read_dataset(data, model.classes)
    split, examples = ("validation", dataset.validation) if validation else dataset.held_out
    examples, sections = at_most(limit, examples), []
    settings = {"split": split, "images": len(examples), "strategy": strategy}
    output.mkdir(parents=True, exist_ok=True)
    with progress_bar() as progress:
        if only == "counterfactuals" or (only is None and model.manifest.encoder):
            with alterscope.local([model.folder]) as client:
                sections += CounterfactualEvaluation(client, model, dataset.train, strategy, detailed).run(
                    examples, progress
                )
        if only == "attribution" or (only is None and model.classifier.has_gradients):
            if sections:  # the maps are slow, and may be stopped
                save_evaluation(output, model, sections, settings)
            sections.append(evaluate_attributions(model, examples[: detailed * len(model.classes)], progress))
    page = save_evaluation(output, model, sections, settings)
    for section in sections:
        for name, column in sorted(section.columns.items()):
            print_line(f"{section.title}, {name}")
            for measure, estimate in column.estimates().items():
                print_line(f"  {measure}: {estimate}, n = {estimate.count}")
    print_line(f"Wrote {page}")
