"""What a caller passes as a cohort, as the messages of an audit. Each file is read only as it is sent."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from alterscope.errors import AlterscopeError, Reason
from alterscope.files import find_images
from alterscope.images import Source, read_image
from alterscope.results import read_record
from alterscope.tables import named_file, read_table
from alterscope.text import printable
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.wire import MAX_COHORT

LABELS = "labels.csv"  # in a folder, it gives further columns for the folder's images


class Member(NamedTuple):
    image: Source
    name: str
    label: str = ""
    group: str = ""

    def message(self) -> pb.CohortImage:
        message = pb.CohortImage(
            name=printable(self.name), label=printable(self.label), group=printable(self.group)
        )
        try:
            message.image = read_image(self.image)
        except AlterscopeError as error:
            message.problem = printable(error.message)
        return message


type Cohort = str | os.PathLike[str] | Iterable[Source | Member]


def list_cohort(data: Cohort, by: str | None, classes: list[str]) -> list[Member]:
    """`by` is the column that holds the groups. In a folder, a subfolder named as a class gives the label."""
    if not isinstance(data, str | os.PathLike):
        if by:
            raise AlterscopeError(Reason.INVALID_ARGUMENT, f"by is {by!r}, and only a table has columns")
        members = [_listed(image, number) for number, image in enumerate(data)]
    elif Path(data).is_dir():
        members = _folder(Path(data), by, classes)
    elif Path(data).is_file():
        members = list(_table(Path(data), by).values())
    else:
        raise AlterscopeError(Reason.BAD_DATA, f"there is no folder or table {data}")
    if not 0 < len(members) <= MAX_COHORT:
        reason = Reason.LIMIT_EXCEEDED if members else Reason.BAD_DATA
        raise AlterscopeError(
            reason, f"the cohort has {len(members):,} images; it needs from 1 to {MAX_COHORT:,}"
        )
    return members


def _listed(image: Source | Member, number: int) -> Member:
    if isinstance(image, Member):
        return image
    return Member(image, str(image if isinstance(image, str | os.PathLike) else number))


def _folder(folder: Path, by: str | None, classes: list[str]) -> list[Member]:
    if by and not (folder / LABELS).is_file():
        raise AlterscopeError(Reason.BAD_DATA, f"{folder} has no {LABELS} with the column {by}; give a table")
    listed = _table(folder / LABELS, by) if (folder / LABELS).is_file() else {}
    paths, known = find_images(folder), {name.casefold() for name in classes}
    results = {parent for parent in {path.parent for path in paths} if read_record(parent)}
    members = []
    for path in (path for path in paths if path.parent not in results):
        relative = path.relative_to(folder)
        label = next((part for part in reversed(relative.parent.parts) if part.casefold() in known), "")
        row = listed.get(path, Member(path, ""))
        members.append(Member(path, relative.as_posix(), row.label or label, row.group))
    return members


def _table(path: Path, by: str | None) -> dict[Path, Member]:
    column = (by or "").strip().casefold()
    members: dict[Path, Member] = {}
    spellings: dict[str, str] = {}  # `North` and `north` are one group
    for row in read_table(path, "file", *filter(None, [column])):
        file, group = named_file(path, row["file"]), row[column] if column else ""
        member = Member(
            file,
            row["file"].replace("\\", "/"),
            row.get("label", ""),
            spellings.setdefault(group.casefold(), group),
        )
        if members.setdefault(file, member) != member:
            raise AlterscopeError(Reason.BAD_DATA, f"{path} has two rows that differ for {row['file']}")
    return members
