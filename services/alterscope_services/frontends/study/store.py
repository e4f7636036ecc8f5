"""A study's one SQLite file: its design, pictures, readers and answers."""

import contextlib
import hashlib
import json
import secrets
import sqlite3
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.frontends.study.design import STAGES, Design

FILE = "study.sqlite"
ADDRESS = "address.txt"  # where it was last served
FORMAT_VERSION = 2  # it only adds to the JSON of format 1, which is read as it is
METHOD_JOINER = " = "  # in a truth, between the methods that gave one and the same map
SCHEMA = f"""
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE study (design TEXT NOT NULL, model TEXT NOT NULL, model_hash TEXT NOT NULL);
CREATE TABLE items (id INTEGER PRIMARY KEY, item TEXT NOT NULL);
CREATE TABLE pictures (item INTEGER, number INTEGER, png BLOB NOT NULL, PRIMARY KEY (item, number));
CREATE TABLE readers (id INTEGER PRIMARY KEY, token TEXT NOT NULL UNIQUE);
CREATE TABLE answers (reader INTEGER, item INTEGER, question INTEGER, answer TEXT NOT NULL,
                      PRIMARY KEY (reader, item, question));
CREATE TABLE finished (reader INTEGER, item INTEGER, at TEXT DEFAULT CURRENT_TIMESTAMP,
                       PRIMARY KEY (reader, item));
"""


@dataclass(frozen=True)
class Item:
    """One page. Readers never see `truth` or `source`."""

    stage: str
    prompt: str
    questions: list[tuple[str, list[str]]]  # each with its choices; with none, it takes free text
    captions: list[str] = field(default_factory=list)
    large: int = 0  # how many of the pictures are large; the rest form a strip
    truth: str = ""  # real or synthetic, the counterfactual's target, the methods, or the planted side
    source: str = ""
    key: list[str] = field(default_factory=list)  # the words of a colour key, which is then the last picture
    columns: int = 0  # of the strip, if it has several rows

    @property
    def pictures(self) -> int:
        return len(self.captions) + 1 if self.key else len(self.captions)


class Answer(NamedTuple):
    reader: int
    item: int
    question: int
    answer: str


class Study:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE
        if not self._path.is_file():
            raise AlterscopeError(
                Reason.BAD_DATA, f"{folder} holds no study; `alterscope study create` makes one"
            )
        try:
            with self._open() as database:
                if database.execute("PRAGMA user_version").fetchone()[0] not in range(1, FORMAT_VERSION + 1):
                    raise sqlite3.DatabaseError(
                        f"it isn't in format 1 or {FORMAT_VERSION}; upgrade Alterscope"
                    )
                design, self.model, self.model_hash = database.execute("SELECT * FROM study").fetchone()
                self.items = {
                    i: Item(**json.loads(item)) for i, item in database.execute("SELECT * FROM items")
                }
                self.readers: dict[str, int] = dict(
                    database.execute("SELECT token, id FROM readers ORDER BY id")
                )
        except sqlite3.DatabaseError as error:
            raise AlterscopeError(Reason.BAD_DATA, f"{self._path} can't be read: {error}") from None
        self.design = Design.model_validate_json(design)

    def order(self, token: str) -> list[int]:
        """The reader's own order of the items: stage by stage, and shuffled within each."""

        def place(item: int) -> tuple[int, bytes]:
            return list(STAGES).index(self.items[item].stage), hashlib.sha256(
                f"{token} {item}".encode()
            ).digest()

        return sorted(self.items, key=place)

    def position(self, token: str) -> int:
        """How many items the reader has finished."""
        with self._open() as database:
            return database.execute(
                "SELECT count(*) FROM finished WHERE reader = ?", [self.readers[token]]
            ).fetchone()[0]

    def picture(self, item: int, number: int) -> bytes:
        with self._open() as database:
            return database.execute(
                "SELECT png FROM pictures WHERE item = ? AND number = ?", [item, number]
            ).fetchone()[0]

    def saved(self, token: str, item: int) -> dict[int, str]:
        with self._open() as database:
            query = "SELECT question, answer FROM answers WHERE reader = ? AND item = ?"
            return dict(database.execute(query, [self.readers[token], item]))

    def save(self, token: str, item: int, answers: Mapping[int, str], finish: bool) -> bool:
        """Whether these answers are now the stored ones: a finished item's never change."""
        key = self.readers[token], item
        with self._open() as database:
            database.execute("BEGIN IMMEDIATE")
            if not database.execute("SELECT 1 FROM finished WHERE reader = ? AND item = ?", key).fetchone():
                database.executemany(
                    "REPLACE INTO answers VALUES (?, ?, ?, ?)", [(*key, *a) for a in answers.items()]
                )
                if finish:
                    database.execute("INSERT INTO finished (reader, item) VALUES (?, ?)", key)
                return True
        return answers.items() <= self.saved(token, item).items()

    def answers(self) -> list[Answer]:
        """Those of finished items."""
        with self._open() as database:
            rows = database.execute(
                "SELECT answers.* FROM answers JOIN finished USING (reader, item) ORDER BY 1, 2, 3"
            )
            return [Answer(*row) for row in rows]

    @contextlib.contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        with contextlib.closing(sqlite3.connect(self._path, timeout=30)) as database, database:
            yield database


def check_vacant(folder: Path) -> None:
    if (folder / FILE).exists():
        raise AlterscopeError(
            Reason.ALREADY_EXISTS, f"{folder} holds a study, and maybe its answers; choose another"
        )


def create_study(
    folder: Path,
    design: Design,
    model: tuple[str, str],
    items: Sequence[tuple[Item, list[bytes]]],
    readers: int,
) -> Study:
    """`model` is a name and a hash, and each item comes with its pictures."""
    if not items:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, "the design has no stage, so there would be no page")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    partial = folder / f".{uuid.uuid4().hex}.partial"
    partial.touch(0o600)
    with contextlib.closing(sqlite3.connect(partial)) as database, database:
        database.executescript(SCHEMA)
        database.execute("INSERT INTO study VALUES (?, ?, ?)", (design.model_dump_json(), *model))
        for number, (item, pictures) in enumerate(items, 1):
            database.execute("INSERT INTO items VALUES (?, ?)", (number, json.dumps(asdict(item))))
            database.executemany(
                "INSERT INTO pictures VALUES (?, ?, ?)", [(number, *p) for p in enumerate(pictures)]
            )
        database.executemany(
            "INSERT INTO readers (token) VALUES (?)", [[secrets.token_urlsafe(18)] for _ in range(readers)]
        )
    check_vacant(folder)
    partial.rename(folder / FILE)
    return Study(folder)
