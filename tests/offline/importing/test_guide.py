import json
import re
import shlex
import shutil

import torch
import torchvision
from PIL import Image
from torchvision.transforms import v2

from support import ROOT, run, run_here


def test_every_command_of_the_guide_runs_word_for_word(client, data, tmp_path, monkeypatch):
    monkeypatch.setenv("ALTERSCOPE_ENGINE", "torch")
    torch.manual_seed(0)
    model, rows = torchvision.models.resnet18(num_classes=2).eval(), ["file,tumour"]
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    prepare = v2.Compose(
        [
            v2.ToImage(),
            v2.ToDtype(torch.float, True),
            v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )
    (tmp_path / "images").mkdir()
    for seed in range(4):
        path = tmp_path / f"images/{seed}.png"
        path.write_bytes(client.generate("colon", seed=seed).png)
        rows.append(f"images/{seed}.png,{model(prepare(Image.open(path))[None]).softmax(1)[0, 1]:.4f}")
    (tmp_path / "mine.csv").write_text("\n".join(rows))
    shutil.copy(path, tmp_path / "tile.png")
    shutil.copy(sorted(data.glob("checkpoints/*.pkl"))[0], tmp_path / "network.pkl")

    guide = (ROOT / "docs/importing.md").read_text().replace("\\\n", "")
    commands = re.findall(r"^    alterscope (.*)", guide, re.MULTILINE)
    assert len(commands) == 6
    for command in commands:
        start = run_here if command.startswith("import") else run
        start(*shlex.split(command), cwd=tmp_path)
    kinds = [json.loads(path.read_text())["kind"] for path in sorted(tmp_path.glob("out/*/record.json"))]
    assert kinds == ["counterfactual", "explanation"]
    assert list(tmp_path.glob("samples/**/synthetic-*.png"))
