"""The two ways to upgrade that docs/operations.md describes. Each ends with every process on this checkout's code."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from controlplane.processes import programs
from controlplane.processes.process import output_of, start_all, stop_all
from controlplane.sandbox.installation import CLUSTER_NAME, Installation

log = logging.getLogger(__name__)

CHECKOUT = Path(__file__).parents[2]
# How long each mixture of versions runs, as it would while a new pod's image is pulled.
MIXED_SECONDS = 8


def restart(product: Installation) -> None:
    """As with `serve`: nothing runs while the database is migrated."""
    _back_up_and_install(product)
    log.info("Stopping every process")
    stop_all(product.roles)
    _migrate(product)
    start_all(product.roles)
    _renew_rights(product)


def rolling(product: Installation) -> None:
    """As with the chart: the old processes run on the migrated database until each is replaced."""
    _back_up_and_install(product)
    _migrate(product)
    for process in product.roles:
        time.sleep(MIXED_SECONDS)
        log.info("Replacing %s", process.name)
        process.restart()
    _renew_rights(product)


WAYS: dict[str, Callable[[Installation], None]] = {"restart": restart, "rolling": rolling}


def _back_up_and_install(product: Installation) -> None:
    dump = product.folder / "gpuplane.dump"
    output_of(programs.find("pg_dump"), "--format=custom", f"--file={dump}", product.env["DATABASE_URL"])
    # The processes share this, and take it up when they next start.
    product.env["PYTHONPATH"] = str(CHECKOUT)


def _migrate(product: Installation) -> None:
    log.info("Migrating")
    product.manage("migrate")


def _renew_rights(product: Installation) -> None:
    assert product.cluster
    log.info("Renewing the cluster's rights")
    product.manage("cluster", "add", CLUSTER_NAME, "--kubeconfig", product.cluster.kubeconfig)
