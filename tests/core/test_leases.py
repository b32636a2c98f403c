from datetime import timedelta

import pytest
from django.db.models.functions import Now

from core.leases import Lease, LeaseLost
from tests import factories
from tests.world import Clock
from workers.models import ClusterJob

MINUTE = timedelta(minutes=1)

pytestmark = pytest.mark.locking


@pytest.fixture
def row(db):
    return ClusterJob.objects.create(cluster=factories.ClusterFactory(), kind="worker-pools")


def take(row):
    return Lease.take(ClusterJob, row.pk, MINUTE)


def outlast_the_lease():
    ClusterJob.objects.update(held_until=Now() - MINUTE)


def test_one_holder_has_the_row_until_it_lets_go(row):
    lease = take(row)
    assert take(row) is None

    lease.release()
    assert take(row)


@pytest.mark.parametrize("error", [timedelta(days=-9999), timedelta(days=9999)], ids=["slow", "fast"])
def test_a_process_whose_clock_is_wrong_neither_loses_a_lease_nor_takes_anothers(row, monkeypatch, error):
    clock = Clock(monkeypatch)
    clock.now += error
    lease = take(row)

    clock.now -= 2 * error

    assert lease and take(row) is None


def test_a_holder_that_was_taken_over_writes_nothing_and_frees_nothing(row):
    frozen = take(row)
    outlast_the_lease()
    assert take(row)

    with pytest.raises(LeaseLost):
        frozen.renew(kind="machine-pools")
    frozen.release(kind="machine-pools")

    assert (ClusterJob.objects.get().kind, take(row)) == ("worker-pools", None)


def test_a_late_holder_goes_on_if_nobody_took_over(row):
    lease = take(row)
    outlast_the_lease()

    lease.renew()

    assert take(row) is None
