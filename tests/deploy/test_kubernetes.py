import re
import shutil
import subprocess
import textwrap

import pytest
import yaml

from support import ROOT, background, eventually, free_port, program, run_isolated


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """It speaks to a real API server, in which no pod runs."""
    folder, (clients, peers, port) = tmp_path_factory.mktemp("cluster"), (free_port() for _ in range(3))
    subprocess.run([program("openssl"), "genrsa", "-out", folder / "key"], check=True)
    (folder / "tokens").write_text("test-token,test,test,system:masters\n")
    (folder / "kubeconfig").write_text("{apiVersion: v1, kind: Config}")
    store = f"http://127.0.0.1:{clients}"
    etcd = [
        f"--data-dir={folder}/etcd",
        f"--listen-peer-urls=http://127.0.0.1:{peers}",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
    ]
    api = [
        *(f"--etcd-servers={store}", f"--cert-dir={folder}", f"--token-auth-file={folder}/tokens"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"),
        *(f"--service-account-key-file={folder}/key", f"--service-account-signing-key-file={folder}/key"),
        *("--service-account-issuer=test", "--service-cluster-ip-range=10.0.0.0/24"),
        *("--endpoint-reconciler-type=none", "--disable-admission-plugins=ServiceAccount"),
    ]
    access = [
        f"--kubeconfig={folder}/kubeconfig",
        f"--cache-dir={folder}/cache",
        f"--server=https://127.0.0.1:{port}",
        "--token=test-token",
        "--insecure-skip-tls-verify",
    ]

    def kubectl(*arguments, text=None):
        return subprocess.run(
            [program("kubectl"), *access, *arguments], input=text, capture_output=True, text=True
        )

    with background(program("etcd"), *etcd), background(program("kube-apiserver"), *api):
        eventually(lambda: kubectl("get", "--raw=/readyz").stdout == "ok")
        assert kubectl("apply", "--namespace=alterscope", "-f", ROOT / "k8s/base/shared.yaml").returncode == 0
        yield kubectl


def apply(kubectl, text):
    return kubectl("apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f-", text=text)


@pytest.mark.parametrize(
    ("folder", "on_gpu"),
    [
        ("overlays/cpu", set()),
        ("overlays/gpu", {"classifier", "explainer", "generator", "encoder"}),
        ("overlays/triton", {"explainer", "triton"}),
        ("training", {"training"}),
    ],
)
def test_each_overlay_is_accepted_under_the_restricted_policy(kubectl, folder, on_gpu):
    text = kubectl("kustomize", ROOT / "k8s" / folder).stdout
    result = apply(kubectl, text)
    assert result.returncode == 0, result.stderr
    pods = [
        item["spec"]["template"] for item in yaml.safe_load_all(text) if item["kind"] in ("Deployment", "Job")
    ]
    with_gpu = [
        pod for pod in pods if "nvidia.com/gpu" in pod["spec"]["containers"][0]["resources"]["limits"]
    ]
    assert {pod["metadata"]["labels"]["app.kubernetes.io/component"] for pod in with_gpu} == on_gpu
    for item in (item for item in yaml.safe_load_all(text) if item["kind"] == "Deployment"):
        if rolling := item["spec"]["strategy"].get("rollingUpdate"):  # a GPU must be freed before it is taken
            assert rolling["maxUnavailable"] == (1 if item["spec"]["template"] in with_gpu else 0)
    assert with_gpu == [pod for pod in pods if pod["spec"].get("tolerations")]
    assert all(pod["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"] for pod in pods)
    assert "PodSecurity" in apply(kubectl, text.replace("runAsNonRoot: true", "runAsNonRoot: false")).stderr


@pytest.mark.parametrize("overlay", ["cpu", "gpu", "triton"])
def test_the_guides_kustomization_names_the_registry_in_every_pod(tmp_path, overlay):
    (text,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/operations.md").read_text(), re.S)
    mine = shutil.copytree(ROOT / "k8s", tmp_path / "k8s") / "mine"
    mine.mkdir()
    (mine / "kustomization.yaml").write_text(textwrap.dedent(text).replace("/cpu", f"/{overlay}"))
    rendered = subprocess.check_output([program("kubectl"), "kustomize", mine], text=True)
    images = re.findall(r"image: (\S*alterscope\S*):", rendered)
    assert images == ["registry.example.org/alterscope"] * 6


def test_the_manifests_commands_run():
    run_isolated(__file__.replace("test_kubernetes", "isolated_pods"))
