"""The chart's probes, run against the real processes."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest
import redis
from kombu.utils.imports import symbol_by_name

from controlplane.celery import app
from controlplane.processes import heartbeat_files
from controlplane.processes.process import python_module, start_all
from controlplane.processes.roles import ROLES
from controlplane.sandbox import manifests
from controlplane.sandbox.cluster import ControlPlane
from controlplane.sandbox.installation import Installation
from core import watchdog
from tests.deploy.chart import DEPLOY, compose_services, role_containers
from tests.live import wait_for

PATIENCE = 5
pytestmark = pytest.mark.live


class Pods:
    """Each role has a folder of its own, as it has in a pod."""

    def __init__(self, product, containers):
        self.product, self.containers = product, containers
        self.flags = product.folder / "hanging"
        for role, arguments in ROLES.items():
            process = product.processes[role]
            (self.flags / role).mkdir(parents=True)
            process.command = python_module("tests.deploy.hanging", self.flags / role, *arguments)
            process.env = process.env | {
                "GPUPLANE_HEARTBEAT_DIR": str(self.heartbeats(role)),
                "PYTHONPATH": str(DEPLOY.parent),
            }

    def heartbeats(self, role):
        return self.product.folder / "heartbeats" / role

    def probe(self, role, kind="livenessProbe", **env):
        path = {"PATH": str(Path(sys.executable).parent)}
        return subprocess.run(
            self.containers[role][kind]["exec"]["command"],
            env=self.product.processes[role].env | path | env,
            capture_output=True,
            text=True,
            timeout=60,
        )

    def wait_until_all_pass(self):
        for role in ROLES:
            wait_for(lambda role=role: self.probe(role).returncode == 0, f"{role}'s probe to pass")

    def wait_until_stuck(self, role, name=""):
        def is_stuck():
            done = self.probe(role)
            return done.returncode == 1 and re.search(rf"{name}\S* is stuck", done.stderr)

        wait_for(is_stuck, f"{role}'s probe to fail")

    def wait_for_progress_after(self, moment):
        """Until every thread of every process has shown progress since then."""
        for role in ROLES:
            wait_for(
                lambda role=role: (
                    min(heartbeat_files.deadlines(self.heartbeats(role)).values()) > moment + PATIENCE
                ),
                f"progress in {role}",
            )

    def log(self, role):
        return self.product.processes[role].log.read_text()

    def knock(self):
        """Gives both of web's servers a request, and doesn't wait for the answer."""
        admission = self.product.env["GPUPLANE_ADMISSION_URL"]
        timeout = httpx.Timeout(60, read=0.1)
        with httpx.Client(verify=False, trust_env=False, timeout=timeout) as client:
            for method, url in (("GET", f"{self.product.url}/readyz"), ("POST", f"{admission}/a/b/pods")):
                with suppress(httpx.ReadTimeout):
                    client.request(method, url)


@pytest.fixture(scope="module")
def containers():
    return role_containers()


@pytest.fixture(scope="module")
def pods(sandbox_folder, containers):
    folder = sandbox_folder("probes")
    with ExitStack() as cleanup:
        cluster = ControlPlane(folder, kubevirt=False)
        del cluster.processes["scheduler"], cluster.processes["kubelet"]
        cleanup.enter_context(cluster)
        settings = {"GPUPLANE_STUCK_SECONDS": str(PATIENCE)}
        pods = Pods(Installation(folder, cluster, mode="observe", postgresql=True, env=settings), containers)
        cleanup.enter_context(pods.product)
        pods.wait_until_all_pass()
        yield pods


def test_the_image_keeps_heartbeats_where_the_chart_and_compose_can_write(containers):
    (folder,) = re.findall(r"GPUPLANE_HEARTBEAT_DIR=(\S+)", (DEPLOY / "Dockerfile").read_text())
    services = compose_services()
    for role, container in containers.items():
        assert any(Path(folder).is_relative_to(mount["mountPath"]) for mount in container["volumeMounts"])
        assert any(map(Path(folder).is_relative_to, services[role]["tmpfs"]))
        probe = " ".join(container["livenessProbe"]["exec"]["command"])
        assert probe in " ".join(services[role]["healthcheck"]["test"])


def test_beat_makes_progress_at_each_turn_of_its_schedule():
    """A beat that doesn't would mostly pass the tests below, by being seen inside Redis now and then."""
    scheduler = symbol_by_name(app.conf.beat_scheduler)(app, lazy=True)

    with watchdog.watching("the schedule"):
        began = time.monotonic()
        scheduler.tick()
        [seen] = (each for each in watchdog.look() if each.what == "the schedule")

    assert seen.progressed_at >= began


def test_a_probe_loads_no_django_and_no_client_of_a_store(pods):
    done = pods.probe("worker", PYTHONPROFILEIMPORTTIME="1")

    assert "controlplane.processes.heartbeat_files" in done.stderr
    assert not re.search("django|celery|psycopg|redis", done.stderr)


def test_a_start_ends_with_the_first_heartbeat_and_may_take_ten_minutes(pods, containers, tmp_path):
    for role, container in containers.items():
        before = pods.probe(role, "startupProbe", GPUPLANE_HEARTBEAT_DIR=str(tmp_path / "none"))
        assert (before.returncode, before.stderr) == (1, "No process has a heartbeat yet.\n")
        wait_for(lambda role=role: pods.probe(role, "startupProbe").returncode == 0)
        assert (
            container["startupProbe"]["periodSeconds"] * container["startupProbe"]["failureThreshold"] >= 600
        )


def test_probes_fail_while_their_processes_are_stopped(pods):
    with ExitStack() as cleanup:
        for role in ROLES:
            cleanup.callback(pods.product.processes[role].resume)
            os.kill(pods.product.processes[role].pid, signal.SIGSTOP)
        for role in ROLES:
            pods.wait_until_stuck(role)
    pods.wait_until_all_pass()


def test_the_probe_of_web_fails_for_each_child_that_is_stopped(pods):
    children = ("web-server", "web-worker", "admission-server", "admission-worker")
    pids = dict(name.split(".") for name in heartbeat_files.deadlines(pods.heartbeats("web")))
    with ExitStack() as cleanup:
        cleanup.callback(pods.product.processes["web"].resume)
        for child in children:
            os.kill(int(pids[child]), signal.SIGSTOP)
        for child in children:
            pods.wait_until_stuck("web", child)
    pods.wait_until_all_pass()


IN_OTHER_THREADS = {
    "web": {"request": "a request", "review": "a request"},
    "watch": {"reader": "reading", "writer": "writing the mirror of sandbox"},
    "placement": {"pass": "the task gpuplane.pass"},
    "worker": {"job": "the task gpuplane.pools", "webhooks": "sending webhooks"},
}
IN_MAIN_LOOPS = {
    "watch": {"clusters": "following the list of clusters"},
    "beat": {"schedule": "the schedule"},
    "placement": {"intake": "taking tasks"},
    "worker": {"intake": "taking tasks"},
}


@pytest.mark.parametrize("hangs", [IN_OTHER_THREADS, IN_MAIN_LOOPS], ids=["threads", "main-loops"])
def test_a_thread_that_hangs_fails_the_probe_and_is_logged_with_its_stack(pods, hangs):
    with ExitStack() as cleanup:
        # Beat comes last, since it sends the tasks that the workers hang on.
        for stage in (hangs.keys() - {"beat"}, hangs.keys() & {"beat"}):
            for flag in (pods.flags / role / place for role in stage for place in hangs[role]):
                flag.touch()
                cleanup.callback(flag.unlink)
            pods.knock()
            pods.product.cluster.kube.apply(manifests.namespace(f"news-{time.monotonic_ns()}"))
            for role in stage:
                for what in hangs[role].values():
                    report = rf"No progress for {PATIENCE} s in {what}.*:\n(?:  .*\n)+?  .*, in hanging\n"
                    count = list(hangs[role].values()).count(what)
                    wait_for(lambda: len(re.findall(report, pods.log(role))) >= count, what)  # noqa: B023
                pods.wait_until_stuck(role)
    pods.wait_until_all_pass()


def test_probes_pass_while_the_stores_and_the_cluster_hang_are_gone_and_come_back(pods):
    product = pods.product
    postgresql, broker = product.processes["postgresql"], product.processes["redis"]
    servers = [postgresql, broker, product.cluster.processes["apiserver"]]

    with ExitStack() as cleanup:
        for server in servers:
            cleanup.callback(server.resume)
            server.pause()
        # Each of PostgreSQL's backends has a process group of its own.
        for backend in children_of(postgresql.pid):
            cleanup.callback(os.kill, backend, signal.SIGCONT)
            os.kill(backend, signal.SIGSTOP)
        pods.knock()
        pods.wait_for_progress_after(time.monotonic() + PATIENCE)
        pods.wait_until_all_pass()

    with ExitStack() as cleanup:
        cleanup.callback(start_all, servers)
        postgresql.stop()
        for server in servers:
            server.kill()
        pods.knock()
        pods.wait_for_progress_after(time.monotonic() + PATIENCE)
        pods.wait_until_all_pass()

    # Both workers take tasks again, in a new event loop.
    with redis.Redis.from_url(product.env["REDIS_URL"], socket_timeout=60) as server:
        wait_for(lambda: sum(client["cmd"] == "brpop" for client in server.client_list()) == 2)
    pods.wait_for_progress_after(time.monotonic() + 1)
    assert all(product.processes[role].running for role in ROLES)


def children_of(parent):
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == parent:
                yield int(stat.parent.name)
