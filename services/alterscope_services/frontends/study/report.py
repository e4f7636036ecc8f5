"""A study's report, as a page and two tables."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from alterscope.files import write_atomically
from alterscope.text import as_csv
from alterscope_services.frontends.study.app import TEMPLATES
from alterscope_services.frontends.study.design import STAGES
from alterscope_services.frontends.study.figures import figures, tally
from alterscope_services.frontends.study.store import Study


def write_report(study: Study, folder: Path) -> Path:
    answers, items = study.answers(), study.items
    found = list(figures(study.design, items, answers))
    rows = [(a, items[a.item], *items[a.item].questions[a.question]) for a in answers]
    _write_table(
        folder / "answers.csv",
        ["reader", "item", "stage", "source", "truth", "question", "answer"],
        [
            [a.reader, a.item, item.stage, item.source, item.truth, question, a.answer]
            for a, item, question, _ in rows
        ],
    )
    _write_table(
        folder / "figures.csv",
        ["stage", "figure", "value", "low", "high", "count"],
        [
            [
                stage,
                name,
                *(round(x, 4) if math.isfinite(x) else "" for x in (e.value, e.low, e.high)),
                e.count,
            ]
            for stage, name, e in found
        ],
    )
    positions = [study.position(token) for token in study.readers]
    page = TEMPLATES.get_template("report.html").render(
        study=study,
        stages=STAGES,
        started=sum(position > 0 for position in positions),
        finished=positions.count(len(items)),
        figures=found,
        tallies=tally(items, answers),
        comments=[(a, item) for a, item, _, choices in rows if not choices and a.answer.strip()],
    )
    write_atomically(folder / "report.html", page.encode())
    return folder / "report.html"


def _write_table(path: Path, header: list[str], rows: Iterable[Sequence[object]]) -> None:
    # The byte order mark tells a spreadsheet the encoding.
    write_atomically(path, as_csv([header, *rows]).encode("utf-8-sig"))
