import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from alterscope import dicomweb, fetch_instance
from samples import dicom_file, dicom_image, texture
from support import fails, free_port

FILE = dicom_file(dicom_image(texture("dots")))
MULTIPART = 'multipart/related; type="application/dicom"; boundary=edge'


class Wado(BaseHTTPRequestHandler):
    def do_GET(self):
        status, kind, body = (
            self.server.answers[0] if len(self.server.answers) == 1 else self.server.answers.pop(0)
        )
        self.send_response(status)
        if kind:
            self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def fetch(monkeypatch):
    """Fetches from a server that gives these answers in turn, and then repeats the last."""
    monkeypatch.setattr(dicomweb, "PAUSE_MILLISECONDS", 1)
    with ThreadingHTTPServer(("127.0.0.1", 0), Wado) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

        def fetch(*answers, instance="1.2.3"):
            server.answers = list(answers)
            return fetch_instance(f"http://127.0.0.1:{server.server_port}", "1.2", "1.2.1", instance)

        yield fetch
        server.shutdown()


@pytest.mark.parametrize(
    ("answer", "reason", "cause"),
    [
        ((503, "", b""), "UNAVAILABLE", "HTTP 503"),
        ((500, "text/html", b"<html>"), "UNAVAILABLE", "HTTP 500"),
        ((204, "", b""), "UNREADABLE_IMAGE", "HTTP 204: it has no such instance"),
        ((404, "", b""), "UNREADABLE_IMAGE", "no such instance"),
        ((401, "", b""), "UNAUTHENTICATED", "HTTP 401"),
        ((200, "text/html; charset=utf-8", b"<html>"), "UNAUTHENTICATED", "login"),
        ((200, MULTIPART, b"--edge\r\n\r\nnothing\r\n--edge--"), "UNREADABLE_IMAGE", "isn't one DICOM file"),
    ],
)
def test_a_failure_is_typed_and_names_its_cause(fetch, answer, reason, cause):
    with fails(reason, cause):
        fetch(answer)


def test_a_busy_pacs_is_asked_again(fetch):
    body = b"--edge\r\nContent-Type: application/dicom\r\n\r\n" + FILE + b"\r\n--edge--"
    assert fetch((503, "", b""), (200, MULTIPART, body)) == FILE


def test_only_a_malformed_uid_is_called_that(fetch):
    with fails("INVALID_ARGUMENT", "malformed"):
        fetch(instance="../1")
    with fails("UNAVAILABLE", "ConnectionError"):
        fetch_instance(f"http://127.0.0.1:{free_port()}", "1.2", "1.2.1", "1.2.3")
