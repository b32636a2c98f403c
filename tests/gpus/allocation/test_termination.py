"""Termination and suspension through the API, with the real pass."""

from decimal import Decimal

import pytest
from django.utils import timezone

from clusters import namespaces
from clusters.kube import Unreachable
from clusters.models import Cluster
from controlplane.metrics import tenants as tenant_metrics
from core import jobs
from gpus import tasks  # noqa: F401  It registers the job.
from gpus.allocation import recall
from gpus.models import GPUDevice
from tenants import family, tenancy
from tenants.models import Termination
from tests.api import answer, changing_nothing, client_of, detail, refusal
from tests.world import PassFailed, Refused, pod, vm, vmi


@pytest.fixture
def gpu(world):
    gpu = world.gpu_class()
    world.node("n1", gpu, 8)
    return gpu


@pytest.fixture
def acme(world):
    return client_of(world.tenant)


@pytest.fixture
def child(world):
    return client_of(world.add_tenant("child", parent=world.tenant))


def go_on(world, seconds=2):
    """The job, if it is due by then, and a pass."""
    world.wait(seconds)
    run_job()
    world.run_pass()


def run_job():
    for row in Termination.objects.all():
        jobs.run(Termination, row.pk, timezone.now)


def terminate(hoster, **body):
    return answer(hoster.post("tenants/acme/terminate", **body))


def status(client):
    return client.read("me")["termination"]


def told(client):
    return [event["reason"] for event in reversed(client.list("events", kind="tenant"))][1:]


def overdue():
    (metric,) = (
        each for each in tenant_metrics.collect() if each.name == "gpuplane_termination_overdue_seconds"
    )
    return {sample.labels["tenant"]: sample.value for sample in metric.samples}


def test_it_warns_waits_for_the_grace_and_ends_only_when_every_gpu_is_free(world, gpu, hoster, acme, child):
    world.start(pod("train", {gpu: 2}))
    world.start(pod("childs", {gpu: 1}, "child"))
    theirs = world.hold(gpu, tenant=world.add_tenant("globex"))

    assert terminate(hoster, grace_seconds=60, reason="Unpaid.")["suspended"]
    go_on(world, 59)
    assert (world.api.stops, status(acme)["phase"], overdue()) == ({}, "Scheduled", {})

    go_on(world)
    assert world.api.stops.keys() == {"train", "childs"}
    assert status(acme)["message"] == "It waits for 3 GPUs in east, whose workloads are shutting down."
    assert "3 GPUs" not in status(child)["message"] and overdue() == {"acme": 1}

    world.obey_deletions()
    go_on(world), go_on(world), go_on(world)
    assert (status(child)["phase"], list(GPUDevice.objects.all()), overdue()) == ("Terminated", [theirs], {})
    assert told(acme) == ["Suspended", "TerminationScheduled", "TerminationStarted", "Terminated"]
    assert told(child) == ["TerminationScheduled", "Terminated"]
    assert "Unpaid" not in child.get("events").text + child.get("me").text


def test_a_dry_run_lists_what_would_go_and_changes_nothing(world, gpu, hoster, child):
    world.start(pod("train", world.hold(gpu)))
    world.reserve(gpu, 1, 2, "cluster", child.tenant)

    with changing_nothing():
        response = hoster.request("POST", "tenants/acme/terminate", query={"dry_run": "true"})

    effects = answer(response)["effects"]
    assert effects["stops"] == [{"tenant": "acme", "cluster": "east", "kind": "pod", "name": "acme/train"}]
    assert [(each["tenant"], each["name"]) for each in effects["releases"]] == [
        ("acme", "hold"),
        ("child", "cluster"),
    ]
    assert response["Dry-Run"] == "true" and "Disks" in effects["stays"][0]


@pytest.mark.parametrize(("action", "suspended"), [("call-off-termination", True), ("resume", False)])
def test_calling_it_off_during_the_grace_takes_nothing(action, suspended, world, gpu, hoster, acme):
    hold = world.hold(gpu)
    terminate(hoster, grace_seconds=60)

    shown = answer(hoster.post(f"tenants/acme/{action}"))
    go_on(world, 100)

    assert (shown["suspended"], shown["termination"], world.fresh(hold).phase) == (suspended, None, "Bound")
    assert "TerminationCalledOff" in told(acme)
    assert refusal(hoster.post("tenants/acme/call-off-termination"))[:2] == (409, "not_terminating")


def test_asking_again_keeps_the_time_unless_it_names_a_grace_and_a_key_replays(world, hoster, acme):
    def with_key():
        body, key = {"grace_seconds": 60}, {"Idempotency-Key": "1"}
        return answer(hoster.request("POST", "tenants/acme/terminate", body, headers=key))

    first = with_key()
    world.wait(10)

    assert with_key() == first and terminate(hoster)["termination"] == first["termination"]
    assert told(acme).count("TerminationScheduled") == 1
    assert terminate(hoster, grace_seconds=60)["termination"]["stops_at"] > first["termination"]["stops_at"]


def test_what_it_waits_for_is_counted_in_cards(world, gpu, hoster, acme):
    halves = world.gpu_class("halves", gpu_fraction=Decimal("0.5"))
    world.node("n2", halves, 8)
    world.start(pod("train", {gpu: 2}))
    world.start(pod("serve", {halves: 3}))

    terminate(hoster, grace_seconds=0)
    go_on(world)

    assert status(acme)["message"] == "It waits for 3.5 GPUs in east, whose workloads are shutting down."


def test_a_cluster_out_of_reach_is_named_and_the_termination_ends_when_it_is_back(world, gpu, hoster, acme):
    def unreachable(*request, **options):
        raise Unreachable("No answer.")

    world.start(pod("train", {gpu: 2}))
    terminate(hoster, grace_seconds=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(world.api, "request", unreachable)
        for _ in range(2):
            with pytest.raises(PassFailed):
                go_on(world)

    assert status(acme)["message"] == "It waits for 2 GPUs in east, which gpuplane can't work on now."
    assert refusal(hoster.post("tenants/acme/call-off-termination"))[:2] == (409, "too_late")
    world.restart()
    go_on(world)
    world.obey_deletions()
    go_on(world), go_on(world)
    assert status(acme)["phase"] == "Terminated"


def test_nothing_is_stopped_in_observe_mode_and_it_says_so(world, gpu, hoster, acme):
    world.start(pod("train", {gpu: 1}))
    Cluster.objects.update(mode="observe")

    assert "observe mode" in terminate(hoster, grace_seconds=0)["warnings"][0]
    go_on(world)

    assert world.api.stops == {} and "observe mode" in status(acme)["message"]
    assert "was ignored" in terminate(hoster, grace_seconds=60)["warnings"][1]


@pytest.mark.parametrize(("is_resumed", "stopped"), [(True, []), (False, ["train"])])
def test_enforcing_later_stops_only_a_tenant_that_is_still_terminated(
    world, gpu, hoster, is_resumed, stopped
):
    world.start(pod("train", {gpu: 1}))
    Cluster.objects.update(mode="observe")
    terminate(hoster, grace_seconds=0)
    go_on(world)
    if is_resumed:
        answer(hoster.post("tenants/acme/resume"))

    Cluster.objects.update(mode="enforce")
    go_on(world)

    assert list(world.api.stops) == stopped


def test_a_child_that_is_moved_out_is_told_and_cannot_be_moved_back(world, hoster, child):
    terminate(hoster, grace_seconds=0)
    assert "until you resume acme" in answer(hoster.post("tenants/child/resume"))["warnings"][0]
    hoster.change("tenants/child", parent=None)
    go_on(world)

    assert (told(child)[-1], status(child)) == ("TerminationCalledOff", None)
    assert "acme is terminated" in detail(hoster.patch("tenants/child", parent="acme"))


def test_a_refusal_that_kubevirt_keeps_is_not_repeated_once_it_is_over_or_anothers(world, hoster):
    guests = world.gpu_class("guests", "passthrough")
    desk = world.create(vm("desk", {guests: 1}))
    answer(hoster.post("tenants/acme/suspend", reason="Case 77."))
    with pytest.raises(Refused) as refused:
        world.admit(vmi("desk", {guests: 1}))
    failure = {"type": "Failure", "status": "True", "reason": "FailedCreate", "message": str(refused.value)}
    world.see(desk | {"status": {"conditions": [failure]}})
    world.run_pass()
    assert "Case 77." in world.workload("desk").message

    namespaces.unassign(world.cluster.namespaces.get(), actor="test")
    namespaces.assign(tenancy.create_tenant(name="globex", actor="test"), world.cluster, "acme", actor="test")
    world.run_pass()

    assert world.workload("desk").message.startswith("Its last start was refused during a suspension")


def test_a_resume_that_overtakes_the_job_saves_all_it_has(world, gpu, hoster, acme, monkeypatch):
    hold, take_back = world.hold(gpu), recall.take_back
    world.start(pod("train", {gpu: 1}))

    def overtaken(*tenants, **options):
        hoster.post("tenants/acme/resume")
        return take_back(*tenants, **options)

    monkeypatch.setattr(recall, "take_back", overtaken)
    terminate(hoster, grace_seconds=0)
    go_on(world)

    assert (world.api.stops, world.fresh(hold).released_at) == ({}, None)
    assert told(acme)[-2:] == ["TerminationCalledOff", "Resumed"]


def test_after_a_late_resume_the_old_work_stops_and_new_work_runs(world, gpu, hoster):
    world.start(pod("old", {gpu: 1}))
    terminate(hoster, grace_seconds=0)
    run_job()

    hoster.post("tenants/acme/resume")
    world.start(pod("new", {gpu: 1}))
    go_on(world)

    assert (list(world.api.stops), world.workload("new").phase) == (["old"], "Running")


def test_no_tenant_is_moved_under_one_that_is_being_terminated(world, hoster, child):
    world.add_tenant("globex")
    terminate(hoster)

    assert refusal(hoster.patch("tenants/globex", parent="child")) == (409, "terminating", "parent")


@pytest.mark.parametrize(
    "body", [{"grace_seconds": -1}, {"grace_seconds": 10**9}, {"reason": "x" * 501}, {"grace": 5}]
)
def test_bad_input_names_its_field_and_suspends_nobody(body, world, hoster):
    with changing_nothing():
        assert refusal(hoster.post("tenants/acme/terminate", **body))[::2] == (400, *body)


def test_a_suspended_tenant_is_told_why_and_its_child_is_not(world, gpu, hoster, acme, child):
    said, order = "Your hoster says: Invoice 7 is unpaid.", {"name": "a", "gpu_class": "l40s", "count": 1}
    world.hold(gpu, 8, tenant=world.add_tenant("globex"))
    world.start(pod("waiting", {gpu: 1}))

    hoster.post("tenants/acme/suspend", reason="Invoice 7\r\n\x1b is unpaid.")
    hoster.post("tenants/acme/suspend")
    world.run_pass()

    with pytest.raises(Refused, match=said):
        world.admit(pod("new", {gpu: 1}))
    assert (
        detail(acme.post("gpu-devices", **order, cluster="east")) == f"The tenant acme is suspended. {said}"
    )
    assert world.workload("waiting").message == f"The tenant is suspended. {said}"
    assert acme.list("events", reason="Suspended")[0]["message"].endswith(said)
    assert detail(child.post("gpu-devices", **order, cluster="east")).endswith("Ask your hoster why.")
    standings = [(me["suspended"], me["suspension_reason"]) for me in (acme.read("me"), child.read("me"))]
    assert standings == [(True, "Invoice 7 is unpaid."), (True, "")]
    hoster.post("tenants/acme/resume"), hoster.post("tenants/acme/suspend")
    assert family.reasons_for_suspension() == {}
