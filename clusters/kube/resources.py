"""The kinds that gpuplane reads and writes, as the API server addresses them."""

from dataclasses import dataclass
from urllib.parse import quote

from clusters.objects import Json


@dataclass(frozen=True)
class Resource:
    api_version: str
    plural: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def root(self) -> str:
        return f"/apis/{self.api_version}" if self.group else f"/api/{self.api_version}"

    def path(self, name: str = "", namespace: str = "", subresource: str = "") -> str:
        scope = ["namespaces", namespace] if namespace else []
        parts = [quote(part, safe=":") for part in (*scope, self.plural, name, subresource) if part]
        return "/".join([self.root, *parts])


RBAC = "rbac.authorization.k8s.io"

NODES = Resource("v1", "nodes")
PODS = Resource("v1", "pods")
NAMESPACES = Resource("v1", "namespaces")
EVENTS = Resource("v1", "events")
SECRETS = Resource("v1", "secrets")
SERVICES = Resource("v1", "services")
SERVICE_ACCOUNTS = Resource("v1", "serviceaccounts")
RESOURCE_QUOTAS = Resource("v1", "resourcequotas")
NETWORK_POLICIES = Resource("networking.k8s.io/v1", "networkpolicies")
ROLE_BINDINGS = Resource(f"{RBAC}/v1", "rolebindings")
CLUSTER_ROLES = Resource(f"{RBAC}/v1", "clusterroles")
MUTATING_WEBHOOKS = Resource("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations")
VALIDATING_WEBHOOKS = Resource("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations")
DATA_VOLUMES = Resource("cdi.kubevirt.io/v1beta1", "datavolumes")
VOLUME_CLAIMS = Resource("v1", "persistentvolumeclaims")
VOLUMES = Resource("v1", "persistentvolumes")
STORAGE_CLASSES = Resource("storage.k8s.io/v1", "storageclasses")
DEPLOYMENTS = Resource("apps/v1", "deployments")
VMS = Resource("kubevirt.io/v1", "virtualmachines")
VMIS = Resource("kubevirt.io/v1", "virtualmachineinstances")
KUBEVIRTS = Resource("kubevirt.io/v1", "kubevirts")
INSTANCETYPES = Resource("instancetype.kubevirt.io/v1beta1", "virtualmachineinstancetypes")
CLUSTER_INSTANCETYPES = Resource("instancetype.kubevirt.io/v1beta1", "virtualmachineclusterinstancetypes")
CSI_NODES = Resource("storage.k8s.io/v1", "csinodes")
CSI_DRIVERS = Resource("storage.k8s.io/v1", "csidrivers")
CSI_CAPACITIES = Resource("storage.k8s.io/v1", "csistoragecapacities")
VOLUME_ATTACHMENTS = Resource("storage.k8s.io/v1", "volumeattachments")
VOLCANO_POD_GROUPS = Resource("scheduling.volcano.sh/v1beta1", "podgroups")
COSCHEDULING_POD_GROUPS = Resource("scheduling.x-k8s.io/v1alpha1", "podgroups")
KAI_POD_GROUPS = Resource("scheduling.run.ai/v2alpha2", "podgroups")
KUBERNETES_POD_GROUPS = Resource("scheduling.k8s.io/v1alpha2", "podgroups")
DEVICE_CLASSES = Resource("resource.k8s.io/v1", "deviceclasses")
RESOURCE_SLICES = Resource("resource.k8s.io/v1", "resourceslices")
RESOURCE_CLAIMS = Resource("resource.k8s.io/v1", "resourceclaims")
CLAIM_TEMPLATES = Resource("resource.k8s.io/v1", "resourceclaimtemplates")
DEVICE_TAINT_RULES = Resource("resource.k8s.io/v1beta2", "devicetaintrules")
ALPHA_DEVICE_TAINT_RULES = Resource("resource.k8s.io/v1alpha3", "devicetaintrules")


def resource_of(obj: Json) -> Resource:
    """For the kinds that gpuplane writes, whose plurals are all regular."""
    kind = obj["kind"].lower()
    return Resource(obj["apiVersion"], f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s")
