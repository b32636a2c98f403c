"""Nodes, namespaces and KubeVirt's settings."""

from datetime import datetime

from msgspec import Struct

from clusters.objects import Json
from clusters.objects.facts.base import Facts
from clusters.objects.facts.devices import DeviceStock
from clusters.objects.quantities import Amounts


class NodeCondition(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    since: datetime | None = None


class Node(Facts, frozen=True, kw_only=True):
    labels: dict[str, str] = {}
    taints: tuple[Json, ...] = ()
    allocatable: Amounts = {}
    # Capacity less allocatable, of each extended resource that has some: the devices that are unhealthy.
    unallocatable: Amounts = {}
    ready: bool = False
    not_ready_since: datetime | None = None
    # Those that health agents have added.
    conditions: tuple[NodeCondition, ...] = ()
    cordoned: bool = False
    provider_id: str = ""
    # By resource. Not of the object: `gpus.domain.dra` works them out, and adds them to the amounts above.
    stocks: dict[str, DeviceStock] = {}

    def capacity(self, extended_resource: str) -> int:
        return self.allocatable.get(extended_resource, 0) + self.unallocatable.get(extended_resource, 0)


class Namespace(Facts, frozen=True, kw_only=True):
    labels: dict[str, str] = {}


class KubeVirt(Facts, frozen=True, kw_only=True):
    # None means that KubeVirt checks nothing.
    permitted: tuple[str, ...] | None = None


class Instancetype(Facts, frozen=True, kw_only=True):
    """A size of VM, for one namespace."""

    requests: Amounts = {}
    node_selector: dict[str, str] = {}


class ClusterInstancetype(Instancetype, frozen=True, kw_only=True):
    pass
