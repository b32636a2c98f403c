"""One upgrade: load on the old code, the upgrade, load on the new code, and then a workload on every hold."""

import logging
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.upgrade import checking
from benchmarks.upgrade.checking import Diary, Row, Sample
from benchmarks.upgrade.tenants import PATIENCE_SECONDS, Tenant, open_for_business
from controlplane.sandbox.cluster import ControlPlane
from controlplane.sandbox.installation import CLUSTER_NAME, Installation
from controlplane.sandbox.kube import Kube
from controlplane.sandbox.waiting import wait_for

log = logging.getLogger(__name__)

SAMPLE_SECONDS = 0.4
MIGRATIONS = "SELECT name FROM django_migrations"
# An error in PostgreSQL's log with its details, and a wait for a lock that only a change of schema takes.
DEADLOCK = re.compile(r"ERROR: +deadlock detected.*?HINT:", re.DOTALL)
TABLE_LOCK = re.compile(r"waits for (AccessExclusive|ShareRowExclusive|Share)Lock on relation")
ATTACHMENTS = "SELECT name FROM gpus_attachment"


@dataclass
class Result:
    # When each phase of the load began and ended.
    phases: dict[str, tuple[float, float]] = field(default_factory=dict)
    attempts: list[tuple[float, bool]] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    records: list[Row] = field(default_factory=list)
    diary: Diary = field(default_factory=Diary)
    migrations: int = 0
    deadlocks: int = 0
    # Of those, the ones between a migration and an old process. Both try again.
    deadlocks_of_migrations: int = 0
    violations: list[str] = field(default_factory=list)


def run(
    folder: Path, source: Path, upgrade: Callable[[Installation], None], seconds: float, seed: int
) -> Result:
    """The load runs for `seconds` before the upgrade, and as long after it."""
    result, env = Result(), {"PYTHONPATH": str(source), "TMPDIR": str(folder)}
    with ControlPlane(folder) as cluster, Installation(folder, cluster, postgresql=True, env=env) as product:
        kube, url = cluster.kube, product.env["DATABASE_URL"]
        _require_code_from(product, source)
        tenants, applied = (
            open_for_business(kube, product, result.diary, seed),
            checking.read(url, MIGRATIONS),
        )

        def keep_sampling(stopping: threading.Event) -> None:
            while not stopping.wait(SAMPLE_SECONDS):
                result.samples.append(checking.take_sample(kube, url))

        with _meanwhile(keep_sampling):
            with _meanwhile(*(tenant.work for tenant in tenants)):
                with _phase(result, "before"):
                    time.sleep(seconds)
                with _phase(result, "during"):
                    upgrade(product)
                with _phase(result, "after"):
                    time.sleep(seconds)
            result.violations += _unwell(product, kube, tenants)
        result.records = checking.read(url, checking.USAGE)
        result.migrations = len(checking.read(url, MIGRATIONS)) - len(applied)
        deadlocks = DEADLOCK.findall(product.processes["postgresql"].last_lines(sys.maxsize))
    result.deadlocks = len(deadlocks)
    result.deadlocks_of_migrations = sum(bool(TABLE_LOCK.search(detail)) for detail in deadlocks)
    result.attempts = [attempt for tenant in tenants for attempt in tenant.attempts]
    result.violations += checking.violations(result.samples, result.records, result.diary)
    return result


def _require_code_from(product: Installation, source: Path) -> None:
    """An installed package that came first would make this an upgrade from today to today."""
    where = product.manage("shell", "--command", "import controlplane; print(controlplane.__file__)")
    if str(source) not in where:
        raise SystemExit(f"The processes don't run the code in {source}: {where}")


def _unwell(product: Installation, kube: Kube, tenants: list[Tenant]) -> Iterator[str]:
    log.info("Starting a workload on every hold")
    if (checked := product.run("cluster", "check", CLUSTER_NAME)).returncode:
        yield f"`gpuplane cluster check` failed:\n{checked.stdout}{checked.stderr}"

    def stop_everything() -> None:
        """A pod that goes before any pass has seen it keeps its hold until one does."""
        for tenant in tenants:
            tenant.stop_everything()
        url = product.env["DATABASE_URL"]
        wait_for(
            lambda: not checking.read(url, ATTACHMENTS),
            "every workload to be let go",
            timeout=PATIENCE_SECONDS,
        )

    try:
        stop_everything()
        wanted = {name for tenant in tenants for name in tenant.use_every_hold()}
        wait_for(
            lambda: wanted <= {pod.name for pod in checking.running_pods(kube)},
            "a workload to run on every hold",
            timeout=PATIENCE_SECONDS,
        )
        # Long enough for the samples to show them, and then to show that their billing has ended.
        time.sleep(2 * checking.TOLERANCE_SECONDS)
        stop_everything()
        time.sleep(2 * checking.TOLERANCE_SECONDS)
    except TimeoutError as error:
        yield str(error)


@contextmanager
def _phase(result: Result, name: str) -> Iterator[None]:
    log.info("Load %s the upgrade", name)
    since = time.time()
    yield
    result.phases[name] = since, time.time()


@contextmanager
def _meanwhile(*loops: Callable[[threading.Event], None]) -> Iterator[None]:
    stopping = threading.Event()
    with ThreadPoolExecutor(len(loops)) as pool:
        tasks = [pool.submit(loop, stopping) for loop in loops]
        try:
            yield
        finally:
            stopping.set()
    for task in tasks:
        task.result()
