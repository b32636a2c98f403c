"""The image, built and run: alone, as the chart runs it, and as Compose does."""

import re
import tempfile
from pathlib import Path
from secrets import token_hex

import httpx
import pytest
from cryptography.fernet import Fernet
from redis import Redis

from controlplane.processes import programs
from controlplane.processes.ports import LOOPBACK, free_port, is_listening
from controlplane.processes.redis import private_redis
from controlplane.processes.roles import ROLES
from tests.deploy.chart import DEPLOY, compose_services, pod_specs
from tests.live import wait_for
from tests.machine.container_image import IMAGE, Engine

PROBE = ("python", "-m", "controlplane.probe")
START_SECONDS = 240


@pytest.fixture(scope="module")
def built(log_folders):
    """With that fixture, all its tests are run in a row and share one build."""
    # Not pytest's folder, which is kept afterwards and whose path is longer than podman takes.
    with tempfile.TemporaryDirectory(prefix="gpuplane-") as folder:
        engine = Engine(Path(folder))
        engine.build()
        yield engine


@pytest.fixture
def engine(built):
    yield built
    built.remove_containers()


class Ports:
    """The image's own addresses would be open to the network, since containers share the host's here."""

    def __init__(self):
        self.web = free_port()
        self.admission = free_port(avoid=[self.web])
        self.url = f"http://{LOOPBACK}:{self.web}"
        self.env = {
            "GPUPLANE_BIND": f"{LOOPBACK}:{self.web}",
            "GPUPLANE_ADMISSION_BIND": f"{LOOPBACK}:{self.admission}",
            "GPUPLANE_ADMISSION_URL": f"https://{LOOPBACK}:{self.admission}",
            "GPUPLANE_URL": self.url,
            "GPUPLANE_WEB_WORKERS": "1",
            "GPUPLANE_STUCK_SECONDS": "10",
        }

    def client(self, **options):
        return httpx.Client(base_url=self.url, trust_env=False, timeout=60, **options)


@pytest.fixture
def ports():
    return Ports()


@pytest.fixture
def stores(postgresql, sandbox_folder):
    redis, url = private_redis(
        programs.find("redis-server"), sandbox_folder("redis"), free_port(), token_hex()
    )
    redis.start()
    yield {"DATABASE_URL": postgresql.create_database(f"image_{token_hex(4)}"), "REDIS_URL": url}
    redis.stop()


def wait_until(container, condition):
    def is_met():
        if not container.state["Running"]:
            pytest.fail(f"The container has exited:\n{container.log}")
        return condition()

    wait_for(is_met, timeout=START_SECONDS)


def wait_until_passing(container, command):
    wait_until(container, lambda: container.run(*command).returncode == 0)


def wait_until_at_work(ports, stores):
    """A probe passes a little earlier than this."""
    with Redis.from_url(stores["REDIS_URL"], socket_timeout=60) as redis:
        redis.config_resetstat()
        signs = {
            "web to listen": lambda: is_listening(ports.web) and is_listening(ports.admission),
            "beat to send a task": lambda: "cmdstat_lpush" in redis.info("commandstats"),
            "both workers to wait for tasks": lambda: (
                sum(each["cmd"] == "brpop" for each in redis.client_list()) == 2
            ),
        }
        for what, sign in signs.items():
            wait_for(sign, what, timeout=START_SECONDS)


def serve(engine, ports, volume):
    """With the image's own command and user, and the mounts that docs/operations.md gives."""
    container = engine.start([], ports.env, "--tmpfs=/tmp", f"--volume={volume}:/var/lib/gpuplane")
    wait_until(container, lambda: "gpuplane is serving" in container.log)
    return container


def assert_serves(ports):
    with ports.client(follow_redirects=True) as client:
        assert client.get("/readyz").status_code == 200
        page = client.get("/admin/")
        assert page.status_code == 200
        assert 'type="password"' in page.text
        files = set(re.findall(r'"(/static/[^"#]+)', page.text))
        assert {"/static/console/frame.css", "/static/admin/js/theme.js"} <= files
        for path in files:
            assert client.get(path).status_code == 200, path
        frame = (DEPLOY.parent / "controlplane/static/console/frame.css").read_bytes()
        assert client.get("/static/console/frame.css").content == frame
    with ports.client(verify=False) as client:
        answer = client.post(f"{ports.env['GPUPLANE_ADMISSION_URL']}/no-cluster/no-key/pods", json={})
    assert (answer.status_code, answer.json()) == (404, {"message": "Not found."})


def assert_stop_cleanly(*containers):
    for container in containers:
        container.signal("TERM")
    for container in containers:
        assert container.exit_code() == 0, container.log
        assert not re.search("Traceback|Read-only file system|Permission denied", container.log), (
            container.log
        )


def test_serve_runs_as_its_own_user_on_a_read_only_root_and_keeps_its_state(engine, ports):
    first = serve(engine, ports, "kept")

    owners = first.output_of("sh", "-c", "grep -hE '^(Uid|Gid):' /proc/[0-9]*/status 2>/dev/null; true")
    assert set(re.findall(r"\d+", owners)) == {"10001"}
    for folder in ("/", "/opt/gpuplane", "/var/tmp", "/run"):
        refusal = first.run("touch", f"{folder}/written")
        assert "Read-only file system" in refusal.stderr, folder
    assert_serves(ports)
    token = first.output_of("gpuplane", "token", "hoster").strip()
    hoster = {"Authorization": f"Bearer {token}"}
    with ports.client(headers=hoster) as client:
        assert client.post("/api/v1/tenants/", json={"name": "acme"}).status_code == 201
    keys = ["sh", "-c", "sha256sum /var/lib/gpuplane/secrets/GPUPLANE_*"]
    before = first.output_of(*keys)
    assert_stop_cleanly(first)
    assert not is_listening(ports.web)

    second = serve(engine, ports, "kept")

    assert second.output_of(*keys) == before
    assert_serves(ports)
    with ports.client(headers=hoster) as client:
        assert client.get("/api/v1/tenants/acme/").status_code == 200
    wait_until(second, lambda: re.search(r"beat\.\d+", second.run(*PROBE).stdout))
    (beat,) = re.findall(r"beat\.(\d+)", second.output_of("ls", "/tmp/gpuplane-heartbeats"))
    second.output_of("sh", "-c", f"kill -STOP {beat}")
    wait_until(second, lambda: f"beat.{beat} is stuck" in second.run(*PROBE).stderr)
    assert_stop_cleanly(second)


def test_the_charts_pods_run_and_their_probes_tell_when_they_are_stuck(engine, ports, stores, tmp_path):
    secret = stores | {
        "GPUPLANE_SECRET_KEY": token_hex(32),
        "GPUPLANE_ENCRYPTION_KEYS": Fernet.generate_key().decode(),
        "GPUPLANE_METRICS_TOKEN": token_hex(32),
    }

    def start(pod):
        (container,) = pod["containers"]
        env = {
            each["name"]: each.get("value", "").replace("$(POD_IP)", LOOPBACK) for each in container["env"]
        }
        options = ["--user={runAsUser}:{runAsGroup}".format(**pod["securityContext"])]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        for mount in container["volumeMounts"]:
            assert {"name": mount["name"], "emptyDir": {}} in pod["volumes"]
            empty = Path(tempfile.mkdtemp(dir=tmp_path))
            empty.chmod(0o777)
            options.append(f"--volume={empty}:{mount['mountPath']}")
        return engine.start(container["args"], secret | env | ports.env, *options)

    migration = start(pod_specs("Job")["migrate"])
    assert migration.exit_code() == 0, migration.log
    pods = pod_specs("Deployment")
    running = {role: start(pods[role]) for role in ROLES}

    def probe(role, kind):
        return pods[role]["containers"][0][kind]["exec"]["command"]

    for role, container in running.items():
        wait_until_passing(container, probe(role, "startupProbe"))
    wait_until_at_work(ports, stores)
    assert_serves(ports)
    running["web"].output_of("gpuplane", "token", "hoster")
    for container in running.values():
        container.signal("STOP")
    for role, container in running.items():
        wait_until(container, lambda: "is stuck" in container.run(*probe(role, "livenessProbe")).stderr)  # noqa: B023

    # As the kubelet does: the emptyDir stays, with the heartbeats of the processes that are gone.
    for container in running.values():
        container.signal("KILL")
        container.exit_code()
        engine.podman("start", container.id)
    for role, container in running.items():
        wait_until_passing(container, probe(role, "livenessProbe"))
    wait_until_at_work(ports, stores)
    assert_stop_cleanly(*running.values())


def test_the_services_of_compose_run_and_become_healthy(engine, ports, stores):
    services = compose_services()

    def start(service):
        assert service["read_only"]
        options = [*(f"--tmpfs={each}" for each in service["tmpfs"]), f"--init={service['init']}"]
        options += [f"--volume={each}" for each in service["volumes"]]
        return engine.start(service["command"], stores | ports.env, *options)

    init = start(services["init"])
    assert init.exit_code() == 0, init.log
    running = {role: start(services[role]) for role in ROLES}

    for role, container in running.items():
        form, *words = (
            each.replace(":8000", f":{ports.web}") for each in services[role]["healthcheck"]["test"]
        )
        wait_until_passing(container, {"CMD": words, "CMD-SHELL": ["sh", "-c", *words]}[form])
    wait_until_at_work(ports, stores)
    assert_serves(ports)
    assert_stop_cleanly(*running.values())


def test_the_image_keeps_neither_the_source_nor_anything_of_the_host_that_built_it(engine):
    root = Path(engine.podman("image", "mount", IMAGE).strip())
    try:
        assert (root / "opt/gpuplane/bin/gpuplane").exists()
        for path in ("source", "etc/pip.conf", "run/secrets/ca.pem"):
            assert not (root / path).exists(), path
    finally:
        engine.podman("image", "unmount", IMAGE)
    assert not re.search("(?i)PIP_|proxy", engine.podman("image", "inspect", IMAGE))
