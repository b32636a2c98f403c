"""KubeVirt's and CDI's kinds, under their real names and with no schema."""

from contextlib import suppress

from controlplane.sandbox import manifests
from controlplane.sandbox.kube import Json, Kube, KubeError
from controlplane.sandbox.waiting import wait_for


def definition(
    api_version: str,
    kind: str,
    short_names: list[str],
    *,
    scope: str = "Namespaced",
    status_subresource: bool = False,
    columns: dict[str, str] | None = None,
) -> Json:
    group, version = api_version.split("/")
    singular = kind.lower()
    served: Json = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "additionalPrinterColumns": [
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
            *({"name": name, "type": "string", "jsonPath": path} for name, path in (columns or {}).items()),
        ],
    }
    if status_subresource:
        served["subresources"] = {"status": {}}
    names = {"kind": kind, "singular": singular, "plural": f"{singular}s", "shortNames": short_names}
    spec = {"group": group, "scope": scope, "names": names, "versions": [served]}
    return manifests.manifest(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{singular}s.{group}", spec=spec
    )


DEFINITIONS = (
    definition(
        "kubevirt.io/v1",
        "VirtualMachine",
        ["vm", "vms"],
        status_subresource=True,
        columns={"Status": ".status.printableStatus"},
    ),
    definition(
        "kubevirt.io/v1",
        "VirtualMachineInstance",
        ["vmi", "vmis"],
        columns={"Phase": ".status.phase", "NodeName": ".status.nodeName"},
    ),
    definition("kubevirt.io/v1", "KubeVirt", ["kv", "kvs"], status_subresource=True),
    definition("instancetype.kubevirt.io/v1beta1", "VirtualMachineInstancetype", ["vmf"]),
    definition(
        "instancetype.kubevirt.io/v1beta1", "VirtualMachineClusterInstancetype", ["vmcf"], scope="Cluster"
    ),
)


DATA_VOLUMES = definition(
    "cdi.kubevirt.io/v1beta1",
    "DataVolume",
    ["dv", "dvs"],
    status_subresource=True,
    columns={"Phase": ".status.phase", "Progress": ".status.progress"},
)
# As KubeVirt and CDI do, this lets whoever may edit a namespace use their kinds there.
EDITORS_ROLE = manifests.manifest(
    "rbac.authorization.k8s.io/v1",
    "ClusterRole",
    "kubevirt.io:edit",
    metadata={"labels": {"rbac.authorization.k8s.io/aggregate-to-edit": "true"}},
    rules=[
        {"apiGroups": [group], "resources": resources, "verbs": ["*"]}
        for group, resources in (
            ("kubevirt.io", ["virtualmachines", "virtualmachineinstances"]),
            ("cdi.kubevirt.io", ["datavolumes"]),
        )
    ],
)


def install(kube: Kube) -> None:
    """Serve the kinds, and create the KubeVirt CR unless it exists."""
    for each in (*DEFINITIONS, DATA_VOLUMES, EDITORS_ROLE):
        kube.apply(each)
    wait_for(lambda: _all_served(kube), "KubeVirt's and CDI's kinds to be served")
    kube.apply(manifests.namespace("kubevirt"))
    if not kube.refresh(manifests.kubevirt()):
        kube.apply(manifests.kubevirt())


def _all_served(kube: Kube) -> bool:
    with suppress(KubeError):
        for each in (*DEFINITIONS, DATA_VOLUMES):
            kube.list(each["spec"]["names"]["kind"])
        return True
    return False
