"""The bundled models as users call them, on small and large inputs: python benchmarks/pipelines.py."""

import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import median

from PIL import Image
from skimage.data import retina

import alterscope

FOLDER = 300


def report(name: str, call: Callable[[], object], repeats: int = 5) -> None:
    call()  # loads, and if need be exports, the networks
    print(f"| {name} | {median(timeit.repeat(call, number=1, repeat=repeats)):.3f} s |", flush=True)


def command(*arguments: object) -> Callable[[], object]:
    words = [Path(sys.executable).with_name("alterscope"), *map(str, arguments)]
    return lambda: subprocess.run(words, check=True, stdout=subprocess.DEVNULL)


def main(work: Path) -> None:
    tile, eye, large, folder = work / "tile.png", work / "eye.jpg", work / "large.jpg", work / "tiles"
    Image.fromarray(retina()).save(eye, quality=95)
    Image.fromarray(retina()).resize((7072, 7072)).save(large, quality=95)
    folder.mkdir()
    with alterscope.local() as client:
        tile.write_bytes(client.generate("colon", label="adenocarcinoma", seed=7).png)
        for index in range(FOLDER):
            (folder / f"{index}.png").write_bytes(tile.read_bytes())
        report("SDK: classify a tile", lambda: client.classify(tile, "colon"), 31)
        report("SDK: counterfactual of a tile", lambda: client.counterfactual(tile, "colon"), 3)
        report("SDK: SCIM of a tile", lambda: client.explain(tile, "colon"))
        for name, path in {"2-megapixel": eye, "50-megapixel": large}.items():
            report(
                f"SDK: classify a {name} photograph", lambda path=path: client.classify(path, "glaucoma"), 3
            )
            report(f"SDK: SCIM of a {name} photograph", lambda path=path: client.explain(path, "glaucoma"), 3)
    report("`alterscope --help`", command("--help"))
    report(
        "`alterscope counterfactual`",
        command("counterfactual", tile, "--model", "colon", "-o", work / "out", "--force"),
        1,
    )
    report(f"`alterscope classify`, {FOLDER} tiles", command("classify", folder, "--model", "colon"), 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
