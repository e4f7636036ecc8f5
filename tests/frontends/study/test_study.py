import csv
import dataclasses
import re
import shutil
import sqlite3
from pathlib import Path

import openpyxl
import pytest
from playwright.sync_api import expect

from alterscope.cli.batch import find_model
from alterscope_services.frontends.study.design import DEFAULT, read_design
from alterscope_services.frontends.study.report import write_report
from alterscope_services.frontends.study.store import Study
from support import daemon, fails, free_port, run

expect.set_options(timeout=120_000)

RELEASED = Path(__file__).with_name("format-1")  # written by 0.1.0, with noise for pictures
FORMULA = '=HYPERLINK("x") <script>alert(1)</script>'


@pytest.fixture(scope="module")
def built(client, tmp_path_factory):
    """Drawn tiles stand in for the real ones."""
    folder = tmp_path_factory.mktemp("study")
    (folder / "images").mkdir()
    (folder / "images/broken.png").write_text("text")
    for seed in range(14):
        label = ["benign", "adenocarcinoma"][seed % 2]
        (folder / f"images/=<b>{seed}.png").write_bytes(client.generate("colon", label=label, seed=seed).png)
    design = (
        DEFAULT.read_text()
        .replace("count = 2\n", "count = 1\n")
        .replace("= 20", "= 8")
        .replace("= 10", "= 2")
        .replace("# { text", "{ text")
    )
    (folder / "small.toml").write_text(
        re.sub(r"methods = .*", 'methods = ["scim", "cam", "gradcam"]', design)
    )
    command = [
        "study",
        "create",
        "colon",
        folder / "images",
        "-o",
        folder / "study",
        "--server",
        client.address,
    ]
    assert "too few usable images" in run(*command, status=1).stderr
    assert "Wrote 15 items" in run(*command, "--config", folder / "small.toml", "--readers", 3).stdout
    assert "holds a study" in run(*command, status=1).stderr
    return folder / "study"


@pytest.fixture
def folder(built, tmp_path):
    return shutil.copytree(built, tmp_path / "study")


def test_nothing_tells_real_from_synthetic_and_each_reader_has_an_order(page, folder):
    study, pages, pictures = Study(folder), set(), set()
    assert len({tuple(study.order(token)) for token in study.readers}) == 3
    with daemon("study", "serve", folder, "--port", 0) as server:
        link = server.find(r"done: (\S+)")
        assert page.request.get(f"{link}/1/0.png").status == page.request.get(f"{link}x").status == 404
        for position in range(8):
            pages.add(
                re.sub(
                    rf'(?<=[/">]){position}(?=[/" ])',
                    "N",
                    page.request.get(link).text().replace(link[-24:], ""),
                )
            )
            picture = page.request.get(f"{link}/{position}/0.png")
            pictures.add((len(picture.body()), picture.body()[:48], tuple(sorted(picture.headers))))
            page.request.post(f"{link}/{position}", form={"q0": "real", "next": ""})
    assert len(pictures) == 1
    assert len({re.sub(r"/[0N]\.png", "", text) for text in pages}) == 1


def test_a_reader_goes_on_after_a_killed_server_and_their_text_stays_text(page, folder):
    port = free_port()
    with daemon("study", "serve", folder, "--port", port) as server:
        page.goto(server.find(r"done: (\S+)"))
        expect(page.get_by_role("dialog")).to_contain_text("It does not test you")
        page.click("#start")
        page.get_by_label("real", exact=True).check()
        page.get_by_role("button", name="Next").click()
        page.get_by_label("can't tell").check()
        expect(page.locator("#status")).to_have_text("Saved.")
    with daemon("study", "serve", folder, "--port", port):
        page.reload()
        expect(page.get_by_label("can't tell")).to_be_checked()
        page.request.post(f"{page.url}/0", form={"q0": "synthetic", "next": ""})  # an old tab changes nothing
        for position in range(1, 15):
            expect(page.locator("header")).to_contain_text(f"{position} of 15 done")
            expect(page.get_by_role("button", name="Next")).to_be_enabled()
            stage = page.locator("h1").inner_text()
            assert page.get_by_alt_text("Colour key").is_visible() == (stage == "Attribution")
            if stage == "Usefulness":
                expect(page.locator("figure")).to_have_count(4)
                expect(page.locator("fieldset fieldset").nth(2)).to_have_text("Would you use them? yes no")
            assert page.evaluate("[...document.images].every((image) => image.naturalWidth)")
            for choice in page.locator("label:first-of-type input").all():
                choice.check()
            for comment in page.locator("textarea").all():
                comment.fill(FORMULA)
            page.get_by_role("button", name="Next").click()
        expect(page.locator("h1")).to_have_text("Thank you")

    run("study", "report", folder)
    answers, found = (
        list(csv.DictReader((folder / f"{name}.csv").read_text("utf-8-sig").splitlines()))
        for name in ("answers", "figures")
    )
    assert not any(cell.startswith("=") for row in answers for cell in row.values())
    assert f"'{FORMULA}" in [row["answer"] for row in answers]
    values = {row["figure"]: row["value"] for row in found}
    assert [values[name] for name in ("accuracy", "fool rate", "sensitivity", "specificity")] == [
        "0.5",
        "1.0",
        "1.0",
        "0.0",
    ]
    page.goto((folder / "report.html").as_uri())
    expect(page.locator("blockquote").first).to_contain_text(FORMULA)
    assert page.locator("script, b").count() == 0
    expect(page.locator("body")).to_contain_text(
        re.compile(r"positive class is adenocarcinoma.*S is\s+50%", re.S)
    )
    assert {row["truth"] for row in answers if row["stage"] == "attribution"} == {"scim", "cam = gradcam"}
    for name in ("study.sqlite", "answers.csv", "results.xlsx", "report.html"):
        assert (folder / name).stat().st_mode & 0o777 == 0o600


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The release's study, served. Its third reader is halfway, and seven more are added."""
    folder = shutil.copytree(RELEASED, tmp_path_factory.mktemp("site") / "study")
    with sqlite3.connect(folder / "study.sqlite") as database:
        database.executemany("INSERT INTO readers (token) VALUES (?)", "abcdefg")
    with daemon("study", "serve", folder, "--port", 0) as server:
        yield Study(folder), server.find(r"done: (\S+/r/)")


def begin(page, link):
    page.goto(link)
    page.click("#start")


def first_answers(study, token):
    return study.saved(token, study.order(token)[0])


def test_a_change_to_a_page_that_was_finished_elsewhere_is_not_called_saved(page, site):
    study, url = site
    begin(page, f"{url}a")
    expect(page.get_by_label("synthetic")).to_be_enabled()
    page.request.post(f"{url}a/0", form={"q0": "real", "next": ""})
    page.get_by_label("synthetic").click()
    expect(page.locator("#notice")).to_contain_text("your change to it was not saved")
    expect(page.locator("header")).to_contain_text("1 of 8 done")
    assert first_answers(study, "a") == {0: "real"}


def test_choices_outlast_an_outage_with_back_and_next(page, site):
    study, url = site
    page.set_viewport_size({"width": 800, "height": 400})
    begin(page, f"{url}b")
    page.route("**/b/0", lambda route: route.abort())
    page.get_by_label("synthetic").check()
    expect(page.locator("#status")).to_contain_text("Not saved yet")
    expect(page.locator("#status")).to_be_in_viewport(ratio=1)
    page.go_back()
    page.go_forward()
    expect(page.get_by_label("synthetic")).to_be_checked()
    page.get_by_role("button", name="Next").click()
    expect(page.locator("#status")).to_contain_text("Not saved yet")
    assert first_answers(study, "b") == {}
    page.unroute("**/b/0")
    expect(page.locator("header")).to_contain_text("1 of 8 done")
    expect(page.locator("#notice")).to_be_hidden()
    assert first_answers(study, "b") == {0: "synthetic"}


def test_a_page_whose_picture_is_missing_cant_be_answered(page, site):
    page.route("**/*.png*", lambda route: route.abort())
    begin(page, f"{site[1]}c")
    expect(page.locator("#unloaded")).to_be_visible()
    expect(page.get_by_label("synthetic")).to_be_disabled()
    expect(page.get_by_role("button", name="Next")).to_be_disabled()
    page.unroute("**/*.png*")
    expect(page.get_by_role("button", name="Next")).to_be_enabled()
    assert page.evaluate("document.images[0].naturalWidth") == 16


def test_behind_a_proxy_under_a_path(page, tmp_path):
    folder, port = shutil.copytree(RELEASED, tmp_path / "study"), free_port()
    public = "https://study.invalid/ward"

    def proxy(route):
        assert route.request.url.startswith(f"{public}/")
        inner = route.request.url.replace(public, f"http://127.0.0.1:{port}")
        headers = route.request.headers | {"host": "study.invalid", "origin": "https://study.invalid"}
        route.fulfill(response=route.fetch(url=inner, headers=headers))

    page.route("**/*", proxy)  # so the browser itself asks nobody
    with daemon("study", "serve", folder, "--port", port, "--public-url", "https://Study.invalid:443/ward/"):
        lines = run("study", "links", folder).stdout.splitlines()
        progress, link = lines[2].split(": ")
        assert progress == "Reader 3, 2 of 8 done" and link.startswith(f"{public}/r/")
        page.goto(link)
        page.get_by_role("button", name="Next").click()  # its choices were saved by the release
        expect(page.locator("header")).to_contain_text("3 of 8 done")
        expect(page.get_by_role("button", name="Next")).to_be_enabled()


def test_a_format_1_study_gives_every_answer_and_figure_and_comments_stay_text(tmp_path):
    folder = shutil.copytree(RELEASED, tmp_path / "study")
    write_report(Study(folder), folder)
    assert (folder / "answers.csv").read_bytes() == (RELEASED / "answers.csv").read_bytes()
    old, new = (
        {tuple(row[:3]) for row in csv.reader((place / "figures.csv").read_text().splitlines())}
        for place in (RELEASED, folder)
    )
    assert old == new

    comments = ["3/5", "0012", "=1+1", "#N/A", "ü\x07"]
    with sqlite3.connect(folder / "study.sqlite") as database:
        for comment in comments:
            typed = "(SELECT min(rowid) FROM answers WHERE answer = 'fine, 3/5')"
            database.execute(f"UPDATE answers SET answer = ? WHERE rowid = {typed}", [comment])
    write_report(Study(folder), folder)
    rows = openpyxl.load_workbook(folder / "results.xlsx")["answers"].rows
    cells = {(row[6].value, row[6].data_type) for row in rows if row[5].value == "Comment"}
    assert cells == {(text, "s") for text in [*comments[:4], "ü\ufffd", "fine, 3/5"]}


def test_the_questions_fit_the_model_or_it_is_refused(client, tmp_path):
    glaucoma, tiny = find_model(client, "glaucoma"), find_model(client, "tiny")
    design = read_design(None, dataclasses.replace(glaucoma, classes=["glaucoma", "normal"]))
    assert design.features.positive == "glaucoma"
    assert not re.search("gland|histolog|colorectal", design.model_dump_json())
    with fails("INVALID_ARGUMENT", "no questions are ready for the classes dots, stripes"):
        read_design(None, tiny)
    with fails("UNSUPPORTED_BY_MODEL", "no generator; leave these out of the --config: turing"):
        read_design(DEFAULT, tiny)
    (tmp_path / "one.toml").write_text(
        'title = "T"\n[usefulness]\nquestions = [{text = "?", choices = [1, 1]}]'
    )
    with fails("INVALID_ARGUMENT", "two or more choices, each once"):
        read_design(tmp_path / "one.toml", glaucoma)


def test_a_study_of_a_later_format_is_refused(folder):
    sqlite3.connect(folder / "study.sqlite").execute("PRAGMA user_version = 3").connection.close()
    with fails("BAD_DATA", "isn't in format 1 or 2"):
        Study(folder)
