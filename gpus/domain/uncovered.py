"""The devices that nodes advertise, that may be GPUs, and that no class sells."""

import re
from collections.abc import Iterable

from clusters.objects import quantities
from clusters.objects.facts import Node
from gpus.domain.offers import Offers

# Devices that nodes advertise and that are certainly no GPUs. A GPU can't be told by its name.
NOT_GPUS = re.compile(
    r"devices\.kubevirt\.io/|rdma/|vpc\.amazonaws\.com/|.*\.network\.kubevirt\.io/|nvidia\.com/hostdev$"
    # A card's other functions, network cards, and devices of the kernel.
    r"|(.*[-_./])?(audio|usb|ucsi|nvswitch|sriov|rdma|mlnx\w*|mellanox|connectx|nics?|fuse|kvm|tun)([-_./0-9]|$)"
    # A GPU's compute or memory, counted in shares.
    r"|.*gpu[-_.]?(cores?|mem|memory)([-_.]|$)|.*/(millicores|memory\.max|tiles)$",
    re.IGNORECASE,
)


def uncovered_resources(nodes: Iterable[Node], offers: Offers) -> dict[str, list[Node]]:
    """Device resources that no class covers, with the nodes that have them."""
    found: dict[str, list[Node]] = {}
    for node in nodes:
        # A class that conflicts with an earlier one sells nothing.
        usable = (offer for offer in offers.all if offer.name not in offers.rivals)
        covered = {offer.resource for offer in usable if offer.is_served_by(node)}
        for resource, count in node.allocatable.items():
            if (
                count
                and quantities.is_extended(resource)
                and resource not in covered
                and not NOT_GPUS.match(resource)
            ):
                found.setdefault(resource, []).append(node)
    return found
