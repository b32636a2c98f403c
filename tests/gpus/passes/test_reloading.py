"""A cluster is read afresh beside its passes, and the pass that takes over has little left to do."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from clusters import namespaces, pass_state
from gpus import planner
from gpus.allocation import attaching, ledger, loading
from gpus.models import Attachment, GPUDevice, JournalEntry, UsageRecord, Workload
from gpus.passes import memories, refusals, reloading
from gpus.planner.placing import blockers, queueing
from gpus.planner.reporting import workloads
from tests.gpus.passes.counting import calls_of
from tests.world import ACTOR, owned, pod


@pytest.fixture
def gpu(world):
    gpu = world.gpu_class()
    world.node("n1", gpu, 4)
    return gpu


@pytest.fixture
def work(monkeypatch):
    per_pod = (refusals, "what_it_asks"), (blockers, "blocker"), (workloads, "row_of")
    return calls_of(monkeypatch, (loading.Loader, "_start"), *per_pod)


def test_the_pass_that_takes_over_reads_and_judges_nothing_again(world, gpu, work):
    world.quota(6)
    for number in range(8):
        world.start(owned(pod(f"pod-{number}", {gpu: 1}), "Job", f"job-{number}", f"uid-{number}"))
    world.run_pass()
    assert {row.reason for row in Workload.objects.all()} == {"", "NoCapacity", "QuotaExceeded"}

    world.reload()
    assert work["_start"] == 2
    work.clear()

    assert world.run_pass().full
    assert not work


def test_it_commits_nothing_and_the_next_pass_does_what_it_found(world, gpu):
    world.run_pass()
    world.create(pod("bare", {gpu: 1}))
    world.create(owned(pod("owned", {gpu: 1}), "Job"))
    entries = JournalEntry.objects.count()

    world.reload()

    assert (JournalEntry.objects.count(), Attachment.objects.count(), world.api.pins) == (entries, 1, {})
    world.run_pass()
    assert len(world.api.pins) == 2


def test_it_mends_what_was_written_behind_the_passes_backs(world, gpu):
    world.start(pod("job", {gpu: 1}))
    Workload.objects.all().delete()
    world.run_pass()
    assert not world.workload("job")

    world.reload()
    world.run_pass()

    assert world.workload("job").phase == "Running"


def test_what_passes_did_during_the_reading_is_neither_lost_nor_done_twice(world, gpu):
    first, _ = world.start(pod("first", {gpu: 4}))
    world.wait(10)
    world.remove(first)
    world.create(pod("second", {gpu: 4}))
    memories.ask_for_successor(world.cluster.pk)
    successor = reloading._rehearsed(world.cluster.pk)
    world.settle()
    world.create(pod("third", {gpu: 1}))

    memories.hand_in_successor(world.cluster.pk, successor)
    plan = world.run_pass()

    assert plan.after is successor.loader.snapshot
    assert [(d.attachment.name, d.node) for d in world.on_demand()] == [("second", "n1"), ("third", "")]
    assert [bool(record.ended_at) for record in UsageRecord.objects.order_by("started_at")] == [True, False]


@pytest.mark.parametrize(
    "manifest", [lambda each: each, lambda each: owned(each, "Job")], ids=["bare", "owned"]
)
def test_a_pod_that_a_pass_attaches_during_the_reading_is_attached_once(world, gpu, monkeypatch, manifest):
    world.run_pass()
    world.create(manifest(pod("job", {gpu: 1})))
    with ledger.editing(world.cluster.pk) as edit:
        for attachment in Attachment.objects.all():
            attaching.detach(edit, attachment)
    rehearse = planner.rehearse

    def overtaken(*arguments):
        view = rehearse(*arguments)
        world.run_pass()
        return view

    monkeypatch.setattr(planner, "rehearse", overtaken)
    world.reload()

    assert world.run_pass().full
    assert [(d.attachment.name, d.node) for d in world.on_demand()] == [("job", "n1")]


def test_a_due_snapshot_serves_until_its_successor_is_read_and_an_overdue_one_does_not(
    world, gpu, work, monkeypatch
):
    world.run_pass()
    with CaptureQueriesContext(connection) as queries:
        reloading.run(world.cluster.pk)
    assert not queries

    monkeypatch.setattr(loading.Loader, "_seconds_past_due", 0)
    assert not world.run_pass().full
    reloading.run(world.cluster.pk)
    assert world.run_pass().full

    monkeypatch.setattr(loading.Loader, "_seconds_past_due", loading.OLDEST_SECONDS)
    assert world.run_pass().full


def test_a_full_pass_that_a_hoster_asks_for_reads_the_rows_as_they_are_then(
    world, gpu, django_capture_on_commit_callbacks
):
    world.start(pod("job", {gpu: 1}))
    world.reload()
    Workload.objects.all().delete()
    with django_capture_on_commit_callbacks(execute=True):
        pass_state.request_pass(world.cluster.pk, full=True)

    world.run_pass()

    assert world.workload("job")


def test_only_the_head_of_the_queue_has_its_counts_of_nodes_refreshed(world, gpu, monkeypatch):
    monkeypatch.setattr(queueing, "MOST_RECOUNTED", 1)
    world.start(pod("running", {gpu: 4}))
    world.order(gpu, 4, "older")
    world.order(gpu, 4, "younger")
    world.node("n2", gpu, 2)
    world.run_pass()
    GPUDevice.objects.filter(type="held").update(exclusions={"stale": 1})

    world.reload()
    world.run_pass()

    assert [hold.name for hold in GPUDevice.objects.filter(exclusions={"stale": 1})] == ["younger"]


def test_a_namespace_that_gets_a_tenant_costs_no_new_snapshot_and_its_pods_are_taken_up(world, gpu, work):
    world.bind(pod("early", {gpu: 1}, namespace="lab"), "n1")
    world.run_pass()
    assert not world.on_demand()
    work.clear()

    namespaces.assign(world.tenant, world.cluster, "lab", actor=ACTOR)
    world.run_pass()

    assert (world.workload("early").tenant, len(world.on_demand()), work["_start"]) == (world.tenant, 1, 0)
