"""The objects that make a namespace safe to hand to a tenant."""

from collections.abc import Collection

from clusters.kube.resources import RBAC
from clusters.models import Kubeconfig, Namespace
from clusters.objects import Json, names

LABELS = names.MANAGED_BY | {names.MANAGED_NAMESPACE: "true"}
POD_SECURITY = "pod-security.kubernetes.io/enforce"
# A hoster's stricter level stays.
SAFE_LEVELS = ("baseline", "restricted")
_NETWORKING = "networking.k8s.io/v1"


def account_name(namespace: Namespace) -> str:
    """By the record's id, so that no token of a namespace's former tenant works for the next."""
    return f"{namespace.name}.{namespace.pk.hex}"


def group_name(namespace: Namespace) -> str:
    """For hosters whose API server signs tenants in itself."""
    return f"gpuplane:tenant:{namespace.tenant}"


def of_namespace(namespace: Namespace, neighbours: Collection[str]) -> list[Json]:
    """`neighbours` are the namespaces whose pods may connect to it. The role binding comes last."""

    def inside(api_version: str, kind: str, name: str, **fields: object) -> Json:
        return _object(api_version, kind, f"gpuplane-{name}", namespace.name, **fields)

    def forbidding(name: str, scope: Json) -> Json:
        spec = {"hard": {"pods": "0"}, "scopeSelector": {"matchExpressions": [scope]}}
        return inside("v1", "ResourceQuota", name, spec=spec)

    from_neighbours = {"key": names.NAMESPACE_NAME, "operator": "In", "values": sorted(neighbours)}
    isolation = {
        "podSelector": {},
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [{"namespaceSelector": {"matchExpressions": [from_neighbours]}}]}],
    }
    ssh = {
        "podSelector": {"matchExpressions": [{"key": names.VM_ID, "operator": "Exists"}]},
        "policyTypes": ["Ingress"],
        "ingress": [{"ports": [{"protocol": "TCP", "port": names.SSH_PORT}]}],
    }
    critical = ["system-cluster-critical", "system-node-critical"]
    subjects = [
        {"kind": "ServiceAccount", "name": account_name(namespace), "namespace": names.ACCESS_NAMESPACE},
        {"kind": "Group", "apiGroup": RBAC, "name": group_name(namespace)},
    ]
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "edit"}
    return [
        inside(_NETWORKING, "NetworkPolicy", "isolation", spec=isolation),
        inside(_NETWORKING, "NetworkPolicy", "ssh", spec=ssh),
        # With either, a tenant's pod could keep other tenants' pods off a node, or preempt them.
        forbidding("affinity", {"scopeName": "CrossNamespacePodAffinity", "operator": "Exists"}),
        forbidding("priority", {"scopeName": "PriorityClass", "operator": "In", "values": critical}),
        # Outside the namespace, where the role would let one member mint tokens that outlast their removal.
        _object(
            "v1",
            "ServiceAccount",
            account_name(namespace),
            names.ACCESS_NAMESPACE,
            automountServiceAccountToken=False,
        ),
        inside(f"{RBAC}/v1", "RoleBinding", "tenant", roleRef=role, subjects=subjects),
    ]


def anchor_of(kubeconfig: Kubeconfig) -> Json:
    """An empty Secret that the kubeconfig's token is bound to. Deleting it ends the token."""
    return _object("v1", "Secret", f"kubeconfig-{kubeconfig.pk}", names.ACCESS_NAMESPACE)


def _object(api_version: str, kind: str, name: str, namespace: str, **fields: object) -> Json:
    metadata = {"name": name, "namespace": namespace, "labels": LABELS}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}
