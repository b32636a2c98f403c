"""The objects of Dynamic Resource Allocation."""

from msgspec import Struct

from clusters.objects.facts.base import Facts

# Values as text, by the attribute's name with its domain. The driver is under a name that has no domain.
Selection = dict[str, str]
DRIVER = "driver"
# By attribute: texts in lower case, of which its value must contain one.
Likenesses = dict[str, tuple[str, ...]]


def qualified(attribute: str, driver: str) -> str:
    return attribute if "/" in attribute else f"{driver}/{attribute}"


class DeviceClass(Facts, frozen=True, kw_only=True):
    # What its selectors certainly require. If they are not all understood, it may select less than that.
    selection: Selection = {}
    is_understood: bool = True
    # The API server drops this unless the cluster honours it.
    extended_resource: str = ""


class SliceDevice(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    name: str
    attributes: Selection = {}
    is_tainted: bool = False
    # Devices that draw on the same set are overlapping parts of one card.
    counter_sets: tuple[str, ...] = ()
    memory: int = 0


class ResourceSlice(Facts, frozen=True, kw_only=True):
    driver: str = ""
    # Empty for devices that several nodes can reach.
    node: str = ""
    pool: str = ""
    generation: int = 0
    slice_count: int = 1
    devices: tuple[SliceDevice, ...] = ()


class DeviceTaintRule(Facts, frozen=True, kw_only=True):
    """An empty driver, pool or device means any."""

    keeps_claims_off: bool = False
    driver: str = ""
    pool: str = ""
    device: str = ""


class AlphaDeviceTaintRule(DeviceTaintRule, frozen=True, kw_only=True):
    pass


class DeviceRequest(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A request of a claim, or one of its alternatives."""

    name: str = ""
    device_class: str
    count: int = 1
    selection: Selection = {}
    likenesses: Likenesses = {}
    # The field by which nobody can know beforehand what it takes, if it has one.
    uncountable: str = ""


class Allocated(Struct, frozen=True, gc=False):
    request: str
    # As driver/pool/name.
    device: str


class ResourceClaim(Facts, frozen=True, kw_only=True):
    requests: tuple[DeviceRequest, ...] = ()
    # Without what it has only for admin access, which leaves a device free.
    allocated: tuple[Allocated, ...] = ()
    # The UIDs of the pods that may use what is allocated.
    reserved_for: tuple[str, ...] = ()
    terminating: bool = False


class ClaimTemplate(ResourceClaim, frozen=True, kw_only=True):
    """Only admission reads these."""


class ClaimEntry(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One of a workload's `resourceClaims`. One with a template names a claim once Kubernetes has made that."""

    name: str
    claim: str = ""
    template: str = ""


class DeviceStock(Struct, frozen=True, kw_only=True, gc=False):
    """The devices on one node that one class sells."""

    gpu_class: str
    # Their attributes, by driver/pool/name.
    devices: dict[str, Selection]
    # The node's other devices of the same DeviceClass, which a claim gets unless it selects against them.
    others: tuple[Selection, ...] = ()
    is_being_republished: bool = False
    tainted: frozenset[str] = frozenset()
    # How many healthy ones are allocated to claims that no pod uses any more.
    stranded: int = 0


class DeviceAsk(Struct, frozen=True, kw_only=True, gc=False):
    """Some devices of a class's resource that a pod asks for, or has."""

    resource: str
    count: int
    selection: Selection = {}
    likenesses: Likenesses = {}
    # No name means that the scheduler makes the claim, for an extended resource. No UID, that gpuplane has yet to.
    claim: str = ""
    claim_uid: str = ""
    is_allocated: bool = False
    # Those of the allocated devices that are tainted or have left their slice.
    unhealthy: int = 0
    # The pod names its claim directly, as other pods may.
    is_shareable: bool = False
