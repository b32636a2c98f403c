from dataclasses import dataclass

from clusters import kube
from clusters.kube import resources
from clusters.objects import facts
from clusters.objects.facts import devices, groups


@dataclass(frozen=True)
class Kind:
    resource: kube.Resource
    facts: type[facts.Facts]
    # It is no error if the cluster doesn't serve it, as one without KubeVirt doesn't, or doesn't let us read it.
    optional: bool = False
    # For kinds that share a plural.
    alias: str = ""

    @property
    def name(self) -> str:
        return self.alias or self.resource.plural


DRA_KINDS = (
    Kind(resources.DEVICE_CLASSES, devices.DeviceClass, optional=True),
    Kind(resources.RESOURCE_SLICES, devices.ResourceSlice, optional=True),
    Kind(resources.DEVICE_TAINT_RULES, devices.DeviceTaintRule, optional=True),
    Kind(
        resources.ALPHA_DEVICE_TAINT_RULES,
        devices.AlphaDeviceTaintRule,
        optional=True,
        alias="alpha-taintrules",
    ),
    Kind(resources.RESOURCE_CLAIMS, devices.ResourceClaim, optional=True),
)
KINDS = (
    Kind(kube.NODES, facts.Node),
    Kind(kube.NAMESPACES, facts.Namespace),
    Kind(kube.STORAGE_CLASSES, facts.StorageClass),
    Kind(kube.VOLUMES, facts.Volume),
    Kind(kube.VOLUME_CLAIMS, facts.VolumeClaim),
    Kind(kube.CSI_DRIVERS, facts.CsiDriver, optional=True),
    Kind(kube.CSI_NODES, facts.CsiNode, optional=True),
    Kind(kube.CSI_CAPACITIES, facts.CsiCapacity, optional=True),
    Kind(kube.VOLUME_ATTACHMENTS, facts.VolumeAttachment, optional=True),
    Kind(kube.KUBEVIRTS, facts.KubeVirt, optional=True),
    Kind(kube.INSTANCETYPES, facts.Instancetype, optional=True),
    Kind(kube.CLUSTER_INSTANCETYPES, facts.ClusterInstancetype, optional=True),
    Kind(resources.VOLCANO_POD_GROUPS, groups.VolcanoPodGroup, optional=True, alias="volcano-podgroups"),
    Kind(
        resources.COSCHEDULING_POD_GROUPS,
        groups.CoschedulingPodGroup,
        optional=True,
        alias="cosched-podgroups",
    ),
    Kind(resources.KAI_POD_GROUPS, groups.KaiPodGroup, optional=True, alias="kai-podgroups"),
    Kind(resources.KUBERNETES_POD_GROUPS, groups.KubernetesPodGroup, optional=True),
    *DRA_KINDS,
    Kind(kube.VMS, facts.Vm, optional=True),
    Kind(kube.VMIS, facts.Vmi, optional=True),
    Kind(kube.PODS, facts.Pod),
)
BY_NAME = {kind.name: kind for kind in KINDS}


def kind_of(facts_type: type[facts.Facts]) -> Kind:
    return next(kind for kind in KINDS if kind.facts is facts_type)
