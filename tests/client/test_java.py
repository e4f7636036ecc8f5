import os
import subprocess

from PIL import Image

from samples import SIZE, encode, texture
from support import ROOT, make_certificates, program, serve_only

TOKEN = "a-long-enough-token-for-a-test"


def test_the_java_example_builds_and_calls_a_real_server(tiny, tmp_path):
    for tool in ("javac", "protoc", "grpc_java_plugin"):
        program(tool)
    subprocess.run(["sh", ROOT / "clients/java/build.sh", tmp_path], check=True)
    tls = make_certificates(tmp_path / "tls")
    (tmp_path / "tokens").write_text(f"java {TOKEN}")
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    (tmp_path / "dots.png").write_bytes(encode(texture("dots")))
    environment = os.environ | tls | {"ALTERSCOPE_TOKEN_FILE": "token"}

    def example(model):
        command = [program("java"), "-jar", "example.jar", server.address, model, "dots.png", "overlay.png"]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    with serve_only(tiny, ALTERSCOPE_CALLER_TOKENS=tmp_path / "tokens", **tls) as server:
        found, failed = example("tiny"), example("lung")
    assert found.returncode == 0, found.stderr
    decision, *progress, summary = found.stdout.splitlines()
    assert decision.startswith("The model says dots") and "SCIM" in summary
    assert progress and all(line.endswith("%") for line in progress)
    assert Image.open(tmp_path / "overlay.png").size == (SIZE, SIZE)
    assert (failed.returncode, failed.stderr.splitlines()[-1].split(":")[0]) == (1, "UNKNOWN_MODEL")
