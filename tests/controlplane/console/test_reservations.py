"""Booking, changing and ending reservations in the console."""

import re
from decimal import Decimal
from html import unescape

import pytest

from clusters.models import Cluster
from controlplane.console.widgets import url, url_of
from gpus.models import GPUClass, GPUDevice, Node, Quota, Reservation
from tests.api import changing_nothing
from tests.controlplane.console import crawl, signed_in, text_of
from tests.controlplane.console.forms import agree, submit
from tests.controlplane.reserving import FABRIC


@pytest.fixture
def member(fleet):
    return signed_in("member", fleet.world.tenant)


def search(client, fleet, **typed):
    usual = {"tenant": fleet.world.tenant.pk, "gpu_class": fleet.gpu_class.pk, "gpus_per_node": 8}
    return client.get(url(Reservation, "slots"), usual | {"nodes": 2, "hours": 48} | typed)


def form_for(fleet, **typed):
    usual = {"tenant": fleet.world.tenant.pk, "gpu_class": fleet.gpu_class.pk, "namespace": "acme"}
    return usual | {"name": "llm", "nodes": 2, "gpus_per_node": 8} | typed


def buttons(client, row):
    return [action.label for action in client.get(url_of(row)).context["buttons"]]


def test_a_member_searches_picks_the_slot_agrees_to_its_cost_and_is_booked(fleet, member):
    fleet.reserve("theirs", 4, end=3, tenant=fleet.globex)

    with changing_nothing():
        found = search(member, fleet, same_fabric="on")
        assert all(each in found.text for each in ("2026-02-02 00:00:00", "1,536.00 USD"))
        (href,) = re.findall(r'href="([^"]+)">Book this slot', found.text)
        asked = submit(member, unescape(href), name="llm")
        assert "at 2.00 USD a GPU-hour: 1,536.00 USD in all" in asked.text
    agree(member, asked)
    fleet.world.run_pass()

    made = Reservation.objects.get(name="llm")
    assert (made.phase, made.same_fabric, made.overflow, made.namespace) == ("Booked", True, True, "acme")
    assert (made.starts_at, made.ends_at) == (fleet.day(3), fleet.day(5))
    assert "1,536.00 USD" in text_of(member, url(Reservation))


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ({"nodes": 3, "same_fabric": "on"}, "No start can be promised"),
        ({"hours": "many"}, "Enter a number"),
        ({"hours": 0}, "must last longer"),
        ({"hours": 99999}, "at most 366 days"),
        ({"nodes": "9" * 40}, "less than or equal to 1024"),
        ({"not_before": "9999-12-31T23:59"}, "No start can be promised"),
        ({"tenant": ""}, "This field is required"),
    ],
)
def test_a_search_that_finds_nothing_says_why(typed, said, fleet, member):
    text = search(member, fleet, **typed).text
    assert said in text and "Book this slot" not in text


def test_a_member_cant_search_as_another_tenant_or_name_a_price(fleet, member):
    assert "tenant" in search(member, fleet, tenant=fleet.globex.pk).context["form"].errors

    typed = form_for(fleet, ends_at="2026-02-01T00:00", price_per_gpu_hour="0.01")
    asked = submit(member, url(Reservation, "add"), **typed)
    assert "from now to 2026-02-01 00:00:00 UTC, at 2.00 USD a GPU-hour: 32.00 USD an hour" in asked.text
    fleet.world.wait(30)
    agree(member, asked)
    assert Reservation.objects.get().price_per_gpu_hour == 2


def test_a_hoster_names_a_price_and_then_only_a_hoster_extends(fleet, operator, member):
    typed = form_for(
        fleet, starts_at="2026-02-01T00:00", ends_at="2026-02-02T00:00", price_per_gpu_hour="1.5"
    )
    agree(operator, submit(operator, url(Reservation, "add"), **typed))
    fleet.world.run_pass()

    made = Reservation.objects.get()
    assert made.price_per_gpu_hour == Decimal("1.5")
    assert buttons(member, made) == ["Set overflow", "Set lending"]
    assert buttons(operator, made) == ["Extend", "Set overflow", "Set lending", "Cancel reservation"]


def test_a_bad_window_is_refused_before_any_cost_is_shown(fleet, member):
    typed = form_for(fleet, starts_at="2026-02-03T00:00", ends_at="2026-02-02T00:00")
    with changing_nothing():
        response = submit(member, url(Reservation, "add"), **typed)
    assert "end before it starts" in response.context["form"].errors["ends_at"][0]
    assert "Agree" not in response.text


def test_one_without_dates_is_made_at_once_and_its_release_leaves_its_workloads_to_end(fleet, member):
    submit(member, url(Reservation, "add"), **form_for(fleet))
    fleet.world.run_pass()
    fleet.group("train", 3, 2)
    made = Reservation.objects.get()
    assert "It has 3 workloads on 6 GPUs. Nothing is stopped" in text_of(member, url_of(made, "release"))

    assert "It ends when its workloads have" in submit(member, url_of(made, "release")).text
    assert [hold.occupied for hold in made.devices.all()] == [6]
    assert buttons(member, made) == []


def test_an_extension_shows_its_cost_and_is_refused_if_it_would_break_a_booking(fleet, member):
    ours = fleet.reserve("llm", 4, start=1, end=2)
    fleet.reserve("theirs", 4, start=3, end=4, tenant=fleet.globex)

    with changing_nothing():
        refused = submit(member, url_of(ours, "extend"), ends_at="2026-02-03T00:00")
        assert "not free from 2026-02-02" in refused.context["form"].errors["ends_at"][0]
        asked = submit(member, url_of(ours, "extend"), ends_at="2026-02-02T00:00")
        assert "costs 3,072.00 USD in all, instead of 1,536.00 USD" in asked.text
    agree(member, asked)
    assert fleet.world.fresh(ours).ends_at == fleet.day(3)


def test_overflow_is_changed_on_a_reservation_and_its_holds(fleet, member):
    made = fleet.reserve("llm", 2)
    assert "Workloads wait" in submit(member, url_of(made, "overflow"), overflow=[]).text
    assert [hold.overflow for hold in made.devices.all()] == [False, False]


def test_only_a_hoster_cancels_a_commitment_and_is_told_what_stops(fleet, operator, member):
    made = fleet.reserve("llm", 2, end=3)
    fleet.group("train", 3, 4)
    with changing_nothing():
        assert "only the hoster can cancel" in submit(member, url_of(made, "release")).text
        assert "That stops 3 workloads on 12 GPUs." in text_of(operator, url_of(made, "cancel"))

    submit(operator, url_of(made, "cancel"))
    assert fleet.world.fresh(made).reason == "Cancelled"


def test_a_rejected_one_leads_to_a_search_for_the_same_size_and_length(fleet, member):
    fleet.reserve("theirs", 4, end=3, tenant=fleet.globex)
    rejected = fleet.reserve("llm", 2, start=1, end=3)

    (href,) = re.findall(r'href="([^"]+)">Find a slot', text_of(member, url_of(rejected)))
    assert "2026-02-04 00:00:00" in member.get(unescape(href)).text


def test_a_reservations_holds_and_their_occupants_offer_only_what_can_be_done(fleet, operator, member):
    made = fleet.reserve("llm", 2, end=3)
    fleet.group("train", 2, 2)
    busy, idle = made.devices.order_by("-occupied")
    occupant = busy.occupants.first()

    assert [buttons(member, row) for row in (busy, idle, occupant)] == [[], [], []]
    assert [buttons(operator, row) for row in (busy, idle, occupant)] == [[], ["Move"], ["Release by force"]]
    for row in (made, busy):
        assert text_of(member, url_of(row)).count("Pod acme/train-") == 2
    for row in (occupant, fleet.world.workload("train-0")):
        page = text_of(member, url_of(row))
        assert url_of(made) in page and url_of(busy) in page and "<dt>Group</dt><dd>train" in page


def test_a_shared_hold_is_ordered_and_edited(fleet, member):
    order = {"tenant": fleet.world.tenant.pk, "gpu_class": fleet.gpu_class.pk, "name": "team", "count": 8}
    submit(member, url(GPUDevice, "add"), **order, for_namespace="acme", overflow=[], on_expiry="stop")
    hold = GPUDevice.objects.get()
    assert (hold.for_namespace, hold.overflow, hold.on_expiry) == ("acme", False, "stop")

    submit(member, url_of(hold, "share"), overflow="on")
    submit(member, url_of(hold, "edit"), on_expiry="wait")
    assert GPUDevice.objects.values_list("overflow", "on_expiry").get() == (True, "wait")


def test_a_class_gets_its_reserved_price_from_billing_and_its_fabric_label_from_an_operator(fleet, operator):
    submit(signed_in("billing"), url_of(fleet.gpu_class, "price"), reserved_price_per_gpu_hour="1.75")
    submit(operator, url_of(fleet.gpu_class, "edit"), fabric_label="example.com/other")

    stored = GPUClass.objects.values_list("price_per_gpu_hour", "reserved_price_per_gpu_hour", "fabric_label")
    assert stored.get() == (3, Decimal("1.75"), "example.com/other")


def test_a_quota_shows_what_is_booked(fleet, member):
    fleet.world.quota(20)
    fleet.reserve("llm", 2, start=1, end=2)
    assert re.findall(r'"(Booked|Remaining)" class="">(\d+)', text_of(member, url(Quota))) == [
        ("Booked", "16"),
        ("Remaining", "4"),
    ]


def test_previews_that_take_a_node_away_list_its_bookings(fleet, operator):
    made = fleet.reserve("llm", 1, start=1, end=2)
    booked, other = (
        Node.objects.get(name=made.booked_nodes[0]),
        Node.objects.exclude(name=made.booked_nodes[0])[0],
    )

    for verb in ("drain", "cordon", "quarantine", "change"):
        assert url_of(made) in text_of(operator, url_of(booked, verb)), verb
        assert url_of(made) not in text_of(operator, url_of(other, verb)), verb
    assert url_of(made) in text_of(operator, url_of(Cluster.objects.get(), "delete"))
    assert "puts 1 booking at risk" in text_of(operator, url_of(Cluster.objects.get(), "mode"))


def test_one_at_risk_needs_the_attention_of_the_hoster_and_of_its_tenant_only(fleet, operator, member):
    ours = fleet.reserve("llm", 2, start=1, end=2, same_fabric=True)
    theirs = fleet.reserve("theirs", 2, start=1, end=2, same_fabric=True, tenant=fleet.globex)
    fleet.world.remove(fleet.nodes["metal-1"], fleet.nodes["metal-2"])
    fleet.world.run_pass()

    def at_risk(client):
        return {item.href for item in client.get("/admin/").context["attention"] if item.label == "At risk"}

    assert at_risk(operator) == {url_of(ours), url_of(theirs)}
    assert at_risk(member) == {url_of(ours)}


def test_a_member_learns_nothing_of_other_tenants_nodes_or_fabrics(fleet, operator, member):
    world = fleet.world
    fleet.reserve("running", 1, end=9, same_fabric=True)
    fleet.group("inside", 2, 2)
    booked = fleet.reserve("booked", 2, start=1, end=9, same_fabric=True)
    theirs = fleet.reserve("globex-own", 1, end=9, tenant=fleet.globex)
    fleet.reserve("rejected", 3, start=1, end=2)
    fleet.group("globex-job", 2, 8, "globex")
    fleet.group("waits", 2, 8)
    world.wait(601)
    world.run_pass()
    world.remove(fleet.nodes[booked.booked_nodes[0]])
    world.run_pass()
    secrets = f"globex|metal-|spine-|{FABRIC}"

    pages = crawl(member) | {"search": search(member, fleet, nodes=1, same_fabric="on").text}

    assert {url_of(booked), "/admin/queue/"} <= pages.keys() and "At risk" in pages[url_of(booked)]
    for path, text in pages.items():
        assert not re.findall(secrets, text), path
    for guess in ("spine", "metal", "globex"):
        assert "Nothing matches" in text_of(member, url(Reservation), q=guess)
    for key in ("reservation", "inside"):
        assert "Nothing matches" in text_of(member, url(GPUDevice), **{key: theirs.pk})
    assert re.search("spine-.*metal-", text_of(operator, url_of(booked)))
