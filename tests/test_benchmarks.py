import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
BENCHMARKS = [path for path in sorted(TESTS.parent.glob("benchmarks/*.py")) if "__main__" in path.read_text()]
ARGUMENTS = {
    "attribution_speed": ["work"],
    "attribution_steadiness": ["glaucoma/test"],
    "audit_speed": ["colon"],
    "cups": ["glaucoma"],
    "planted": ["", "work"],
    "strategies": ["colon"],
}
# These make models of their own, whose exports would take most of the time.
EAGER = ("attribution_first", "attribution_speed", "full_generator", "large_dataset", "own_models", "planted")


@pytest.mark.parametrize("script", BENCHMARKS, ids=lambda path: path.stem)
def test_a_benchmark_prints_figures_for_a_tiny_input(script, request, tmp_path, monkeypatch):
    if script.stem in EAGER:
        monkeypatch.setenv("ALTERSCOPE_ENGINE", "torch")
    arguments = [
        tmp_path if name == "work" else request.getfixturevalue("data") / name
        for name in ARGUMENTS.get(script.stem, [])
    ]
    paths = os.pathsep.join([str(TESTS), *filter(None, [os.environ.get("PYTHONPATH")])])
    done = subprocess.run(
        [sys.executable, script, *arguments, "--tiny"],
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert re.search(r"\d\.\d", done.stdout)
