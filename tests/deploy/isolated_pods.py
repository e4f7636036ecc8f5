"""Plays the kubelet for the CPU overlay: each pod gets an address, its volumes, and a read-only root.

test_kubernetes.py runs this with a network and mounts of its own. The pods keep the test's user.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import grpc
import pynetdicom
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc
from skimage.data import retina

import alterscope
from alterscope_services.frontends.gateway.config import Tls
from samples import dicom_image
from support import ROOT, background, eventually, fetch, make_certificates, open_channel, program

NETWORK = "10.99.0"


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True, env={"PATH": "/usr/sbin:/usr/bin"})


def environment_of(pod, maps):
    (container,) = pod["spec"]["containers"]
    values = {
        key: value
        for source in container["envFrom"]
        for key, value in maps[source["configMapRef"]["name"]].items()
    }
    for variable in container.get("env", []):
        source = variable["valueFrom"]
        if "fieldRef" in source:
            values[variable["name"]] = pod["metadata"]["labels"][
                source["fieldRef"]["fieldPath"].split("'")[1]
            ]
        else:
            values[variable["name"]] = container["resources"]["requests"]["cpu"]
    return values


def start(pod, number, maps, folder):
    (container,), mounts, environment = pod["spec"]["containers"], [], environment_of(pod, maps)
    for volume, mount in zip(pod["spec"]["volumes"], container["volumeMounts"], strict=True):
        assert volume["name"] == mount["name"]
        source = {
            "tls": folder / "tls",
            "tmp": Path("/tmp"),
            "cache": Path(os.environ["ALTERSCOPE_CACHE"]),
        }.get(volume["name"], folder / f"{number}-{volume['name']}")
        source.mkdir(exist_ok=True)
        for name, content in maps.get(volume.get("configMap", {}).get("name"), {}).items():
            (source / name).write_text(content)
        target, access = mount["mountPath"], "ro" if mount.get("readOnly") else "rw"
        mounts.append(
            f"mkdir -p {target}; mount --bind {source} {target}; mount -o remount,bind,{access} {target}"
        )
    shell(f"""ip netns add pod{number}; ip link add veth{number} type veth peer name eth0 netns pod{number}
        ip link set veth{number} master pods up; ip -n pod{number} address add {NETWORK}.{number}/24 dev eth0
        ip -n pod{number} link set eth0 up; ip -n pod{number} link set lo up""")
    command = [
        re.sub(r"\$\((\w+)\)", lambda match: environment[match[1]], word) for word in container["command"]
    ]
    script = "; ".join(
        [
            "mount -t tmpfs none /mnt",
            *mounts,
            "mount -o remount,bind,ro /",
            "test ! -w /",
            f"exec {shlex.join(command)}",
        ]
    )
    path = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin"
    inside = ["nsenter", f"--net=/run/netns/pod{number}", "unshare", "--mount", "sh", "-ec", script]
    return background(*inside, env=environment | {"PATH": path}, stderr=None)


def passes(address, probe):
    request = health_pb2.HealthCheckRequest(service=probe["grpc"].get("service", ""))
    with open_channel(f"{address}:{probe['grpc']['port']}") as channel:
        try:
            return health_pb2_grpc.HealthStub(channel).Check(request, timeout=1).status == 1
        except grpc.RpcError:
            return False


def test_the_pods_become_ready_and_serve_over_mutual_tls(tmp_path):
    items = list(
        yaml.safe_load_all(
            subprocess.check_output([program("kubectl"), "kustomize", ROOT / "k8s/overlays/cpu"])
        )
    )
    maps = {item["metadata"]["name"]: item["data"] for item in items if item["kind"] == "ConfigMap"}
    pods = dict(enumerate((item["spec"]["template"] for item in items if item["kind"] == "Deployment"), 2))
    hosts = [f"{NETWORK}.1 pacs"] + [
        f"{NETWORK}.{number} {item['metadata']['name']}"
        for item in items
        for number, pod in pods.items()
        if item["kind"] == "Service" and item["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    ]
    assert len(hosts) == 7
    (tmp_path / "hosts").write_text("\n".join([*hosts, "127.0.0.1 localhost\n"]))
    make_certificates(tmp_path / "tls", "pacs")
    files = {
        "authority": tmp_path / "tls/ca.crt",
        "certificate": tmp_path / "tls/tls.crt",
        "key": tmp_path / "tls/tls.key",
    }
    shell(f"""mount --bind {tmp_path}/hosts /etc/hosts; mount -t tmpfs none /run
        ip link add pods type bridge; ip address add {NETWORK}.1/24 dev pods; ip link set pods up""")

    with ExitStack() as stack:
        for number, pod in pods.items():
            stack.enter_context(start(pod, number, maps, tmp_path))
        for number, pod in pods.items():
            for probe in ("livenessProbe", "readinessProbe"):
                eventually(lambda: passes(f"{NETWORK}.{number}", pod["spec"]["containers"][0][probe]), 300)  # noqa: B023
            port = pod["metadata"]["annotations"]["prometheus.io/port"]
            assert "alterscope_" in fetch(f"http://{NETWORK}.{number}:{port}/metrics")

        with alterscope.connect(
            "alterscope-orchestrator:50051", credentials=alterscope.Credentials(**files)
        ) as client:
            assert client.reconstruct(client.generate("colon").image, "colon").prediction.label == "benign"

        pacs, received, eye = pynetdicom.AE("PACS"), [], dicom_image(retina()[::2, ::2].copy(), Modality="OP")
        pacs.supported_contexts = pynetdicom.StoragePresentationContexts
        pacs.add_requested_context(eye.SOPClassUID)
        handlers = [(pynetdicom.evt.EVT_C_STORE, lambda event: received.append(event.dataset.Modality) or 0)]
        pacs.start_server((f"{NETWORK}.1", 2762), False, Tls(**files).context(server=True), handlers)
        stack.callback(pacs.shutdown)
        tls = Tls(**files).context(server=False), "alterscope-gateway"
        association = pacs.associate("alterscope-gateway", 11112, ae_title="ALTERSCOPE", tls_args=tls)
        assert association.send_c_store(eye).Status == 0
        eventually(lambda: sorted(received) == ["OT", "OT", "SEG", "SR"])
