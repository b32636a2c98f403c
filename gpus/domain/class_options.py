"""Which classes a workload could get, when it names only a resource that several of them share."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from itertools import islice, product

from clusters import matching
from clusters.objects.facts import Node, Pod, Runnable, Scheduling
from gpus.domain import asks
from gpus.domain.offers import Offer, Offers, allows, excess

# A workload that names several shared resources has an option for each combination of their classes.
MOST_OPTIONS = 32

Nodes = Callable[[], Iterable[Node]]


def options(
    workload: Runnable,
    offers: Offers,
    nodes: Nodes,
    *,
    held: Iterable[Offer] = (),
    had: Collection[Offer] = (),
) -> list[Counter[Offer]]:
    """The GPUs that it could get besides the devices it names, the best first. There is at least one option.

    A class that is `held` for it is the only one of its resource. Those that it `had` so far come first.
    """
    if asks.is_annotated(workload):
        return [asks.annotated_classes(workload, offers)]
    fixed, units = {offer.resource: [offer] for offer in held}, offers.units_in(workload.requests)
    by_resource = (fixed.get(name) or _ranked(name, workload, offers, nodes, had) for name in units)
    return [
        Counter({offer: units[offer.resource] for offer in combination})
        for combination in islice(product(*by_resource), MOST_OPTIONS)
    ]


def sellable(resource: str, workload: Runnable, offers: Offers) -> list[Offer]:
    """The classes of the resource whose limits it is within, cheapest first. If there is none, all of them."""
    owners = offers.owners(resource, for_vm=not isinstance(workload, Pod))
    for ask in (each for each in workload.device_asks if each.resource == resource):
        owners = [offer for offer in owners if offer.could_give(ask)]
    if asks.is_spot(workload):
        as_spot = (offer for offer in owners if offer.spot_price is not None)
        owners = sorted(as_spot, key=lambda offer: offer.spot_price or 0) or owners
    units = offers.units_in(workload.requests)
    within = [
        offer
        for offer in owners
        if not offer.above_max_count(units[resource])
        and (len(units) > 1 or not excess({offer: units[resource]}, workload.requests))
    ]
    return within or owners


def _ranked(
    resource: str, workload: Runnable, offers: Offers, nodes: Nodes, had: Collection[Offer]
) -> list[Offer]:
    owners, wish = sellable(resource, workload, offers), workload.scheduling
    if not owners and any(ask.resource == resource for ask in workload.device_asks):
        raise asks.invalid("No class that its resource claims select is offered to you in this cluster.")
    if not owners and not offers.owners(resource, for_vm=isinstance(workload, Pod)):
        raise asks.invalid(f"No class of {resource} is offered to you in this cluster. Ask your hoster.")
    if not owners:
        only = "virtual machines" if isinstance(workload, Pod) else "pods"
        raise asks.invalid(f"{resource} is offered only to {only}.")
    if len(owners) == 1:
        return owners
    allowed = [node for node in nodes() if allows(wish, node)]
    large = [node for node in allowed if node.allocatable.get(resource, 0) >= workload.requests[resource]]
    ranked = (
        [offer for offer in owners if any(map(offer.is_served_by, large))]
        or [offer for offer in owners if any(map(offer.is_served_by, allowed))]
        or [offer for offer in owners if could_allow(wish, offer.node_selector)]
    )
    # A class that it had stays while its nodes are away: its quota was checked, and another's was not.
    kept = [offer for offer in owners if offer in had and could_allow(wish, offer.node_selector)]
    if not ranked:
        listed = ", ".join(offer.name for offer in owners)
        raise asks.invalid(f"Its node selector or affinity rules out every class of {resource}: {listed}.")
    return list(dict.fromkeys([*kept, *ranked]))


def could_allow(wish: Scheduling, labels: dict[str, str]) -> bool:
    return matching.can_overlap(wish.node_selector, labels) and any(
        all(
            matching.meets(labels, rule)
            for rule in term.get("matchExpressions") or []
            if rule.get("key") in labels
        )
        for term in wish.node_terms or [{}]
    )
