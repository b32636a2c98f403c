"""The dashboards and the alert rules, in a real Prometheus that scrapes the demo."""

import json
import os
import re
import shutil
import signal
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
import yaml

from controlplane.processes import programs
from controlplane.processes.ports import LOOPBACK, free_port, is_answering
from controlplane.processes.process import Process
from controlplane.sandbox import manifests
from controlplane.sandbox.kube import KubeError
from tests.live import wait_for

ROOT = Path(__file__).parents[3]
SHIPPED = ROOT / "deploy" / "prometheus"
RULES = yaml.safe_load((SHIPPED / "rules.yml").read_text())["groups"][0]["rules"]
DASHBOARDS = [json.loads(path.read_text()) for path in sorted((ROOT / "deploy" / "grafana").glob("*.json"))]


@pytest.fixture(scope="module")
def prometheus(demo, sandbox_folder):
    """Asks its API. It runs the shipped configuration, only faster and at the demo's port."""
    folder, port = sandbox_folder("prometheus"), free_port()
    config = yaml.safe_load((SHIPPED / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "2s", "evaluation_interval": "1s"}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [urlsplit(demo.url).netloc]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    (folder / "metrics-token").write_text(demo.summary["metrics_token"])
    shutil.copy(SHIPPED / "rules.yml", folder)
    options = {"config.file": folder / "prometheus.yml", "storage.tsdb.path": folder / "data"}
    options["web.listen-address"] = f"{LOOPBACK}:{port}"
    process = Process(
        "prometheus",
        [programs.find("prometheus"), *(f"--{name}={value}" for name, value in options.items())],
        log=folder / "logs" / "prometheus.log",
        is_ready=lambda: is_answering(LOOPBACK, port, "/-/ready"),
    )

    def ask(path, **query):
        response = httpx.get(f"http://{LOOPBACK}:{port}/api/v1/{path}", params=query, timeout=30)
        return response.raise_for_status().json()["data"]

    try:
        process.start()
        yield ask
    finally:
        process.stop()


def workers_of(demo):
    """The process groups of the Celery workers that this demo started."""
    tasks = Path(f"/proc/{demo.process.pid}/task")
    children = [pid for listed in tasks.glob("*/children") for pid in listed.read_text().split()]
    return [int(pid) for pid in children if "worker" in Path(f"/proc/{pid}/cmdline").read_text().split("\0")]


def test_stopping_the_workers_makes_the_stale_pass_alert_fire(prometheus, demo):
    def stale():
        return [a for a in prometheus("alerts")["alerts"] if a["labels"]["alertname"] == "GpuplanePassStale"]

    wait_for(lambda: prometheus("query", query="gpuplane_pass_last_success_age_seconds < 10")["result"])
    workers = workers_of(demo)
    assert len(workers) == 2 and not stale()
    try:
        for group in workers:
            os.killpg(group, signal.SIGSTOP)
        wait_for(lambda: stale()[0]["state"] == "firing", "the alert", timeout=150)
        assert "No pass over sandbox has succeeded" in stale()[0]["annotations"]["summary"]
    finally:
        for group in workers:
            os.killpg(group, signal.SIGCONT)
    wait_for(lambda: not stale(), "the alert to end")


def test_faulty_nodes_make_their_alerts_fire_and_a_restarting_device_plugin_does_not(prometheus, demo):
    """The demo's grace is five minutes, which the dead node has outlasted and the device plugin doesn't."""
    resource = "example.com/fragile"
    demo.api.post(
        "gpu-classes", name="fragile", vendor="any", model="any", mode="container", resource_name=resource
    )
    dead = manifests.node("fragile-dead", {resource: 1}, ready=False)
    dead["status"]["conditions"][0]["lastTransitionTime"] = "2020-01-01T00:00:00Z"
    lemon, restarting = (
        demo.kube.create(manifests.node(f"fragile-{name}", {resource: 1})) for name in ("lemon", "restarting")
    )
    nodes = [demo.kube.create(dead), lemon, restarting]

    def has(node, health):
        wait_for(lambda: demo.api.list("nodes", name=node["metadata"]["name"], health=health), health)

    def firing():
        alerts = (a["labels"] for a in prometheus("alerts")["alerts"] if a["state"] == "firing")
        return {(a["alertname"], a.get("node")) for a in alerts if a["alertname"].startswith("GpuplaneNode")}

    try:
        for offered, health in ((0, "Degraded"), (1, "Healthy")):
            demo.kube.patch(restarting, {"status": {"allocatable": {resource: str(offered)}}}, "status")
            has(restarting, health)
        for status in ("True", "False", "True", "False", "True"):
            conditions = [*lemon["status"]["conditions"], {"type": "GpuXidError", "status": status}]
            demo.kube.patch(lemon, {"status": {"conditions": conditions}}, "status")
            has(lemon, "Degraded" if status == "True" else "Healthy")

        expected = {
            ("GpuplaneNodeDown", "fragile-dead"),
            ("GpuplaneNodeDegraded", "fragile-lemon"),
            ("GpuplaneNodeKeepsFailing", None),
        }
        wait_for(lambda: firing() == expected, "the alerts")
        assert demo.api.list("incidents", node="fragile-restarting") == []
    finally:
        for node in nodes:
            demo.kube.delete(node)
        demo.api.delete("gpu-classes/fragile")
    wait_for(lambda: not firing(), "the alerts to end")


def test_a_booking_that_loses_its_node_makes_its_alert_fire_until_another_node_comes(prometheus, demo):
    resource = "example.com/scarce"
    demo.api.post(
        "gpu-classes", name="scarce", vendor="any", model="any", mode="container", resource_name=resource
    )
    first, second = (manifests.node(f"scarce-{number}", {resource: 1}) for number in (1, 2))
    first = demo.kube.create(first)
    wait_for(lambda: demo.api.list("nodes", name="scarce-1"), "the node")
    start, end = ((datetime.now(UTC) + timedelta(days=days)).isoformat() for days in (1, 2))
    shape = {"gpu_class": "scarce", "nodes": 1, "gpus_per_node": 1, "starts_at": start, "ends_at": end}
    booking = demo.api.post("reservations", tenant="globex", namespace="globex", name="scarce", **shape)

    def firing():
        alerts = (a["labels"] for a in prometheus("alerts")["alerts"] if a["state"] == "firing")
        return [a["gpu_class"] for a in alerts if a["alertname"] == "GpuplaneReservationAtRisk"]

    try:
        wait_for(lambda: demo.api.list("reservations", name="scarce", phase="Booked"), "the booking")
        assert firing() == []
        demo.kube.delete(first)
        wait_for(lambda: firing() == ["scarce"], "the alert")
        second = demo.kube.create(second)
        wait_for(lambda: not firing(), "the alert to end")
        assert demo.api.get(f"reservations/{booking['id']}")["booked_nodes"] == ["scarce-2"]
    finally:
        demo.api.delete(f"reservations/{booking['id']}")
        for node in filter(None, map(demo.kube.refresh, (first, second))):
            demo.kube.delete(node)
        demo.api.delete("gpu-classes/scarce")


def test_every_dashboard_query_returns_data(prometheus, demo):
    pool = demo.tenant("acme").post(
        "worker-pools", name="metered", namespace="acme", image="busybox", replicas=0
    )
    with pytest.raises(KubeError, match="nodeName"):
        demo.kube.create(manifests.pod("pinned", "acme", {"nvidia.com/gpu": 1}, nodeName="any"), dryRun="All")
    queries = {
        re.sub(r"\$\w+", ".*", re.sub(r"\$__\w+", "5m", target["expr"]))
        for dashboard in DASHBOARDS
        for panel in dashboard["panels"]
        for target in panel["targets"]
    }

    def all_answered():
        assert [query for query in queries if not prometheus("query", query=query)["result"]] == []
        return True

    assert len(DASHBOARDS) == 3 and wait_for(all_answered, "data for every query", timeout=150)
    for variable in (each for dashboard in DASHBOARDS for each in dashboard["templating"]["list"][1:]):
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        assert prometheus(f"label/{label}/values", **{"match[]": metric})
    demo.api.delete(f"worker-pools/{pool['id']}")


def test_the_rules_load_and_name_only_metrics_that_exist(prometheus):
    def healthy():
        return [rule["name"] for rule in prometheus("rules")["groups"][0]["rules"] if rule["health"] == "ok"]

    wait_for(lambda: healthy() == [rule["alert"] for rule in RULES], "every rule to be evaluated")
    named = {name for rule in RULES for name in re.findall(r"(?:gpuplane|django)_\w+", rule["expr"])}
    # This one has a series only during an incident. Another test sees its alerts fire.
    named.remove("gpuplane_node_incident")
    # And this one only while a termination waits. The tests of terminations read it.
    named.remove("gpuplane_termination_overdue_seconds")
    wait_for(lambda: named <= set(prometheus("label/__name__/values")), "every metric of the rules")
    placed = prometheus("query", query="gpuplane_time_to_place_seconds_count")["result"]
    assert int(placed[0]["value"][1]) >= 3


def test_every_alert_has_a_runbook_entry():
    entries = re.findall(r"^### (Gpuplane\w+)$", (ROOT / "docs" / "monitoring.md").read_text(), re.MULTILINE)
    assert entries == [rule["alert"] for rule in RULES]
    assert all(rule["annotations"]["runbook"].endswith(f"#{rule['alert'].lower()}") for rule in RULES)
