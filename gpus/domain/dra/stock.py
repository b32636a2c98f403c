"""A node's DRA devices, as units of the classes that sell them."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from clusters import matching
from clusters.objects.facts import Node
from clusters.objects.facts.devices import DeviceStock, DeviceTaintRule, ResourceSlice, Selection, SliceDevice
from gpus.domain.dra.catalogue import Catalogue


class Published(NamedTuple):
    # As driver/pool/name.
    key: str
    device: SliceDevice
    is_tainted: bool
    is_being_republished: bool
    # Two devices that have one of these in common can't both be used.
    parts: tuple[str, ...]

    def has(self, selection: Selection) -> bool:
        return matching.has_labels(self.device.attributes, selection)


def published(
    slices: Iterable[ResourceSlice], rules: Collection[DeviceTaintRule] = ()
) -> Iterator[Published]:
    """The devices in one node's slices."""
    pools: dict[tuple[str, str], list[ResourceSlice]] = defaultdict(list)
    for each in sorted(slices, key=lambda each: (each.generation, each.name)):
        pools[each.driver, each.pool].append(each)
    for (driver, pool), own in sorted(pools.items()):
        devices, is_current = _newest_complete(own)
        for device in devices:
            is_tainted = device.is_tainted or any(_taints(rule, driver, pool, device) for rule in rules)
            key = f"{driver}/{pool}/{device.name}"
            parts = key, *(f"{driver}/{pool}:{name}" for name in device.counter_sets)
            yield Published(key, device, is_tainted, not is_current, parts)


def with_devices(
    node: Node, devices: Collection[Published], catalogue: Catalogue, stranded: Container[str] = ()
) -> Node:
    """The earliest class that matches a device has it. A later one that could get that too has none on this node."""
    stocks, taken = dict[str, DeviceStock](), list[Published]()
    allocatable, unallocatable = node.allocatable.copy(), node.unallocatable.copy()
    for offer, source in catalogue.offers.from_dra.items():
        device_class = catalogue.device_classes.get(source.device_class)
        is_left_out = offer.resource in stocks or offer.name in catalogue.offers.rivals
        if device_class is None or is_left_out or not matching.has_labels(node.labels, offer.node_selector):
            continue
        within_reach = [each for each in devices if each.has(device_class.selection)]
        own = [each for each in within_reach if each.has(source.selection)]
        if not own or overlap([*taken, *own]):
            continue
        taken += own
        stocks[offer.resource] = DeviceStock(
            gpu_class=offer.name,
            devices={each.key: each.device.attributes for each in own},
            others=tuple(each.device.attributes for each in within_reach if not each.has(source.selection)),
            is_being_republished=any(each.is_being_republished for each in own),
            tainted=frozenset(each.key for each in own if each.is_tainted),
            stranded=sum(each.key in stranded and not each.is_tainted for each in own),
        )
        allocatable[offer.resource] = sum(not each.is_tainted for each in own)
        if tainted := len(own) - allocatable[offer.resource]:
            unallocatable[offer.resource] = tainted
    return (
        replace(node, stocks=stocks, allocatable=allocatable, unallocatable=unallocatable) if stocks else node
    )


def overlap(devices: Iterable[Published]) -> bool:
    """Whether to use one of them can keep another from being used."""
    parts = [part for each in devices for part in each.parts]
    return len(set(parts)) < len(parts)


def is_sold(device: Published, node: Node) -> bool:
    return any(device.key in each.devices for each in node.stocks.values())


def _newest_complete(slices: list[ResourceSlice]) -> tuple[list[SliceDevice], bool]:
    """A pool's devices, and whether they are of its newest generation. `slices` are the oldest first.

    A driver that rewrites its slices in place leaves no generation complete. Then every device that is listed counts.
    """
    generations: dict[int, list[ResourceSlice]] = defaultdict(list)
    for each in reversed(slices):
        generations[each.generation].append(each)
    for generation, own in generations.items():
        devices = [device for each in own for device in each.devices]
        if len(own) == own[0].slice_count and len({device.name for device in devices}) == len(devices):
            return devices, generation == slices[-1].generation
    return list({device.name: device for each in slices for device in each.devices}.values()), False


def _taints(rule: DeviceTaintRule, driver: str, pool: str, device: SliceDevice) -> bool:
    pairs = (rule.driver, driver), (rule.pool, pool), (rule.device, device.name)
    return rule.keeps_claims_off and all(wanted in ("", actual) for wanted, actual in pairs)
