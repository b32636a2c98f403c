"""What a hoster can book of an incident's credit, and when."""

from datetime import timedelta

import pytest

from gpus.models import Statement, UsageRecord
from tests.api import answer, client_of, refusal
from tests.factories import AffectedDeviceFactory
from tests.gpus.billing.months import FEBRUARY, JANUARY, close, settle_past


def test_an_incidents_credit_is_booked_once_for_each_tenant_and_never_before_its_charge(world, hoster, used):
    globex, when = world.add_tenant("globex"), {"started_at": JANUARY, "ended_at": FEBRUARY}
    records = [
        used(tenant=each, workload="Pod/a/b", hours=hours) for each, hours in ((world.tenant, 1), (globex, 3))
    ]
    first = AffectedDeviceFactory(
        tenant=world.tenant, cluster=world.cluster, device_id=records[0].device_id, **when
    )
    AffectedDeviceFactory(tenant=globex, incident=first.incident, device_id=records[1].device_id, **when)
    path = f"incidents/{first.incident_id}"

    assert client_of(globex).post(f"{path}/credit").status_code == 403
    answer(hoster.post(f"{path}/credit", tenant="globex"))
    booked = answer(hoster.post(f"{path}/credit"))["credits"]

    assert [(each["tenant"], each["amount"]) for each in booked] == [("globex", "-6.00"), ("acme", "-2.00")]
    assert refusal(hoster.post(f"{path}/credit")) == (409, "nothing_to_credit", None)
    assert client_of(globex).read(path)["credits"] == booked[:1]
    assert [each["total"] for each in close(hoster)["results"]] == ["0.00", "0.00"]
    assert (UsageRecord.objects.count(), Statement.objects.count()) == (2, 2)


def test_an_incident_that_has_ended_is_credited_whole_by_a_clock_that_is_behind(world, hoster, used):
    running = used(workload="Pod/a/b", ended_at=None)
    when = {"started_at": FEBRUARY, "ended_at": FEBRUARY + timedelta(hours=1)}
    stay = AffectedDeviceFactory(
        tenant=world.tenant, cluster=world.cluster, device_id=running.device_id, **when
    )
    settle_past(world, when["ended_at"])
    world.wait_until(FEBRUARY, -8)

    (booked,) = answer(hoster.post(f"incidents/{stay.incident_id}/credit"))["credits"]

    assert booked["amount"] == "-2.00"


@pytest.mark.parametrize("recorded_end", [None, FEBRUARY + timedelta(hours=1)], ids=["open", "closed"])
@pytest.mark.parametrize(("minutes_run", "amounts"), [(59, ["-58.00", "-1.00"]), (None, ["-58.00", "-2.00"])])
def test_work_is_credited_only_as_far_as_it_is_settled(
    world, hoster, used, recorded_end, minutes_run, amounts
):
    running = used(workload="Pod/a/b", ended_at=recorded_end, price_per_gpu_hour=60)
    when = {"started_at": FEBRUARY, "ended_at": FEBRUARY + timedelta(hours=1)}
    stay = AffectedDeviceFactory(
        tenant=world.tenant, cluster=world.cluster, device_id=running.device_id, **when
    )
    path = f"incidents/{stay.incident_id}/credit"
    world.wait_until(when["ended_at"])
    world.run_pass()

    (warning,) = answer(hoster.post(path))["warnings"]
    assert "settled only until" in warning and "once it is settled" in warning
    assert refusal(hoster.post(path)) == (409, "not_settled", None)

    if minutes_run:
        UsageRecord.objects.update(ended_at=FEBRUARY + timedelta(minutes=minutes_run))
    settle_past(world, when["ended_at"])
    last = answer(hoster.post(path))

    assert [each["amount"] for each in last["credits"]] == amounts
    assert not last.get("warnings")
    assert refusal(hoster.post(path)) == (409, "nothing_to_credit", None)


@pytest.mark.parametrize(
    ("usage", "code"),
    [
        ({}, "not_settled"),
        ({"price_per_gpu_hour": None}, "nothing_to_credit"),
        ({"price_per_gpu_hour": 0}, "nothing_to_credit"),
        ({"workload": ""}, "nothing_to_credit"),
    ],
)
def test_a_hoster_is_told_to_come_back_only_for_work_that_is_charged(world, hoster, used, usage, code):
    running = used(**{"workload": "Pod/a/b", "started_at": FEBRUARY, "ended_at": None} | usage)
    stay = AffectedDeviceFactory(
        tenant=world.tenant, cluster=world.cluster, device_id=running.device_id, started_at=FEBRUARY
    )

    assert refusal(hoster.post(f"incidents/{stay.incident_id}/credit")) == (409, code, None)


def test_a_credit_for_one_tenant_does_not_warn_of_anothers_work(world, hoster, used):
    globex = world.add_tenant("globex")
    ended, running = used(tenant=globex, workload="Pod/a/b"), used(workload="Pod/a/c", ended_at=None)
    first = AffectedDeviceFactory(
        tenant=globex, cluster=world.cluster, device_id=ended.device_id, started_at=JANUARY
    )
    AffectedDeviceFactory(
        tenant=world.tenant, incident=first.incident, device_id=running.device_id, started_at=JANUARY
    )
    path = f"incidents/{first.incident_id}/credit"

    assert not answer(hoster.post(path, tenant="globex")).get("warnings")
    assert "still runs" in answer(hoster.post(path, tenant="acme"))["warnings"][-1]
