import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from skimage.data import retina

import alterscope
from alterscope.v1 import (
    classifier_pb2,
    classifier_pb2_grpc,
    common_pb2,
    orchestrator_pb2,
    orchestrator_pb2_grpc,
)
from alterscope.wire import from_rpc_error, pack
from samples import encode, texture
from support import eventually, fails, open_channel, run, serve

BACKENDS = ("classifier", "explainer", "generator", "encoder")


@pytest.fixture(scope="module")
def split(tiny):
    """Five processes, by service."""
    with ExitStack() as stack:
        services = {name: stack.enter_context(serve(name, "--model", tiny)) for name in BACKENDS}
        addresses = {
            f"ALTERSCOPE_{name.upper()}_ADDRESS": server.address for name, server in services.items()
        }
        yield services | {
            "orchestrator": stack.enter_context(serve("orchestrator", "--model", tiny, **addresses))
        }


@pytest.fixture(scope="module")
def remote(split):
    with alterscope.connect(split["orchestrator"].address) as client:
        yield client


def test_five_processes_give_the_embedded_results_and_count_their_calls(client, remote, split, tile):
    here, there = (c.counterfactual(tile, "colon", seed=3) for c in (client, remote))
    assert here.record == there.record
    assert [f.png for f in here.trajectory + here.alternatives] == [
        f.png for f in there.trajectory + there.alternatives
    ]
    here, there = (c.explain(retina(), "glaucoma", seed=3) for c in (client, remote))
    assert here.record == there.record
    assert np.array_equal(here.values, there.values)
    assert np.array_equal(here.overlay, there.overlay)
    for name, server in split.items():
        assert server.metric("alterscope_requests_total", service=name, code="OK") > 0
        assert server.metric("alterscope_request_duration_seconds_sum", service=name) > 0


@pytest.mark.parametrize("name", [*BACKENDS, "orchestrator"])
def test_each_is_healthy_and_reflects_its_own_service_alone(split, name):
    service, address = f"alterscope.v1.{name.title()}Service", split[name].address
    with open_channel(address) as channel:
        for asked in ("", service):
            answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=asked))
            assert answer.status == health_pb2.HealthCheckResponse.SERVING
        reflected = ProtoReflectionDescriptorDatabase(channel)
        assert [s for s in reflected.get_services() if s.startswith("alterscope")] == [service]
        assert reflected.FindFileContainingSymbol(service).options.java_package == "org.alterscope.v1"


def test_servers_listen_on_one_loopback_address_only(split):
    for server in split.values():
        for port in re.findall(r":(\d+)", server.line):
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.2", int(port)), timeout=5)


def test_a_backends_error_keeps_its_type_across_both_hops(remote, split):
    with fails("INVALID_ARGUMENT", "samples is 0") as caught:
        remote.explain(texture("dots"), "tiny", method="shap", samples=0)
    assert caught.value.code == grpc.StatusCode.INVALID_ARGUMENT
    assert split["explainer"].metric("alterscope_requests_total", code="INVALID_ARGUMENT") == 1


def test_a_caller_that_gives_up_stops_the_explainer(remote, split, tile):
    def give_up(stage, fraction):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        remote.explain(tile, "colon", method="lime", samples=10_000, progress=give_up)
    eventually(lambda: split["explainer"].metric("alterscope_requests_total", code="CANCELLED") == 1)


def test_a_request_with_nothing_but_an_image_and_a_model_gets_the_defaults(split):
    request = orchestrator_pb2.ExplainRequest(subject={"model": "tiny", "image": encode(texture("dots"))})
    with open_channel(split["orchestrator"].address) as channel:
        *progress, last = orchestrator_pb2_grpc.OrchestratorServiceStub(channel).Explain(request)
    assert progress
    assert all(update.WhichOneof("update") == "progress" for update in progress)
    assert (last.result.parameters.method, last.result.parameters.target) == (common_pb2.METHOD_SCIM, "dots")


@pytest.mark.parametrize(
    ("version", "images", "reason"),
    [
        ("other", pack(texture("dots")[None]), "BUNDLE_MISMATCH"),
        ("", pack(texture("dots")[None, :9]), "INVALID_ARGUMENT"),
        ("", pack(texture("dots")[None] / 255), "INVALID_ARGUMENT"),
        (
            "",
            common_pb2.Tensor(data_type="DATA_TYPE_UINT8", shape=[1, 64, 64, 3], data=b"short"),
            "INVALID_ARGUMENT",
        ),
    ],
    ids=["version", "shape", "type", "length"],
)
def test_a_backend_checks_its_requests(split, version, images, reason):
    request = classifier_pb2.PredictRequest(model={"name": "tiny", "hash": version}, images=images)
    with open_channel(split["classifier"].address) as channel, pytest.raises(grpc.RpcError) as caught:
        classifier_pb2_grpc.ClassifierServiceStub(channel).Predict(request)
    assert from_rpc_error(caught.value).reason == reason


def test_a_port_in_use_is_an_error(split):
    port = split["classifier"].address.rpartition(":")[2]
    assert (
        run("serve", "--port", port, status=1).stderr
        == f"error: can't listen on port {port}; is it in use?\n"
    )


def test_a_server_with_no_model_is_an_error():
    assert "no model to serve" in run("serve", "--no-bundled", "--port", 0, status=1).stderr


def test_one_process_serves_all_five_and_stops_on_sigterm():
    with serve() as server:
        process, address = server.process, server.address
        with open_channel(address) as channel:
            assert (
                sum(
                    s.startswith("alterscope")
                    for s in ProtoReflectionDescriptorDatabase(channel).get_services()
                )
                == 5
            )
        process.terminate()
        assert process.wait(60) == 0
        with alterscope.connect(address) as client, fails("UNAVAILABLE", "failed"):
            client.models()


@pytest.mark.skipif(not shutil.which("pgrep"), reason="needs pgrep to find the child")
def test_the_child_of_local_dies_with_its_parent(tiny, tmp_path):
    marked = shutil.copytree(tiny, tmp_path / "marked")
    script = "import alterscope, os; c = alterscope.local([os.environ['BUNDLE']]); print(flush=True); input()"

    def children():
        return subprocess.run(["pgrep", "-f", str(marked)], capture_output=True).stdout.split()

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", script], env=os.environ | {"BUNDLE": str(marked)}, **pipes
    ) as parent:
        parent.stdout.readline()
        assert len(children()) == 1
        parent.send_signal(signal.SIGKILL)
    eventually(lambda: not children())


def test_one_audit_line_for_each_call_and_one_request_id_across_services(remote, split):
    marks = {name: len(server.log.read_text().splitlines()) for name, server in split.items()}
    result = remote.classify(texture("dots"), "tiny")

    def audited(name):
        return [json.loads(line) for line in split[name].log.read_text().splitlines()[marks[name] :]]

    (front,), (back,) = eventually(lambda: audited("orchestrator")), eventually(lambda: audited("classifier"))
    assert front["request_id"] == back["request_id"]
    assert front["model_hash"] == back["model_hash"] == result.model_hash
    assert (front["method"], front["caller"], front["outcome"]) == (
        "orchestrator.Classify",
        "anonymous",
        "OK",
    )


def test_the_health_port_serves_nothing_else(split):
    with open_channel(split["orchestrator"].find(r"health at (\S+)")) as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert answer.status == health_pb2.HealthCheckResponse.SERVING
        with pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
            orchestrator_pb2_grpc.OrchestratorServiceStub(channel).ListModels(
                orchestrator_pb2.ListModelsRequest()
            )
