"""The slot search against brute force, and against the pass that answers a booking."""

from datetime import timedelta
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.errors import Invalid
from gpus.allocation import slots
from tenants import tenancy
from tests.world import ACTOR, pod, temporary_world

HOUR, FOR_EVER = timedelta(hours=1), 10**6
sizes = st.sampled_from([2, 4, 8])
wishes = st.tuples(st.integers(1, 3), sizes, st.integers(1, 4), st.booleans())
# A node's fabric, its GPUs, and how many of them a pod has for ever.
nodes = st.lists(
    st.tuples(st.sampled_from("ab"), st.sampled_from([8, 4]), st.sampled_from([0, 0, 2])),
    min_size=2,
    max_size=4,
)


def brute_force(fleet, taken, wish, cap):
    """The first hour from which some nodes, and the quota, have room in every hour."""
    count, gpus, hours, same_fabric = wish

    def used(hour, node=None):
        return sum(n for where, n, start, end in taken if start <= hour < end and node in (None, where))

    for start in range(40):
        window = range(start, start + hours)
        roomy = [
            name for name, (_, size, _) in fleet.items() if all(used(h, name) + gpus <= size for h in window)
        ]
        teams = (
            team
            for team in combinations(roomy, count)
            if not same_fabric or len({fleet[n][0] for n in team}) == 1
        )
        if next(teams, None) and all(used(hour) + count * gpus <= cap for hour in window):
            return start
    return None


@pytest.mark.long
@given(
    nodes, st.lists(st.tuples(st.integers(0, 5), wishes), max_size=5), wishes, st.sampled_from([99, 99, 16])
)
def test_the_slot_is_the_earliest_and_can_be_booked(db, generated, earlier, wish, cap):
    with temporary_world() as world:
        gpu = world.gpu_class(fabric_label="net", reserved_price_per_gpu_hour=2)
        fleet, taken = {f"n{number}": node for number, node in enumerate(generated)}, []
        for name, (fabric, size, busy) in fleet.items():
            world.node(name, gpu, size, labels={"net": fabric})
            if busy:
                world.bind(pod(f"on-{name}", {gpu: busy}), name)
                taken.append((name, busy, 0, FOR_EVER))
        world.run_pass()
        for start, (count, gpus, hours, same_fabric) in earlier:
            made = world.reserve(gpu, count, gpus, hours=(start, start + hours), same_fabric=same_fabric)
            own = made.booked_nodes or made.devices.values_list("node", flat=True)
            taken += [(name, gpus, start, start + hours) for name in own]
        world.quota(cap)
        count, gpus, hours, same_fabric = wish

        found, misses = slots.search(
            gpu, count, gpus, hours * HOUR, same_fabric=same_fabric, tenant=world.tenant, by_hoster=False
        )

        expected = brute_force(fleet, taken, wish, cap)
        assert [(slot.starts_at - world.clock.now) / HOUR for slot in found] == [expected] * (
            expected is not None
        )
        assert len(found) + len(misses) == 1
        for slot in found:
            window = {"starts_at": slot.starts_at, "ends_at": slot.ends_at}
            assert world.reserve(gpu, count, gpus, same_fabric=same_fabric, **window).phase in (
                "Booked",
                "Active",
            )
            assert slot.cost == 2 * count * gpus * hours


@pytest.mark.parametrize(
    ("nodes", "limit", "reason", "words"),
    [
        (1, 4, "QuotaExceeded", "is 4 GPUs: 1 used, and 4 more"),
        (2, 99, "NoCapacity", "no firm end"),
        (3, 99, "NeverFits", "even when empty"),
    ],
)
def test_a_search_that_finds_nothing_says_why(world, nodes, limit, reason, words):
    gpu = world.gpu_class(reserved_price_per_gpu_hour=2)
    world.node("n1", gpu, 4)
    world.node("n2", gpu, 4)
    world.quota(limit)
    world.hold(gpu)

    found, (miss,) = slots.search(gpu, nodes, 4, HOUR, tenant=world.tenant, by_hoster=False)

    assert (found, miss.cluster, miss.reason) == ([], world.cluster, reason)
    assert words in miss.message


def test_a_tenant_without_a_namespace_is_told_to_name_a_cluster(world):
    gpu, homeless = (
        world.gpu_class(reserved_price_per_gpu_hour=2),
        tenancy.create_tenant(name="new", actor=ACTOR),
    )

    with pytest.raises(Invalid, match="new has no namespace yet"):
        slots.search(gpu, 1, 4, HOUR, tenant=homeless, by_hoster=False)
