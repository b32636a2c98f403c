"""Classes proposed for the GPU resources that the nodes have and no class covers."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from fractions import Fraction

from clusters import matching
from clusters.models import Cluster
from clusters.objects.facts import Node
from core.wording import counted, some
from gpus.allocation import translated
from gpus.domain.phases import ClassMode
from gpus.domain.uncovered import uncovered_resources
from gpus.inventory import card_parts, dra_discovery
from gpus.inventory.proposals import Findings, Proposal, described
from gpus.models import GPUClass

# Where the vendors' feature discovery names a node's card.
PRODUCT_LABELS = ("nvidia.com/gpu.product", "amd.com/gpu.product-name", "gpu.intel.com/product")
MEMORY_LABEL = "nvidia.com/gpu.memory"
# Device plugins for pods use a few fixed names. Those for VMs name the card, and a vGPU's ends like -12Q.
_FOR_PODS = re.compile(r"gpu(\.shared)?|mig-.*|i915|xe|gaudi|[a-z]px_nps\d")
_VGPU = re.compile(r".*[-_]\d+[ABCQ]")
# A plugin for VMs takes the name from the PCI database, in capitals. A hoster's own name usually has the model.
_CARD = re.compile(
    r"(nvidia|amd)\.com/[A-Z].*|(?i:.*/(.*[-_.])?"
    r"(g?[abhv][123]00|a[1-4]0g?|a16|[lt]4|l40s?|mi\d{3}[ax]?|[gr]tx\w*|tesla|radeon)([-_.].*)?)"
)

Selector = tuple[tuple[str, str], ...]


def discover() -> Findings:
    offers, found = GPUClass.offers(), Findings()
    clusters = [translated.translator(pk, offers) for pk in Cluster.objects.values_list("pk", flat=True)]
    nodes = [node for cluster in clusters for _, node in sorted(cluster.nodes.items())]
    taken = set(offers.by_name)
    for resource, having in sorted(uncovered_resources(nodes, offers).items()):
        if not (_FOR_PODS.fullmatch(resource.partition("/")[2]) or _CARD.fullmatch(resource)):
            said = f"It is on {counted(len(having), 'node')}, and isn't known as a whole GPU."
            found.others.append((resource, said))
            continue
        rivals = {offer.name: offer.node_selector for offer in offers.all if offer.resource == resource}
        by_product = defaultdict(list)
        if twice := [node.name for node in having if node.stocks]:
            said = f"{some(twice)} sells GPUs from DRA. If these are the same cards, turn the device plugin off there."
            found.others.append((resource, said))
        for node in (each for each in having if not each.stocks):
            by_product[_product(node, resource)].append(node)
        # Nodes that name no product come last, since a selector for them is the likeliest to overlap.
        for product, same in sorted(by_product.items(), key=lambda item: (not item[0], item[0])):
            selector = _apart_from(rivals.values(), dict(product), same)
            if clashing := [name for name, other in rivals.items() if matching.can_overlap(selector, other)]:
                found.others.append((resource, _advice(same, clashing[0], rivals[clashing[0]])))
                continue
            values = propose(resource, product, same, taken) | (
                {"node_selector": json.dumps(selector)} if selector else {}
            )
            taken.add(values["name"])
            rivals[values["name"]] = selector
            found.proposals.append(
                Proposal(values, len(same), sum(node.allocatable[resource] for node in same))
            )
    dra_discovery.discover(clusters, offers, taken, found)
    return found


def _apart_from(
    others: Iterable[Mapping[str, str]], selector: dict[str, str], nodes: list[Node]
) -> dict[str, str]:
    """Two classes of one resource must differ in the value of some label. These nodes may have such a one."""
    for other in others:
        for key in other:
            values = {node.labels.get(key) for node in nodes}
            if (
                len(values) == 1
                and (value := values.pop())
                and value != other[key]
                and matching.can_overlap(selector, other)
            ):
                selector = selector | {key: value}
    return selector


def _advice(nodes: list[Node], rival: str, selector: Mapping[str, str]) -> str:
    how = (
        f"Give them one value of the label {' or '.join(selector)} that {rival} doesn't select"
        if selector
        else f"Give {rival} a node selector"
    )
    return f"A class for {some([node.name for node in nodes])} would conflict with {rival}. {how}."


def propose(resource: str, product: Selector, nodes: list[Node], taken: set[str]) -> dict[str, str]:
    domain, _, kind = resource.partition("/")
    mode = (
        ClassMode.CONTAINER
        if _FOR_PODS.fullmatch(kind)
        else ClassMode.VGPU
        if _VGPU.fullmatch(kind)
        else ClassMode.PASSTHROUGH
    )
    named = next((value for label, value in product if label in PRODUCT_LABELS), "")
    card = named if named and mode == ClassMode.CONTAINER else kind
    profile = kind if kind.startswith("mig-") and named else ""
    if card_parts.time_slicing(resource, nodes[0]) and "shared" not in f"{card} {profile}".lower():
        profile = f"{profile} shared".strip()
    fraction = (
        card_parts.of_resource(resource, named, nodes[0]) if mode == ClassMode.CONTAINER else Fraction(1)
    )
    values = described(domain, card, profile, fraction, nodes, taken) | {
        "mode": mode.value,
        "resource_name": resource,
        "memory_mib": nodes[0].labels.get(MEMORY_LABEL, "") if kind == "gpu" and named else "",
        "node_selector": json.dumps(dict(product)) if product else "",
    }
    return {name: value for name, value in values.items() if value}


def _product(node: Node, resource: str) -> Selector:
    """Nodes that cut one product differently can't share a class."""
    named = [(label, node.labels[label]) for label in PRODUCT_LABELS if node.labels.get(label)][:1]
    return *named, *card_parts.time_slicing(resource, node).items()
