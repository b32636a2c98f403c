"""The markers that put pods in a group, and other schedulers' PodGroups."""

from enum import StrEnum

from msgspec import Struct

from clusters.objects.facts.base import Facts


class Marker(StrEnum):
    GPUPLANE = "gpuplane"
    KUEUE = "Kueue"
    LEADER_WORKER_SET = "LeaderWorkerSet"
    VOLCANO = "Volcano"
    COSCHEDULING = "Coscheduling"
    KAI = "KAI"
    KUBERNETES = "Kubernetes"


class Membership(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """The size and the wish for a fabric are as they were typed."""

    marker: str
    name: str
    size: str = ""
    same_fabric: str = ""
    # Its controller may make the other members only once this one runs.
    is_leader: bool = False


class PodGroup(Facts, frozen=True, kw_only=True):
    size: int = 0


class VolcanoPodGroup(PodGroup, frozen=True, kw_only=True):
    pass


class CoschedulingPodGroup(PodGroup, frozen=True, kw_only=True):
    pass


class KaiPodGroup(PodGroup, frozen=True, kw_only=True):
    pass


class KubernetesPodGroup(PodGroup, frozen=True, kw_only=True):
    pass


# The markers whose size is in a PodGroup of the group's name.
POD_GROUPS: dict[str, type[PodGroup]] = {
    Marker.VOLCANO: VolcanoPodGroup,
    Marker.COSCHEDULING: CoschedulingPodGroup,
    Marker.KAI: KaiPodGroup,
    Marker.KUBERNETES: KubernetesPodGroup,
}
