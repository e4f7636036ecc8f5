"""The loop that every training shares: progress, checkpoints, sample sheets and resume."""

import functools
import io
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol, cast

import numpy as np
import torch
from rich.console import Console
from rich.progress import Progress
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision.utils import save_image

from alterscope.errors import AlterscopeError, Reason
from alterscope.files import write_atomically
from alterscope_services.offline.training.parallel import rank

CHECKPOINT_SECONDS = 120
TIMED_STEPS = 4  # from which the whole run's time is foretold
MOST_LOADERS = 8  # processes that prepare a GPU's batches

type Draw = Callable[[int, np.random.Generator], Any]


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any], /) -> Any: ...


@dataclass(frozen=True)
class Run:
    """One network's training, kept in `folder` under `name`."""

    folder: Path
    name: str
    steps: int
    seed: int
    recipe: str  # describes the data and the options; a checkpoint resumes only under the same recipe
    device: torch.device = torch.device("cpu")  # noqa: RUF009  (it can't change)

    def loop(
        self,
        state: Mapping[str, Stateful],
        step: Callable[[int, Any], dict[str, float]],
        sheet: Callable[[], Tensor] | None = None,
        is_over: Callable[[], bool] | None = None,
        draw: Draw | None = None,
    ) -> None:
        """Call `step` until `steps` are done or `is_over` says so, going on from any checkpoint.

        A step gets its number, and the batch that `draw` made for it or else a source of random numbers.
        For a GPU, other processes draw ahead.
        Each step is seeded by its number, so a resumed run ends with the weights of an unbroken one.
        `sheet` draws the pictures [rows, columns, 3, H, W] that are saved beside each checkpoint.
        """
        console = Console(stderr=True, soft_wrap=True, highlight=False, quiet=rank() > 0)
        first = self._resume(state)
        if first:
            console.print(f"{self.name}: resuming after step {first}")
        if is_over and is_over():
            return
        saved = started = time.monotonic()
        history: dict[str, list[float]] = defaultdict(list)
        with Progress(console=console, transient=True) as progress:
            numbers = range(first + 1, self.steps + 1)
            batches = DataLoader(
                cast(Dataset, numbers),
                batch_size=None,
                collate_fn=functools.partial(_seeded, draw, self.seed),
                num_workers=self._loaders if draw else 0,
            )
            for number, seed, batch in progress.track(batches, description=self.name):
                torch.manual_seed(seed)
                for key, value in step(number, batch).items():
                    if not math.isfinite(value):
                        raise AlterscopeError(
                            Reason.DIVERGED,
                            f"{self.name} diverged at step {number}: {key} is {value}; "
                            f"remove {self._checkpoint} and start again with a lower --learning-rate",
                        )
                    history[key].append(value)
                if number == first + 1:  # the first step is slow, and says nothing of the others
                    started = time.monotonic()
                elif number == first + 1 + TIMED_STEPS:
                    minutes = (time.monotonic() - started) / TIMED_STEPS * (self.steps - first) / 60
                    console.print(
                        f"{self.name}: {self.steps - first} steps take about {math.ceil(minutes)} min here"
                    )
                over = is_over is not None and is_over()
                if not rank() and (
                    over or number == self.steps or time.monotonic() - saved > CHECKPOINT_SECONDS
                ):
                    self._save(state, number)
                    if sheet:
                        self._save_sheet(sheet(), number)
                    means = "  ".join(f"{key} {fmean(values):.3f}" for key, values in history.items())
                    console.print(f"{self.name}: step {number}/{self.steps}  {means}")
                    saved, history = time.monotonic(), defaultdict(list)
                if over:
                    console.print(f"{self.name}: stopping, as the validation loss no longer falls")
                    break

    @property
    def _loaders(self) -> int:
        """A CPU's cores are busy with the network."""
        return 0 if self.device.type == "cpu" else min(MOST_LOADERS, (os.process_cpu_count() or 1) - 1)

    @property
    def _checkpoint(self) -> Path:
        return self.folder / f"{self.name}.pt"

    def _resume(self, state: Mapping[str, Stateful]) -> int:
        if not self._checkpoint.exists():
            return 0
        checkpoint = torch.load(self._checkpoint, map_location="cpu", weights_only=True)
        if checkpoint["recipe"] != self.recipe or checkpoint["step"] > self.steps:
            raise AlterscopeError(
                Reason.ALREADY_EXISTS,
                f"{self._checkpoint} is from a run with other data or options, or more steps; "
                "repeat that run's command, or remove the file to start again",
            )
        for name, part in state.items():
            part.load_state_dict(checkpoint["state"][name])
        return int(checkpoint["step"])

    def _save(self, state: Mapping[str, Stateful], number: int) -> None:
        buffer = io.BytesIO()
        parts = {name: part.state_dict() for name, part in state.items()}
        torch.save({"recipe": self.recipe, "step": number, "state": parts}, buffer)
        write_atomically(self._checkpoint, buffer.getvalue())

    def _save_sheet(self, pictures: Tensor, number: int) -> None:
        save_image(
            pictures.flatten(0, 1), self.folder / f"{self.name}-{number:06}.png", nrow=pictures.shape[1]
        )


def _seeded(draw: Draw | None, seed: int, number: int) -> tuple[int, int, Any]:
    """A step's number, its seed and its batch."""
    rng = np.random.default_rng([seed, number, rank()])
    for_batch, for_step = rng.integers(2**63, size=2).tolist()
    torch.manual_seed(for_batch)
    return number, for_step, draw(number, rng) if draw else rng
