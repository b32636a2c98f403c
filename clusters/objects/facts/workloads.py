"""Pods, VMIs and VMs."""

from datetime import datetime

from msgspec import Struct

from clusters.objects.facts.base import Facts
from clusters.objects.facts.devices import ClaimEntry, DeviceAsk
from clusters.objects.facts.groups import Membership
from clusters.objects.facts.scheduling import Scheduling
from clusters.objects.quantities import Amounts

USUAL_GRACE_SECONDS = 30


class Owner(Struct, frozen=True, gc=False):
    kind: str
    name: str
    uid: str


class Trouble(Struct, frozen=True, gc=False):
    """Kubernetes' or KubeVirt's own reason, and its words."""

    reason: str
    message: str


class Runnable(Facts, frozen=True, kw_only=True):
    """A pod, a VMI, or a VM as its template describes it."""

    labels: dict[str, str] = {}
    # Only the annotations that are gpuplane's own.
    annotations: dict[str, str] = {}
    owner: Owner | None = None
    requests: Amounts = {}
    scheduling: Scheduling = Scheduling()
    terminating: bool = False
    # What keeps it from running, or from running on.
    trouble: Trouble | None = None
    group: Membership | None = None
    succeeded: bool = False
    resource_claims: tuple[ClaimEntry, ...] = ()
    # These two are not of the object. `gpus.domain.dra` works them out, and adds the devices to `requests`.
    device_asks: tuple[DeviceAsk, ...] = ()
    claim_holdup: Trouble | None = None


class Pod(Runnable, frozen=True, kw_only=True):
    node: str = ""
    gates: tuple[str, ...] = ()
    running: bool = False
    bound_at: datetime | None = None
    # Its kubelet has taken it on, or else has said why it won't. Until the kubelet answers it has neither.
    admitted: bool = False
    rejection: Trouble | None = None
    # When the API server stored its final phase. Unlike the times in a status, the writer can't choose this.
    reported_at: datetime | None = None
    # The VMI that it says it launches.
    vmi_uid: str = ""
    # The scheduler's words, while it finds no place for the pod.
    refusal: str = ""
    refused_at: datetime | None = None
    # A DaemonSet's pod or a static one, which stays on its node through a drain.
    is_node_bound: bool = False
    # It has resource claims, or names a scheduler of its own, so only a scheduler knows where it fits.
    needs_scheduler: bool = False
    # Of its extended resources: those that the scheduler served from DRA, and those that an init container hands on.
    served_from_dra: tuple[str, ...] = ()
    handed_on: tuple[str, ...] = ()
    # The claim that the scheduler made for the former.
    schedulers_claim: str = ""
    # Its activeDeadlineSeconds, or 0, and its terminationGracePeriodSeconds.
    deadline_seconds: int = 0
    grace_seconds: int = USUAL_GRACE_SECONDS


class Vmi(Runnable, frozen=True, kw_only=True):
    # As KubeVirt names it. Empty until that has written a status.
    phase: str = ""


class Vm(Runnable, frozen=True, kw_only=True):
    generation: int = 0
    # The key of its instancetype: namespace/name, or only the name of one for the whole cluster.
    instancetype: str = ""
    # Why its controller can't create the VMI.
    failure: str = ""
    meant_to_run: bool = False
