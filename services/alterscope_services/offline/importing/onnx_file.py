"""Importing an ONNX classifier: as a program if its operators allow, and otherwise as a black box."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
import onnx.inliner
import torch
from torch import Tensor

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.classifier.network import Normalise
from alterscope_services.classifier.program import Program
from alterscope_services.classifier.recording import record
from alterscope_services.core.bundles.manifest import ClassifierSpec, Preprocessing, Task
from alterscope_services.offline.importing.draft import Draft
from alterscope_services.offline.importing.onnx_graph import Input, draft_black_box, open_graph
from alterscope_services.offline.importing.onnx_module import OnnxModule
from alterscope_services.offline.importing.programs import difference, draft_program

TOLERANCE = 1e-3
BYTES = {"mean": (0.0,) * 3, "std": (1 / 255,) * 3}  # pixels as they are stored


@dataclass(frozen=True)
class OnnxFile:
    model: onnx.ModelProto
    input: Input

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            model = onnx.load(path)
        except FileNotFoundError:
            raise
        except Exception as error:
            raise AlterscopeError(Reason.BAD_DATA, f"{path} can't be read as ONNX: {error}") from None
        if len(model.graph.output) != 1:
            raise AlterscopeError(
                Reason.BAD_DATA, f"the model has {len(model.graph.output)} outputs; export the scores alone"
            )
        return cls(
            onnx.inliner.inline_local_functions(model) if model.functions else model, Input.of(model.graph)
        )

    def complete(self, how: Preprocessing) -> Preprocessing:
        """Add what the file says of its input to the options that were given."""
        given = how.model_fields_set
        height, width = (side or own for side, own in zip(self.input.shape, how.shape, strict=True))
        if "size" in given and how.shape != (height, width):
            raise AlterscopeError(Reason.BAD_DATA, f"the model takes {height} x {width} px; leave out --size")
        fields: dict[str, Any] = {"size": height, "width": None if width == height else width}
        if self.input.takes_bytes:
            if given & set(BYTES) and not np.allclose([how.mean, how.std], [*BYTES.values()], atol=1e-6):
                raise AlterscopeError(
                    Reason.INVALID_ARGUMENT,
                    "the model takes uint8 and scales it itself; leave out --mean and --std",
                )
            fields |= BYTES
        return how.model_copy(update=fields | {"channels": self.input.channels})

    def draft(
        self, spec: ClassifierSpec, planes: np.ndarray, classes: Sequence[str] | None, task: Task | None
    ) -> Draft:
        """`planes` are a few images in 0..1, on which the program must give what ONNX Runtime does."""
        examples = Normalise(spec.preprocessing)(torch.from_numpy(planes))
        outputs = self._run(examples)
        try:
            program = self._convert(examples, outputs)
        except Exception as error:  # an operator, a type or a mode that has no translation
            draft = draft_black_box(self.model, self.input, spec, planes, classes, task)
            cause = " ".join(str(error).split())[:200]
            note = f"It only runs forward ({cause}), so of the maps it gives LIME and occlusion."
            return replace(draft, notes=[note])
        return draft_program(program, outputs, spec, classes, task)[0]

    def _run(self, examples: Tensor) -> np.ndarray:
        run, count = open_graph(self.model.SerializeToString()), self.input.batch or 1
        given = self._arranged(examples).numpy()
        if self.input.takes_bytes:
            given = given.round()
        batches = (image[None].repeat(count, 0).astype(self.input.dtype) for image in given)
        return np.stack([run(batch)[0].reshape(count, -1)[0] for batch in batches]).astype(np.float32)

    def _arranged(self, images: Tensor) -> Tensor:
        return images.permute(0, 2, 3, 1) if self.input.channels_last else images

    def _convert(self, examples: Tensor, outputs: np.ndarray) -> Program:
        module = OnnxModule(self.model.graph, self.input.name, self.input.batch)

        def record_checked(batch: int) -> Program:
            program = record(lambda images: module(self._arranged(images)), module.names, examples, batch)
            if (gap := difference(outputs, program(examples).numpy())) > TOLERANCE:
                raise ValueError(f"its translation into PyTorch is off by {gap:.2g}")
            return program

        try:
            return record_checked(0)
        except Exception:
            if not self.input.batch:
                raise
            return record_checked(self.input.batch)  # which is written into more than its shapes
