from tests.api import answer, changing_nothing, refusal
from tests.factories import DeviceFactory, NodeFactory, ReservationFactory


def test_only_hosters_read_nodes(hoster, acme, east):
    NodeFactory(cluster=east, name="a", gpus={"l40s": {"allocatable": 8, "free": 3}})

    (node,) = hoster.list("nodes", cluster="east")

    assert (node["name"], node["ready"], node["gpus"]["l40s"]["free"]) == ("a", True, 3)
    assert refusal(acme.get("nodes")) == (403, "permission_denied", None)


def test_a_dry_run_of_a_drain_says_whose_work_it_would_touch(hoster, east):
    node = NodeFactory(cluster=east, name="gpu-node-1")
    (
        DeviceFactory(cluster=east, name="idle", bound=True),
        DeviceFactory(cluster=east, name="busy", attached=True),
    )
    ReservationFactory(cluster=east, name="next-week", phase="Booked", booked_nodes=[node.name])

    with changing_nothing():
        effect = answer(hoster.request("POST", f"nodes/{node.pk}/drain", query={"dry_run": "true"}))

    assert {part: [d["name"] for d in devices] for part, devices in effect.items()} == {
        "idle": ["idle"],
        "in_use": ["busy"],
        "without_device": [],
        "bookings": ["next-week"],
    }


def test_a_cordon_that_the_cluster_did_not_get_is_not_recorded(hoster, east):
    observed, unreachable = NodeFactory(cluster__mode="observe"), NodeFactory(cluster=east)

    with changing_nothing():
        assert refusal(hoster.post(f"nodes/{observed.pk}/cordon"))[:2] == (409, "not_enforced")
        assert refusal(hoster.post(f"nodes/{unreachable.pk}/cordon"))[:2] == (409, "cluster_error")
