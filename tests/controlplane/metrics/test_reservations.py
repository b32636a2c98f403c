from tests.controlplane.metrics.test_endpoint import ours


def test_metrics_count_reservations_earmarks_and_groups_and_a_shared_hold_once(client, fleet):
    fleet.reserve("running", 1)
    fleet.group("inside", 3, 2)
    booked = fleet.reserve("later", 3, start=3, end=5)
    fleet.group("waits", 2, 8, "globex")
    fleet.world.remove(fleet.nodes[booked.booked_nodes[0]])
    fleet.world.run_pass()

    where = "east", "h100"
    expected = {
        ("reservations", *where, "Active"): 1,
        ("reservations", *where, "Booked"): 1,
        ("reservations", *where, "Rejected"): 0,
        ("reservations_at_risk", *where): 1,
        ("class_booked_gpus", *where): 24,
        ("class_earmarked_gpus", *where): 16,
        ("class_unavailable_gpus", *where): 16,
        ("waiting_groups", *where): 1,
        ("class_in_use_gpus", *where): 6,
        ("class_held_gpus", *where): 2,
        ("devices", *where, "Attached"): 1,
        ("tenant_gpus", "h100", "acme"): 8,
    }
    found = ours(client)
    assert {key: found.get(key) for key in expected} == expected
