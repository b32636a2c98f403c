"""What gpuplane may do in a cluster, and what it does without the rights that a cluster may lack."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import resources
from typing import NamedTuple

import yaml

from clusters import kube
from clusters.kube import Kube, Resource
from clusters.kube.resources import (
    CLAIM_TEMPLATES,
    CLUSTER_ROLES,
    COSCHEDULING_POD_GROUPS,
    DATA_VOLUMES,
    DEVICE_CLASSES,
    DEVICE_TAINT_RULES,
    KAI_POD_GROUPS,
    KUBERNETES_POD_GROUPS,
    MUTATING_WEBHOOKS,
    NETWORK_POLICIES,
    RESOURCE_CLAIMS,
    RESOURCE_QUOTAS,
    RESOURCE_SLICES,
    ROLE_BINDINGS,
    SERVICE_ACCOUNTS,
    SERVICES,
    VOLCANO_POD_GROUPS,
)
from clusters.models import Cluster, PassState
from clusters.objects import Json
from clusters.objects.names import ACCESS_NAMESPACE, LAST_WEBHOOKS

_ACCESS_REVIEWS = Resource("authorization.k8s.io/v1", "selfsubjectaccessreviews")


class Permission(NamedTuple):
    """The fields are those of an access review."""

    namespace: str
    group: str
    resource: str
    subresource: str
    name: str
    verb: str

    @property
    def target(self) -> str:
        return f"{self.resource}/{self.subresource}".rstrip("/")


class Need(NamedTuple):
    """Some verbs on some kinds, in one namespace or in all."""

    kinds: tuple[Resource, ...]
    verbs: tuple[str, ...] = ("get", "list", "watch")
    subresource: str = ""
    namespace: str = ""
    # Empty for objects of any name.
    name: str = ""

    def covers(self, asked: Permission) -> bool:
        is_of_kind = any((asked.group, asked.resource) == (kind.group, kind.plural) for kind in self.kinds)
        is_in_scope = (asked.subresource, asked.namespace) == (self.subresource, self.namespace)
        return is_of_kind and is_in_scope and self.name in ("", asked.name) and asked.verb in self.verbs


@dataclass(frozen=True)
class AddedRight:
    """Part of rbac.yaml that an earlier release didn't ask for. gpuplane works without it."""

    # Stored in `PassState.missing_rights`.
    name: str
    action: str
    without_it: str
    needs: tuple[Need, ...]

    @property
    def kinds(self) -> tuple[Resource, ...]:
        """Where the cluster serves none of these, the right is of no use."""
        return self.needs[0].kinds

    def covers(self, asked: Permission) -> bool:
        return any(need.covers(asked) for need in self.needs)


INSTANCETYPES = AddedRight(
    "instancetypes",
    "read KubeVirt's instancetypes",
    "the GPUs of a VM's instancetype meet the quota only when the VM starts",
    (Need((kube.INSTANCETYPES, kube.CLUSTER_INSTANCETYPES)),),
)
CSI = AddedRight(
    "csi",
    "read csinodes, csidrivers, csistoragecapacities and volumeattachments",
    "placement checks neither a node's limit of volumes nor its room for new ones",
    (Need((kube.CSI_NODES, kube.CSI_DRIVERS, kube.CSI_CAPACITIES, kube.VOLUME_ATTACHMENTS)),),
)
BIND_PODS = AddedRight(
    "bind-pods",
    "create pods/binding",
    "a GPU pod that was made before the gate can take a held GPU",
    (Need((kube.PODS,), ("create",), "binding"),),
)
POD_GROUPS = AddedRight(
    "pod-groups",
    "read podgroups",
    "pods whose group's size is in a PodGroup start one by one",
    (Need((VOLCANO_POD_GROUPS, COSCHEDULING_POD_GROUPS, KAI_POD_GROUPS, KUBERNETES_POD_GROUPS)),),
)
VMS = AddedRight(
    "vms",
    "write virtualmachines with their datavolumes, services and secrets",
    "tenants can't create VMs in the console or at vms/",
    (
        Need((kube.VMS, kube.VMIS), ("create", "patch", "delete")),
        Need((DATA_VOLUMES, SERVICES, kube.SECRETS), ("get", "create", "patch", "delete")),
    ),
)
_KEEPING = ("get", "list", "create", "update", "delete")
MANAGED_NAMESPACES = AddedRight(
    "managed-namespaces",
    "write rolebindings, networkpolicies, resourcequotas and tenants' accounts",
    "no namespace can be managed, and tenants can't fetch kubeconfigs",
    (
        Need((ROLE_BINDINGS, NETWORK_POLICIES, RESOURCE_QUOTAS), _KEEPING),
        Need((kube.NAMESPACES,), ("patch",)),
        Need((CLUSTER_ROLES,), ("bind",)),
        Need((SERVICE_ACCOUNTS, kube.SECRETS), _KEEPING, namespace=ACCESS_NAMESPACE),
        Need((SERVICE_ACCOUNTS,), ("create",), "token", ACCESS_NAMESPACE),
    ),
)
DRA = AddedRight(
    "dra",
    "read DRA's objects and write resourceclaims",
    "GPUs that come from a DRA driver are neither sold nor guarded",
    (
        Need((DEVICE_CLASSES, DEVICE_TAINT_RULES, CLAIM_TEMPLATES)),
        Need((RESOURCE_SLICES,), ("watch",)),
        Need((RESOURCE_CLAIMS,), ("get", "list", "watch", "create", "patch")),
    ),
)
RUN_LAST = AddedRight(
    "run-last",
    f"list mutatingwebhookconfigurations and keep {LAST_WEBHOOKS}",
    "a pod is refused if it gets its GPUs from a webhook whose name sorts after gpuplane",
    (
        Need((MUTATING_WEBHOOKS,), ("get", "update", "delete"), name=LAST_WEBHOOKS),
        Need((MUTATING_WEBHOOKS,), ("list",)),
    ),
)
ADDED = (INSTANCETYPES, CSI, BIND_PODS, POD_GROUPS, VMS, MANAGED_NAMESPACES, DRA, RUN_LAST)


def rules() -> dict[str, list[Json]]:
    return dict(yaml.safe_load(resources.files("clusters").joinpath("rbac.yaml").read_text()))


def permissions(scoped_rules: dict[str, list[Json]]) -> Iterator[Permission]:
    for scope, listed in scoped_rules.items():
        namespace = "" if scope == "cluster" else scope
        for rule in listed:
            name = rule.get("resourceNames", [""])[0]
            for target in rule["resources"]:
                resource, _, subresource = target.partition("/")
                for verb in rule["verbs"]:
                    yield Permission(namespace, rule["apiGroups"][0], resource, subresource, name, verb)


def essential() -> list[Permission]:
    return [asked for asked in permissions(rules()) if not any(right.covers(asked) for right in ADDED)]


def denied(api: Kube, wanted: Iterable[Permission]) -> Iterator[Permission]:
    for asked in wanted:
        review = {"metadata": {}, "spec": {"resourceAttributes": asked._asdict()}}
        if not api.create(_ACCESS_REVIEWS, review)["status"]["allowed"]:
            yield asked


def has(api: Kube, right: AddedRight) -> bool:
    return not any(denied(api, filter(right.covers, permissions(rules()))))


def missing_added(api: Kube) -> list[AddedRight]:
    """Those that the account lacks, and that would be of use in this cluster."""
    return [right for right in ADDED if not has(api, right) and any(map(api.serves, right.kinds))]


def named(names: Iterable[str]) -> list[AddedRight]:
    return [right for right in ADDED if right.name in names]


def explain(missing: Iterable[AddedRight], cluster_name: str) -> str:
    """What is missing, what that costs, and how to mend it. Empty if nothing is missing."""
    losses = " ".join(f"gpuplane may not {right.action}, so {right.without_it}." for right in missing)
    return losses and f"{losses} {remedy(cluster_name)}"


def lack_of(right: AddedRight, cluster: Cluster) -> str:
    """As `explain`, going by what the watcher last found. Empty if the account has the right."""
    missing = PassState.objects.filter(cluster=cluster).values_list("missing_rights", flat=True).first()
    return explain([right], cluster.name) if right.name in (missing or ()) else ""


def remedy(cluster_name: str) -> str:
    return f"Run `gpuplane cluster add {cluster_name}` again, or upgrade the Helm chart if that made the account."
