"""Keeping nodes and pods translated as the objects that they depend on change."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import TypeVar

from clusters.objects import quantities
from clusters.objects.facts import Facts, Node, Pod
from clusters.objects.facts.devices import (
    ClaimEntry,
    DeviceClass,
    DeviceTaintRule,
    ResourceClaim,
    ResourceSlice,
)
from gpus.domain.dra import demand, stock
from gpus.domain.dra.catalogue import Catalogue, Guarded
from gpus.domain.dra.stock import Published
from gpus.domain.offers import Offer, Offers
from gpus.domain.timelines import ALWAYS

F = TypeVar("F", bound=Facts)

# Kubernetes usually frees a claim a moment after its last pod.
FREED_WITHIN = timedelta(seconds=30)


class Translator:
    """What comes out of it has GPUs of both sources as a node's `allocatable` and a pod's `requests`."""

    def __init__(self, offers: Offers, made_at: datetime = ALWAYS + FREED_WITHIN) -> None:
        self._long_ago = made_at - FREED_WITHIN
        # By a claim's key, the devices that it keeps though its pods have gone.
        self.stranded: dict[str, set[str]] = {}
        self.catalogue = Catalogue(offers, ())
        self._drivers = {source.driver for source in offers.from_dra.values()}
        # As they came out.
        self.nodes: dict[str, Node] = {}
        self._device_classes: dict[str, DeviceClass] = {}
        self._rules: dict[str, DeviceTaintRule] = {}
        self._slices: dict[str, dict[str, ResourceSlice]] = defaultdict(dict)
        self._claims: dict[str, ResourceClaim] = {}
        # As they came in, and by node or claim the UIDs of the pods that depend on it.
        self._nodes: dict[str, Node] = {}
        self._pods: dict[str, Pod] = {}
        self._dependants: dict[str, set[str]] = defaultdict(set)
        self._stale_nodes: set[str] = set()
        self._stale_pods: set[str] = set()
        self._stale_claims: set[str] = set()

    @classmethod
    def of(cls, offers: Offers, objects: Iterable[Facts]) -> "Translator":
        translator = cls(offers)
        deque(translator.translate(objects), maxlen=0)
        return translator

    def guarded(self, of_devices: Iterable[Offer]) -> Guarded:
        """`of_devices` are the classes of the ledger's devices. Those stay guarded if their DeviceClass goes."""
        drivers = self.catalogue.drivers
        missing = self._drivers - drivers
        if missing and any(each.driver in missing for own in self._slices.values() for each in own.values()):
            drivers = drivers | {offer.dra.driver for offer in of_devices if offer.dra}
        return Guarded(tuple(sorted(drivers)), tuple(sorted(self.catalogue.behind_names)))

    def published_on(self, node: str) -> list[Published]:
        return list(stock.published(self._slices.get(node, {}).values(), self._rules.values()))

    def translate(self, changes: Iterable[Facts]) -> Iterator[Facts]:
        """The changes without DRA's own objects, and then every node and pod that those have affected."""
        for seen in changes:
            if not self._take(seen):
                yield seen
        while self._stale_claims:
            self._note_if_stranded(self._stale_claims.pop())
        while self._stale_nodes:
            yield from self._node(self._stale_nodes.pop())
        while self._stale_pods:
            yield self._pod(self._pods[self._stale_pods.pop()])

    def _take(self, seen: Facts) -> bool:
        """Returns whether it is DRA's own, or has to wait for the other changes."""
        match seen:
            case Pod() if seen.resource_claims or any(map(_may_stand_for_devices, seen.requests)):
                self._pods[seen.uid] = seen
                self._stale_pods.add(seen.uid)
                named = (seen.schedulers_claim, *(entry.claim for entry in seen.resource_claims))
                claims = {f"{seen.namespace}/{name}" for name in named if name}
                self._stale_claims |= claims
                for key in filter(None, (seen.node, *claims)):
                    self._dependants[key].add(seen.uid)
            case Node() if seen.gone:
                if (known := self._nodes.get(seen.name)) and known.uid == seen.uid:
                    del self._nodes[seen.name]
                    self.nodes.pop(seen.name, None)
                return False
            case Node():
                self._nodes[seen.name] = seen
                self._stale_nodes.add(seen.name)
            case ResourceClaim():
                # One that has gone still says what an ended pod had.
                if not seen.gone or self._claims.get(seen.key, seen).uid == seen.uid:
                    self._claims[seen.key] = seen
                    self._stale_claims.add(seen.key)
                    self._stale_pods |= self._dependants.get(seen.key, set())
            case ResourceSlice():
                _keep_while_there(self._slices[seen.node], seen)
                self._stale_nodes.add(seen.node)
            case DeviceTaintRule():
                _keep_while_there(self._rules, seen)
                self._stale_nodes |= self._slices.keys()
            case DeviceClass():
                _keep_while_there(self._device_classes, seen)
                self.catalogue = Catalogue(self.catalogue.offers, self._device_classes.values())
                self._stale_nodes |= self._slices.keys()
                self._stale_pods |= self._pods.keys()
            case _:
                return False
        return True

    def _note_if_stranded(self, key: str) -> None:
        claim, devices = self._claims.get(key), set[str]()
        if claim and not claim.gone and not any(map(self._is_or_just_was_there, claim.reserved_for)):
            devices = {
                each.device for each in claim.allocated if each.device.partition("/")[0] in self._drivers
            }
        if devices != self.stranded.pop(key, set()):
            self._stale_nodes |= self._slices.keys()
        if devices:
            self.stranded[key] = devices

    def _is_or_just_was_there(self, pod_uid: str) -> bool:
        pod = self._pods.get(pod_uid)
        return pod is not None and (pod.is_live or not pod.ended_at or pod.ended_at > self._long_ago)

    def _node(self, name: str) -> Iterator[Node]:
        if plain := self._nodes.get(name):
            node = stock.with_devices(
                plain, self.published_on(name), self.catalogue, set().union(*self.stranded.values())
            )
            if node != self.nodes.get(name):
                self.nodes[name] = node
                self._stale_pods |= self._dependants.get(name, set())
                yield node

    def _pod(self, pod: Pod) -> Pod:
        def find(entry: ClaimEntry) -> ResourceClaim | None:
            return self._claims.get(f"{pod.namespace}/{entry.claim}")

        if not pod.node:
            return demand.before_start(pod, find, self.catalogue, self.nodes.values)
        known = (
            {each.key for each in self.published_on(pod.node)}
            if pod.resource_claims or pod.schedulers_claim
            else ()
        )
        return demand.on_node(pod, find, self.catalogue, self.nodes.get(pod.node), known)


def _may_stand_for_devices(resource: str) -> bool:
    return quantities.is_extended(resource) or resource.startswith("deviceclass.")


def _keep_while_there(by_uid: dict[str, F], seen: F) -> None:
    if seen.gone:
        by_uid.pop(seen.uid, None)
    else:
        by_uid[seen.uid] = seen
