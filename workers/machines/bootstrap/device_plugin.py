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
    "NVIDIA's device plugin must have deviceListStrategy volume-mounts, or else CDI and the capability SYS_ADMIN, "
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
    pods = (pod for selector in SELECTORS for pod in api.list(kube.PODS, labelSelector=selector, **where))
    plugins = {_key(pod): plugin for pod in pods if _mounts_the_sockets(pod) and (plugin := Plugin.of(pod))}
    if not plugins or not all(plugin.passes_only_the_variable for plugin in plugins.values()):
        return ""
    return f"{min(plugins)} passes GPUs by an environment variable. {NEEDS}"


def _key(pod: Json) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def _mounts_the_sockets(pod: Json) -> bool:
    """A tenant's pod can copy the plugin's labels and names, but not this."""
    mounted = (volume.get("hostPath", {}).get("path", "") for volume in pod["spec"].get("volumes", ()))
    return any(path.rstrip("/") == SOCKETS for path in mounted)
