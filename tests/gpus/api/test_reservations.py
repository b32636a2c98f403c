from datetime import timedelta

import pytest

from controlplane.console import attention
from tests.api import answer, changing_nothing, client_of, detail, refusal
from tests.world import member

SIZE = {"gpu_class": "l40s", "nodes": 2, "gpus_per_node": 8}


@pytest.fixture
def gpu(world):
    gpu = world.gpu_class(
        fabric_label="secret.example/net", price_per_gpu_hour=3, reserved_price_per_gpu_hour=2
    )
    for name in ("secret-1", "secret-2"):
        world.node(name, gpu, 8, labels={"secret.example/net": "secret-fabric"})
    world.run_pass()
    return gpu


@pytest.fixture
def acme(world, gpu):
    return client_of(world.tenant)


@pytest.fixture
def asked(world):
    def asked(start=24, end=26, **fields):
        hours = {"starts_at": start, "ends_at": end}
        times = {
            k: (world.clock.now + timedelta(hours=h)).isoformat() for k, h in hours.items() if h is not None
        }
        return {"name": "run", "namespace": "acme"} | SIZE | times | fields

    return asked


def book(world, client, body):
    path = f"reservations/{client.create('reservations', **body)['id']}"
    world.run_pass()
    return path


def test_a_tenant_finds_a_slot_books_it_and_extends_it(world, gpu, acme, asked):
    world.reserve(gpu, 1, hours=(0, 5), tenant=world.add_tenant("secret-rival"))
    (slot,) = acme.read("reservations/slots", **SIZE, hours="1.5", same_fabric="true")["results"]
    assert (slot["cluster"], slot["starts_at"], slot["cost"]) == ("east", "2026-01-30T17:00:01Z", "48.00")

    path = book(world, acme, asked(same_fabric=True, starts_at=slot["starts_at"], ends_at=slot["ends_at"]))

    booked = acme.read(path)
    assert (booked["phase"], booked["cost"], booked["price_per_gpu_hour"]) == ("Booked", "48.00", "2.00")
    assert acme.change(path, ends_at="2026-01-30T20:00:01Z")["cost"] == "96.00"


def test_a_tenant_learns_nothing_of_other_tenants_nodes_or_fabrics(world, gpu, acme, asked):
    world.reserve(
        gpu, 2, hours=(3, 30), tenant=world.add_tenant("secret-rival"), name="secret-run", same_fabric=True
    )
    own = book(world, acme, asked(0, 2, same_fabric=True))
    book(world, acme, asked(name="refused"))
    book(world, acme, asked(None, None, name="waiting", same_fabric=True))
    for number in range(3):
        world.start(member(f"m{number}", {gpu: 8}, "g", 2))
    world.remove(*(each for each in list(world.objects.values()) if each["metadata"]["name"] == "secret-1"))
    world.wait(700)
    world.run_pass()
    extension = acme.patch(own, ends_at=asked(0, 5)["ends_at"])

    routes = (
        "reservations",
        "gpu-devices",
        "gpu-classes",
        "workloads",
        "events",
        "usage",
        "quotas",
        "incidents",
    )
    seen = [*map(acme.list, routes), acme.read("reservations/slots", **SIZE, hours=1), detail(extension)]

    assert (refusal(extension)[1], acme.read(own)["at_risk"]) == ("no_room", True)
    assert "secret" not in str(seen)
    assert acme.names("reservations", at_risk="true") == ["run"]


@pytest.mark.parametrize(
    ("change", "attr", "words"),
    [
        ({"start": -3, "end": -1}, "ends_at", "has passed"),
        ({"start": -1}, "starts_at", "has passed"),
        ({"start": 5, "end": 4}, "ends_at", "before it starts"),
        ({"end": None}, "ends_at", "needs an end"),
        ({"start": 1, "end": 1.01}, "ends_at", "must last longer"),
        ({"start": 181 * 24, "end": 182 * 24}, "starts_at", "at most 180 days"),
        ({"end": 400 * 24}, "ends_at", "at most 366 days"),
        ({"ends_at": "9999-12-31T23:59:59Z"}, "ends_at", "at most 366 days"),
        ({"nodes": 0}, "nodes", "greater than or equal to 1"),
        ({"nodes": 1025}, "nodes", "1024"),
        ({"gpus_per_node": "eight"}, "gpus_per_node", "integer"),
        ({"namespace": "globex"}, "namespace", "has no namespace globex"),
    ],
)
def test_bad_input_is_refused_by_name_and_takes_nothing(acme, asked, change, attr, words):
    acme.read("me")
    with changing_nothing():
        response = acme.post("reservations", **asked(**change))

    assert (refusal(response)[::2], words in detail(response)) == ((400, attr), True), detail(response)


@pytest.mark.parametrize("hours", ["soon", "0", "-1", "nan", "1e30", "9000"])
def test_the_slot_search_names_a_bad_length(acme, hours):
    assert refusal(acme.get("reservations/slots", **SIZE, hours=hours))[::2] == (400, "hours")


def test_a_dry_run_gives_the_answer_of_a_pass(acme, asked):
    acme.read("me")
    with changing_nothing():
        runs = [
            answer(acme.request("POST", "reservations", asked(nodes=n), query={"dry_run": "true"}))
            for n in (2, 3)
        ]

    assert [(each["phase"], each["reason"]) for each in runs] == [("Booked", ""), ("Rejected", "NeverFits")]


def test_a_hoster_can_keep_short_bookings_from_being_far_ahead(acme, asked, settings):
    settings.GPUPLANE_RESERVATION_LEAD_FACTOR = 10

    assert "10 times its length" in detail(acme.post("reservations", **asked(24, 26)))
    found = acme.read("reservations/slots", **SIZE, hours=2, not_before=asked()["starts_at"])
    assert found["results"] == []
    assert "must start by" in found["misses"][0]["message"]
    assert acme.create("reservations", **asked(24, 27))["phase"] == "Pending"


def test_the_overview_lists_a_short_booking_far_ahead(world, acme, asked):
    for name, hours in (("near", (48, 50)), ("far", (2400, 2401))):
        book(world, acme, asked(*hours, name=name))

    assert [item.subject for item in attention.of_fleet([]) if item.label == "Booked far ahead"] == [
        "acme/far"
    ]


def test_the_cost_leaves_out_a_start_that_is_minutes_past(acme, asked):
    assert acme.create("reservations", **asked(-0.05, 1))["cost"] == "32.00"


def test_only_a_hoster_cancels_or_shortens_a_commitment(world, acme, hoster, asked):
    path = book(world, acme, asked())
    sooner = asked(end=25)["ends_at"]

    assert [refusal(each)[:2] for each in (acme.delete(path), acme.patch(path, ends_at=sooner))] == [
        (403, "committed")
    ] * 2
    assert hoster.change(path, ends_at=sooner)["cost"] == "32.00"
    assert answer(acme.get(path))["phase"] == "Booked"
    hoster.delete(path)
    assert [acme.read(path)[field] for field in ("phase", "reason", "cost")] == ["Ended", "Cancelled", None]


def test_only_a_hoster_names_a_price_or_books_a_class_that_has_none(world, acme, hoster, asked):
    assert refusal(acme.post("reservations", **asked(price_per_gpu_hour="0"))) == (
        403,
        "permission_denied",
        "price_per_gpu_hour",
    )
    free = book(world, hoster, asked(tenant="acme", price_per_gpu_hour="0"))
    assert refusal(acme.patch(free, ends_at=asked(end=99)["ends_at"]))[:2] == (403, "not_bookable")

    hoster.change("gpu-classes/l40s", reserved_price_per_gpu_hour=None)
    assert refusal(acme.post("reservations", **asked(48, 49, name="own")))[:2] == (403, "not_bookable")
    assert hoster.create("reservations", **asked(48, 49, name="usual", tenant="acme"))["cost"] == "48.00"


def test_the_number_of_reservations_has_a_limit_and_a_name_is_free_again_once_over(
    world, acme, asked, settings
):
    settings.GPUPLANE_RESERVATIONS_PER_TENANT = 1
    assert acme.read(book(world, acme, asked(nodes=3)))["phase"] == "Rejected"
    book(world, acme, asked())

    assert [refusal(acme.post("reservations", **asked(name=name)))[1] for name in ("run", "more")] == [
        "name_taken",
        "too_many",
    ]


def test_its_holds_go_only_with_it(world, acme, asked):
    path = book(world, acme, asked(None, None))
    holds = acme.list("gpu-devices", reservation="run")
    assert [hold["name"] for hold in holds] == acme.read(path)["devices"]

    assert refusal(acme.delete(f"gpu-devices/{holds[0]['id']}"))[:2] == (409, "reserved")
    acme.delete(path)
    assert (acme.read(path)["phase"], acme.list("gpu-devices")) == ("Ended", [])


def test_what_a_booking_relies_on_is_not_changed_without_a_word(world, acme, hoster, asked):
    book(world, acme, asked(same_fabric=True))

    answers = [
        hoster.patch("gpu-classes/l40s", fabric_label="another"),
        hoster.patch("gpu-classes/l40s", node_selector={"a": "b"}),
        hoster.delete("gpu-classes/l40s"),
        hoster.patch("clusters/east", mode="observe"),
    ]

    assert [refusal(each)[1] for each in answers] == [*["in_use"] * 3, "confirmation_required"]


def test_waiters_see_their_place_and_only_a_hoster_changes_it(world, gpu, acme, hoster):
    world.reserve(gpu, 2)
    orders = [world.order(gpu, 8, name) for name in ("first", "second")]
    world.run_pass()
    promote = f"gpu-devices/{orders[1].pk}/promote"

    assert refusal(acme.post(promote))[0] == 403
    assert answer(hoster.post(promote))["queue_position"] == 1
    assert [each["queue_position"] for each in acme.list("gpu-devices", phase="Pending")] == [2, 1]


@pytest.mark.parametrize(
    ("fields", "attr"),
    [
        ({"for_namespace": "globex"}, "for_namespace"),
        ({"overflow": False}, "overflow"),
        ({"on_expiry": "x"}, "on_expiry"),
    ],
)
def test_a_shared_holds_fields_are_checked(acme, fields, attr):
    assert refusal(acme.post("gpu-devices", name="a", gpu_class="l40s", count=1, **fields))[::2] == (
        400,
        attr,
    )
