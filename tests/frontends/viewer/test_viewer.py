import base64
import ssl
import urllib.error
import urllib.request
import zipfile

import numpy as np
import pytest
from playwright.sync_api import expect

from samples import dicom_file, dicom_image, encode, texture
from support import daemon, eventually, make_certificates, serve

expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def services(tiny):
    with serve("--model", tiny) as server:
        yield server


@pytest.fixture(scope="module")
def url(services):
    with daemon("view", "--port", 0, "--server", services.address) as viewer:
        yield viewer.find(r"Open (\S+)")


def upload(page, name, content):
    page.set_input_files("#file", {"name": name, "mimeType": "application/octet-stream", "buffer": content})


def test_exploring_a_counterfactual_makes_no_request(page, url):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url)
    page.get_by_role("button", name="Synthetic benign").click()
    expect(page.locator("#summary")).to_contain_text("redrawn it says adenocarcinoma")
    assert all(request.startswith(url) for request in requests)
    left, right = page.locator("#comparison figure").all()
    expect(left.locator(".synthetic")).to_be_visible()  # the sample itself is drawn
    expect(page.locator("#curve")).to_contain_text("turns at")

    requests.clear()
    end = right.locator("img").get_attribute("src")
    page.locator("#position").fill("10")
    expect(right).to_contain_text("50% of the way")
    assert right.locator("img").get_attribute("src") != end
    page.locator("#summary").click()
    page.keyboard.press("ArrowRight")
    expect(right).to_contain_text("55% of the way")
    page.keyboard.press("+")
    (first, second) = (pane.locator(".sheet").get_attribute("style") for pane in (left, right))
    assert first == second and "scale(1.4)" in first
    page.keyboard.press("c")
    expect(left).to_contain_text("Change in the counterfactual")
    page.get_by_role("button", name="Alternative 1").click()
    expect(right).to_contain_text("Alternative: adenocarcinoma")
    page.keyboard.press("b")
    expect(left).to_be_hidden()
    expect(right).to_contain_text("Original")
    expect(right).to_contain_text("Alternative")
    assert [request for request in requests if not request.startswith("data:")] == []
    with page.expect_download() as report:
        page.click("#report")
    assert "Trajectory" in report.value.path().read_text()


def test_a_dicom_files_frame_maps_and_download(page, url):
    page.goto(url)
    page.select_option("#model", "tiny")
    name = "<img src=x onerror=alert(1)>.dcm"
    upload(page, name, dicom_file(dicom_image(np.stack([texture("dots"), texture("stripes")]))))
    expect(page.locator("#message")).to_contain_text("2 frames")
    page.fill("#frame", "1")
    page.click("#again")
    expect(page.locator("#summary")).to_contain_text("says stripes")
    expect(page.locator("#name")).to_have_text(name)
    expect(page.locator("#panels figure")).to_have_count(5)
    expect(page.locator("#maps .synthetic").first).to_be_hidden()
    with page.expect_download() as archive:
        page.click("#dicom")
    assert "segmentation-1.dcm" in zipfile.ZipFile(archive.value.path()).namelist()
    for key, title in enumerate(page.locator("#methods button").all_inner_texts()[1:7], 2):
        page.keyboard.press(str(key))
        expect(page.locator("#summary")).to_contain_text(f". {title} finds")
    page.locator("#opacity").fill("0.25")
    expect(page.locator("#maps img + img")).to_have_css("opacity", "0.25")


def test_errors_are_plain_and_a_refusal_can_be_overridden(page, url):
    page.goto(url)
    page.select_option("#model", "tiny")
    upload(page, "notes.txt", b"words")
    expect(page.get_by_role("alert")).to_contain_text("The file is not a PNG")
    upload(page, "blank.png", encode(texture("dots") * 0))
    expect(page.get_by_role("alert")).to_contain_text("gets no prediction")
    expect(page.locator("#case")).to_be_hidden()
    page.get_by_role("button", name="Go on anyway").click()
    expect(page.locator("#summary")).to_contain_text("outside the model's domain")


def test_cancel_stops_the_servers_work_and_a_dot_shows_its_picture(page, url, services):
    page.goto(url)
    page.get_by_role("tab", name="Atlas").click()
    expect(page.locator("#stage")).to_have_text("Drawing latents")
    page.keyboard.press("Escape")
    expect(page.locator("#message")).to_have_text("Cancelled.")
    eventually(lambda: services.metric("alterscope_requests_total", method="MapAtlas", code="CANCELLED") == 1)

    page.route("**/api/atlas*", lambda route: route.continue_(url=f"{route.request.url}&samples=20"))
    page.click("#again")
    expect(page.locator("#dots text")).to_have_count(20)
    for index, label in enumerate(["benign", "adenocarcinoma"]):
        page.locator("#dots text").nth(index).hover(force=True)
        expect(page.locator("#pointed")).to_contain_text(f"SYNTHETICThe model says {label}")


def status(url, context=None, **headers):
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    try:
        return opener.open(urllib.request.Request(url, headers=headers)).status
    except urllib.error.HTTPError as error:
        return error.code


def test_other_sites_are_kept_out(url):
    assert [
        status(url, **h) for h in ({}, {"Host": "other.invalid"}, {"Origin": "http://other.invalid"})
    ] == [200, 403, 403]


def test_a_login_over_tls(services, tmp_path):
    files, token = make_certificates(tmp_path), "a-long-enough-token-for-a-test"
    (tmp_path / "tokens").write_text(f"ward-3 {token}")
    environment = files | {"ALTERSCOPE_TLS_AUTHORITY": "", "ALTERSCOPE_CALLER_TOKENS": tmp_path / "tokens"}
    with daemon("view", "--port", 0, "--server", services.address, **environment) as viewer:
        models = viewer.find(r"Open (\S+)").replace("127.0.0.1", "localhost") + "api/models"
        context = ssl.create_default_context(cafile=tmp_path / "ca.crt")
        logins = [
            f"Basic {base64.b64encode(text.encode()).decode()}"
            for text in ("", f"other:{token}", f"ward-3:{token}")
        ]
        assert [status(models, context, Authorization=login) for login in logins] == [401, 401, 200]
