"""Classes proposed for the DRA devices that no class covers: one for each product and profile."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from clusters import matching
from clusters.objects.facts import Node
from clusters.objects.facts.devices import DRIVER, DeviceClass, qualified
from core.wording import some
from gpus.domain.dra import stock, unsold
from gpus.domain.dra.stock import Published
from gpus.domain.dra.translation import Translator
from gpus.domain.dra_source import DraSource, is_a_profile
from gpus.domain.offers import Offers
from gpus.domain.phases import ClassMode
from gpus.inventory import card_parts
from gpus.inventory.proposals import Findings, Proposal, described

# Where drivers name a device's card.
PRODUCT_ATTRIBUTES = ("productName", "model")
NO_DEVICE_CLASS = "gpuplane sees no DeviceClass that selects this driver by name and has its devices on {}."
NO_GPU = "Its devices on {} aren't known as GPUs."
OVERLAPPING = (
    "Its devices on {} are overlapping parts of cards, which can't be counted. Partition the cards first."
)
SECOND_PRODUCT = (
    "{} has several products under one DeviceClass, and serves one of them. Give the others their own."
)


class Kind(NamedTuple):
    """Devices that one class would sell."""

    device_class: str
    driver: str
    attributes: tuple[tuple[str, str], ...]

    @property
    def source(self) -> DraSource:
        return DraSource(self.device_class, self.driver, dict(self.attributes))


def discover(clusters: Iterable[Translator], offers: Offers, taken: set[str], found: Findings) -> None:
    kinds: dict[Kind, list[tuple[Node, list[Published]]]] = defaultdict(list)
    left_out: dict[tuple[str, str], set[str]] = defaultdict(set)
    for cluster in clusters:
        on_nodes: dict[str, dict[tuple[Kind, ...], list[Published]]] = defaultdict(lambda: defaultdict(list))
        for node, each in unsold.devices(cluster):
            driver = each.device.attributes[DRIVER]
            if "gpu" not in driver:
                left_out[driver, NO_GPU].add(node.name)
            elif having_it := _device_classes_of(each, cluster.catalogue.device_classes.values()):
                on_nodes[node.name][tuple(_kind_of(each, one) for one in having_it)].append(each)
            else:
                left_out[driver, NO_DEVICE_CLASS].add(node.name)
        for name, own in on_nodes.items():
            for kind, devices, why_not in _on_one_node(cluster, name, own):
                if why_not:
                    left_out[kind.driver, why_not].add(name)
                else:
                    kinds[kind].append((cluster.nodes[name], devices))
    for kind, having in sorted(kinds.items()):
        if rival := _rival(kind.source, offers):
            advice = f"A class for {{}} would conflict with {rival}. Check that class's node selector."
            left_out[kind.driver, advice].update(node.name for node, _ in having)
        else:
            found.proposals.append(_propose(kind, having, taken))
            taken.add(found.proposals[-1].values["name"])
    found.others.extend(
        (driver, why.format(some(sorted(nodes)))) for (driver, why), nodes in sorted(left_out.items())
    )


def _on_one_node(
    cluster: Translator, name: str, own: dict[tuple[Kind, ...], list[Published]]
) -> Iterator[tuple[Kind, list[Published], str]]:
    """`own` are its unsold devices, by the kinds that they could be sold as. The text says why some can't be."""
    node = cluster.nodes[name]
    sold, resources = (
        [each for each in cluster.published_on(name) if stock.is_sold(each, node)],
        set(node.stocks),
    )
    # Whole cards come before their parts, and a product that has no DeviceClass of its own before one that has.
    for choices in sorted(own, key=lambda each: (bool(each[0].source.profile), len(each), each)):
        devices, kind = (
            own[choices],
            next((each for each in choices if each.source.resource not in resources), None),
        )
        if stock.overlap([*sold, *devices]):
            yield choices[0], devices, OVERLAPPING
        elif kind is None:
            yield choices[0], devices, SECOND_PRODUCT
        else:
            yield kind, devices, ""
            sold += devices
            resources.add(kind.source.resource)


def _device_classes_of(device: Published, device_classes: Iterable[DeviceClass]) -> list[DeviceClass]:
    """A driver's own come first: they ask for nothing but a type, and tenants' manifests name them."""
    having = (each for each in device_classes if DRIVER in each.selection and device.has(each.selection))
    of_type = qualified("type", device.device.attributes[DRIVER])
    return sorted(
        (each for each in having if each.is_understood),
        key=lambda each: (len(each.selection.keys() - {of_type}), of_type not in each.selection, each.name),
    )


def _kind_of(device: Published, device_class: DeviceClass) -> Kind:
    driver = device.device.attributes[DRIVER]
    own = {
        name.removeprefix(f"{driver}/"): value
        for name, value in device.device.attributes.items()
        if name not in device_class.selection or is_a_profile(name)
    }
    telling = (name for name in own if name in (*PRODUCT_ATTRIBUTES, "type") or is_a_profile(name))
    return Kind(device_class.name, driver, tuple((name, own[name]) for name in sorted(telling) if own[name]))


def _rival(source: DraSource, offers: Offers) -> str:
    alike = (offer for offer in offers.all if offer.dra and offer.resource == source.resource)
    return next(
        (o.name for o in alike if o.dra and matching.can_overlap(o.dra.selection, source.selection)), ""
    )


def _propose(kind: Kind, having: list[tuple[Node, list[Published]]], taken: set[str]) -> Proposal:
    source, first = kind.source, having[0][1][0].device
    products = (first.attributes.get(qualified(name, kind.driver)) for name in PRODUCT_ATTRIBUTES)
    product, profile = next(filter(None, products), "gpu"), " ".join(source.profile.values())
    fraction = card_parts.of_profile(profile, product)
    values = described(kind.driver, product, profile, fraction, (node for node, _ in having), taken) | {
        "mode": ClassMode.CONTAINER.value,
        "dra": json.dumps(
            {"device_class": kind.device_class, "driver": kind.driver, "attributes": source.attributes}
        ),
        "memory_mib": str(first.memory // 2**20 or ""),
    }
    count = sum(len(devices) for _, devices in having)
    return Proposal({name: value for name, value in values.items() if value}, len(having), count)
