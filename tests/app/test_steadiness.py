import itertools
import os
import shutil
import signal
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np
import psutil
import pydicom
import pytest
from PIL import Image
from skimage.data import retina

import alterscope
from alterscope import AlterscopeError, connection
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.v1.orchestrator_pb2_grpc import OrchestratorServiceStub
from alterscope.wire import from_rpc_error
from alterscope_services.core.engines.batching import Batcher
from alterscope_services.core.serving import memory
from samples import dicom_file, dicom_image, encode, texture
from support import eventually, fails, open_channel, serve, serve_only

DOTS = texture("dots")


def replicas(*servers):
    return "ipv4:" + ",".join(server.address for server in servers)


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_losing_a_replica_under_load_fails_no_request(tiny, tmp_path, stop):
    """The replicas also differ in their version of the bundle, as they do in a rolling update."""
    old, new = (shutil.copytree(tiny, tmp_path / version / "tiny") for version in ("1", "2"))
    (new / "manifest.json").write_text((old / "manifest.json").read_text().replace("dots", "spots"))
    with ExitStack() as stack:
        backs = [stack.enter_context(serve_only(b, ALTERSCOPE_STORE=tmp_path)) for b in (old, new)]
        behind = {f"ALTERSCOPE_{name}_ADDRESS": replicas(*backs) for name in ("CLASSIFIER", "EXPLAINER")}
        fronts = [stack.enter_context(serve("orchestrator", "--model", b, **behind)) for b in (old, new)]
        client, done, results = alterscope.connect(replicas(*fronts)), threading.Event(), []

        def load(call):
            while not done.is_set():
                results.append(call(DOTS, "tiny"))

        with ThreadPoolExecutor(4) as pool:
            callers = [pool.submit(load, call) for call in (client.classify, client.explain) * 2]
            try:
                for server in (backs[1], fronts[0]):  # that leaves the new orchestrator on the old backend
                    eventually(lambda: server.metric("alterscope_requests_total", code="OK") > 20)  # noqa: B023
                    getattr(server.process, stop)()
                    assert server.process.wait(60) == (0 if stop == "terminate" else -9)
                wanted = len(results) + 20
                eventually(lambda: len(results) > wanted or any(caller.done() for caller in callers))
            finally:
                done.set()
        assert [caller.exception() for caller in callers] == [None] * 4
    assert sorted(label for _, label in {(r.model_hash, r.prediction.label) for r in results}) == [
        "dots",
        "spots",
    ]


def test_a_server_stops_whichever_thread_gets_the_signal(tiny):
    with serve("orchestrator", "--model", tiny) as server:
        server.metric("alterscope_requests_total")  # by now its main thread waits
        others = [t.id for t in psutil.Process(server.process.pid).threads() if t.id != server.process.pid]
        os.kill(others[0], signal.SIGTERM)  # Linux offers it to that thread first
        assert server.process.wait(60) == 0


def test_a_long_call_holds_up_no_classification_and_excess_calls_are_shed(tile, monkeypatch):
    asked = pb.ExplainRequest(
        subject={"model": "colon", "image": encode(tile)},
        parameters={"method": "METHOD_LIME", "samples": 10_000},
    )
    with serve(ALTERSCOPE_MAX_CALLS=2) as server, alterscope.connect(server.address) as client:
        long_call = connection.Connection(OrchestratorServiceStub, server.address, alterscope.Credentials())
        first, second = (long_call.stream("Explain", asked, None) for _ in range(2))
        next(first)
        assert client.classify(tile, "colon").label == "benign"
        assert server.metric("alterscope_requests_total", method="Explain") == 0
        eventually(lambda: server.metric("alterscope_requests_total", method="Classify") == 1)
        next(second)
        monkeypatch.setattr(connection, "PAUSES", ())
        with fails("OVERLOADED", "RESOURCE_EXHAUSTED") as caught:
            client.models()
        assert caught.value.code == grpc.StatusCode.RESOURCE_EXHAUSTED
        first.close(), second.close()
        eventually(
            lambda: server.metric("alterscope_requests_total", method="Explain", code="CANCELLED") == 2
        )


def test_an_overloaded_backend_is_retried_by_the_orchestrator_alone(tiny):
    tries = []

    def full(request, context):
        tries.append(request)
        context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "full")

    methods = {"Predict": grpc.unary_unary_rpc_method_handler(full)}
    handler = grpc.method_handlers_generic_handler("alterscope.v1.ClassifierService", methods)
    backend = grpc.server(ThreadPoolExecutor(1), [handler])
    address = f"127.0.0.1:{backend.add_insecure_port('127.0.0.1:0')}"
    backend.start()
    with (
        serve("orchestrator", "--model", tiny, ALTERSCOPE_CLASSIFIER_ADDRESS=address) as server,
        alterscope.connect(server.address) as client,
        fails("OVERLOADED", "full"),
    ):
        client.classify(DOTS, "tiny")
    backend.stop(0)
    assert len(tries) == len(connection.PAUSES) + 1


def test_concurrent_calls_share_a_batch_and_a_bad_one_fails_alone():
    sizes, release = [], threading.Event()

    def engine(values):
        sizes.append(len(values))
        release.wait()
        if (values < 0).any():
            raise ValueError("negative")
        return [values * 2]

    batcher = Batcher(engine, "test", limit=4)
    with ThreadPoolExecutor(4) as pool:
        calls = []
        for index, values in enumerate(([1], [2], [-1], [3, 4])):
            calls.append(pool.submit(batcher, np.array(values)))
            eventually(lambda: sizes and len(batcher._queue) == index)  # noqa: B023
        release.set()
    assert sizes == [1, 4, 1, 1, 2]
    assert isinstance(calls.pop(2).exception(), ValueError)
    assert [call.result()[0].tolist() for call in calls] == [[2], [4], [6, 8]]
    assert batcher(np.arange(9))[0].tolist() == list(range(0, 18, 2))


def test_as_many_batches_run_at_once_as_are_allowed():
    running, release = [], threading.Event()

    def engine(values):
        running.append(values[0])
        release.wait()
        return [-values]

    batcher = Batcher(engine, "test", limit=1, at_once=2)
    with ThreadPoolExecutor(5) as pool:
        calls = [pool.submit(batcher, np.array([value])) for value in range(5)]
        eventually(lambda: len(running) == 2 and len(batcher._queue) == 3)
        release.set()
    assert [call.result()[0][0] for call in calls] == [0, -1, -2, -3, -4]


def test_decoded_bytes_are_bounded(monkeypatch):
    budget = memory.MemoryBudget(100)

    def use(decoded, encoded):
        with budget.hold(decoded, encoded):
            return True

    with ThreadPoolExecutor() as pool, budget.hold(70, 10):
        assert use(15, 5)
        waiting = pool.submit(use, 500, 40)
        eventually(lambda: budget._waiting)
        with fails("OVERLOADED", "full"):
            use(50, 20)
        assert not waiting.done()
    assert waiting.result()


def test_a_fifty_megapixel_photograph_passes(client):
    large = client.classify(encode(Image.fromarray(retina()).resize((7072, 7072), 0), "JPEG"), "glaucoma")
    assert np.allclose(
        np.array(large.region) * 1411 / 7072, client.classify(retina(), "glaucoma").region, atol=25
    )


def test_a_map_of_a_huge_photograph_is_drawn_on_its_disc(client):
    photograph = Image.fromarray(retina()).resize((4233, 4233), 0)
    result = client.explain(encode(photograph, "BMP"), "glaucoma", method="cam")
    rows, columns = np.nonzero((result.overlay != np.asarray(photograph.reduce(3))).any(2))
    drawn = [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]
    assert np.allclose(np.array(drawn) * 3, result.region, atol=3)


def test_small_files_that_would_decode_past_the_limits_are_refused(client):
    huge = dicom_image(DOTS, Rows=60_000, Columns=60_000)
    deflated = dicom_image(DOTS)
    deflated.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    content = dicom_file(deflated)
    assert client.classify(content, "tiny").label == "dots"
    header = content[: 144 + int.from_bytes(content[140:144], "little")]
    for file in (dicom_file(huge), header + zlib.compress(bytes(2**28 + 9), 1, -zlib.MAX_WBITS)):
        with fails("LIMIT_EXCEEDED", "pixels|inflates"):
            client.classify(file, "tiny")


def damaged(content, rng):
    yield from (content[:length] for length in rng.integers(len(content), size=8))
    for reach in [300, len(content)] * 12:
        mutant = np.frombuffer(content, np.uint8).copy()
        mutant[rng.integers(min(reach, len(content)), size=3)] = rng.integers(256, size=3)
        yield mutant.tobytes()


def test_cut_and_mutated_images_get_typed_errors_only(client):
    uids = dict.fromkeys(("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"), "1.2.3")
    rng, packed, reasons = np.random.default_rng(0), dicom_image(DOTS, **uids), set()
    packed.compress(pydicom.uid.RLELossless, generate_instance_uid=False)
    files = [encode(DOTS, kind) for kind in ("PNG", "JPEG", "TIFF", "BMP", "WEBP")]
    for content in [*files, dicom_file(dicom_image(DOTS, **uids)), dicom_file(packed)]:
        for mutant in damaged(content, rng):
            try:
                client.classify(mutant, "tiny", dicom=content not in files)
            except AlterscopeError as error:
                reasons.add(error.reason)
    assert "UNREADABLE_IMAGE" in reasons
    assert reasons <= {"UNREADABLE_IMAGE", "LIMIT_EXCEEDED", "OUT_OF_DOMAIN", "INVALID_ARGUMENT"}


def test_mutated_messages_get_typed_errors_only(client):
    rng, reasons = np.random.default_rng(1), set()
    subject = {
        "model": "tiny",
        "image": encode(DOTS[:8, :8], "BMP"),
        "region": {"width": 8, "height": 8},
        "allow_out_of_domain": True,
    }
    parameters = {"method": "METHOD_GRADCAM", "target": "dots", "threshold": 0.5, "seed": 1}
    tiles = {"data_type": "DATA_TYPE_UINT8", "shape": [1, 2, 2, 3], "data": bytes(12)}
    requests = {
        "Explain": pb.ExplainRequest(subject=subject, parameters=parameters),
        "ClassifyTiles": pb.ClassifyTilesRequest(model={"name": "tiny"}, tiles=tiles),
        "Generate": pb.GenerateRequest(model="colon", parameters={"seed": 1, "truncation": 0.5}),
    }
    identity = list(connection.bearer(os.environ["ALTERSCOPE_TOKEN_FILE"]).items())
    with open_channel(client.address) as channel:
        for method, request in requests.items():
            call = channel.unary_stream(f"/alterscope.v1.OrchestratorService/{method}")
            for mutant in itertools.chain(*(damaged(request.SerializeToString(), rng) for _ in range(3))):
                try:
                    list(call(mutant, metadata=identity))
                except grpc.RpcError as error:
                    # gRPC itself answers what isn't a message at all.
                    reasons.add(
                        "unparsed" if "deserializing" in error.details() else from_rpc_error(error).reason
                    )
    assert {"unparsed", "INVALID_ARGUMENT"} <= reasons
    assert not reasons & {"INTERNAL", "UNAVAILABLE"}


def test_calls_of_two_kinds_in_turn_each_reach_every_replica(tiny):
    with serve_only(tiny) as first, serve_only(tiny) as second:
        with alterscope.connect(replicas(first, second)) as client:
            for _ in range(20):
                assert [model.name for model in client.models()] == ["tiny"]
                client.classify(DOTS, "tiny")
        for server in (first, second):
            assert server.metric("alterscope_stage_duration_seconds_count", stage="decode") >= 5
