"""Whether NVIDIA's device plugin passes GPUs in a way that a bought machine accepts."""

from clusters import kube
from clusters.kube import connection
from clusters.objects import Json
from gpus.admission.checks.nvidia_runtime import Plugin
from gpus.models import GPUClass
from workers.models import MachinePool
from workers.models.blueprints import Blueprint

# Of its Helm chart, the GPU Operator and its static manifest.
SELECTORS = (
    "app.kubernetes.io/name=nvidia-device-plugin",
    "app=nvidia-device-plugin-daemonset",
    "name=nvidia-device-plugin-ds",
)
SOCKETS = "/var/lib/kubelet/device-plugins"
NEEDS = (
    "NVIDIA's device plugin must have the capability SYS_ADMIN, and volume-mounts or CDI as its deviceListStrategy, "
    "since bought machines give no GPU for NVIDIA_VISIBLE_DEVICES."
)


def is_used(blueprint: Blueprint, gpu_class: GPUClass | None) -> bool:
    is_served_otherwise = gpu_class and (gpu_class.dra or gpu_class.offer.is_for_vms)
    return blueprint.size.gpu_vendor == "nvidia" and not is_served_otherwise


def objection(pool: MachinePool, blueprint: Blueprint, node: str = "") -> str:
    """Going by the plugin's pods on one Node, or on all. One that may do is enough: there can be several plugins."""
    if not is_used(blueprint, pool.gpu_class):
        return ""
    api, where = connection.connect(pool.cluster), {"fieldSelector": f"spec.nodeName={node}"} if node else {}
    pods = [pod for selector in SELECTORS for pod in api.list(kube.PODS, labelSelector=selector, **where)]
    of_tenants = set(pool.cluster.namespaces.values_list("name", flat=True))
    faults = {
        _key(pod): _fault(plugin, blueprint)
        for pod in pods
        if pod["metadata"]["namespace"] not in of_tenants and _can_serve(pod) and (plugin := Plugin.of(pod))
    }
    if not faults or not all(faults.values()):
        return ""
    pod_name, fault = min(faults.items())
    return f"{pod_name} {fault}. {NEEDS}"


def _fault(plugin: Plugin, blueprint: Blueprint) -> str:
    if plugin.passes_only_the_variable:
        return "passes GPUs by an environment variable"
    # Without install_driver the toolkit may come after the boot, from an operator, and is then not restricted.
    if blueprint.install_driver and not plugin.is_privileged:
        return "is unprivileged, so it would see no GPU"
    return ""


def _key(pod: Json) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def _can_serve(pod: Json) -> bool:
    """A plugin that has ended, or that can't reach the kubelet's socket, passes no GPU in any way."""
    has_ended = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    mounted = (volume.get("hostPath", {}).get("path", "") for volume in pod["spec"].get("volumes", ()))
    return not has_ended and any(path.rstrip("/") == SOCKETS for path in mounted)
