"""Reading the cluster itself, once, so that the check works before any watcher has run."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TypeVar

from clusters import kube
from clusters.kube import Kube, NotFound
from clusters.kube.resources import RESOURCE_SLICES
from clusters.mirror import kind_of, listing, store
from clusters.mirror.kinds import DRA_KINDS
from clusters.models import Cluster
from clusters.objects import Json
from clusters.objects.facts import Facts, Namespace, Node, Pod
from clusters.objects.facts.devices import ResourceSlice
from gpus.admission.checks import dra, sharing
from gpus.admission.checks.nvidia_runtime import NvidiaAgents
from gpus.domain.dra.translation import Translator
from gpus.domain.offers import Offers

F = TypeVar("F", bound=Facts)


class Survey:
    def __init__(self, cluster: Cluster, api: Kube, offers: Offers) -> None:
        self.cluster, self.offers, self._api = cluster, offers, api
        self.assigned = set(cluster.namespaces.values_list("name", flat=True))
        self.exempt = cluster.all_exempt_namespaces
        # These three need more of an object than its facts, and are filled as the objects pass.
        self.hami_nodes: list[str] = []
        self.kai_pods: list[str] = []
        self.nvidia = NvidiaAgents()

        of_dra = {kind.resource: listing.fetch(api, kind) for kind in DRA_KINDS}
        translator = Translator(offers)
        objects = [*self._nodes(), *self._pods(), *(each for one in of_dra.values() for each in one.found)]
        self.pods = [each for each in translator.translate(objects) if isinstance(each, Pod) and each.is_live]
        self.nodes = list(translator.nodes.values())
        has_v1 = of_dra[RESOURCE_SLICES].served
        slices = (
            [each for each in objects if isinstance(each, ResourceSlice)] if has_v1 else dra.beta_slices(api)
        )
        self.dra = dra.DraCheck(translator, slices, has_v1=has_v1)

        self.gpu_pods = [pod for pod in self.pods if offers.units_in(pod.requests)]
        self.gpu_nodes = [node for node in self.nodes if any(each.is_served_by(node) for each in offers.all)]
        self.namespaces = [each for each, _ in self._read(Namespace)]
        self.kubevirts: list[Json] = []
        with suppress(NotFound):
            self.kubevirts = api.list(kube.KUBEVIRTS)

    def is_a_tenants(self, namespace: str) -> bool:
        has_default = bool(self.cluster.default_tenant_id)
        return namespace in self.assigned or (has_default and namespace not in self.exempt)

    def _nodes(self) -> Iterator[Node]:
        for node, obj in self._read(Node):
            if sharing.is_hami_node(obj):
                self.hami_nodes.append(node.name)
            yield node

    def _pods(self) -> Iterator[Pod]:
        for pod, obj in self._read(Pod):
            if pod.is_live and sharing.shares_by_kai(pod, obj):
                self.kai_pods.append(pod.key)
            if pod.is_live and pod.node and pod.is_node_bound:
                # A tenant's pod can have any name, and must not vouch for a node.
                if not self.is_a_tenants(pod.namespace):
                    self.nvidia.note(pod.node, obj)
                elif pod.namespace not in self.assigned:
                    self.nvidia.note_untrusted(pod.namespace, obj)
            yield pod

    def _read(self, wanted: type[F]) -> Iterator[tuple[F, Json]]:
        kind = kind_of(wanted)
        for page in self._api.pages(kind.resource):
            for obj in page["items"] or []:
                if isinstance(found := store.readable(kind, obj), wanted):
                    yield found, obj
