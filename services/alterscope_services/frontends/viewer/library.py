"""What the viewer was given at its start: slides, and saved results. The page never names a path."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from alterscope import AlterscopeError, Model, Reason
from alterscope.results import RECORD, read_record
from alterscope.slides import Slide, require_slide
from alterscope.text import printable
from alterscope_services.frontends.scanning.folders import list_slides

OPEN_SLIDES = 3  # each holds a cache of decoded tiles


class Library:
    def __init__(self, slides: Path | None, results: Sequence[Path], scratch: Path) -> None:
        """The scans that are made here go into `scratch`."""
        self.scratch = scratch
        self._results = [*results, slides] if slides else results
        self._slides = list_slides(slides) if slides else []
        self.slide_names = [_name(path, slides) for path in self._slides if slides]
        self._open = functools.lru_cache(OPEN_SLIDES)(require_slide)

    def path(self, slide: int) -> Path:
        if slide not in range(len(self._slides)):
            raise AlterscopeError(Reason.INVALID_ARGUMENT, f"there is no slide {slide}")
        return self._slides[slide]

    def slide(self, slide: int) -> Slide:
        return self._open(self.path(slide))

    def saved(self, kind: str, model: Model) -> list[tuple[Path, dict[str, Any]]]:
        """The folder and record of each result of this very version of the model, the newest first."""
        files = {
            file.resolve() for folder in self._results for file in folder.rglob(RECORD) if file.is_file()
        }
        newest_first = sorted(files, key=lambda file: file.stat().st_mtime, reverse=True)
        records = ((file.parent, read_record(file.parent)) for file in newest_first)
        return [(f, r) for f, r in records if r.get("kind") == kind and r["model_hash"] == model.hash]


def _name(path: Path, folder: Path) -> str:
    return printable(folder.resolve().name if path == folder else str(path.relative_to(folder)))
