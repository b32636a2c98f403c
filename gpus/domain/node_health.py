"""Whether a node works, going by what it reports now and by what it had before."""

from collections.abc import Collection
from datetime import datetime, timedelta
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import NamedTuple

from clusters.objects.facts import Node, NodeCondition
from clusters.objects.quantities import Amounts
from gpus.domain.dra_source import is_from_dra
from gpus.domain.offers import Offers


class Health(StrEnum):
    HEALTHY = "Healthy"
    DEGRADED = "Degraded"
    DOWN = "Down"


class Cause(StrEnum):
    """What is wrong with a node. Of several, the first one counts."""

    NOT_READY = "NodeNotReady"
    FAULT_CONDITION = "FaultCondition"
    GPUS_UNHEALTHY = "GPUsUnhealthy"
    GPUS_MISSING = "GPUsMissing"
    PODS_REJECTED = "PodsRejected"
    # Only of an incident.
    NODE_DELETED = "NodeDeleted"

    @property
    def summary(self) -> str:
        """For tenants, so it names no node and no total."""
        return _SUMMARIES[self]


# The node has fewer GPUs than it should, and nothing speaks against those that it offers.
OF_THE_COUNT = (Cause.GPUS_UNHEALTHY, Cause.GPUS_MISSING)
_SUMMARIES = {
    Cause.NOT_READY: "The node stopped working.",
    Cause.FAULT_CONDITION: "The node reported a hardware fault.",
    Cause.GPUS_UNHEALTHY: "The node reported GPUs as unhealthy.",
    Cause.GPUS_MISSING: "The node offered fewer GPUs than it had before.",
    Cause.PODS_REJECTED: "The node kept refusing to start GPU pods.",
    Cause.NODE_DELETED: "The node was removed from its cluster.",
}


class Quarantine(StrEnum):
    """Why a node is quarantined. Only the first kind ends by itself."""

    FAULT = "fault"
    REPEATED = "repeated"
    MANUAL = "manual"

    @property
    def outlook(self) -> str:
        until = "it has been healthy for a while" if self is Quarantine.FAULT else "a hoster restores it"
        return f"Nothing new is placed here until {until}. Idle holds move when there is room."


class FaultCondition(NamedTuple):
    """Shell patterns for a node condition that means broken hardware."""

    type: str
    status: str
    reason: str = "*"

    def matches(self, condition: NodeCondition) -> bool:
        return (
            condition.status == self.status
            and fnmatchcase(condition.type, self.type)
            and fnmatchcase(condition.reason, self.reason)
        )


class Fault(NamedTuple):
    cause: Cause
    # For hosters.
    message: str
    # When the cluster says that it began, if it says.
    since: datetime | None = None

    @property
    def health(self) -> Health:
        return Health.DOWN if self.cause is Cause.NOT_READY else Health.DEGRADED


def expected_gpus(node: Node, before: Amounts, offers: Offers) -> Amounts:
    """The most that the node has had of each resource that a class sells, or once sold, there."""
    sold = {offer.resource for offer in offers.all if offer.is_served_by(node)}
    sold |= before.keys() & offers.resources
    most = {resource: max(before.get(resource, 0), node.capacity(resource)) for resource in sorted(sold)}
    return {resource: count for resource, count in most.items() if count}


def lacking_gpus(node: Node, expected: Amounts) -> Amounts:
    """By resource, how many the node has or had and doesn't offer."""
    gone = ((name, count - node.allocatable.get(name, 0)) for name, count in expected.items())
    return {name: count for name, count in gone if count > 0}


def not_written_off(lacking: Amounts, written_off: Amounts) -> list[str]:
    """The resources of which more is lacking than a hoster has accepted."""
    return [name for name, count in lacking.items() if count > written_off.get(name, 0)]


def still_written_off(node: Node, expected: Amounts, written_off: Amounts) -> Amounts:
    """A card that has come back is missed if it goes again."""
    lacking = lacking_gpus(node, expected)
    return {name: min(count, lacking[name]) for name, count in written_off.items() if name in lacking}


def fault_of(
    node: Node,
    expected: Amounts,
    written_off: Amounts,
    fault_conditions: Collection[FaultCondition],
    keeps_rejecting: bool,
) -> Fault | None:
    if not node.ready:
        return Fault(Cause.NOT_READY, "It is not Ready.", node.not_ready_since)
    if raised := [each for each in node.conditions if any(rule.matches(each) for rule in fault_conditions)]:
        since = min((each.since for each in raised if each.since), default=None)
        return Fault(Cause.FAULT_CONDITION, " ".join(map(_quoted, raised)), since)
    if short := not_written_off(lacking_gpus(node, expected), written_off):
        shares = (f"{node.allocatable.get(name, 0)} of its {expected[name]} {name}" for name in short)
        cause = Cause.GPUS_MISSING if node.unallocatable.keys().isdisjoint(short) else Cause.GPUS_UNHEALTHY
        has_none = any(is_from_dra(name) and name not in node.stocks for name in short)
        advice = " Check that its DRA driver runs, and that the DeviceClass exists." * has_none
        return Fault(cause, f"It offers {' and '.join(shares)}.{advice}")
    if any(stock.is_being_republished for stock in node.stocks.values()):
        return Fault(Cause.GPUS_MISSING, "Its DRA driver has published only a part of a pool.")
    if keeps_rejecting:
        return Fault(Cause.PODS_REJECTED, "Its kubelet keeps rejecting GPU pods.")
    return None


def has_lasted(cause: str, age: timedelta, grace: timedelta) -> bool:
    """A device plugin or a kubelet may merely be restarting. A health agent has made up its mind."""
    return cause == Cause.FAULT_CONDITION or age >= grace


def _quoted(condition: NodeCondition) -> str:
    words = (condition.message or condition.reason).strip().rstrip(".")
    return f"{condition.type} is {condition.status}{f': {words}' if words else ''}."
