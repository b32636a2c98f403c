"""Whether a pod gets NVIDIA's GPUs only if it asked, and does get those that it asked for.

The container toolkit must refuse NVIDIA_VISIBLE_DEVICES from unprivileged containers. The device plugin passes GPUs
by that same variable unless it is given another strategy. gpuplane reads both from their pods, which every account
may list. It can't read a ConfigMap or a host's files.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from clusters.objects import Json
from clusters.objects.facts import Node
from clusters.objects.reading import dig
from gpus.admission.checks.findings import Finding, Level, named
from gpus.domain.offers import Offer, Offers

SUBJECT = "container runtime"
# As named by NVIDIA's manifest and chart, and by the GPU Operator.
_PLUGIN_CONTAINERS = ("nvidia-device-plugin-ctr", "nvidia-device-plugin")
_TOOLKIT_CONTAINER = "nvidia-container-toolkit-ctr"
_CDI = {"cdi-annotations", "cdi-cri"}
_MOUNTS = "volume-mounts"
_TAKES_VARIABLE = "ACCEPT_NVIDIA_VISIBLE_DEVICES_ENVVAR_WHEN_UNPRIVILEGED"
_TAKES_MOUNTS = "ACCEPT_NVIDIA_VISIBLE_DEVICES_AS_VOLUME_MOUNTS"
# As Go reads a boolean.
_TRUE = ("1", "t", "true")
_USE_ANOTHER_STRATEGY = (
    "Set the plugin's DEVICE_LIST_STRATEGY to cdi-cri, or the GPU Operator's cdi.enabled to true. Or first give "
    "every GPU node's toolkit accept-nvidia-visible-devices-as-volume-mounts = true, and then set the strategy to "
    "volume-mounts."
)

# How grave it is, and what to say of the nodes in place of {}.
Remark = tuple[Level, str]


@dataclass(frozen=True)
class Plugin:
    # None if they are set where gpuplane can't see.
    strategies: frozenset[str] | None
    is_privileged: bool

    @classmethod
    def of(cls, pod: Json) -> "Plugin | None":
        found = _container(pod, *_PLUGIN_CONTAINERS)
        return cls(_strategies(found), _is_privileged(found)) if found else None

    @property
    def passes_only_the_variable(self) -> bool:
        return self.strategies is not None and not self.strategies & {*_CDI, _MOUNTS}


@dataclass(frozen=True)
class Toolkit:
    """Each is None if gpuplane can't see it."""

    takes_variable: bool | None = None
    takes_mounts: bool | None = None


@dataclass
class NvidiaAgents:
    """By node, the settings of NVIDIA's pods there."""

    plugins: dict[str, Plugin] = field(default_factory=dict)
    toolkits: dict[str, Toolkit] = field(default_factory=dict)
    # The default tenant's namespaces that have pods named like NVIDIA's. Those may be real, or that tenant's own.
    untrusted_namespaces: set[str] = field(default_factory=set)

    def note_untrusted(self, namespace: str, pod: Json) -> None:
        if _container(pod, *_PLUGIN_CONTAINERS, _TOOLKIT_CONTAINER):
            self.untrusted_namespaces.add(namespace)

    def note(self, node: str, pod: Json) -> None:
        if plugin := Plugin.of(pod):
            self.plugins[node] = plugin
        if toolkit := _container(pod, _TOOLKIT_CONTAINER):
            self.toolkits[node] = Toolkit(
                _switch(toolkit, _TAKES_VARIABLE, "true"), _switch(toolkit, _TAKES_MOUNTS, "false")
            )


def findings(agents: NvidiaAgents, offers: Offers, gpu_nodes: Sequence[Node]) -> Iterator[Finding]:
    sold = [
        (node.name, offer)
        for offer in filter(_is_nvidias, offers.all)
        for node in gpu_nodes
        if offer.is_served_by(node)
    ]
    by_plugin = {node for node, offer in sold if not offer.dra}
    remarks: dict[Remark, list[str]] = defaultdict(list)
    nodes = {*(node for node, _ in sold), *agents.plugins, *agents.toolkits}
    for node in sorted(nodes):
        plugin, toolkit = agents.plugins.get(node), agents.toolkits.get(node, Toolkit())
        of_plugin = _of_plugin(plugin, toolkit) if plugin or node in by_plugin else None
        for remark in filter(None, (_of_toolkit(toolkit), of_plugin)):
            remarks[remark].append(node)
    for (level, message), concerned in remarks.items():
        yield Finding(level, SUBJECT, message.format(named(concerned)))
    if agents.untrusted_namespaces:
        untrusted = (
            f"gpuplane doesn't trust the pods named like NVIDIA's in {named(agents.untrusted_namespaces)}, where "
            "the default tenant can make any pod, so their settings are unchecked. If they are yours, exempt each "
            "such namespace."
        )
        yield Finding("note", SUBJECT, untrusted)
    elif not nodes:
        unseen = "No node is seen to give NVIDIA's GPUs to containers. gpuplane can't check another vendor's runtime."
        yield Finding("note", SUBJECT, unseen)
    elif not remarks:
        fine = f"Going by NVIDIA's pods on {named(nodes)}, only a pod that asks for GPUs gets them."
        yield Finding("ok", SUBJECT, fine)


def _is_nvidias(offer: Offer) -> bool:
    """A VM's GPUs never pass the container toolkit."""
    source = offer.dra.driver if offer.dra else offer.resource
    return not offer.is_for_vms and "nvidia.com" in source


def _of_toolkit(toolkit: Toolkit) -> Remark | None:
    if toolkit.takes_variable is None:
        return "note", (
            "gpuplane can't see the container toolkit's settings on {}. Unless its config.toml has "
            "accept-nvidia-visible-devices-envvar-when-unprivileged = false, any pod can take every GPU there. "
            "Set that only once the device plugin uses CDI or volume-mounts, and the GPU pods from before that "
            "have ended."
        )
    if toolkit.takes_variable:
        return "warning", (
            "Any pod can take every GPU of {} by setting NVIDIA_VISIBLE_DEVICES, with runtimeClassName: nvidia if "
            "that isn't the default. Once the device plugin uses CDI or volume-mounts, and the GPU pods from "
            f"before that have ended, set {_TAKES_VARIABLE} to false in the GPU Operator's toolkit.env."
        )
    return None


def _of_plugin(plugin: Plugin | None, toolkit: Toolkit) -> Remark | None:
    if plugin is None:
        return "note", (
            "gpuplane finds no pod of NVIDIA's device plugin on {}, so it can't see whether GPUs are passed by CDI "
            "or volume-mounts there."
        )
    if plugin.strategies is None:
        return "note", (
            "The device plugin on {} may take its strategy from a file or a ConfigMap, which gpuplane can't read. "
            "Its deviceListStrategy must be cdi-cri, cdi-annotations or volume-mounts."
        )
    if plugin.passes_only_the_variable:
        if toolkit.takes_variable is False:
            return "error", (
                "Pods on {} are billed for GPUs and get none: the device plugin passes them by "
                f"NVIDIA_VISIBLE_DEVICES, which the toolkit refuses. {_USE_ANOTHER_STRATEGY}"
            )
        return "warning", (
            "The device plugin on {} passes GPUs by NVIDIA_VISIBLE_DEVICES. So either any pod can take every GPU, "
            "or the toolkit refuses that variable, as on machines that gpuplane buys, and paying pods get none. "
            f"{_USE_ANOTHER_STRATEGY}"
        )
    if not plugin.is_privileged:
        return "warning", (
            "The device plugin on {} is unprivileged, so the toolkit hides the GPUs from it too once it refuses "
            "NVIDIA_VISIBLE_DEVICES. Give the plugin the capability SYS_ADMIN."
        )
    return None if plugin.strategies & _CDI else _of_mounts(toolkit)


def _of_mounts(toolkit: Toolkit) -> Remark | None:
    if toolkit.takes_mounts is None:
        return "note", (
            "The device plugin on {} passes GPUs as volume mounts. gpuplane can't see whether the toolkit has "
            "accept-nvidia-visible-devices-as-volume-mounts = true, without which pods get none."
        )
    if not toolkit.takes_mounts:
        return "error", (
            "Pods on {} don't get their GPUs: the device plugin passes them as volume mounts, which the toolkit "
            f"ignores. Set {_TAKES_MOUNTS} to true in the GPU Operator's toolkit.env."
        )
    return None


def _container(pod: Json, *names: str) -> Json | None:
    return next((each for each in pod["spec"]["containers"] if each["name"] in names), None)


def _strategies(plugin: Json) -> frozenset[str] | None:
    """A flag goes before a variable, and that before the plugin's file."""
    value = _flag(plugin, "device-list-strategy") or _variable(plugin, "DEVICE_LIST_STRATEGY")
    has_file = _flag(plugin, "config-file") or _variable(plugin, "CONFIG_FILE") != ""
    if value is None or "$" in value or (has_file and not value):
        return None
    return frozenset(each.strip() for each in (value or "envvar").split(","))


def _is_privileged(container: Json) -> bool:
    """As the toolkit judges it."""
    added = dig(container, "securityContext", "capabilities", "add") or []
    return bool(dig(container, "securityContext", "privileged")) or not {"SYS_ADMIN", "ALL"}.isdisjoint(added)


def _switch(container: Json, name: str, default: str) -> bool | None:
    value = _variable(container, name)
    return None if value is None or "$" in value else (value or default).lower() in _TRUE


def _variable(container: Json, name: str) -> str | None:
    """Empty if it isn't set, and None if it may come from another object."""
    for entry in reversed(container.get("env") or []):
        if entry["name"] == name:
            return None if "valueFrom" in entry else str(entry.get("value", ""))
    return None if container.get("envFrom") else ""


def _flag(container: Json, name: str) -> str:
    """Its values, with commas between them. The command may be one line for a shell."""
    line = " ".join([*(container.get("command") or []), *(container.get("args") or [])])
    return ",".join(re.findall(rf"(?:^|\s)--?{name}[=\s]+[\"']?([^\s\"']+)", line))
