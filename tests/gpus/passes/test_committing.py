import re
from datetime import timedelta

import pytest
from django.db import connection
from django.db.models.functions import Now
from django.test.utils import CaptureQueriesContext

from clusters import pass_state
from clusters.models import PassState
from core import nudges
from gpus.passes import running
from tenants import events
from tests.world import pod


@pytest.fixture
def gpu(world):
    gpu = world.gpu_class()
    world.node("n1", gpu, 2)
    return gpu


def test_a_holder_that_lost_its_lease_cannot_commit(world, gpu):
    order = world.order(gpu)

    def freeze_past_the_lease():
        assert pass_state.take_lease(world.cluster.pk) is None
        PassState.objects.update(held_until=Now() - timedelta(seconds=1))
        assert pass_state.take_lease(world.cluster.pk)

    assert world.run_pass(before_commit=freeze_past_the_lease) is None
    assert world.fresh(order).phase == "Pending"
    assert "took over" in events.about(world.cluster).first().message


def test_a_plan_that_another_write_overtook_is_made_again(world, gpu):
    order = world.order(gpu)

    world.run_pass(before_commit=lambda: world.release(order))

    assert (world.fresh(order), gpu.statuses.get().free) == (None, 2)


def test_requests_coalesce_and_one_during_a_pass_causes_one_more(
    world, monkeypatch, django_capture_on_commit_callbacks
):
    sent, lease = [], pass_state.take_lease(world.cluster.pk)
    monkeypatch.setattr(nudges, "send", lambda *task: sent.append(task))
    with django_capture_on_commit_callbacks(execute=True):
        for _ in range(5):
            pass_state.request_pass(world.cluster.pk)

    assert (len(sent), pass_state.finish(lease, 0.1)) == (1, True)
    assert pass_state.finish(pass_state.take_lease(world.cluster.pk), 0.1) is False


def test_a_pass_that_finds_nothing_changed_writes_no_row_of_the_ledger(world, gpu):
    world.start(pod("job", world.hold(gpu)))
    world.order(gpu, 2, "waiting")
    world.run_pass()
    world.restart()

    with CaptureQueriesContext(connection) as queries:
        world.run_pass()

    written = {
        found[1] for query in queries if (found := re.match(r'(?:INSERT INTO|UPDATE) "(\w+)', query["sql"]))
    }
    assert {"clusters_passstate"} <= written <= {"clusters_passstate", "clusters_cluster"}


def test_a_failing_cluster_pauses_briefly_even_if_the_clock_is_set_back(world):
    PassState.objects.update(error="It can't be reached.", failures_in_a_row=3, finished_at=world.clock.now)
    assert running.due() == []

    world.wait(-3600)

    assert running.due() == [world.cluster.pk]
