"""What runs when, and whose fault a failure is."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from alterscope import AlterscopeError
from alterscope_services.core.configuration import read_configuration
from alterscope_services.frontends.gateway import analyst as analyst_module
from alterscope_services.frontends.gateway.analyst import Analyst
from alterscope_services.frontends.gateway.config import Config
from alterscope_services.frontends.gateway.dispatcher import Dispatcher
from alterscope_services.frontends.gateway.metrics import REGISTRY
from alterscope_services.frontends.gateway.spool import Spool
from pacs import configure, gateway, held, photograph, send
from samples import dicom_file, dicom_image, texture
from support import eventually, fails, run

CLASSIFY = {"model": "tiny", "pipeline": "classify", "send_to": ["pacs"]}


def queue(folder, images, **settings):
    config = read_configuration(configure(folder, {"pacs": 1}, [CLASSIFY], **settings), Config)
    spool = Spool(config.spool)
    for image in images:
        spool.accept(file := dicom_file(image), file, config.rules[0])
    return config, spool


@contextmanager
def dispatching(config, spool, process):
    stopped = threading.Event()
    dispatcher = Dispatcher(
        config, lambda: config, spool, SimpleNamespace(process=process), lambda: None, stopped
    )
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(dispatcher.run)
        try:
            yield
        finally:
            stopped.set()
            dispatcher.wake.set()
    running.result()


def test_a_fault_of_ours_makes_images_wait_and_reaches_no_study(client, pacs, tmp_path):
    token = tmp_path / "token"
    rules = [CLASSIFY | {"model": "tinny"}, CLASSIFY | {"pipeline": "gradcam"}]
    config = configure(tmp_path, {"pacs": pacs.port}, rules, orchestrator=client.address)
    with gateway(config, ALTERSCOPE_TOKEN_FILE=token) as server:
        assert send(server.address, photograph()) == [0]
        eventually(lambda: server.metric("alterscope_gateway_stalled", cause="UNAUTHENTICATED"))
        token.write_text(Path(os.environ["ALTERSCOPE_TOKEN_FILE"]).read_text())
        eventually(lambda: len(pacs.received) == 3)  # the other rule goes on
        eventually(lambda: server.metric("alterscope_gateway_stalled", cause="UNKNOWN_MODEL"))
        assert server.metric("alterscope_gateway_backlog", place="aside") == 0
    rules[0] = CLASSIFY
    with gateway(configure(tmp_path, {"pacs": pacs.port}, rules, orchestrator=client.address)):
        eventually(lambda: len(pacs.received) == 5 and not held(tmp_path))
    assert not any("NOT ANALYSED" in o.get("ImageComments", "") for o in pacs.objects())


def test_a_retry_uses_the_rules_as_they_are_now_and_withdraws_the_notice(client, pacs, tmp_path):
    config = configure(tmp_path, {"pacs": pacs.port}, [CLASSIFY | {"frame": 3}], orchestrator=client.address)
    with gateway(config) as server:
        assert send(server.address, dicom_image(texture("dots"))) == [0]
        (notice,) = eventually(pacs.objects)
        assert "frame is 3" in notice.ImageComments
        eventually(lambda: server.metric("alterscope_gateway_backlog", place="aside"))
        configure(tmp_path, {"pacs": pacs.port}, [CLASSIFY], orchestrator=client.address)
        run("gateway", "--config", config, "--retry")
        eventually(lambda: len(pacs.received) == 4 and not held(tmp_path))
    (note,) = [o for o in pacs.objects() if o.Modality == "KO"]
    assert notice.SOPInstanceUID in [element.value for element in note.iterall()]


@pytest.mark.parametrize("reason", ["INTERNAL", "INVALID_ARGUMENT"])
def test_a_failure_that_any_image_meets_is_not_blamed_on_this_one(client, tmp_path, monkeypatch, reason):
    def fail(*_):
        raise AlterscopeError(reason, "the server's own")

    monkeypatch.setattr(analyst_module, "analyse", fail)
    monkeypatch.setattr(analyst_module, "try_rule", fail)
    config, spool = queue(tmp_path, [photograph()], orchestrator=client.address)
    analyst = Analyst(config, spool, threading.Event())
    for _ in range(5):
        with fails(reason, "the server's own"):
            analyst.process(*spool.jobs("queue"))
    analyst.close()
    assert not spool.waiting_for("pacs")


def test_images_run_side_by_side_and_a_suspect_alone(tmp_path):
    config, spool = queue(tmp_path, map(photograph, range(7)), analyses_at_once=3)
    suspect = spool.jobs("queue")[3]
    suspect.attempt()
    three, running, company = threading.Barrier(3, timeout=60), set(), []

    def process(job):
        running.add(job)
        if job != suspect:
            three.wait()
        company.append(set(running))
        spool.delete(job.folder)
        running.remove(job)

    with dispatching(config, spool, process):
        eventually(lambda: len(company) == 7)
    assert [jobs for jobs in company if suspect in jobs] == [{suspect}]
    assert max(map(len, company)) == 3


def test_on_a_low_disk_analysis_waits_until_the_results_have_left(tmp_path):
    config, spool = queue(tmp_path, map(photograph, range(2)), reserve_megabytes=10**9)
    result = spool.outbox("pacs") / "1.dcm"

    def process(job):
        result.touch()
        spool.delete(job.folder)

    with dispatching(config, spool, process):
        eventually(lambda: REGISTRY.get_sample_value("alterscope_gateway_stalled", {"cause": "DISK_LOW"}))
        assert len(spool.jobs("queue")) == 1
        result.unlink()
        eventually(lambda: not spool.jobs("queue"))
