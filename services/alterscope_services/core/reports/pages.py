"""The self-contained HTML page of a result."""

import base64

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from alterscope.results.parts import Prediction, percent
from alterscope.v1 import orchestrator_pb2 as pb


def verdict(prediction: pb.Prediction) -> str:
    return str(Prediction.of(prediction))


def data_url(image: bytes) -> str:
    kind = "png" if image.startswith(b"\x89PNG") else "jpeg"
    return Markup(f"data:image/{kind};base64,{base64.b64encode(image).decode()}")  # base64 needs no escaping


PAGES = Environment(
    loader=PackageLoader("alterscope_services.core.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
PAGES.filters.update(percent=percent, verdict=verdict, data_url=data_url)


def report(
    page: str,
    summary: str,
    provenance: pb.Provenance,
    files: dict[str, bytes] | None = None,
    **content: object,
) -> pb.Report:
    """Render a template. `files` are the page's pictures that the result doesn't otherwise hold."""
    if provenance.out_of_domain:
        summary += " The image is outside the model's domain, so this may mean nothing."
    if provenance.caution:
        summary += f" {provenance.caution}"
    html = PAGES.get_template(f"{page}.html").render(
        summary=summary, provenance=provenance, files=files, **content
    )
    pictures = [pb.Picture(name=name, image=image) for name, image in (files or {}).items()]
    return pb.Report(summary=summary, html=html, pictures=pictures)
