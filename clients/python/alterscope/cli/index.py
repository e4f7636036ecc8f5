"""One table and one page for all the results in an output folder, whichever run saved them."""

import html
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from alterscope.cli.inputs import ANALYSES
from alterscope.errors import AlterscopeError, Reason
from alterscope.files import write_atomically
from alterscope.results import read_record
from alterscope.text import as_csv, printable

Row = dict[str, Any]

TABLE = "results.csv"
PAGE = "index.html"
FIRST_COLUMNS = ("image", "analysis", "model")
LAST_COLUMNS = ("out_of_domain", "summary", "error", "folder", "model_hash")
FINDINGS = ("mask_share", "found", "cause", "ssim", "share_changed")  # of a record, where it has them
THUMBNAILS = ("overlay.png", "original.png")  # never a synthetic picture, which needs its label

HEAD = """<!doctype html>
<meta name="generator" content="Alterscope">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Alterscope: results</title>
<style>
  body { font: 15px/1.45 system-ui, sans-serif; max-width: 1100px; margin: 0 auto; padding: 24px; }
  table { border-collapse: collapse; width: 100%; }
  th, td { text-align: left; vertical-align: top; padding: 6px 14px 6px 0; border-top: 1px solid #d0d4da; }
  td:first-child { overflow-wrap: anywhere; min-width: 12em; max-width: 22em; }
  img { display: block; width: 96px; height: 96px; object-fit: contain; }
  .notice, .error { color: #8a3800; }
</style>
"""
# How each file starts when it is ours. The mark before the table tells a spreadsheet its encoding.
STARTS = {TABLE: "\ufeff" + ",".join(FIRST_COLUMNS), PAGE: HEAD[: HEAD.index("<meta charset")]}


def has_index(output: Path) -> bool:
    return all(_is_ours(output / name) for name in STARTS)


def check_index_is_free(output: Path) -> None:
    for path in (output / name for name in STARTS):
        if path.exists() and not _is_ours(path):
            raise AlterscopeError(
                Reason.ALREADY_EXISTS,
                f"{path} isn't as Alterscope wrote it; choose another -o or pass --force",
            )


def write_index(output: Path, failures: Sequence[Row]) -> None:
    folders = sorted(
        path.parent for path in output.rglob("record.json") if path.parent.suffix[1:] in ANALYSES
    )
    rows = [_row(output, folder, record) for folder in folders if (record := read_record(folder))]
    rows = [*failures, *rows]
    named = {name: None for row in rows for name in row if name not in FIRST_COLUMNS + LAST_COLUMNS}
    columns = [*FIRST_COLUMNS, *named, *LAST_COLUMNS]
    table = as_csv([columns, *([_cell(row.get(name)) for name in columns] for row in rows)])
    write_atomically(output / TABLE, table.encode("utf-8-sig"))
    write_atomically(output / PAGE, _page(output, rows, len(failures)).encode())


def _is_ours(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(STARTS[path.name].encode())


def _row(output: Path, folder: Path, record: Mapping[str, Any]) -> Row:
    """The prediction is that on the real image, not on a counterfactual."""
    prediction = record.get("original_prediction") or record.get("prediction") or record
    row = {"image": record.get("source"), "analysis": folder.suffix[1:], "model": record.get("model")}
    if prediction.get("probabilities"):
        row["label"] = prediction.get("label") or "; ".join(prediction.get("labels", ()))
        row |= {f"probability: {name}": value for name, value in prediction["probabilities"].items()}
    row |= {f"value: {name}": value for name, value in (prediction.get("values") or {}).items()}
    if target := record.get("parameters", {}).get("target"):
        row["target"] = target
    row |= {name: record[name] for name in FINDINGS + LAST_COLUMNS if name in record}
    return row | {"folder": folder.relative_to(output).as_posix()}


def _cell(value: object) -> object:
    return printable(value) if isinstance(value, str) else value


def _page(output: Path, rows: Sequence[Row], failed: int) -> str:
    return (
        f'{HEAD}<h1>Results</h1>\n<p class="notice">For research use only.</p>\n'
        f"<p>{len(rows) - failed} saved, and {failed} failed in the last run. "
        f'Also as <a href="{TABLE}">a table</a>.</p>\n'
        "<table>\n<tr><th>Image<th>Analysis<th>Model<th>Result<th>\n"
        f"{''.join(_line(output, row) for row in rows)}</table>\n"
    )


def _line(output: Path, row: Row) -> str:
    text = {name: html.escape(printable(str(value))) for name, value in row.items()}
    about = f"<td>{text['analysis']}<td>{text['model']}"
    if "error" in row:
        return f'<tr><td>{text["image"]}{about}<td class="error">Failed: {text["error"]}<td>\n'
    link = quote(row["folder"], errors="surrogateescape")
    shown = [name for name in THUMBNAILS if (output / row["folder"] / name).is_file()]
    picture = f'<img loading="lazy" alt="" src="{link}/{shown[0]}">' if shown else ""
    return (
        f'<tr><td><a href="{link}/report.html">{text["image"]}</a>{about}<td>{text["summary"]}<td>{picture}\n'
    )
