"""How and where a new machine would join a cluster, and why it couldn't."""

from copy import copy
from urllib.parse import urlsplit

import yaml

from clusters.kube import Kube, KubeError, NotFound, Resource, connection
from workers.machines.bootstrap import cloudinit
from workers.models import MachinePool

CONFIG_MAPS = Resource("v1", "configmaps")
# By a mark in the API server's version. Those that have none, such as AKS, are known by their lack of cluster-info.
JOINED_OTHERWISE = {"+rke2": "RKE2", "+k0s": "k0s", "-eks-": "EKS", "-gke.": "GKE"}
ONLY_THESE = "Machines can join only kubeadm and k3s clusters."


class CannotJoin(Exception):
    """No machine of this pool could join, so none should be bought."""


def describe(pool: MachinePool, token: str) -> cloudinit.Join:
    api = connection.connect(pool.cluster)
    credentials = connection.credentials_of(pool.cluster)
    version = api.request("GET", "/version")["gitVersion"]
    method = join_method(version, pool.join_method)
    if credentials.in_cluster and not pool.join_url:
        raise CannotJoin("gpuplane reaches this cluster from inside it. Set join_url to its outside address.")
    if not (ca := api.authority):
        raise CannotJoin("The cluster was enrolled without its CA certificate, which a machine must pin.")
    server = address(pool.join_url or credentials.server)
    return cloudinit.Join(method, version, server, cloudinit.ca_hash(method, ca), token)


def check(pool: MachinePool) -> None:
    """Raises `CannotJoin`, or a `KubeError` if the cluster can't be asked."""
    join = describe(pool, token="")
    if join.method != "kubeadm":
        return
    published = _published_server(pool, join.server)
    if published and address(published) != join.server:
        raise CannotJoin(
            f"kubeadm would only start at {join.server}, and then use https://{address(published)}, which "
            "kube-public/cluster-info names. If machines can reach that, make it the pool's join_url. If not, "
            "change the cluster's endpoint."
        )


def join_method(version: str, chosen: str) -> cloudinit.JoinMethod:
    # EKS Anywhere has EKS's mark and is built on kubeadm, so a hoster may say so. Its cluster-info then decides.
    if chosen == "kubeadm":
        return "kubeadm"
    for mark, name in JOINED_OTHERWISE.items():
        if mark in version:
            raise CannotJoin(f"The cluster's version, {version}, is one of {name}. {ONLY_THESE}")
    return "k3s" if chosen == "k3s" or "+k3s" in version else "kubeadm"


def address(url: str) -> str:
    """The host and port, which are all that a machine is told. A kubeconfig's server may lack the scheme."""
    parts = urlsplit(url.lower() if "://" in url else f"//{url.lower()}")
    return parts.netloc if parts.port else f"{parts.netloc.removesuffix(':')}:443"


def _published_server(pool: MachinePool, join_server: str) -> str | None:
    """Read with no credentials, as kubeadm reads it. None if a proxy may be what keeps it from us."""
    anonymous = copy(connection.connect(pool.cluster).configuration)
    anonymous.api_key, anonymous.refresh_api_key_hook = {}, None
    try:
        published = Kube(anonymous).get(CONFIG_MAPS, "cluster-info", "kube-public")
    except KubeError as error:
        if error.status not in (401, 403) and not isinstance(error, NotFound):
            raise
        credentials = connection.credentials_of(pool.cluster)
        is_asked_directly = credentials.in_cluster or address(credentials.server) == join_server
        if not is_asked_directly:
            return None
        raise CannotJoin(
            f"kubeadm starts by reading kube-public/cluster-info anonymously, which this cluster answers with "
            f"{error.status}. If kubeadm made the cluster, allow anonymous requests, and publish it with "
            f"`kubeadm init phase bootstrap-token`. Managed clusters don't publish it. {ONLY_THESE}"
        ) from None
    try:
        server = yaml.safe_load(published["data"]["kubeconfig"])["clusters"][0]["cluster"]["server"]
        host, _, _ = address(server).rpartition(":")
    except (yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError):
        host = ""
    if not host:
        raise CannotJoin("kube-public/cluster-info names no API server, so kubeadm couldn't join.")
    return str(server)
