"""Required pod affinity and anti-affinity, the workload's own and that of the pods already there."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from clusters import matching
from clusters.objects import Json
from clusters.objects.facts import Namespace, Node, Pod, Runnable
from gpus.planner.state.rooms import Room
from gpus.planner.state.snapshot import Snapshot
from gpus.planner.state.surveys import surveyed

# A topology key and one of its values.
Domain = tuple[str, str]
Required = tuple[tuple[str, frozenset[str] | None], ...]


@dataclass(frozen=True)
class Neighbours:
    # Where its own anti-affinity keeps it from.
    forbidden: frozenset[Domain] = frozenset()
    # For each affinity term, its topology key and the values that will do. None means any value.
    required: Required = ()
    # The same, were all spot work reclaimed. Empty if it can reclaim none.
    lasting: Required = ()
    # Its affinity selects no pod that has a node.
    lacks_company: bool = False
    # Where other pods' anti-affinity keeps it from, and the UIDs of those pods.
    repelled: frozenset[Domain] = frozenset()
    repelled_by: frozenset[str] = field(default=frozenset(), compare=False)

    def allow(self, node: Node) -> bool:
        """By the workload's own terms."""
        return self.forbidden.isdisjoint(node.labels.items()) and _meets(node, self.required)

    def are_only_spot(self, node: Node) -> bool:
        """Whether the company that it needs there could be reclaimed."""
        return not _meets(node, self.lasting)

    def repel(self, node: Node) -> bool:
        return not self.repelled.isdisjoint(node.labels.items())


NONE = Neighbours()


def of(view: Snapshot, workload: Runnable, *, spot: bool = False) -> Neighbours:
    """Spot pods keep only other spot work away. For the rest they are reclaimed."""
    wish = workload.scheduling
    repelling = [
        (pod.uid, domain)
        for room in view.room_table().where("with_anti_affinity")
        for pod in room.with_anti_affinity
        if spot or pod.uid not in room.yielding
        for domain in _closed_by(view, pod, room.node, workload)
    ]
    if not (repelling or wish.affinity or wish.anti_affinity):
        return NONE
    required, may_reclaim = _required(view, workload), not spot and view.devices.keys("spot_on")
    return Neighbours(
        forbidden=frozenset(
            d
            for term in wish.anti_affinity
            for d in selected_by(view, workload, [term], term, with_spot=spot)
        ),
        required=required,
        lasting=_required(view, workload, with_spot=False) if may_reclaim else (),
        lacks_company=any(values == frozenset() for _, values in required),
        repelled=frozenset(domain for _, domain in repelling),
        repelled_by=frozenset(uid for uid, _ in repelling),
    )


def clash(view: Snapshot, one: Pod, node: Node, other: Pod, others_node: Node) -> bool:
    """Whether the anti-affinity of either keeps them from being on those nodes at once."""
    return any(
        domain in there.labels.items()
        for holder, here, kept_out, there in (
            (one, node, other, others_node),
            (other, others_node, one, node),
        )
        if holder.scheduling.anti_affinity
        for domain in _closed_by(view, holder, here, kept_out)
    )


def _closed_by(view: Snapshot, holder: Pod, node: Node, other: Runnable) -> Iterator[Domain]:
    for term in view.anti_affinities.that_may_select(holder, other):
        if _selects(view, term, holder, other) and (domain := _domain(term, node)):
            yield domain


def selected_by(
    view: Snapshot, holder: Runnable, terms: Sequence[Json], grouping: Json, *, with_spot: bool = True
) -> Counter[Domain]:
    """How many pods all of the holder's terms select, in each domain of the term `grouping`."""

    def count(room: Room) -> int:
        return sum(
            all(_selects(view, term, holder, pod) for term in terms)
            for pod in room.seen_by(with_spot).staying
        )

    rooms, counts = surveyed(view.room_table()), Counter[Domain]()
    question = "selected", with_spot, holder.namespace, msgspec.json.encode(terms)
    for name, pods in rooms.survey(question, count, rooms_for(view, terms[0].get("labelSelector"))).items():
        if domain := _domain(grouping, rooms.rows[name].node):
            counts[domain] += pods
    return counts


def rooms_for(view: Snapshot, selector: Json | None) -> Iterator[str]:
    """The nodes that may have a pod that it selects. So a thousand selectors don't each go through every pod."""
    rooms = surveyed(view.room_table())
    if not (labels := matching.one_needed_by(selector)):
        yield from rooms.rows
        return
    key = labels[0][0]
    by_value: Mapping[Hashable, Iterable[str]] = rooms.file(
        ("label", key), lambda room: (pod.labels[key] for pod in room.pods if key in pod.labels)
    )
    yield from {name for _, value in labels for name in by_value.get(value, ())}


def minds(view: Snapshot, workload: Runnable, other: Pod) -> bool:
    """Whether it matters to the workload's own terms where the other pod is."""
    wish = workload.scheduling
    return any(_selects(view, term, workload, other) for term in (*wish.affinity, *wish.anti_affinity))


def _meets(node: Node, required: Required) -> bool:
    return all(
        key in node.labels and (values is None or node.labels[key] in values) for key, values in required
    )


def _required(view: Snapshot, workload: Runnable, *, with_spot: bool = True) -> Required:
    terms = workload.scheduling.affinity
    values = {
        term.get("topologyKey", ""): frozenset(
            value for _, value in selected_by(view, workload, terms, term, with_spot=with_spot)
        )
        for term in terms
    }
    # The first of a group of pods that attract each other may go anywhere.
    is_first = not any(values.values()) and all(_selects(view, term, workload, workload) for term in terms)
    return tuple((key, None if is_first else values[key]) for key in values)


def _domain(term: Json, node: Node) -> Domain | None:
    key = term.get("topologyKey", "")
    return (key, node.labels[key]) if key in node.labels else None


def _selects(view: Snapshot, term: Json, holder: Runnable, other: Runnable) -> bool:
    if not matching.selects(term.get("labelSelector"), other.labels):
        return False
    if not matching.names_namespaces(term):
        return other.namespace == holder.namespace
    namespace = view.find(Namespace, other.namespace)
    return other.namespace in (term.get("namespaces") or ()) or matching.selects(
        term.get("namespaceSelector"), namespace.labels if namespace else {}
    )
