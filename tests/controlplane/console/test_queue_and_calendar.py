"""The queue, the calendar, and shared holds and earmarks on the map."""

import re
from collections import Counter

from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils.html import strip_tags

from controlplane import rollups
from controlplane.console.widgets import url_of
from gpus.models import GPUDevice, KeptRoom, Node
from tests.controlplane.console import signed_in, text_of
from tests.controlplane.console.forms import submit
from tests.world import owned, pod


def queue_of(client, *columns):
    """By each panel's title, those columns of its rows."""
    return {
        panel.title: [
            tuple(strip_tags(str(row[panel.body.headers.index(column)])) for column in columns)
            for row in panel.body.rows
        ]
        for panel in client.get("/admin/queue/").context["panels"]
    }


def fill(fleet):
    for number in range(4):
        fleet.world.start(pod(f"filler-{number}", "h100=8", "globex"))


def test_what_starts_together_is_one_row_and_a_member_sees_only_their_own(fleet, operator):
    fill(fleet)
    fleet.world.order(fleet.gpu_class, 1, "first", fleet.globex)
    fleet.group("train", 2, 8)
    fleet.group("half", 2, 1, members=1)
    fleet.world.order(fleet.gpu_class, 2, "last")
    fleet.world.run_pass()

    ours = [("2", "acme/train Group, 2 devices", "16"), ("3", "last Order", "2")]
    found = queue_of(operator, "Who", "GPUs")
    assert found["h100 in east, not in the queue"] == [("acme/half Group, 1 device", "1")]
    GPUDevice.objects.filter(group="acme/half").delete()
    fleet.world.workload("half-0").delete()
    assert queue_of(operator, "Place", "Who", "GPUs") == {"h100 in east": [("1", "first Order", "1"), *ours]}
    member = signed_in("member", fleet.world.tenant)
    assert queue_of(member, "Place", "Who", "GPUs") == {"h100 in east": ours}
    assert not re.findall("Nodes kept|Move to front", text_of(member, "/admin/queue/"))
    assert "<dt>Place in the queue</dt><dd>2<" in text_of(member, url_of(fleet.world.workload("train-1")))


def test_pods_that_wait_for_a_quota_show_too_but_not_to_another_tenant(fleet, operator):
    fleet.world.quota(0, fleet.gpu_class, fleet.globex)
    fleet.world.create(owned(pod("held-back", "h100=1", "globex"), "Job"))
    fleet.world.run_pass()

    ((who, why),) = queue_of(operator, "Who", "Why")["Workloads without a device"]
    assert (who, "The quota of globex" in why) == ("globex/held-back", True)
    assert not queue_of(signed_in("member", fleet.world.tenant), "Who")


def test_a_hoster_moves_a_group_to_the_front_and_sees_the_nodes_kept_for_it(fleet, operator):
    fill(fleet)
    fleet.world.order(fleet.gpu_class, 1, "first", fleet.globex)
    fleet.group("train", 2, 8)

    submit(operator, url_of(GPUDevice.objects.filter(group="acme/train").last(), "promote"))
    fleet.world.run_pass()

    kept = ", ".join(sorted(KeptRoom.objects.get().nodes))
    assert queue_of(operator, "Place", "GPUs", "Nodes kept")["h100 in east"] == [
        ("1 Moved up", "16", f"{kept} 16 GPUs still in use"),
        ("2", "1", "\N{EN DASH}"),
    ]
    assert text_of(operator, "/admin/map/").count(">Kept<") == 2


def test_more_waiters_and_bookings_add_no_queries(fleet, operator):
    def counts(number):
        fleet.reserve(f"booked-{number}", 1, start=number + 1, end=number + 2)
        fleet.reserve(f"waits-{number}", 4)
        fleet.group(f"group-{number}", 4, 8)
        found = []
        for path in (
            "queue/",
            "calendar/",
            "map/",
            "map/?group=fabric",
            "gpus/reservation/",
            "gpus/gpudevice/",
        ):
            with CaptureQueriesContext(connection) as queries:
                assert operator.get(f"/admin/{path}").status_code == 200
            found.append(len(queries))
        return found

    few = counts(0)
    assert [counts(number) for number in (1, 2)] == [few, few]


def test_the_calendar_shows_each_day_at_its_busiest_and_counts_only_on_firm_ends(fleet, operator):
    world = fleet.world
    fleet.reserve("running", 1, end=2)
    fleet.group("inside", 2, 2)
    world.hold(fleet.gpu_class, 4, "firm", expires_at=fleet.day(1), on_expiry="stop")
    world.hold(fleet.gpu_class, 2, "soft", expires_at=fleet.day(1))
    world.start(pod("open-ended", "h100=1", "globex"))
    assert fleet.reserve("later", 2, start=3, end=5).phase == "Booked"

    (calendar,) = operator.get("/admin/calendar/").context["calendars"]

    parts = ("earmarked", "held_idle", "in_use", "unavailable", "free")
    assert [tuple(day[part] for part in parts) for day in calendar["days"][:6]] == [
        (8, 6, 1, 0, 17),
        # The firm hold's workloads have the clearing time after its expiry.
        (8, 6, 1, 0, 17),
        (0, 2, 1, 0, 29),
        (16, 2, 1, 0, 13),
        (16, 2, 1, 0, 13),
        (0, 2, 1, 0, 29),
    ]
    assert [(bar["left"], bar["width"]) for bar in calendar["bars"]][1] == ("10.71", "7.14")
    assert operator.get("/admin/calendar/", {"class": "other", "weeks": "x"}).context["calendars"] == []


def cells_of(client, **query):
    return Counter(
        re.findall(r'<i class="(\w+)"', text_of(client, "/admin/map/", **query).partition('"map"')[2])
    )


def test_the_map_draws_occupants_inside_their_hold_and_says_whom_an_earmark_is_for(fleet, operator):
    fleet.reserve("running", 1)
    fleet.group("inside", 3, 2)
    booked = fleet.reserve("later", 2, start=3, end=5, tenant=fleet.globex)

    assert cells_of(operator) == {"in_use": 6, "held_idle": 2, "earmarked": 16, "free": 8}
    assert cells_of(operator, tenant="globex") == cells_of(operator, status="Earmarked") == {"earmarked": 16}
    page = text_of(operator, "/admin/map/")
    assert "8 h100 GPUs, earmarked for globex/later from 2026-02-02 00:00:00 UTC" in page
    assert page.count(url_of(booked)) == 2
    rollups.refresh()
    remarks = [figure[2] for figure in operator.get("/admin/").context["figures"]]
    assert remarks[:2] == ["16 unavailable (16 earmarked)", "6 in use, 2 held idle"]


def test_the_map_groups_nodes_by_fabric(fleet, operator):
    fleet.world.node("loner", fleet.gpu_class, 8)
    fleet.world.run_pass()

    groups = operator.get("/admin/map/", {"group": "fabric"}).context["groups"]

    assert [(heading, [row["node"].name for row in rows]) for heading, rows in groups] == [
        ("east, spine-a", ["metal-2", "metal-4"]),
        ("east, spine-b", ["metal-1", "metal-3"]),
        ("east, on no fabric", ["loner"]),
    ]


def test_previews_count_a_shared_hold_once(fleet, operator):
    fleet.reserve("running", 1)
    fleet.group("inside", 3, 2)
    node = Node.objects.get(name=GPUDevice.objects.first().node)

    for row, verb, said in (
        (node, "cordon", "It keeps its 1 device,"),
        (node, "quarantine", "Running work stays, on 1 device."),
        (fleet.world.tenant, "suspend", "billing for 1 device."),
        (fleet.gpu_class, "price", "also to 1 device at"),
        (fleet.world.cluster, "delete", "1 held device and 0 on-demand devices"),
    ):
        assert said in text_of(operator, url_of(row, verb)), verb
