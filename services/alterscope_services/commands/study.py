"""`alterscope study`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import alterscope
from alterscope.cli.batch import find_model
from alterscope.cli.commands import Seed, Server
from alterscope.cli.output import print_line, progress_bar
from alterscope.errors import AlterscopeError, Reason
from alterscope.files import is_bundle_path
from alterscope_services.commands.options import BundleName, Host, Port
from alterscope_services.commands.view import PublicUrl

if TYPE_CHECKING:
    from alterscope_services.frontends.study.store import Study

app = typer.Typer(help="Run a blind reader study.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(help="The study's folder.")]
HOST, PORT = "127.0.0.1", 8051


@app.command()
def create(
    bundle: BundleName,
    images: Annotated[Path, typer.Argument(help="A folder of real images that the model never trained on.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The study's folder.")],
    readers: Annotated[int, typer.Option(min=1, max=1000, help="How many private links to make.")] = 10,
    config: Annotated[
        Path | None, typer.Option(help="Stages and questions. Default: those for colon tiles or optic discs.")
    ] = None,
    planted: Annotated[
        str | None, typer.Option(help="A model that learnt a shortcut, for readers to tell from the first.")
    ] = None,
    planted_images: Annotated[
        Path | None, typer.Option(help="Images that bear that shortcut. Default: the others.")
    ] = None,
    seed: Seed = 0,
    server: Server = None,
) -> None:
    """Build a study's pictures and links."""
    from alterscope_services.frontends.study.design import STAGES, read_design
    from alterscope_services.frontends.study.items import Builder
    from alterscope_services.frontends.study.report import blindness
    from alterscope_services.frontends.study.store import check_vacant, create_study

    check_vacant(output)
    if planted_images and not planted:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, "--planted-images goes with --planted")
    given = [bundle, planted] if planted else [bundle]
    folders = {} if server else {name: Path(name).resolve() for name in given if is_bundle_path(name)}
    client = alterscope.connect(server) if server else alterscope.local(folders.values())
    with client, progress_bar() as progress:
        model, *rivals = (find_model(client, folders[n].name if n in folders else n) for n in given)
        design = read_design(config, model)
        builder = Builder(client, model, images, seed)
        pages = []
        for page in builder.pages(design, rivals[0] if rivals else None, planted_images):
            progress(STAGES[page[0].stage].title, list(STAGES).index(page[0].stage) / len(STAGES))
            pages.append(page)
    study = create_study(output, design, (model.name, model.hash), pages, readers)
    print_line(
        f"Wrote {len(pages)} items, and passed over {builder.skipped} images that the model couldn't use."
    )
    if cue := blindness(study):
        print_line(f"No simple cue tells real from synthetic beyond chance; the strongest is {cue}.")
    print_line(f"`alterscope study serve {output}` prints the readers' links.")


@app.command()
def serve(folder: Folder, port: Port = PORT, host: Host = HOST, public_url: PublicUrl = None) -> None:
    """Print each reader's private link, and serve the study."""
    from alterscope_services.core.settings import read_settings
    from alterscope_services.frontends.study.app import create_site
    from alterscope_services.frontends.study.store import ADDRESS, Study
    from alterscope_services.frontends.web import WebServer

    study = Study(folder)
    web = WebServer(host, port, read_settings(), login=False, public_url=public_url)
    (folder / ADDRESS).write_text(web.url, "utf-8")
    web.run(create_site(study), lambda: _print_links(study, web.url))


@app.command()
def links(folder: Folder, public_url: PublicUrl = None) -> None:
    """Print each reader's progress, and their private link at the address where the study was last served."""
    from alterscope_services.frontends.study.store import ADDRESS, Study
    from alterscope_services.frontends.web import checked_url

    study = Study(folder)
    served = (folder / ADDRESS).read_text("utf-8") if (folder / ADDRESS).exists() else f"http://{HOST}:{PORT}"
    _print_links(study, checked_url(public_url or served))


@app.command()
def report(
    folder: Folder,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: the study's folder.")
    ] = None,
) -> None:
    """Write the figures and the answers so far, as HTML, CSV and a workbook."""
    from alterscope_services.frontends.study.report import write_report
    from alterscope_services.frontends.study.store import Study

    os.umask(0o077)  # the files name the source images, so they are as private as the database
    page = write_report(Study(folder), output or folder)
    print_line(f"Wrote {page}, results.xlsx, figures.csv and answers.csv")


def _print_links(study: Study, url: str) -> None:
    for token, reader in study.readers.items():
        print_line(f"Reader {reader}, {study.position(token)} of {len(study.items)} done: {url}/r/{token}")
