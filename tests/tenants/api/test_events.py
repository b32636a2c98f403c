from datetime import timedelta

from django.utils import timezone

from tenants import tasks
from tests.api import refusal
from tests.factories import DeviceFactory, EventFactory, NodeFactory


def test_the_timeline_says_who_changed_what_newest_first(acme, hoster, l40s):
    device = acme.create("gpu-devices", name="train", gpu_class="l40s", count=2)
    hoster.delete(f"gpu-devices/{device['id']}")

    assert [
        (e["reason"], e["actor"], e["message"]) for e in acme.list("events", object="gpu-device/train")
    ] == [
        ("Deleted", "hoster token ci", "Released."),
        ("Created", "tenant token ci", "Ordered 2 l40s GPUs in east."),
    ]


def test_only_hosters_see_node_names(acme, hoster, east, l40s):
    device = DeviceFactory(tenant=acme.tenant, cluster=east, gpu_class=l40s, bound=True)
    NodeFactory(cluster=east, name="rack-7", gpus={"l40s": {"free": 1}})
    hoster.post(f"gpu-devices/{device.pk}/move", node="rack-7")

    assert hoster.list("events", reason="MoveRequested")[0]["detail"] == "rack-7"
    (event,) = acme.list("events", reason="MoveRequested")
    assert "rack-7" not in repr(event)


def test_a_tenant_with_a_reused_name_inherits_no_events(hoster):
    hoster.create("tenants", name="acme")
    hoster.delete("tenants/acme")
    hoster.create("tenants", name="acme")

    assert [event["reason"] for event in hoster.list("events", tenant="acme")] == ["Created"]
    assert len(hoster.list("events", object="tenant/acme")) == 3


def test_nobody_edits_the_timeline(hoster):
    path = f"events/{EventFactory().pk}"

    for response in (hoster.post("events"), hoster.patch(path, reason="x"), hoster.delete(path)):
        assert refusal(response) == (405, "method_not_allowed", None)


def test_events_are_kept_for_the_retention_and_no_longer(hoster, settings):
    settings.GPUPLANE_EVENT_RETENTION_DAYS = 30
    for days in (31, 29, 1):
        EventFactory(object_id=days, time=timezone.now() - timedelta(days=days))

    tasks.prune()

    def ages(**filters):
        return [event["object_id"] for event in hoster.list("events", kind="gpu-device", **filters)]

    assert ages() == ["1", "29"]
    assert ages(since=(timezone.now() - timedelta(days=7)).date()) == ["1"]
