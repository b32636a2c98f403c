"""The taint that keeps other pods off GPU nodes, and everything that has to tolerate it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from clusters import matching
from clusters.objects import Json
from clusters.objects.facts import Node, Pod
from clusters.objects.reading import dig
from core.wording import listed
from gpus.admission.checks.findings import named
from gpus.domain.offers import Offers

# NVIDIA's own DaemonSets tolerate this one as they come.
USUAL_TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
# Kubernetes and autoscalers set these for a while, and mean to keep pods off.
_PASSING = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "karpenter.sh/", "ToBeDeletedBy")
_VIRT_HANDLER = ("kubevirt.io", "virt-handler")
_VIRT_HANDLERS_OWN = {"key": "CriticalAddonsOnly", "operator": "Exists"}


class TaintCheck:
    """Each check returns its problem, or nothing. DaemonSets are known by their pods, which every account may list."""

    def __init__(
        self, offers: Offers, gpu_nodes: Sequence[Node], pods: Iterable[Pod], kubevirts: Sequence[Json]
    ) -> None:
        self.offers, self.nodes, self.kubevirts = offers, gpu_nodes, kubevirts
        self.pods_on: dict[str, list[Pod]] = defaultdict(list)
        for pod in pods:
            self.pods_on[pod.node].append(pod)

    def untainted(self) -> str:
        nodes = [node for node in self.nodes if not _lasting_taints(node)]
        if not nodes:
            return ""
        taint = next((taint for node in self.nodes for taint in _lasting_taints(node)), USUAL_TAINT)
        said = (
            "Pods without GPUs can use up the CPU and memory that holds need on "
            f"{named(node.name for node in nodes)}. Only a taint keeps them off, such as {_shown(taint)}."
        )
        if lacking := _listed(each for node in nodes for each in self._intolerant(node, taint)):
            said += f" Before you add it, give its toleration to: {lacking}."
        if any(map(self._runs_vms, nodes)):
            said += " If VMs' disks are local to those nodes, CDI needs it too, in spec.workload.tolerations."
        return said

    def untolerated(self) -> str:
        nodes: dict[tuple[str, str], list[str]] = defaultdict(list)
        for node in self.nodes:
            for taint in _lasting_taints(node):
                if lacking := _listed(self._intolerant(node, taint)):
                    nodes[_shown(taint), lacking].append(node.name)
        said = [
            f"The taint {taint} of {named(names)} is not tolerated by: {lacking}."
            for (taint, lacking), names in sorted(nodes.items())
        ]
        if said:
            said.append(
                "Such a class sells nothing there, and such a pod doesn't come back once it is deleted."
            )
        return " ".join(said)

    def _intolerant(self, node: Node, taint: Json) -> Iterator[str]:
        for offer in self.offers.all:
            if offer.is_served_by(node) and not matching.tolerates(offer.tolerations, [taint]):
                yield f"the class {offer.name}"
        handlers = []
        for pod in self.pods_on[node.name]:
            if _VIRT_HANDLER in pod.labels.items():
                handlers.append(pod.scheduling.tolerations)
            elif (
                pod.owner
                and pod.owner.kind == "DaemonSet"
                and not matching.tolerates(pod.scheduling.tolerations, [taint])
            ):
                yield f"the DaemonSet {pod.namespace}/{pod.owner.name}"
        # Its pod may have gone already, and KubeVirt's operator undoes any edit of its DaemonSet.
        configured = (
            [_VIRT_HANDLERS_OWN, *(dig(each, "spec", "workloads", "nodePlacement", "tolerations") or [])]
            for each in self.kubevirts
        )
        is_needed = handlers or self._runs_vms(node)
        if is_needed and not any(matching.tolerates(each, [taint]) for each in (*handlers, *configured)):
            yield "virt-handler (in the KubeVirt object's spec.workloads.nodePlacement.tolerations)"

    def _runs_vms(self, node: Node) -> bool:
        return bool(self.kubevirts) and any(
            each.is_for_vms and each.is_served_by(node) for each in self.offers.all
        )


def _lasting_taints(node: Node) -> list[Json]:
    blocking = (taint for taint in node.taints if not matching.tolerates([], [taint]))
    return [taint for taint in blocking if not taint["key"].startswith(_PASSING)]


def _shown(taint: Json) -> str:
    """As `kubectl taint` takes it."""
    value = f"={taint['value']}" if taint.get("value") else ""
    return f"{taint['key']}{value}:{taint['effect']}"


def _listed(names: Iterable[str]) -> str:
    """All of them, since any that is left out would break."""
    return listed(set(names))
