"""The thesis's search, and its generator beside a matrix product: make benchmark NAME=full_generator.

The search is the baseline for our counterfactuals: 50 draws of the full 256 px StyleGAN2, each classified by
DenseNet121, on eager PyTorch. The weights are random, which costs the same.
"""

import tempfile
import timeit
from pathlib import Path
from statistics import median

import numpy as np
import timm
import torch
import typer
from torch.utils.flop_counter import FlopCounterMode

from alterscope_services.core.bundles.manifest import GeneratorSpec, Manifest
from alterscope_services.core.bundles.weights import dump_weights
from alterscope_services.core.bundles.writer import write_bundle
from alterscope_services.generator.network import Generator
from alterscope_services.offline.training.presets import specify_generator
from alterscope_services.orchestrator.embedded import embedded_model

SIDE = 3072
DRAWS = 50


@torch.no_grad()
def search(generator: Generator, spec: GeneratorSpec, draws: int) -> float:
    classifier = timm.create_model("densenet121", num_classes=2).eval()
    maps = [torch.randn(1, 1, side, side) for side in spec.map_sides]

    def draw() -> None:
        classifier(generator(torch.randn(1, spec.z_dim), torch.ones(1, 1), torch.ones(1, 2, 3), *maps))

    draw()
    return timeit.timeit(draw, number=draws)


def measure(work: Path, tiny: bool) -> None:
    spec = specify_generator("thesis", 32 if tiny else 256, 0).model_copy(update={"clamp": 256})
    generator = Generator(spec).requires_grad_(False)
    draws = 1 if tiny else DRAWS
    print(f"the thesis's search, {draws} draws: {search(generator, spec, draws):.1f} s")
    with FlopCounterMode(display=False) as counter:
        maps = (torch.zeros(1, 1, side, side) for side in spec.map_sides)
        generator.synthesis(torch.ones(1, spec.style_layers, spec.w_dim), torch.ones(1, 2, 3), *maps)
    files = {"generator.safetensors": dump_weights(generator, half=False)}
    model = embedded_model(
        write_bundle(work / "full", Manifest(classes=[], generator=spec), files, str, False)
    )
    layout, w, matrix = model.sample_layout(0, 1), np.ones((1, spec.w_dim)), torch.rand(SIDE, SIDE)
    calls = (lambda: model.render(layout, w), lambda: matrix @ matrix)
    ours, product = map(
        median,
        zip(
            *([timeit.timeit(call, number=1) for call in calls] for _ in range(1 if tiny else 9)), strict=True
        ),
    )
    flops = counter.get_total_flops() / 1e9
    print(
        f"{flops:.1f} GFLOP in {ours:.3f} s: {flops / ours:.0f} GFLOP/s;",
        f"torch.matmul: {2e-9 * SIDE**3 / product:.0f}",
    )


def main(tiny: bool = False) -> None:
    with tempfile.TemporaryDirectory() as work:
        measure(Path(work), tiny)


if __name__ == "__main__":
    typer.run(main)
