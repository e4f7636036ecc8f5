import base64
import io
import json
import re
import ssl
import urllib.error
import urllib.request
import zipfile

import numpy as np
import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect

import alterscope
from alterscope_services.core.imaging.change import difference
from alterscope_services.core.imaging.png import png
from samples import dicom_file, dicom_image, encode, texture
from support import daemon, eventually, free_port, make_certificates, run

expect.set_options(timeout=120_000)

DOTS, STRIPES = encode(texture("dots")), encode(texture("stripes"))


def visit(page, url, model="tiny", tab="attribution"):
    page.goto(f"{url}#model={model}&tab={tab}")
    expect(page.locator("#model")).to_have_value(model)


def upload(page, *files):
    """Each file is a name and its content."""
    kind = "application/octet-stream"
    page.set_input_files("#file", [{"name": n, "mimeType": kind, "buffer": content} for n, content in files])


def hold(page, pattern):
    """The requests that match wait in the list until the test lets them go on."""
    held = []
    page.route(re.compile(pattern), lambda route: held.append(route))
    return held


def first_of(page, held):
    return eventually(lambda: page.wait_for_timeout(1) or held)[0]


def download(page, button):
    with page.expect_download() as started:
        page.click(button)
    return started.value


def pixels(picture):
    content = base64.b64decode(picture.get_attribute("src").partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))


def test_exploring_a_counterfactual_makes_no_request(page, url):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(url)
    page.get_by_role("button", name="Synthetic benign").click()
    expect(page.locator("#summary")).to_contain_text("says adenocarcinoma")
    assert all(request.startswith((url, "data:")) for request in requests)
    left, right = page.locator("#comparison figure").all()
    expect(left.locator(".synthetic")).to_be_visible()  # the sample itself is drawn
    expect(page.locator("#curve")).to_contain_text("turns at")
    expect(page.locator("#alternatives")).to_be_in_viewport(ratio=1)
    expect(page.locator("#position")).to_be_in_viewport(ratio=1)
    expect(page.locator("#causes strong")).to_contain_text("Structure: ")

    requests.clear()
    original, end = pixels(left.locator("img")), pixels(right.locator("img"))
    page.locator("#position").fill("10")
    expect(right).to_contain_text("50% of the way")
    assert not np.array_equal(pixels(right.locator("img")), end)
    page.locator("#summary").click()
    page.keyboard.press("ArrowRight")
    expect(right).to_contain_text("55% of the way")
    page.keyboard.press("+")
    (first, second) = (pane.locator(".sheet").get_attribute("style") for pane in (left, right))
    assert first == second and "scale(1.4)" in first
    page.keyboard.press("c")
    for name in ("55% of the way", "Alternative 1"):
        if name != "55% of the way":
            page.get_by_role("button", name=name).click()
        expect(right).to_contain_text(name)
        assert np.array_equal(pixels(left.locator("img")), difference(original, pixels(right.locator("img"))))
    page.keyboard.press("b")
    expect(left).to_be_hidden()
    expect(right).to_contain_text("Original")
    expect(right).to_contain_text(re.compile("Alternative 1.*: adenocarcinoma"))
    assert [request for request in requests if not request.startswith("data:")] == []
    assert "Trajectory" in download(page, "#report").path().read_text()


def test_three_classes_and_no_generator(page, url):
    visit(page, url, "three", "counterfactual")
    upload(page, ("a.png", STRIPES))
    expect(page.locator("#target option")).to_have_text(["dots", "spots"])
    expect(page.locator("#curve")).to_contain_text("probability of dots")
    expect(page.locator("#causes > *").last).to_contain_text("no generator")
    page.get_by_role("button", name="Colour alone").click()
    expect(page.locator("#comparison figure").last).to_contain_text("SYNTHETICColour alone")
    with page.expect_request(re.compile("target=spots")):
        page.select_option("#target", "spots")
    expect(page.get_by_text("probability of dots")).to_be_hidden()


@pytest.mark.parametrize(("outcome", "words"), [("not_found", "closest try"), ("placebo_turns", "own label")])
def test_a_search_that_finds_nothing_shows_no_counterfactual(page, url, outcome, words):
    def spoil(route):
        result = json.loads(route.fetch().text().splitlines()[-1])["result"]
        route.fulfill(json={"result": result | {"outcome": outcome, "turningPoint": None}})

    page.route("**/api/counterfactual*", spoil)
    visit(page, url, "three", "counterfactual")
    upload(page, ("a.png", STRIPES))
    expect(page.locator("#comparison figure").last).to_contain_text(
        re.compile(f"No counterfactual;.*{words}")
    )
    expect(page.locator("#curve")).to_contain_text("no counterfactual")
    expect(page.locator("#curve")).not_to_contain_text("turns at")


def test_a_multilabel_model_shows_each_finding_on_its_own(page, url):
    visit(page, url, "findings", "counterfactual")
    upload(page, ("a.png", STRIPES))
    expect(page.locator("#probabilities strong")).to_have_text("stripes")
    expect(page.locator("#independent")).to_be_visible()
    expect(page.locator("#turn")).to_have_text("Remove")
    page.select_option("#target", "dots")
    expect(page.locator("#turn")).to_have_text("Add")
    expect(page.locator("#curve")).to_contain_text("probability of dots")


def test_a_regression_shows_values_and_asks_where_to_move_one(page, url):
    visit(page, url, "values", "counterfactual")
    upload(page, ("a.png", STRIPES))
    expect(page.locator("#empty")).to_contain_text("Type the value")
    expect(page.locator("#probabilities")).to_have_text(re.compile(r"^age-?[\d.]+size-?[\d.]+$"))
    page.fill("#value", "0")
    page.keyboard.press("Enter")
    expect(page.locator("#comparison figure").first).to_contain_text("Original: age")
    expect(page.locator("#curve")).not_to_contain_text("probability")
    page.get_by_role("tab", name="Where it looked").click()
    expect(page.locator("#maps")).to_contain_text("SCIM for age")


def test_an_audit_is_shown_from_its_folder_or_made_of_the_open_images(page, url, services, library):
    images = [encode(texture(kind, seed)) for kind in ("dots", "stripes") for seed in range(4)]
    with alterscope.connect(services.address) as client:
        saved = client.audit(images[:4], "tiny", quick=True)
    saved.save(library / "ward")
    visit(page, url, tab="audit")
    frame = page.frame_locator("#audit-page").locator("body")
    expect(frame).to_contain_text(saved.findings[0].text)
    upload(page, *((f"{number}.png", image) for number, image in enumerate(images)))
    page.get_by_role("button", name="Audit the 8 open images").click()
    expect(frame).to_contain_text("8 images")
    page.select_option("#model", "three")
    expect(page.locator("#audit-page")).to_be_hidden()


def test_a_dicom_files_frames_maps_and_download(page, url):
    visit(page, url)
    name = "<img src=x onerror=alert(1)>.dcm"
    upload(page, (name, dicom_file(dicom_image(np.stack([texture("dots"), texture("stripes")])))))
    expect(page.locator("#summary")).to_contain_text("says dots")
    page.get_by_role("button", name="Next frame").click()
    expect(page.locator("#summary")).to_contain_text("says stripes")
    expect(page.locator("#name")).to_have_text(f"{name}, frame 1")
    expect(page.locator("#panels figure")).to_have_count(5)
    expect(page.locator("#maps .synthetic").first).to_be_hidden()
    assert "segmentation-1.dcm" in zipfile.ZipFile(download(page, "#dicom").path()).namelist()
    for key, title in enumerate(page.locator("#methods button").all_inner_texts()[1:7], 2):
        page.keyboard.press(str(key))
        expect(page.locator("#summary")).to_contain_text(f". {title} finds")
    page.locator("#opacity").fill("0.25")
    expect(page.locator("#maps img + img")).to_have_css("opacity", "0.25")


def test_the_selector_and_the_map_agree_during_a_call_and_after_it_is_cancelled(page, url):
    visit(page, url)
    upload(page, ("a.png", DOTS))
    expect(page.locator("#maps")).to_contain_text("SCIM for dots")
    hold(page, "api/explain")
    page.select_option("#evidence", "stripes")
    expect(page.locator("#maps img + img")).to_be_hidden()
    expect(page.locator("#report")).to_be_hidden()
    page.click("#cancel")
    expect(page.locator("#evidence")).to_have_value("dots")
    expect(page.locator("#maps")).to_contain_text("SCIM for dots")
    expect(page.locator("#maps img + img")).to_be_visible()


def test_a_sample_that_arrives_late_replaces_nothing(page, url):
    visit(page, url, "colon")
    held = hold(page, "samples/drawn")
    page.get_by_role("button", name="Synthetic benign").click()
    page.select_option("#model", "tiny")
    upload(page, ("mine.png", STRIPES))
    with page.expect_response(re.compile("samples/drawn")):
        first_of(page, held).fulfill(body=DOTS)
    expect(page.locator("#summary")).to_contain_text("says stripes")
    expect(page.locator("#name")).to_have_text("mine.png")


@pytest.mark.parametrize("download_first", [True, False])
def test_a_dicom_download_and_a_call_both_finish(page, url, download_first):
    visit(page, url)
    upload(page, ("a.dcm", dicom_file(dicom_image(texture("dots")))))
    expect(page.locator("#maps")).to_contain_text("SCIM for dots")
    held = hold(page, "api/explain")
    steps = [lambda: page.click("#dicom"), lambda: page.select_option("#evidence", "stripes")]
    with page.expect_download() as archive:
        for step in steps if download_first else reversed(steps):
            step()
        eventually(lambda: page.wait_for_timeout(1) or len(held) == 2)
        for route in held:
            route.continue_()
    assert archive.value.suggested_filename.endswith(f"{'dots' if download_first else 'stripes'}-dicom.zip")
    assert zipfile.ZipFile(archive.value.path()).namelist()
    expect(page.locator("#maps")).to_contain_text("SCIM for stripes")


def test_dropped_files_become_a_list_and_each_report_says_whose_it_is(page, url):
    visit(page, url)
    first, second = (
        dicom_file(dicom_image(texture(kind), ImageLaterality="L", StudyDate="20240131"))
        for kind in ("dots", "stripes")
    )
    upload(page, ("IM1", first), ("IM1", second), ("drawn.png", png(texture("dots"), synthetic=True)))
    reports = []
    for kind in ("dots", "stripes", "dots"):
        expect(page.locator("#summary")).to_contain_text(f"says {kind}")
        title, report = page.inner_text("#name"), download(page, "#report")
        assert title in report.path().read_text()
        reports.append((title, report.suggested_filename, ">SYNTHETIC<" in report.path().read_text()))
        page.keyboard.press("n")
    titles, names, marks = zip(*reports, strict=True)
    assert titles[0] == "IM1, left side, 2024-01-31" and names[0].startswith("IM1-left-side-2024-01-31")
    assert len(set(names)) == 3 and marks == (False, False, True)
    expect(page.locator("#images button")).to_contain_text(["IM1dots", "IM1stripes", "drawn.pngdots"])


def test_errors_are_plain_and_a_refusal_can_be_overridden(page, url):
    visit(page, url)
    upload(page, ("notes.txt", b"words"))
    expect(page.get_by_role("alert")).to_contain_text("notes.txt: the file is not a PNG")
    upload(page, ("cut.png", DOTS[:200]))
    expect(page.get_by_role("alert")).to_contain_text("cut.png: ")
    expect(page.get_by_role("alert")).not_to_contain_text(re.compile("Error|Exception"))
    upload(page, ("blank.png", encode(texture("dots") * 0)))
    expect(page.get_by_role("alert")).to_contain_text("gets no prediction")
    expect(page.locator("#probabilities")).to_be_empty()
    page.get_by_role("button", name="Go on anyway").click()
    expect(page.locator("#summary")).to_contain_text("outside the model's domain")


def test_a_region_drawn_by_hand_is_what_the_model_sees(page, url):
    visit(page, url)
    wide = np.zeros((128, 256, 3), np.uint8)
    wide[64:, 192:] = texture("stripes")
    upload(page, ("wide.png", encode(wide)))
    page.click("#draw-region")
    box = page.locator("#region-picture").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.75, box["y"] + box["height"] * 0.5)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"], box["y"] + box["height"] * 0.8)
    page.mouse.up()
    page.click("#use-region")
    expect(page.locator("#summary")).to_contain_text("says stripes")
    assert np.array_equal(pixels(page.locator("#panels img").first), texture("stripes"))
    expect(page.locator("#thumbnail .region")).to_be_visible()


def test_the_card_is_one_click_away_and_the_model_survives_a_reload(page, url):
    page.goto(url)
    page.select_option("#model", "glaucoma")
    page.reload()
    page.get_by_role("button", name="Card").click()
    expect(page.locator("#model")).to_have_value("glaucoma")
    expect(page.frame_locator("#card-page").get_by_role("heading", name="Model card")).to_be_visible()


def test_the_atlas_cancels_zooms_and_follows_the_model(page, url, services):
    visit(page, url, "colon")
    upload(page, ("notes.txt", b"words"))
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
        expect(page.locator("#pointed")).to_contain_text(f"SYNTHETICDrawn as {label}. The model says {label}")
    width = page.locator("#dots").bounding_box()["width"]
    page.keyboard.press("+")
    assert page.locator("#dots").bounding_box()["width"] == pytest.approx(1.4 * width)
    expect(page.locator("#dots .here")).to_be_in_viewport()

    page.select_option("#model", "tiny")
    expect(page.locator("#empty")).to_have_text("tiny has no generator, so it has no atlas.")
    page.select_option("#model", "glaucoma")
    expect(page.locator("#legend")).to_contain_text("called glaucoma")
    expect(page.locator("#error")).to_be_hidden()


def test_a_slide_is_scanned_and_a_click_explains_the_tile_under_it(page, url):
    visit(page, url, tab="slides")
    expect(page.locator("#scan")).to_be_disabled()
    page.fill("#model-microns", "1")
    page.click("#scan")
    expect(page.locator("#layer-key")).to_contain_text("stripes, 0.0041 mm²")
    layer = page.get_by_alt_text("The scan")
    colours = pixels(layer)
    assert colours.shape == (5, 9, 3) and (colours[2, 5] != colours[2, 4]).any()

    def click_cell(row, column):
        box = layer.bounding_box()
        page.mouse.click(
            box["x"] + box["width"] * (column + 0.25) / 9, box["y"] + box["height"] * (row + 0.25) / 5
        )

    expect(layer).to_be_visible()
    click_cell(2, 5)
    expect(page.locator("#tile-summary")).to_contain_text("says stripes")
    expect(page.locator("#name")).to_have_text("slide.tif at x 320, y 128")
    click_cell(4, 8)
    expect(page.locator("#name")).to_have_text("slide.tif at x 480, y 224")
    expect(page.locator("#holes")).to_be_hidden()


def test_a_saved_scan_is_shown_for_its_own_model_only(page, url, services, library):
    options = ["--model", "findings", "--model-mpp", 1, "--top", 0, "--server", services.address]
    run("scan", library / "slide.tif", "-o", library / "saved", *options)
    visit(page, url, "findings", "slides")
    expect(page.locator("#layer option")).to_have_text(["Probability of stripes", "Probability of dots"])
    heat = pixels(page.get_by_alt_text("The scan")).sum(2)
    assert np.unravel_index(heat.argmax(), heat.shape) == (2, 5)
    page.select_option("#model", "three")
    expect(page.locator("#scan")).to_be_visible()
    expect(page.get_by_alt_text("The scan")).to_be_hidden()
    assert page.request.get(f"{url}api/slides/1/9/0-0.jpg").status == 400
    assert page.request.get(f"{url}api/slides/0/9/7-0.jpg").status == 400


def test_its_own_services_are_started_again_when_they_die(page, tiny):
    with daemon("view", "--port", 0, "--model", tiny) as viewer:
        visit(page, viewer.find(r"Open (\S+)"))
        (child,) = psutil.Process(viewer.process.pid).children()
        child.kill()
        upload(page, ("a.png", DOTS))
        expect(page.locator("#probabilities strong")).to_have_text("dots")
        assert len(psutil.Process(viewer.process.pid).children()) == 1


def test_a_server_that_is_down_is_reported_in_plain_words(page):
    with daemon("view", "--port", 0, "--server", f"127.0.0.1:{free_port()}") as viewer:
        page.goto(viewer.find(r"Open (\S+)"))
        expect(page.locator("#message")).to_have_text("The services that run the model can't be reached.")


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
        page = viewer.find(r"Open (\S+)").replace("127.0.0.1", "localhost")
        context = ssl.create_default_context(cafile=tmp_path / "ca.crt")
        logins = [
            f"Basic {base64.b64encode(text.encode()).decode()}"
            for text in ("", f"other:{token}", f"ward-3:{token}")
        ]
        assert [status(page, context, Authorization=login) for login in logins] == [401, 401, 200]


def test_a_first_try_is_shown_as_such_until_the_result_replaces_it(page, url):
    page.goto(url)
    page.get_by_role("button", name="Synthetic benign").click()
    page.wait_for_function("() => document.querySelector('#preview:not([hidden]) img')?.naturalWidth == 224")
    expect(page.locator("#preview")).to_contain_text("hasn't been checked")
    expect(page.locator("#summary")).to_contain_text("says adenocarcinoma")
    expect(page.locator("#preview")).to_be_hidden()
