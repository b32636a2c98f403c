"""Whether NVIDIA's device plugin passes GPUs in a way that a bought machine accepts."""

from clusters import kube
from clusters.kube import connection
from clusters.objects import Json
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
    plugins = [pod for pod in pods if _is_plugin(pod)]
    if not plugins or not all(_passes_only_the_variable(pod["spec"]["containers"]) for pod in plugins):
        return ""
    seen = plugins[0]["metadata"]
    return f"{seen['namespace']}/{seen['name']} passes GPUs by an environment variable. {NEEDS}"


def _is_plugin(pod: Json) -> bool:
    """A tenant can copy the labels, but not the mount. The chart's other pods have the labels too."""
    mounted = (volume.get("hostPath", {}).get("path", "") for volume in pod["spec"].get("volumes", ()))
    return any(path.rstrip("/") == SOCKETS for path in mounted)


def _passes_only_the_variable(containers: list[Json]) -> bool:
    """False where the strategy can't be seen. A flag outranks the environment, and that a config file."""
    words = " ".join(word for each in containers for word in each.get("command", []) + each.get("args", []))
    variables = {
        variable["name"]: variable.get("value") for each in containers for variable in each.get("env", ())
    }
    if "device-list-strategy" in words:
        return not ("cdi-" in words or "volume-mounts" in words)
    if "DEVICE_LIST_STRATEGY" in variables:
        return variables["DEVICE_LIST_STRATEGY"] == "envvar"
    has_config = "CONFIG_FILE" in variables or "config-file" in words
    return not (has_config or any(each.get("envFrom") for each in containers))
