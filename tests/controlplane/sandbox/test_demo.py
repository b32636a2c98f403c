import json
import os
import shlex
import socket
import sqlite3
import stat
import subprocess
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from controlplane.processes.process import StartError
from controlplane.processes.roles import gpuplane_command
from controlplane.sandbox.demo.run import claim_database, passed_on_settings
from controlplane.sandbox.installation import Installation, clean_environment
from controlplane.sandbox.state import State
from tests.live import phase_of, wait_for


def paste(line):
    done = subprocess.run(["bash", "-c", line], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, f"{line}\n{done.stderr}"
    return done.stdout


def refusal(*options, **env):
    done = subprocess.run(
        gpuplane_command("demo", *options),
        env=clean_environment() | env,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


def test_the_example_hoster_has_holds_a_waiting_pod_and_running_and_stopped_vms(demo):
    holds = {device["name"]: device["phase"] for device in demo.tenant("acme").list("gpu-devices")}
    assert (holds["training"], holds["reserve"]) == ("Attached", "Bound")
    assert phase_of(demo.kube, demo.kube.get("Pod", "trainer", "acme")) == "Running"
    assert demo.kube.get("Pod", "notebook", "globex")["spec"]["schedulingGates"]
    wait_for(lambda: demo.kube.get("VirtualMachine", "render", "globex")["status"]["ready"])
    assert demo.kube.get("VirtualMachine", "workstation", "acme")["status"]["printableStatus"] == "Stopped"
    wait_for(lambda: demo.tenant("acme").list("vms", name="studio", phase="Running")[0]["ssh"])
    assert demo.api.list("worker-pools", name="batch")[0]["status"]["ready_replicas"] == 2
    assert demo.api.list("machine-pools", name="burst")[0]["max_replicas"] == 3


def test_the_example_hoster_sells_cards_and_sevenths_of_a_card_from_a_dra_node(demo):
    found = [demo.api.get(f"gpu-classes/{name}")["availability"][0] for name in ("a100", "a100-1g")]
    assert [(each["allocatable"], each["in_use"]) for each in found] == [(3, 1), (7, 2)]


def test_the_example_hoster_has_a_group_inside_a_reservation_and_a_booking_on_the_other_fabric(demo):
    # Other tests book in the same demo.
    found = {name: demo.api.list("reservations", name=name)[0] for name in ("pretrain", "finetune")}
    assert {name: (each["phase"], each["fabric"]) for name, each in found.items()} == {
        "pretrain": ("Active", "west-spine"),
        "finetune": ("Booked", "east-spine"),
    }
    assert found["finetune"]["cost"] == "24192.00"
    hooli = demo.tenant("hooli")
    assert [(each["group"], each["phase"]) for each in hooli.list("workloads")] == [("llm", "Running")] * 3
    assert sorted(each["occupied"] for each in hooli.list("gpu-devices", reservation="pretrain")) == [4, 8]


def test_policy_settings_pass_through_and_addresses_do_not(monkeypatch):
    policy = {
        "GPUPLANE_PATIENCE_SECONDS": "5",
        "GPUPLANE_SPOT_NOTICE_SECONDS": "4",
        "GPUPLANE_RESERVATION_CLEARING_SECONDS": "6",
        "GPUPLANE_RESERVATION_HORIZON_DAYS": "7",
        "GPUPLANE_RESERVATION_LONGEST_DAYS": "8",
        "GPUPLANE_RESERVATIONS_PER_TENANT": "9",
    }
    monkeypatch.setattr(os, "environ", policy | {"GPUPLANE_URL": "https://example.com"})
    assert passed_on_settings() == policy


def test_every_printed_line_works_when_pasted(demo):
    lines = [line for line in demo.printed.splitlines() if line.startswith("curl ") or "--kubeconfig" in line]
    assert {Path(shlex.split(line)[0]).name for line in lines} == {"curl", "kubectl"}
    for line in lines:
        answer = paste(line)
        if line.startswith("curl"):
            assert "errors" not in json.loads(answer), line
            assert json.loads(answer).get("results") != [], line

    acme = demo.tenant("acme")
    wait_for(lambda: acme.list("gpu-devices", name="first")[0]["attached_to"]["name"] == "hello")
    wait_for(lambda: acme.list("gpu-devices", name="workstation")[0]["phase"] == "Attached")
    (taken_back,) = demo.tenant("globex").list("events", reason="Reclaimed")
    assert taken_back["object"].startswith("gpu-device/sweep-")
    demo.kube.delete(demo.kube.get("Pod", "mine", "acme"))
    wait_for(lambda: acme.list("gpu-devices", name="reserve")[0]["lent"] == 1, "the spot pod to come back")
    demo.kube.patch(
        demo.kube.get("VirtualMachine", "workstation", "acme"), {"spec": {"runStrategy": "Halted"}}
    )
    wait_for(lambda: acme.list("gpu-devices", name="workstation")[0]["phase"] == "Bound")


def test_the_summary_is_private_and_its_login_and_cloud_token_work(demo):
    assert stat.S_IMODE((demo.folder / "demo.json").stat().st_mode) == 0o600
    with httpx.Client(base_url=demo.url, trust_env=False, timeout=60) as browser:
        browser.get("/admin/login/")
        form = demo.summary["admin"] | {
            "csrfmiddlewaretoken": browser.cookies["csrftoken"],
            "next": "/admin/",
        }
        assert browser.post("/admin/login/", data=form).headers["Location"] == "/admin/"
        cloud = demo.summary["cloud"]
        bearer = {"Authorization": f"Bearer {cloud['token']}"}
        assert browser.get(f"{cloud['endpoint']}/v2/account", headers=bearer).status_code == 200


def test_a_second_demo_on_the_same_folder_is_refused_and_harms_nothing(demo):
    assert "already running" in refusal(f"--state={demo.folder}", "--port=0")
    assert (demo.folder / "demo.json").exists()


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in refusal(f"--state={tmp_path}", f"--port={port}")


def test_a_folder_with_someone_elses_files_is_left_alone(tmp_path):
    (tmp_path / "kubeconfig").write_text("mine")
    assert "has its own kubeconfig" in refusal(f"--state={tmp_path}", "--port=0")
    assert (tmp_path / "kubeconfig").read_text() == "mine"


def test_a_database_that_is_in_use_is_left_alone(sandbox_folder, tmp_path):
    with closing(sqlite3.connect(tmp_path / "real")) as real, real:
        real.execute("CREATE TABLE django_migrations (id, app, name, applied)")
        real.execute(
            "INSERT INTO django_migrations VALUES (1, 'tenants', '0001_initial', '2020-01-01 00:00:00')"
        )
    folder = sandbox_folder()
    product = Installation(folder, env={"DATABASE_URL": f"sqlite:///{tmp_path}/real"})
    with pytest.raises(StartError, match="DATABASE_URL names a database that is in use"):
        claim_database(product, State(folder / "demo"))
