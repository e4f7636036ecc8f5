import asyncio
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import grpc
import numpy as np
import pytest
from PIL import Image

import alterscope
from alterscope.connection import Connection
from samples import encode, texture
from support import fails

DOTS = texture("dots", seed=100)


def test_every_form_of_an_image_gives_the_same_result(client, tmp_path):
    path = tmp_path / "no suffix, ünïcode"
    path.write_bytes(encode(DOTS))
    forms = [path, str(path), path.read_bytes(), Image.open(path), DOTS, DOTS[::-1].copy()[::-1]]
    results = [client.classify(form, model="tiny") for form in forms]
    assert all(result.record == results[0].record for result in results)
    assert results[0].label == "dots"
    assert sum(results[0].probabilities.values()) == pytest.approx(1)


def test_an_image_above_grpcs_default_limit_goes_both_ways(client):
    large = np.random.default_rng(0).integers(256, size=(1500, 2000, 3), dtype=np.uint8)
    large[100:164, 700:764] = DOTS
    result = client.explain(large, "tiny", method="cam", region=(700, 100, 64, 64))
    assert result.prediction == client.classify(DOTS, "tiny").prediction
    assert result.region == (700, 100, 64, 64)
    rows, columns = np.nonzero((result.overlay != large).any(2))
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (700, 100, 763, 163)


@pytest.mark.parametrize(
    ("call", "reason", "code", "cause"),
    [
        (lambda c: c.classify(DOTS, "lung"), "UNKNOWN_MODEL", "NOT_FOUND", "colon, glaucoma, tiny"),
        (lambda c: c.classify(DOTS, "x" * 50_000), "UNKNOWN_MODEL", "NOT_FOUND", "no model"),
        (lambda c: c.classify(b"text", "tiny"), "UNREADABLE_IMAGE", "INVALID_ARGUMENT", "not a PNG"),
        (lambda c: c.classify("absent.png", "tiny"), "UNREADABLE_IMAGE", "INVALID_ARGUMENT", "absent.png"),
        (lambda c: c.classify(DOTS / 1, "tiny"), "INVALID_ARGUMENT", "INVALID_ARGUMENT", "not within 0 to 1"),
        (lambda c: c.classify(DOTS, "tiny", region=(1, 2)), "INVALID_ARGUMENT", "INVALID_ARGUMENT", "four"),
        (
            lambda c: c.explain(DOTS, "tiny", target="cat"),
            "UNKNOWN_CLASS",
            "INVALID_ARGUMENT",
            "dots, stripes",
        ),
        (
            lambda c: c.explain(DOTS, "tiny", method="magic"),
            "INVALID_ARGUMENT",
            "INVALID_ARGUMENT",
            "gradcam",
        ),
        (lambda c: c.explain(DOTS, "tiny", target=1), "INVALID_ARGUMENT", "INVALID_ARGUMENT", "be a name"),
        (lambda c: c.explain(DOTS, "tiny", seed=-1), "INVALID_ARGUMENT", "INVALID_ARGUMENT", "seed"),
        (lambda c: c.explain(DOTS, "tiny", samples=2**40), "INVALID_ARGUMENT", "INVALID_ARGUMENT", "samples"),
        (
            lambda c: c.explain(DOTS, "tiny", threshold=np.nan),
            "INVALID_ARGUMENT",
            "INVALID_ARGUMENT",
            "threshold",
        ),
        (lambda c: c.explain(DOTS, "tiny", layer="attic"), "INVALID_ARGUMENT", "INVALID_ARGUMENT", "layer2"),
        (
            lambda c: c.counterfactual(DOTS, "tiny", strategy="sample"),
            "UNSUPPORTED_BY_MODEL",
            "FAILED_PRECONDITION",
            "no generator",
        ),
        (lambda c: c.generate("tiny"), "UNSUPPORTED_BY_MODEL", "FAILED_PRECONDITION", "no generator"),
    ],
)
def test_errors_are_typed_and_name_their_cause(client, call, reason, code, cause):
    with fails(reason, cause) as caught:
        call(client)
    assert caught.value.code == grpc.StatusCode[code]


def test_a_deadline_is_a_typed_error(client, tile):
    with alterscope.connect(client.address, timeout=0.2) as hasty, fails("DEADLINE_EXCEEDED", "Deadline"):
        hasty.explain(tile, "colon", method="lime", samples=10_000)


def test_concurrent_calls_share_no_state(client):
    def explain(seed):
        return client.explain(texture("dots", seed), "tiny", seed=seed).values

    with ThreadPoolExecutor(6) as pool:
        assert np.array_equal(list(pool.map(explain, range(6))), [explain(seed) for seed in range(6)])


def test_a_result_saves_after_its_client_closed_and_names_stay_text(tiny, tmp_path):
    name = "<script>"
    with alterscope.local(models=[shutil.copytree(tiny, tmp_path / name)]) as client:
        result = client.explain(DOTS, name)
    page = result.save(tmp_path / "out").read_text()
    assert name not in page
    assert "&lt;script&gt;" in page
    assert page.count('src="data:image/') == page.count("<img") == 5
    assert "<h1>" not in result._repr_html_()
    record = json.loads((tmp_path / "out/record.json").read_text())
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == sorted(
        [*record["files"], "record.json"]
    )
    assert record["parameters"]["seed"] == 0
    assert np.array_equal(np.load(tmp_path / "out/maps.npz")["values"], result.values)
    with fails("UNAVAILABLE", "closed"):
        client.models()


@pytest.mark.parametrize("step", ["before", "after"])
def test_a_call_that_races_close_is_refused_and_leaves_no_channel_open(client, monkeypatch, step):
    """`close` comes just before, or just after, the call picks its channel."""
    other, prepare = alterscope.connect(client.address), Connection._prepare
    opening = mock.Mock(wraps=grpc.insecure_channel)

    def racing(connection, *arguments):
        if step == "before":
            other.close()
        prepared = prepare(connection, *arguments)
        other.close()
        return prepared

    monkeypatch.setattr(Connection, "_prepare", racing)
    monkeypatch.setattr(grpc, "insecure_channel", opening)
    with fails("UNAVAILABLE", "the client is closed"):
        other.models()
    assert opening.call_count == (step == "after")


def test_saving_over_a_result_removes_its_files_and_no_others(client, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    client.explain(DOTS, "tiny").save(tmp_path)
    client.classify(DOTS, "tiny").save(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes.txt", "record.json", "report.html"]


def test_aio_mirrors_the_client(client, tile):
    async def main():
        async with alterscope.aio.connect(client.address) as other:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(other.explain(tile, "colon", method="lime", samples=10_000), 0.3)
            return await asyncio.gather(other.classify(DOTS, "tiny"), other.explain(DOTS, "tiny", seed=1))

    classification, explanation = asyncio.run(main())
    assert classification.record == client.classify(DOTS, "tiny").record
    assert np.array_equal(explanation.values, client.explain(DOTS, "tiny", seed=1).values)
    assert {name for name in vars(alterscope.Client) if name[0] != "_"} <= set(vars(alterscope.aio.Client))


def test_a_brief_classification_differs_only_in_its_page(client, tile):
    full, brief = (client.classify(tile, "colon", brief=brief) for brief in (False, True))
    assert brief.record == full.record
    assert "<img" in full.html
    assert "<img" not in brief.html
    assert "The model says benign" in brief.html


def test_an_address_needs_its_port():
    with fails("INVALID_ARGUMENT", "host:port"):
        alterscope.connect("localhost")
