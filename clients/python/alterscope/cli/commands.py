"""The commands that need only a client."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from alterscope.cli.batch import Batch, find_model, open_client
from alterscope.cli.inputs import list_inputs
from alterscope.cli.output import print_line, progress_bar
from alterscope.client import Method, Strategy, connect
from alterscope.errors import AlterscopeError, Reason
from alterscope.files import write_atomically
from alterscope.launch import local

WORKERS = 4  # classifications under way at once

app = typer.Typer(
    help="Explain a medical image classifier. For research use only.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Images = Annotated[list[Path], typer.Argument(help="Image files, or folders to search for them.")]
ModelName = Annotated[str, typer.Option("--model", help="A served model's name, or a bundle's folder.")]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="Save pictures, a record and a report here.")
]
Folder = Annotated[Path, typer.Option("--output", "-o", help="Where to save.")]
Server = Annotated[
    str | None, typer.Option(help="An orchestrator's host:port. Default: start the services here.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on each line.")]
Region = Annotated[str | None, typer.Option(metavar="X,Y,W,H", help="The part of each image to look at.")]
Frame = Annotated[int | None, typer.Option(help="The frame to look at in a file of several, from 0.")]
Allow = Annotated[bool, typer.Option("--allow-out-of-domain", help="Accept images unlike the training set.")]
Dicom = Annotated[bool, typer.Option("--dicom", help="Also save DICOM objects for each DICOM image's study.")]
Force = Annotated[bool, typer.Option("--force", help="Redo and replace saved results.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
Samples = Annotated[int | None, typer.Option(help="How many samples to draw. Default: the method's own.")]


@app.command()
def classify(
    images: Images,
    model: ModelName,
    output: Output = None,
    region: Region = None,
    frame: Frame = None,
    allow_out_of_domain: Allow = False,
    dicom: Dicom = False,
    server: Server = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Print the model's decision on each image."""
    options, inputs = _options(region, frame, allow_out_of_domain, dicom, output), list_inputs(images, output)
    workers = min(WORKERS, len(inputs))
    client, name = open_client(model, server, workers)
    with client:
        batch = Batch(client.classify, find_model(client, name), options, output, "classify", as_json, force)
        batch.run(inputs, workers, brief=output is None)


@app.command()
def counterfactual(
    images: Images,
    model: ModelName,
    output: Output = None,
    target: Annotated[str | None, typer.Option(help="The class to turn to. Default: the runner-up.")] = None,
    value: Annotated[float | None, typer.Option(help="For a regression: where to move the output.")] = None,
    cause: Annotated[
        Literal["colour", "sharpness", "structure"] | None,
        typer.Option(help="Change only this. Default: the plainest that turns it."),
    ] = None,
    strategy: Annotated[Strategy, typer.Option(help="How to search.")] = "minimal",
    samples: Samples = None,
    frames: Annotated[int | None, typer.Option(help="Frames of the trajectory. Default: 10.")] = None,
    alternatives: Annotated[int | None, typer.Option(help="The most alternatives. Default: 3.")] = None,
    seed: Seed = 0,
    region: Region = None,
    frame: Frame = None,
    allow_out_of_domain: Allow = False,
    dicom: Dicom = False,
    server: Server = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Change each image, as plainly as possible, until the decision turns."""
    options, inputs = _options(region, frame, allow_out_of_domain, dicom, output), list_inputs(images, output)
    options.update(
        target=target, strategy=strategy, samples=samples, frames=frames, alternatives=alternatives, seed=seed
    )
    options.update(value=value, cause=cause)
    client, name = open_client(model, server)
    with client, progress_bar() as progress:
        batch = Batch(
            client.counterfactual, find_model(client, name), options, output, "counterfactual", as_json, force
        )
        batch.run(inputs, progress=progress)


@app.command()
def explain(
    images: Images,
    model: ModelName,
    output: Output = None,
    method: Annotated[Method, typer.Option(help="The map.")] = "scim",
    target: Annotated[
        str | None, typer.Option(help="The class to explain. Default: the predicted one.")
    ] = None,
    samples: Samples = None,
    layer: Annotated[
        str | None, typer.Option(help="For gradcam, shap and scim: pixels, inner, last or a name.")
    ] = None,
    threshold: Annotated[float | None, typer.Option(help="The mask's share of the map's maximum.")] = None,
    shap_threshold: Annotated[float | None, typer.Option(help="The same for SCIM's SHAP mask.")] = None,
    seed: Seed = 0,
    region: Region = None,
    frame: Frame = None,
    allow_out_of_domain: Allow = False,
    dicom: Dicom = False,
    server: Server = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Show where the model looked in each image."""
    options, inputs = _options(region, frame, allow_out_of_domain, dicom, output), list_inputs(images, output)
    options.update(method=method, target=target, samples=samples, layer=layer, seed=seed)
    options.update(threshold=threshold, shap_threshold=shap_threshold)
    client, name = open_client(model, server)
    with client, progress_bar() as progress:
        batch = Batch(client.explain, find_model(client, name), options, output, method, as_json, force)
        batch.run(inputs, progress=progress)


@app.command()
def audit(
    data: Annotated[Path, typer.Argument(help="A folder of images, or a CSV with a column `file`.")],
    model: ModelName,
    output: Folder = Path("audit"),
    by: Annotated[str | None, typer.Option(help="A column to group the figures by, such as site.")] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Don't look for marks, and try fewer images.")
    ] = False,
    seed: Seed = 0,
    server: Server = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Find what the model relies on in a cohort. Labels are optional."""
    if (output / "report.html").exists() and not force:
        raise AlterscopeError(
            Reason.ALREADY_EXISTS, f"{output} holds a result; choose another -o or pass --force"
        )
    client, name = open_client(model, server)
    with client, progress_bar() as progress:
        result = client.audit(data, name, by=by, quick=quick, seed=seed, progress=progress)
    page = result.save(output, {"source": str(data)})
    for line in [json.dumps(result.record)] if as_json else [*(f.text for f in result.findings), str(page)]:
        print_line(line)


@app.command()
def generate(
    model: ModelName,
    output: Folder,
    label: Annotated[str | None, typer.Option(help="The class to draw. Default: each.")] = None,
    count: Annotated[int, typer.Option(min=1, help="Images of each class; their seeds count up.")] = 8,
    truncation: Annotated[float, typer.Option(help="Below 1, styles move towards their class's mean.")] = 1,
    mixing: Annotated[bool, typer.Option("--mixing", help="Draw style-mixing grids instead.")] = False,
    seed: Seed = 0,
    server: Server = None,
) -> None:
    """Draw fresh synthetic images."""
    client, name = open_client(model, server)
    with client, progress_bar() as progress:
        if mixing:
            grids = client.mix_styles(name, label=label, seed=seed, truncation=truncation, progress=progress)
            print_line(f"{grids.summary} {grids.save(output)}")
            return
        for wanted in [label] if label else find_model(client, name).classes or [""]:
            for number in range(seed, seed + count):
                sample = client.generate(name, label=wanted, seed=number, truncation=truncation)
                path = output / re.sub(r"\W", "_", wanted) / f"synthetic-{number:05}.png"
                write_atomically(path, sample.png)
                print_line(f"{path}: {sample.summary}")


@app.command()
def atlas(
    model: ModelName,
    output: Folder,
    samples: Annotated[int | None, typer.Option(help="Default: 300.")] = None,
    fixed_noise: Annotated[bool, typer.Option("--fixed-noise", help="Draw all on one layout.")] = False,
    seed: Seed = 0,
    server: Server = None,
) -> None:
    """Map the generator's latent spaces."""
    client, name = open_client(model, server)
    with client, progress_bar() as progress:
        result = client.atlas(name, samples=samples, fixed_noise=fixed_noise, seed=seed, progress=progress)
    print_line(f"{result.summary} {result.save(output)}")


@app.command()
def models(
    model: Annotated[
        str | None, typer.Argument(help="Print the card of this model or bundle folder.")
    ] = None,
    server: Server = None,
    as_json: AsJson = False,
) -> None:
    """List the models."""
    client, name = open_client(model, server) if model else (connect(server) if server else local(), None)
    with client:
        for found in [find_model(client, name)] if name else client.models():
            if as_json:
                print_line(json.dumps(dataclasses.asdict(found)))
            elif name:
                for line in found.card.splitlines():
                    print_line(line)
            else:
                abilities = {
                    "classify, explain": found.classifies,
                    "counterfactual": found.counterfactuals,
                    "generate": found.generates,
                }
                uses = ", ".join(use for use, able in abilities.items() if able)
                classes = " / ".join(found.classes)
                size = " x ".join(map(str, dict.fromkeys(found.input_shape[::-1])))
                print_line(f"{found.name}  {found.hash[:12]}  {size} px  {classes}  ({uses})")


def _options(
    region: str | None, frame: int | None, allow_out_of_domain: bool, dicom: bool, output: Path | None
) -> dict[str, Any]:
    if dicom and not output:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, "--dicom needs -o, a folder to save the objects in")
    try:
        box = [int(number) for number in region.replace(",", " ").split()] if region is not None else None
    except ValueError:
        box = []
    if box is not None and len(box) != 4:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, f"--region is {region!r}; it must be four integers: X,Y,W,H"
        )
    return {"region": box, "frame": frame, "allow_out_of_domain": allow_out_of_domain, "dicom": dicom}
