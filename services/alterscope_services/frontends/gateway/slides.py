"""What a rule with `pipeline = "scan"` does to a slide's series."""

import threading

import numpy as np
from pydicom import dcmread

from alterscope import AlterscopeError, Client, Model, Reason
from alterscope.cli.batch import find_model
from alterscope_services.core.dicom.source import Source
from alterscope_services.core.imaging.dicom import read_dataset
from alterscope_services.frontends.gateway.config import Rule
from alterscope_services.frontends.gateway.spool import Job
from alterscope_services.frontends.scanning.scan import Scan, check_model, scan_slide


def analyse_slide(client: Client, job: Job, stopped: threading.Event) -> dict[str, bytes]:
    """The results, by UID. The scan works inside the job's folder, so it goes on there after a kill."""

    def check_stop(stage: str, fraction: float) -> None:
        if stopped.is_set():
            raise AlterscopeError(Reason.CANCELLED, "the gateway is stopping")

    rule = job.rule
    scan = Scan(
        job.instances,
        job.scan,
        model_microns=rule.model_mpp,
        target=rule.target,
        top=Scan.top if rule.top is None else rule.top,
        dicom=True,
        force=True,
    )
    record = scan_slide(client, find_model(client, rule.model), scan, check_stop)
    files = [job.scan / name for name in record["files"] if name.endswith(".dcm")]
    return {dcmread(path, stop_before_pixels=True).SOPInstanceUID: path.read_bytes() for path in files}


def check_scan_rule(model: Model, rule: Rule) -> None:
    check_model(model, rule.target)
    if not (rule.model_mpp or model.microns_per_pixel):
        raise AlterscopeError(
            Reason.UNSUPPORTED_BY_MODEL, f"{model.name} records no scale; give its scan rule a model_mpp"
        )


def try_scan_rule(client: Client, rule: Rule) -> None:
    """Run a rule's calls on a tile of our own. If this fails too, the patient's slide wasn't at fault."""
    model = find_model(client, rule.model)
    check_scan_rule(model, rule)
    noise = np.random.default_rng(0).integers(256, size=(*model.input_shape, 3), dtype=np.uint8)
    client.classify_tiles(noise[None], model)
    if rule.top != 0:
        client.explain(noise, model.name, method=model.methods[0].name, allow_out_of_domain=True)


def slide_source(job: Job) -> Source:
    """The header of one instance, and for its pixels the hash that ends the job's name."""
    return Source.of(read_dataset(job.image), [job.folder.name.rpartition("-")[2].encode()])
