import shutil
from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image

import alterscope
from alterscope import AlterscopeError, Credentials, connection
from samples import dicom_file, dicom_image, encode, texture
from support import eventually, fails, fetch, make_certificates, run, serve, serve_only

TOKEN = "a-long-enough-token-for-a-test"


@pytest.fixture(autouse=True)
def no_patience(monkeypatch):
    monkeypatch.setattr(connection, "PAUSES", ())


def models(server, **files):
    with alterscope.connect(server.address, 30, Credentials(**files)) as client:
        return client.models()


@pytest.mark.parametrize("command", [["serve", "orchestrator"], ["view"]])
def test_beyond_loopback_tls_alone_is_not_enough(command, tmp_path, monkeypatch):
    files = make_certificates(tmp_path)
    for name in ("ALTERSCOPE_TLS_KEY", "ALTERSCOPE_TLS_CERTIFICATE"):
        monkeypatch.setenv(name, str(files[name]))
    assert "beyond loopback" in run(*command, "--host", "0.0.0.0", "--port", 0, status=1).stderr


def test_mutual_tls_between_services_rotates_without_a_restart(tiny, tmp_path):
    live, old, new = (tmp_path / name for name in ("live", "old", "new"))
    environment = make_certificates(live)
    make_certificates(new)
    shutil.copytree(live, old)

    def of(folder):
        return {"authority": folder / "ca.crt", "certificate": folder / "tls.crt", "key": folder / "tls.key"}

    with serve_only(tiny, "classifier", **environment) as backend:
        environment["ALTERSCOPE_CLASSIFIER_ADDRESS"] = backend.address.replace("127.0.0.1", "localhost")
        with serve("orchestrator", "--model", tiny, **environment) as front:
            address = front.address.replace("127.0.0.1", "localhost")
            client = alterscope.connect(address, 30, Credentials(**of(live)))
            assert client.classify(texture("dots"), "tiny").label == "dots"
            eventually(lambda: '"caller": "alterscope"' in backend.log.read_text())
            for files in ({}, {"authority": old / "ca.crt"}, of(new) | {"authority": old / "ca.crt"}):
                with fails("UNAVAILABLE", "failed"):
                    models(front, **files)

            shutil.copy(new / "tls.key", live)  # half of a rotation breaks nothing
            assert models(front, **of(old))
            shutil.copytree(new, live, dirs_exist_ok=True)
            assert client.classify(texture("dots"), "tiny").label == "dots"
            assert models(front, **of(new))
            with fails("UNAVAILABLE", "failed"):
                models(front, **of(old))


def test_tokens_name_the_caller_and_can_be_withdrawn(tmp_path):
    environment = make_certificates(tmp_path) | {"ALTERSCOPE_CALLER_AUTHORITY": ""}
    tokens, mine, authority = tmp_path / "tokens", tmp_path / "mine", tmp_path / "ca.crt"
    tokens.write_bytes(f"\ufeff# the ward\r\nward-3  {TOKEN}\r\n".encode())
    mine.write_text(f"{TOKEN}\n")
    with serve("orchestrator", ALTERSCOPE_CALLER_TOKENS=tokens, **environment) as server:
        assert models(server, authority=authority, token_file=mine)
        eventually(lambda: '"caller": "ward-3"' in server.log.read_text())
        tokens.write_text(f"ward-2 short\nward-3 {TOKEN}")
        for _ in range(2):
            assert models(server, authority=authority, token_file=mine)
        assert server.log.read_text().count("tokens, line 1: write a name") == 1
        with fails("UNAUTHENTICATED", "can't read"):
            models(server, authority=authority, token_file=tmp_path / "gone")
        tokens.write_text(f"ward-3 another-{TOKEN}")
        for token_file in (None, mine):
            with fails("UNAUTHENTICATED", "missing or unknown"):
                models(server, authority=authority, token_file=token_file)
        assert server.log.read_text().count('"outcome": "UNAUTHENTICATED"') == 2
        assert TOKEN not in server.log.read_text()


def test_local_services_answer_their_parent_alone(client):
    assert client.models()
    for stranger in ({}, {"token": TOKEN}):
        with fails("UNAUTHENTICATED", "missing or unknown"):
            models(client, **stranger)


def test_each_listed_replica_is_verified_by_its_own_address(tmp_path):
    with ExitStack() as stack:
        servers = []
        for host in ("127.0.0.2", "127.0.0.3"):  # each certificate names only one of them
            make_certificates(tmp_path, host)
            own = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-{host}"))
            files = {"ALTERSCOPE_TLS_CERTIFICATE": own / "tls.crt", "ALTERSCOPE_TLS_KEY": own / "tls.key"}
            servers.append(stack.enter_context(serve("orchestrator", "--host", host, **files)))
        listed = "ipv4:" + ",".join(server.address for server in servers)
        client = stack.enter_context(alterscope.connect(listed, 30, Credentials(tmp_path / "ca.crt")))
        for _ in range(4):
            client.models()
        eventually(lambda: [server.metric("alterscope_requests_total") for server in servers] == [2, 2])
        servers[0].process.kill()
        servers[0].process.wait()
        assert client.models() and client.models()


def test_a_planted_id_reaches_no_log_metric_error_or_temporary_file(tiny, tmp_path):
    exif, scratch = Image.Exif(), tmp_path / "tmp"
    exif[0x010E] = "PLANTED"
    tagged = dicom_file(
        dicom_image(texture("dots"), PatientID="PLANTED", PatientName="PLANTED", StudyDate="PLANTED")
    )
    files = {
        "PLANTED.jpg": encode(texture("dots"), "JPEG", exif=exif),
        "PLANTED.dcm": tagged,
        "PLANTED-cut.dcm": tagged[:900],
        "PLANTED-odd.dcm": dicom_file(
            dicom_image(np.zeros((9, 9), np.uint8), "MONOCHROME2", PhotometricInterpretation="PLANTED")
        ),
    }
    scratch.mkdir()
    with serve_only(tiny, TMPDIR=scratch) as server, alterscope.connect(server.address) as client:
        seen = []
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
            try:
                page = client.explain(tmp_path / name, "tiny", dicom=name.endswith("dcm")).html
                seen.append(page.replace(name, ""))  # the caller's own report names its file, and no tag
            except AlterscopeError as error:
                seen.append(error.message)
        with fails("UNKNOWN_MODEL", "PLANTED"):
            client.classify(texture("dots"), "PLANTED")
        eventually(lambda: "UNKNOWN_MODEL" in server.log.read_text())
        seen += [server.log.read_text(), fetch(server.metrics)]
        seen += [path.read_text("latin-1") for path in scratch.rglob("*") if path.is_file()]
    assert "PLANTED" not in "".join(seen)
