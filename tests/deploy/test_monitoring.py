import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock
from urllib.parse import urlencode

import numpy as np
import yaml
from prometheus_client import CollectorRegistry, start_http_server

import alterscope
from alterscope_services.core.configuration import read_configuration
from alterscope_services.core.serving.metrics import GpuMemory
from alterscope_services.frontends.gateway.config import Config
from pacs import configure, gateway
from support import ROOT, background, eventually, fails, fetch, free_port, program, serve

DEPLOY = ROOT / "deploy"


def test_every_alert_has_a_passing_test():
    folder = DEPLOY / "prometheus"
    subprocess.run([program("promtool"), "check", "config", folder / "prometheus.yml"], check=True)
    subprocess.run([program("promtool"), "test", "rules", folder / "alerts.test.yml"], check=True)
    alerts, tested = (
        set(re.findall(r"alert(?:name)?: (\w+)", (folder / name).read_text()))
        for name in ("alerts.yml", "alerts.test.yml")
    )
    assert alerts == tested


def test_the_dockerfile_lints_and_composes_gateway_is_configured():
    subprocess.run([Path(sys.executable).with_name("hadolint"), DEPLOY / "Dockerfile"], check=True)
    services = yaml.safe_load((DEPLOY / "compose/compose.yaml").read_text())["services"]
    assert (
        read_configuration(DEPLOY / "compose/gateway.toml", Config).destinations["orthanc"].host in services
    )


def test_a_gpu_that_mig_has_split_is_reported_by_its_slice(monkeypatch):
    def memory(device):
        if device != ("gpu", 1):
            raise OSError("Insufficient Permissions")
        return SimpleNamespace(used=3, total=4)

    driver = Mock(NVMLError=OSError, nvmlDeviceGetMemoryInfo=memory)
    driver.nvmlDeviceGetCount.return_value = 1
    driver.nvmlDeviceGetHandleByIndex.return_value = "gpu"
    driver.nvmlDeviceGetMaxMigDeviceCount.return_value = 7
    driver.nvmlDeviceGetMigDeviceHandleByIndex = lambda gpu, number: (gpu, number)
    monkeypatch.setitem(sys.modules, "pynvml", driver)
    assert [(s.labels, s.value) for family in GpuMemory().collect() for s in family.samples] == [
        ({"gpu": "0/1"}, 3),
        ({"gpu": "0/1"}, 4),
    ]
    driver.nvmlInit.side_effect = OSError("Driver Not Loaded")
    assert not any(family.samples for family in GpuMemory().collect())


def test_a_real_prometheus_answers_every_query_of_the_dashboard(tile, tmp_path, monkeypatch):
    driver = SimpleNamespace(  # stands in for NVIDIA's library
        NVMLError=OSError,
        nvmlInit=int,
        nvmlShutdown=int,
        nvmlDeviceGetCount=lambda: 1,
        nvmlDeviceGetHandleByIndex=int,
        nvmlDeviceGetMemoryInfo=lambda _: SimpleNamespace(used=3, total=4),
    )
    monkeypatch.setitem(sys.modules, "pynvml", driver)
    registry, web = CollectorRegistry(), f"127.0.0.1:{free_port()}"
    registry.register(GpuMemory())
    gpu, _ = start_http_server(0, "127.0.0.1", registry)
    dashboard = json.loads((DEPLOY / "dashboard.json").read_text())
    queries = [panel["targets"][0]["expr"].replace("$__rate_interval", "5m") for panel in dashboard["panels"]]

    def answered(query):
        results = json.loads(fetch(f"http://{web}/api/v1/query?{urlencode({'query': query})}"))["data"][
            "result"
        ]
        return any(np.isfinite(float(result["value"][1])) for result in results)

    with (
        serve() as server,
        gateway(
            configure(
                tmp_path, {"pacs": 1}, [{"model": "colon", "send_to": ["pacs"]}], orchestrator=server.address
            )
        ) as door,
        alterscope.connect(server.address) as client,
    ):
        targets = [*(d.metrics.split("/")[2] for d in (server, door)), f"127.0.0.1:{gpu.server_port}"]
        scraping = {
            "job_name": "alterscope",
            "scrape_interval": "500ms",
            "static_configs": [{"targets": targets}],
        }
        (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scraping]}))
        with background(
            program("prometheus"),
            f"--config.file={tmp_path}/prometheus.yml",
            f"--web.listen-address={web}",
            f"--storage.tsdb.path={tmp_path}/data",
        ):
            for count in (1, 2):
                client.counterfactual(tile, "colon", alternatives=0, frames=2)
                with fails("OUT_OF_DOMAIN", "unlike"):
                    client.classify(tile * 0, "colon")
                eventually(lambda: answered(f'alterscope_images_total{{domain="outside"}} == {count}'))  # noqa: B023
            assert [query for query in queries if not answered(query)] == []
        exposed = fetch(server.metrics) + fetch(door.metrics) + fetch(f"http://{targets[2]}")
    gpu.shutdown()
    alerted = re.findall(r"alterscope_\w+", (DEPLOY / "prometheus/alerts.yml").read_text())
    assert [name for name in alerted if name not in exposed] == []
