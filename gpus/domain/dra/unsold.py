"""The DRA devices that may be GPUs, and that no class sells."""

import re
from collections.abc import Iterator

from clusters.objects.facts import Node
from clusters.objects.facts.devices import DRIVER, qualified
from gpus.domain.dra.stock import Published, is_sold
from gpus.domain.dra.translation import Translator

# Drivers whose devices are certainly no GPUs: NVIDIA's compute domains, networks and CPUs.
NOT_GPUS = re.compile(
    r"compute-domain\.|(.*[-.])?(net|dranet|network|rdma|sriov\w*|nics?|cpu|memory)([-.]|$)"
)


def devices(translator: Translator) -> Iterator[tuple[Node, Published]]:
    for _, node in sorted(translator.nodes.items()):
        for each in translator.published_on(node.name):
            driver = each.device.attributes[DRIVER]
            # NVIDIA lists every card a second time for passthrough.
            is_a_twin = each.device.attributes.get(qualified("type", driver)) == "vfio"
            if not (is_sold(each, node) or is_a_twin or is_for_other_devices(driver)):
                yield node, each


def is_for_other_devices(driver: str) -> bool:
    # A domain may end in .net.
    return "gpu" not in driver and bool(NOT_GPUS.match(driver))
