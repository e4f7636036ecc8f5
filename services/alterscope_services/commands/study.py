"""`alterscope study`."""

from pathlib import Path
from typing import Annotated

import typer

from alterscope.cli.batch import find_model, open_client
from alterscope.cli.commands import Seed, Server
from alterscope.cli.output import print_line, progress_bar
from alterscope_services.commands.options import BundleName, Host, Port

app = typer.Typer(help="Run a blind reader study.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(help="The study's folder.")]


@app.command()
def create(
    bundle: BundleName,
    images: Annotated[Path, typer.Argument(help="A folder of real images that the model never trained on.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The study's folder.")],
    readers: Annotated[int, typer.Option(min=1, max=1000, help="How many private links to make.")] = 10,
    config: Annotated[
        Path | None, typer.Option(help="Stages and questions. Default: the colorectal ones.")
    ] = None,
    seed: Seed = 0,
    server: Server = None,
) -> None:
    """Build a study's pictures and links."""
    from alterscope_services.core.configuration import read_configuration
    from alterscope_services.frontends.study.design import DEFAULT, STAGES, Design
    from alterscope_services.frontends.study.items import Builder
    from alterscope_services.frontends.study.store import check_vacant, create_study

    check_vacant(output)
    design, pages = read_configuration(config or DEFAULT, Design), []
    client, name = open_client(bundle, server)
    with client, progress_bar() as progress:
        model = find_model(client, name)
        if design.features and not design.features.positive:
            design = design.model_copy(
                update={"features": design.features.model_copy(update={"positive": model.classes[-1]})}
            )
        builder = Builder(client, model, images, seed)
        for page in builder.pages(design):
            progress(STAGES[page[0].stage], list(STAGES).index(page[0].stage) / len(STAGES))
            pages.append(page)
    create_study(output, design, (model.name, model.hash), pages, readers)
    print_line(
        f"Wrote {len(pages)} items, and passed over {builder.skipped} images that the model couldn't use."
    )
    print_line(f"`alterscope study serve {output}` prints the readers' links.")


@app.command()
def serve(folder: Folder, port: Port = 8051, host: Host = "127.0.0.1") -> None:
    """Print each reader's private link, and serve the study."""
    from alterscope_services.core.settings import read_settings
    from alterscope_services.frontends.study.app import create_site
    from alterscope_services.frontends.study.store import Study
    from alterscope_services.frontends.web import WebServer

    study, web = Study(folder), WebServer(host, port, read_settings(), login=False)

    def announce() -> None:
        for token, reader in study.readers.items():
            print_line(
                f"Reader {reader}, {study.position(token)} of {len(study.items)} done: {web.url}/r/{token}"
            )

    web.run(create_site(study), announce)


@app.command()
def report(
    folder: Folder,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: the study's folder.")
    ] = None,
) -> None:
    """Write the figures and the answers so far, as HTML and CSV."""
    from alterscope_services.frontends.study.report import write_report
    from alterscope_services.frontends.study.store import Study

    print_line(f"Wrote {write_report(Study(folder), output or folder)}, figures.csv and answers.csv")
