"""The mirror's nodes and pods with their DRA devices counted in, for whoever has no snapshot."""

from uuid import UUID

from clusters import mirror
from clusters.mirror import queries
from clusters.mirror.kinds import DRA_KINDS
from clusters.models import Feed
from clusters.objects.facts import Node, Pod
from clusters.objects.facts.devices import DeviceClass, ResourceClaim
from gpus.domain.dra.catalogue import Catalogue
from gpus.domain.dra.translation import Translator
from gpus.domain.offers import Offers
from gpus.models import GPUClass

_OF_NODES = [mirror.kind_of(Node), *(kind for kind in DRA_KINDS if kind.facts is not ResourceClaim)]
_nodes: dict[UUID, tuple[object, list[Node]]] = {}


def catalogue(cluster_id: UUID, offers: Offers) -> Catalogue:
    return Catalogue(offers, mirror.live(cluster_id, DeviceClass) if offers.from_dra else ())


def nodes(cluster_id: UUID, offers: Offers | None = None) -> list[Node]:
    """Worked out again only when something that they depend on has changed."""
    offers = offers or GPUClass.offers(cluster_id)
    if not offers.from_dra:
        return mirror.nodes(cluster_id)
    feeds = Feed.objects.filter(cluster=cluster_id, kind__in=[kind.name for kind in _OF_NODES])
    basis = offers.all, dict(feeds.values_list("kind", "revision"))
    if cluster_id not in _nodes or _nodes[cluster_id][0] != basis:
        _nodes[cluster_id] = basis, list(translator(cluster_id, offers).nodes.values())
    return _nodes[cluster_id][1]


def pods_on(cluster_id: UUID, node: str, offers: Offers) -> list[Pod]:
    pods = queries.pods_on(cluster_id, node)
    if not offers.from_dra:
        return pods
    found = translator(cluster_id, offers).translate([*pods, *mirror.live(cluster_id, ResourceClaim)])
    return [each for each in found if isinstance(each, Pod)]


def translator(cluster_id: UUID, offers: Offers) -> Translator:
    """One that has taken in the cluster's nodes and their devices."""
    return Translator.of(
        offers, (facts for kind in _OF_NODES for facts in mirror.live(cluster_id, kind.facts))
    )
