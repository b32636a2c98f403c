"""What a cluster must have before a VM can be made in it. Each lack says what the hoster must do."""

from contextlib import suppress
from typing import NamedTuple

from django.core.exceptions import ImproperlyConfigured

from clusters import kube, rights
from clusters.kube import Kube, KubeError, connection
from clusters.kube.resources import DATA_VOLUMES
from clusters.models import Cluster
from core.errors import Conflict


class Lack(NamedTuple):
    # The API's error code, and a VM's reason.
    code: str
    reason: str
    message: str


def lack_in_cluster(cluster: Cluster, api: Kube) -> Lack | None:
    if not api.serves(kube.VMS):
        return Lack(
            "no_kubevirt", "NoKubeVirt", f"{cluster} can't run VMs until the hoster installs KubeVirt."
        )
    if not api.serves(DATA_VOLUMES):
        message = (
            f"{cluster} can't make disks until the hoster installs CDI, the Containerized Data Importer."
        )
        return Lack("no_cdi", "NoCDI", message)
    return lack_of_rights(cluster)


def lack_of_rights(cluster: Cluster) -> Lack | None:
    message = rights.lack_of(rights.VMS, cluster)
    return Lack("missing_rights", "MissingRights", f"The hoster must act: {message}") if message else None


def lack_of_settings(cluster: Cluster) -> Lack | None:
    if cluster.ssh_service_type:
        return None
    message = f"A VM in {cluster} couldn't be reached. The hoster must set the cluster's ssh_service_type."
    return Lack("no_ssh", "NoSSH", message)


def refuse_unless_met(cluster: Cluster) -> None:
    """It asks the cluster, so call it outside a transaction. One that doesn't answer is no reason to refuse."""
    lack = lack_of_rights(cluster)
    with suppress(KubeError, ImproperlyConfigured):
        lack = lack_in_cluster(cluster, connection.connect(cluster))
    if lack := lack or lack_of_settings(cluster):
        raise Conflict(lack.code, lack.message)
