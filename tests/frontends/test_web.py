import socket

import pytest

from alterscope_services.core.settings import Settings
from alterscope_services.frontends.web import WebServer, checked_url
from support import fails, make_certificates


@pytest.mark.parametrize(
    "text", ["study.invalid", "http://study.invalid", "https://a.invalid:x", "https://a/?b"]
)
def test_a_public_address_must_be_whole_and_private(text):
    with fails("INVALID_ARGUMENT", "write it as https://host"):
        checked_url(text)


def test_a_viewer_behind_a_proxy_needs_a_login():
    with fails("INVALID_ARGUMENT", "needs ALTERSCOPE_CALLER_TOKENS"):
        WebServer("127.0.0.1", 0, Settings(), login=True, public_url="https://viewer.invalid")


def test_links_name_this_host_when_it_listens_on_every_address(tmp_path, monkeypatch):
    make_certificates(tmp_path)
    settings = Settings(tls_certificate=tmp_path / "tls.crt", tls_key=tmp_path / "tls.key")
    with socket.create_server(("127.0.0.1", 0)) as loopback:
        monkeypatch.setattr(socket, "create_server", lambda *_, **__: loopback)
        url = WebServer("0.0.0.0", 0, settings, login=False).url
    assert url.startswith(f"https://{socket.gethostname()}:")
