"""A study's report: a page, two tables, and both tables as a workbook."""

import io
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from openpyxl import Workbook
from PIL import Image

from alterscope.files import write_atomically
from alterscope.text import as_csv
from alterscope_services.frontends.study.app import TEMPLATES
from alterscope_services.frontends.study.blinding import Cue, strongest_cue
from alterscope_services.frontends.study.design import REAL, STAGES, SYNTHETIC
from alterscope_services.frontends.study.figures import FEWEST_UNITS, Figure, figures, tally
from alterscope_services.frontends.study.store import Answer, Study

type Table = list[list[object]]
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def write_report(study: Study, folder: Path) -> Path:
    answers, items = study.answers(), study.items
    found = list(figures(study.design, items, answers))
    tables = {"answers": _answers(study, answers), "figures": _figures(found)}
    for name, table in tables.items():
        # The byte order mark tells a spreadsheet the encoding.
        write_atomically(folder / f"{name}.csv", as_csv(table).encode("utf-8-sig"))
    write_atomically(folder / "results.xlsx", _workbook(tables))
    positions = [study.position(token) for token in study.readers]
    comments = [a for a in answers if not items[a.item].questions[a.question][1] and a.answer.strip()]
    page = TEMPLATES.get_template("report.html").render(
        study=study,
        stages=STAGES,
        started=len([position for position in positions if position]),
        finished=positions.count(len(items)),
        fewest=FEWEST_UNITS,
        cue=blindness(study),
        figures=found,
        tallies=tally(items, answers),
        comments=[(answer, items[answer.item]) for answer in comments],
    )
    write_atomically(folder / "report.html", page.encode())
    return folder / "report.html"


def blindness(study: Study) -> Cue | None:
    """The strongest simple cue in the very pictures that readers are asked to tell apart."""

    def pictures(truth: str) -> list[np.ndarray]:
        chosen = [i for i, item in study.items.items() if (item.stage, item.truth) == ("turing", truth)]
        return [np.asarray(Image.open(io.BytesIO(study.picture(i, 0)))) for i in chosen]

    return strongest_cue(pictures(REAL), pictures(SYNTHETIC)) if study.design.turing else None


def _answers(study: Study, answers: Sequence[Answer]) -> Table:
    table: Table = [["reader", "item", "stage", "source", "truth", "question", "answer"]]
    for reader, number, question, answer in answers:
        item = study.items[number]
        text, choices = item.questions[question]
        is_rating = choices and all(c.isdecimal() and str(int(c)) == c for c in choices)
        table.append(
            [reader, number, item.stage, item.source, item.truth, text, int(answer) if is_rating else answer]
        )
    return table


def _figures(found: Sequence[Figure]) -> Table:
    table: Table = [["stage", "figure", "value", "low", "high", "count"]]
    for stage, name, estimate in found:
        values = (estimate.value, estimate.low, estimate.high)
        table.append(
            [stage, name, *(round(x, 4) if math.isfinite(x) else None for x in values), estimate.count]
        )
    return table


def _workbook(tables: dict[str, Table]) -> bytes:
    """Unlike a CSV file it says which cells are text, so `3/5` is no date and `=1` no formula."""
    book = Workbook()
    book.remove(book.worksheets[0])
    for name, table in tables.items():
        sheet = book.create_sheet(name)
        sheet.freeze_panes = "A2"
        for row, values in enumerate(table, 1):
            for column, value in enumerate(values, 1):
                cell = sheet.cell(row, column)
                if isinstance(value, str):
                    cell.value = NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", value)
                    cell.data_type = "s"
                    cell.number_format = "@"  # it stays text when it is edited
                else:
                    cell.value = value
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()
